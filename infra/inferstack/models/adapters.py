"""The facts of a LoRA: a PEFT folder, or a GGUF file."""

import json
import re
from collections.abc import Iterable, Mapping
from typing import Any

from inferstack.models import gguf_shape, selection
from inferstack.models.documents import Files, header_of, json_object
from inferstack.models.facts import Lora, ModelFacts, ModelFile
from inferstack.models.selection import refusal
from inferstack.models.shape_parts import printable_name

_CONFIG, _WEIGHTS = "adapter_config.json", "adapter_model.safetensors"
_LONGEST_HEADER = 2**22
# Matrices whose input is as wide as the model.
_FULL_WIDTH = re.compile(r"(?:[qkv]_proj|gate_proj|up_proj|attn_[qkv]|ffn_gate|ffn_up)\.(?:weight\.)?lora_a", re.I)
_LAYER = re.compile(r"(?:^blk|\.layers)\.(\d{1,4})\.")


def adapter_in(place: Files, origin: ModelFacts, quant: str | None, name: str | None, prefer_gguf: bool) -> ModelFacts:
    """Takes what `contents.facts_in` takes."""
    reference, files = origin.reference, {file.name: file for file in place.files}
    has_peft = _CONFIG in files and _WEIGHTS in files
    if name:
        return _gguf_adapter(place, origin, selection.named_parts(reference, place.files, name)[0])
    if selection.gguf_models(place.files) and (quant or prefer_gguf or not has_peft):
        return _gguf_adapter(place, origin, selection.gguf_weights(reference, place.files, quant)[0])
    if not has_peft:
        reason = f"is not a LoRA: it has neither {_CONFIG} with {_WEIGHTS}, nor a GGUF file"
        raise refusal(reference, reason, "Name the adapter itself; a whole model goes under models")
    if quant:
        raise refusal(reference, f"has no GGUF files to pick {quant} from", f"Remove :{quant}")
    return _peft_adapter(place, origin, files[_WEIGHTS], files[_CONFIG])


def _gguf_adapter(place: Files, origin: ModelFacts, file: ModelFile) -> ModelFacts:
    header = header_of(place, file)
    if header.values.get("general.type") != "adapter":
        raise refusal(origin.reference, "is not a LoRA", "Name the adapter itself; a whole model goes under models")
    # GGUF lists a matrix's columns first.
    lora = _lora({tensor.name: tensor.dimensions[::-1] for tensor in header.tensors}, None)
    found = {"format": "gguf", "files": (file,), "architecture": gguf_shape.architecture_of(header)}
    return origin.model_copy(update=found | {"weights_bytes": file.size, "lora": lora})


def _peft_adapter(place: Files, origin: ModelFacts, weights: ModelFile, config: ModelFile) -> ModelFacts:
    reference, stated = origin.reference, json_object(place, origin.reference, _CONFIG)
    beyond = [key for key in ("use_dora", "modules_to_save") if stated.get(key)]
    if beyond or str(stated.get("peft_type", "LORA")).upper() != "LORA":
        reason = f"is more than a plain LoRA, by its {(*beyond, 'peft_type')[0]}, and the engines load no other kind"
        raise refusal(reference, reason, "Merge it into its base model, and serve that under models")
    base = stated.get("base_model_name_or_path")
    lora = _lora(_matrices(place, reference), base if isinstance(base, str) and printable_name(base) else None)
    found = {"format": "safetensors", "files": (weights,), "support_files": (config,)}
    return origin.model_copy(update=found | {"weights_bytes": weights.size, "lora": lora})


def _matrices(place: Files, reference: str) -> dict[str, Any]:
    with place.open(_WEIGHTS) as stream:
        text = stream.read(min(int.from_bytes(stream.read(8), "little"), _LONGEST_HEADER))
    try:
        return {name: tuple(map(int, it["shape"])) for name, it in json.loads(text).items() if name != "__metadata__"}
    except (ValueError, RecursionError, AttributeError, KeyError, TypeError, OverflowError):
        raise refusal(reference, f"has a truncated or corrupt {_WEIGHTS}", "Download it again") from None


def _lora(matrices: Mapping[str, tuple[int, ...]], base: str | None) -> Lora:
    downs = {name: size for name, size in matrices.items() if "lora_a" in name.lower() and len(size) == 2}
    return Lora(
        rank=max((size[0] for size in downs.values()), default=1),
        hidden=next((size[1] for name, size in downs.items() if _is_of_text(name) and _FULL_WIDTH.search(name)), None),
        layers=1 + max(_layers(filter(_is_of_text, downs)), default=0),
        base=base,
    )


def _is_of_text(name: str) -> bool:
    return "vis" not in name


def _layers(names: Iterable[str]) -> list[int]:
    return [int(found[1]) for name in names if (found := _LAYER.search(name))]
