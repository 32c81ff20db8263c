import pytest

from inferstack.engines.llama_cpp import REQUIRED_FLAGS, environment, server_arguments
from inferstack.plan import Plan
from inferstack.settings.parsing import parse_settings


def rendered(device="cpu", fits=True, **settings):
    spec = parse_settings({"target": "local", "model": "org/repo", **settings}, "dev")
    plan = Plan(target="local", hardware="x", engine="llama.cpp", fits=fits, context=4096, concurrency=4, device=device)
    return server_arguments(spec, plan), environment(spec, plan)


def value_of(flag, arguments):
    return arguments[arguments.index(flag) + 1]


@pytest.mark.parametrize(("device", "layers"), [("cpu", "0"), ("gpu", "all")])
def test_the_plan_becomes_arguments(device, layers):
    arguments, _ = rendered(device)

    assert [value_of(it, arguments) for it in ("--ctx-size", "--parallel", "--n-gpu-layers")] == ["16384", "4", layers]
    assert set(REQUIRED_FLAGS) <= set(arguments)


def test_the_users_choice_replaces_ours_in_any_spelling():
    arguments, _ = rendered(engineArgs="-ngl 20 --spec_type=none", engineEnv={"LLAMA_ARG_CACHE_RAM": "1"})

    assert {"--n-gpu-layers", "--spec-type", "--cache-ram"}.isdisjoint(arguments)
    assert arguments[-4:] == ["-ngl", "20", "--spec_type", "none"]


def test_only_weights_that_fit_in_host_memory_are_read_into_it():
    cases = ({}, {"fits": False}, {"device": "gpu"}, {"engineEnv": {"LLAMA_ARG_LOAD_MODE": "mmap"}})

    assert [rendered(**case)[1].get("LLAMA_ARG_LOAD_MODE") for case in cases] == ["none", None, None, "mmap"]
