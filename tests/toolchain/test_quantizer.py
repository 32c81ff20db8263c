import pytest
from gguf import GGUFReader

from inferstack.engines.llama_cpp.mix import LEAN, MIX
from inferstack.toolchain.convert.quantizer import quantize
from tests.support.random_model import random_model

_WIDER = {"token_embd": "Q8_0", "attn_k": "Q8_0", "attn_v": "Q8_0", "attn_output": "Q8_0", "ffn_down": "Q5_K"}


@pytest.mark.parametrize(
    ("mix", "shape", "main", "wider"),
    [(MIX, (96, 3, 1, 32), "IQ4_NL", _WIDER), (LEAN, (256, 4, 4, 64), "IQ4_XS", {"token_embd": "Q6_K"})],
)
def test_a_mix_widens_the_matrices_that_bear_four_bits_worst(llama_server, tmp_path, mix, shape, main, wider):
    small = quantize(llama_server.with_name("llama-quantize"), random_model(tmp_path, *shape), mix, {})

    reader = GGUFReader(small)
    kinds = {it.name.split(".")[-2]: it.tensor_type.name for it in reader.tensors if "norm" not in it.name}
    assert {name: kind for name, kind in kinds.items() if kind != main} == wider
    assert reader.fields["quantize.imatrix.entries_count"].contents() == 14
