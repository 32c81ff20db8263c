from dataclasses import replace
from typing import get_args

import pytest

from inferstack.engines import ENGINES, find_engine
from inferstack.engines.launch import launch_of
from inferstack.engines.run import sole_run
from inferstack.spec import Engine
from inferstack_serving.ray_serve.arguments import vllm_command
from tests.support.rented.stack import facts_of, plan_of, spec_of


def run_of(engine):
    spec = spec_of(target="runpod", engine=engine, engineArgs="--first", engineEnv={"FIRST": "1"})
    return sole_run(spec, facts_of(engine), plan_of(spec))


def test_the_setting_takes_the_tables_names():
    assert set(get_args(Engine)) == set(ENGINES)


@pytest.mark.parametrize("engine", ENGINES)
def test_a_launch_follows_the_model_that_it_is_given(engine):
    first = run_of(engine)
    settings = replace(first.settings, name="embed", engine_args=("--second",), engine_env={"SECOND": "2"})
    plan = first.plan.model_copy(update={"context": 333, "concurrency": 1})

    launch = launch_of(replace(first, settings=settings, plan=plan), auth=True)

    assert (launch.model_name, launch.context, launch.command[-1]) == ("embed", 333, "--second")
    assert {"embed", "333"} <= set(launch.command)
    assert {"FIRST", "SECOND"} & set(launch.environment) == {"SECOND"}


def test_a_renderer_of_one_engine_leaves_no_model_out():
    spec = spec_of(target="cudo")
    plan = plan_of(spec)

    with pytest.raises(ValueError, match="too many"):
        sole_run(spec, facts_of("vllm"), plan.model_copy(update={"models": plan.models * 2}))


def test_ray_serve_started_by_hand_runs_the_same_command():
    """It cannot ask the engine, because the serving code never imports inferstack."""
    engine, run = find_engine("vllm"), run_of("vllm")

    assert engine.command(run) == [*vllm_command(run.settings.name), *engine.arguments(run)]
