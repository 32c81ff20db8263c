"""A GGUF model of any shape with random weights, and a bare llama-server on it."""

import subprocess
from contextlib import contextmanager

import numpy as np
import requests
from gguf import GGUFWriter, TokenType

from inferstack.toolchain.llama_cpp.blank_model import BlankModel
from tests.support.gateway import eventually
from tests.support.ports import free_port

VOCABULARY = 288
PROMPT = np.random.default_rng(1).integers(3, VOCABULARY, 1500).tolist()


def random_model(folder, hidden=256, heads=6, kv_heads=2, head_size=128, layers=2, experts=0, experts_used=0):
    shape = BlankModel("F32", layers, hidden, 512, heads, kv_heads, head_size, VOCABULARY)
    writer, chance = GGUFWriter(folder / "whole.gguf", "llama"), np.random.default_rng(0)
    counts = {"llama.expert_count": experts, "llama.expert_used_count": experts_used}
    for key, value in (shape.metadata() | counts).items():
        {int: writer.add_uint32, float: writer.add_float32, str: writer.add_string}[type(value)](key, value)
    tokens = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256)), *(f"w{it}" for it in range(29))]
    writer.add_token_list(tokens)
    writer.add_token_types([*[TokenType.CONTROL] * 3, *[TokenType.BYTE] * 256, *[TokenType.NORMAL] * 29])
    sizes = shape.tensors()
    if experts:
        for name in [it for it in sizes if it.endswith(("ffn_gate", "ffn_up", "ffn_down"))]:
            sizes[f"{name}_exps"] = (experts, *sizes.pop(name))
        sizes |= {f"blk.{it}.ffn_gate_inp": (experts, hidden) for it in range(layers)}
    for name, size in sizes.items():
        values = chance.standard_normal(size, np.float32) * (1.3 / size[-1] ** 0.5) if size[1:] else np.ones(size)
        writer.add_tensor(f"{name}.weight", values.astype(np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return folder / "whole.gguf"


def quantized(server, model, kind, *options):
    small = model.with_name(f"{kind}.gguf")
    subprocess.run([server.with_name("llama-quantize"), *options, model, small, kind], check=True, capture_output=True)
    return small


@contextmanager
def serving(server, model, variables, *options):
    """Yields a function that posts to /completion. Only whole words can be chosen. The log lies beside the model."""
    url = f"http://127.0.0.1:{(port := free_port())}"

    def is_up():
        assert process.poll() is None
        try:
            return requests.get(f"{url}/health", timeout=60).ok
        except requests.ConnectionError:
            return False

    def complete(prompt, **fields):
        words_only = [[token, False] for token in range(259)]
        body = {"prompt": prompt, "temperature": 0, "cache_prompt": False, "logit_bias": words_only, **fields}
        return requests.post(f"{url}/completion", json=body, timeout=120, stream=body.get("stream", False))

    command = [server, "-m", model, "--port", str(port), "-t", "2", "-c", "16384", "-np", "8", "-ngl", "0", *options]
    with (
        model.with_suffix(".log").open("wb") as log,
        subprocess.Popen(command, stderr=log, env={"GOMP_SPINCOUNT": "300", **variables}) as process,
    ):
        try:
            eventually(is_up)
            yield complete
        finally:
            process.kill()
