"""GGUF headers and config.json files for tests, with nothing checked, so that they can be wrong."""

import json
import struct

from tests.support.hub import Padded

LLAMA_1B = {
    "block_count": 16, "embedding_length": 2048, "attention.head_count": 32, "attention.head_count_kv": 8,
    "context_length": 131072, "feed_forward_length": 8192, "vocab_size": 128256,
}  # fmt: skip
LLAMA_8B_CONFIG = {
    "architectures": ["LlamaForCausalLM"], "model_type": "llama", "num_hidden_layers": 32, "hidden_size": 4096,
    "num_attention_heads": 32, "num_key_value_heads": 8, "intermediate_size": 14336, "vocab_size": 128256,
    "max_position_embeddings": 131072, "torch_dtype": "bfloat16",
}  # fmt: skip


def text(value):
    return struct.pack("<Q", len(value.encode())) + value.encode()


def _typed(value):
    if isinstance(value, bytes):
        return struct.unpack_from("<I", value)[0], value[4:]
    if isinstance(value, str):
        return 8, text(value)
    if isinstance(value, list):
        items = [_typed(item) for item in value]
        return 9, struct.pack("<IQ", items[0][0], len(items)) + b"".join(data for _, data in items)
    kind, code = {bool: (7, "<?"), int: (4, "<I"), float: (6, "<f")}[type(value)]
    return kind, struct.pack(code, value)


def header(values, tensors=(), tensor_type=0):
    """A value of bytes is written as it is, after the key. A tensor is (name, dimensions), in float32."""
    parts, offset = [b"GGUF", struct.pack("<IQQ", 3, len(tensors), len(values))], 0
    for key, value in values.items():
        kind, data = _typed(value)
        parts += [text(key), struct.pack("<I", kind), data]
    for name, (rows, columns) in tensors:
        parts += [text(name), struct.pack("<IQQIQ", 2, rows, columns, tensor_type, offset)]
        offset += 4 * rows * columns
    return b"".join(parts)


def model_header(family="llama", numbers=LLAMA_1B, extra=(), tensors=(), tensor_type=0):
    own = {f"{family}.{key}": value for key, value in numbers.items()}
    return header({"general.architecture": family, **own, **dict(extra)}, tensors, tensor_type)


def gguf_of(size, **options):
    return Padded(model_header(**options), size)


def checkpoint(size=16_060_556_376, **changes):
    return {"config.json": json.dumps({**LLAMA_8B_CONFIG, **changes}), "model.safetensors": Padded(b"", size)}
