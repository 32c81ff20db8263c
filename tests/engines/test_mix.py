import pytest

from inferstack.engines.llama_cpp.arguments import conversion_of
from inferstack.engines.llama_cpp.mix import LEAN, MIX
from inferstack.models.catalog import catalog_facts
from inferstack.models.reference import HubModel
from tests.support.planning import SMOL

FACTS = catalog_facts(HubModel(SMOL), "In a test")


@pytest.mark.parametrize(
    ("shape", "chosen"),
    [
        ({}, MIX),
        ({"hidden": 2048}, "Q4_K_M"),
        ({"hidden": 2048, "kv_heads": 9}, LEAN),
        ({"hidden": 2048, "kv_heads": 9, "parameters": 1_711_000_000}, LEAN),
        ({"hidden": 2048, "kv_heads": 9, "parameters": 3 * 10**9}, "Q4_K_M"),
        ({"hidden": 2048, "kv_heads": 9, "experts": 8}, "Q4_K_M"),
        ({"parameters": 1_711_000_000}, "Q4_K_M"),
        ({"feed_forward": 1440}, "Q4_K_M"),
        ({"experts": 8}, "Q4_K_M"),
        ({"state_bytes": 1024}, "Q4_K_M"),
        ({"parameters": 3 * 10**9}, "Q4_K_M"),
    ],
)
def test_a_mix_is_for_the_small_plain_models_on_which_it_was_measured(shape, chosen):
    assert (
        conversion_of(FACTS.model_copy(update={"shape": FACTS.shape.model_copy(update=shape)}), "chat", None) == chosen
    )


def test_a_named_quantization_and_another_task_are_left_alone():
    assert (conversion_of(FACTS, "chat", "Q4_K_M"), conversion_of(FACTS, "embed", None)) == ("Q4_K_M", "Q8_0")
