"""How a checkpoint's weights are quantized, by the fields that decide whether an engine loads them."""

from collections.abc import Mapping
from typing import Any

from inferstack.models.config_shape import Config, text_config
from inferstack.models.documents import Files, json_object
from inferstack.models.facts import Packing, Scheme
from inferstack.models.shape_parts import mapping, printable_name

_PRECISIONS = {"bfloat16": "bf16", "float16": "f16", "float32": "f32"}
_MODELOPT_FILE, _GPTQ_FILE = "hf_quant_config.json", "quantize_config.json"
_MOST_SCHEMES = 16


def packing_in(place: Files, reference: str, config: Config) -> Packing | None:
    """Older quantizers leave config.json as it was, and write a file of their own."""
    names = {file.name for file in place.files}
    stated = packing_of(config)
    if stated is None and _MODELOPT_FILE in names:
        return _packing({"quant_method": "modelopt", **json_object(place, reference, _MODELOPT_FILE)})
    if stated is None and _GPTQ_FILE in names:
        found = _packing({"quant_method": "gptq", **json_object(place, reference, _GPTQ_FILE)})
        return found.model_copy(update={"announced": False})
    if stated is None and any(name.startswith("output") and name.endswith(".safetensors") for name in names):
        return Packing(method="exl2")
    return stated


def packing_of(config: Config) -> Packing | None:
    if "bits" in (mlx := mapping(config.get("quantization"))):
        return Packing(method="mlx", schemes=(Scheme(bits=_whole(mlx["bits"])),))
    blocks = (
        it.get(key) for key in ("quantization_config", "compression_config") for it in (config, text_config(config))
    )
    return next((_packing(block) for block in map(mapping, blocks) if block), None)


def quantization_of(config: Config, packing: Packing | None = None) -> str | None:
    """Its short name."""
    packing = packing or packing_of(config)
    if packing is None:
        text = text_config(config)
        return _PRECISIONS.get(str(text.get("dtype") or text.get("torch_dtype")))
    if packing.method not in ("compressed-tensors", "modelopt", "") or not (packing.schemes or packing.layout):
        return packing.method or "quantized"
    if not packing.schemes:
        return "nvfp4" if "NVFP4" in (packing.layout or "") else (packing.layout or "").partition("_")[0].lower()
    smallest = min(packing.schemes, key=lambda it: it.bits or 16)
    if smallest.floats:
        return {(4, 16): "nvfp4", (4, 32): "mxfp4"}.get((smallest.bits or 0, smallest.group or 0), f"fp{smallest.bits}")
    return f"w{smallest.bits}a{smallest.input_bits or 16}"


def _packing(block: Config) -> Packing:
    inner = {**block, **mapping(block.get("quantization"))}
    method = _word(block.get("quant_method")).replace("compressed_tensors", "compressed-tensors")
    if method.startswith("modelopt") or mapping(block.get("producer")).get("name") == "modelopt":
        method = "modelopt"
    elif not method and (block.get("load_in_4bit") or block.get("load_in_8bit")):
        method = "bitsandbytes"
    groups = [it for it in mapping(block.get("config_groups")).values() if mapping(mapping(it).get("weights"))]
    schemes = [_of_group(group, block) for group in groups]
    if not schemes and ("bits" in block or "w_bit" in block):
        rules = (it for key, it in mapping(block.get("dynamic")).items() if not str(key).startswith("-:"))
        schemes = [_of_fields(block), *(_of_fields({**block, **mapping(rule)}) for rule in rules)]
    layout = inner.get("quant_algo") or block.get("checkpoint_format") or block.get("version") or block.get("format")
    cache = inner.get("kv_cache_scheme") or inner.get("kv_cache_quant_algo")
    return Packing(
        method=method,
        layout=(_word(layout).upper() if method == "modelopt" else _word(layout)) or None,
        schemes=tuple(dict.fromkeys(schemes))[:_MOST_SCHEMES],
        sparse=bool(mapping(block.get("sparsity_config")).get("targets")),
        fp8_cache=method in ("modelopt", "compressed-tensors")
        and (_word(cache) == "fp8" or mapping(cache).get("num_bits") == 8),
    )


def _of_group(group: Config, block: Config) -> Scheme:
    weights, inputs = group["weights"], mapping(group.get("input_activations"))
    size = _whole(weights.get("group_size"))
    implied = "tensor" if size is None else "group" if size > 0 else "channel"
    return Scheme(
        bits=_whole(weights.get("num_bits", 8)),
        floats=_word(weights.get("type")) == "float",
        group=size,
        strategy=_word(weights.get("strategy")) or implied,
        symmetric=_is_true(weights.get("symmetric", True)),
        reordered=_word(weights.get("actorder")) in ("group", "dynamic") or _is_true(weights.get("actorder")),
        input_bits=_whole(inputs.get("num_bits")),
        input_floats=_word(inputs.get("type")) == "float",
        layout=_word(group.get("format") or block.get("format")) or None,
    )


def _of_fields(fields: Mapping[str, Any]) -> Scheme:
    """GPTQ's and AWQ's. With one group for a whole row, the order of its columns does not matter."""
    size = _whole(fields.get("group_size", fields.get("q_group_size")))
    return Scheme(
        bits=_whole(fields.get("bits", fields.get("w_bit"))),
        group=size,
        symmetric=_is_true(fields.get("sym", True)),
        reordered=_is_true(fields.get("desc_act")) and size != -1,
    )


def _word(value: object) -> str:
    return (printable_name(value) or "").strip().lower()


def _is_true(value: object) -> bool:
    return value is True or value == 1 or _word(value) == "true"


def _whole(value: object) -> int | None:
    text = ascii(value).strip("'").removesuffix(".0")
    return int(text) if len(text) < 9 and text.removeprefix("-").isdigit() else None
