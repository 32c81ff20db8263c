"""The plug-in within the stock llama-server, on tiny models with random weights."""

import json

import numpy as np
import pytest

from inferstack.toolchain.llama_cpp.build import compiled_engine
from inferstack_serving.engines.llama_cpp import plugin
from tests.support.random_model import PROMPT, VOCABULARY, quantized, random_model, serving


def log_chances(server, model, variables, *options):
    """After prompts that take each path: one token, a few, several tiles, and one more token on a long cache."""
    with serving(server, model, variables, *options) as complete:
        prompts = [(1, False), (2, False), (5, False), (14, False), (150, False), (151, True)]
        replies = [
            complete(PROMPT[:length], n_predict=1, n_probs=VOCABULARY, cache_prompt=cached, id_slot=1).json()
            for length, cached in prompts
        ]
    tables = (reply["completion_probabilities"][0]["top_logprobs"] for reply in replies)
    return np.array([[it["logprob"] for it in sorted(table, key=lambda it: it["id"])] for table in tables])


def assert_runs_as_with_floats(server, variables, model, kind):
    small = quantized(server, model, kind)
    floats = quantized(server, small, "F32", "--allow-requantize")

    ours = log_chances(server, small, variables, "--verbosity", "4")
    exact = log_chances(server, floats, {}, "--flash-attn", "off")

    # Inputs are rounded to eight bits.
    assert np.abs(ours - exact).mean(axis=1).max() < 0.04 * exact.std()
    (line,) = (it for it in small.with_suffix(".log").read_text().splitlines() if "CPU_PANELS model buffer" in it)
    assert float(line.split()[-2]) * 2**20 > 0.9 * small.stat().st_size


@pytest.mark.parametrize(
    ("kind", "shape"),
    [
        ("Q4_K_M", {}),
        ("IQ4_NL", {"hidden": 96, "heads": 9, "kv_heads": 3, "head_size": 64}),
        # With all of them chosen, no rounding can change the choice.
        ("Q4_K_M", {"experts": 3, "experts_used": 3}),
    ],
)
def test_a_model_lies_in_our_panels_and_gives_what_its_floats_give(llama_server, plugged, tmp_path, kind, shape):
    assert_runs_as_with_floats(llama_server, plugged, random_model(tmp_path, **shape), kind)


@pytest.mark.parametrize("options", [("--cache-type-k", "q8_0", "--cache-type-v", "q8_0"), ("--no-repack",), ("-kvu",)])
def test_our_kernels_and_llama_cpps_work_side_by_side(llama_server, plugged, tmp_path, options):
    small = quantized(llama_server, random_model(tmp_path), "Q8_0")

    ours, stock = (log_chances(llama_server, small, variables, *options) for variables in (plugged, {}))

    assert np.abs(ours - stock).mean(axis=1).max() < 0.04 * stock.std()


def test_a_reply_drafts_only_while_drafts_are_accepted_and_slots_are_idle(llama_server, plugged, tmp_path):
    model = random_model(tmp_path)
    (tmp_path / "other").mkdir()
    stranger = random_model(tmp_path / "other", hidden=64)

    def drafted(draft_model, clients, variables):
        with serving(llama_server, model, variables, "--spec-type", "draft-simple", "-md", draft_model) as complete:
            replies = complete([PROMPT[it : it + 8] for it in range(clients)], n_predict=100).json()
        return np.median([it["timings"].get("draft_n", 0) for it in (replies if clients > 1 else [replies])])

    assert 0 < drafted(stranger, 1, plugged) < 60 < drafted(stranger, 1, {})
    assert drafted(stranger, 8, plugged) == 0


def test_a_long_prompt_is_read_in_steps_only_while_a_reply_runs(llama_server, plugged, tmp_path):
    def steps(complete):
        lines = complete(PROMPT, n_predict=1, stream=True, return_progress=True).iter_lines()
        events = (json.loads(line[6:]) for line in lines if line.startswith(b"data: "))
        return [done for it in events if (done := it.get("prompt_progress", {}).get("processed"))]

    with serving(llama_server, random_model(tmp_path), plugged) as complete:
        with complete(PROMPT[:4], n_predict=2000, stream=True) as running:
            lines = running.iter_lines()
            next(lines)
            beside_a_reply = steps(complete)
            list(lines)
        alone = steps(complete)

    assert (beside_a_reply[0], beside_a_reply[-1], alone) == (32, len(PROMPT), [len(PROMPT)])


@pytest.mark.own_build
def test_an_engine_that_is_compiled_here_takes_it_too(tmp_path):
    server = compiled_engine(print) / "llama-server"

    kernels = plugin.kernels_for(str(server), {})

    assert kernels.reason is None
    assert_runs_as_with_floats(server, kernels.variables, random_model(tmp_path), "Q4_K_M")
    assert b"ggml_backend_amx" not in server.with_name("libggml-cpu.so").read_bytes()
