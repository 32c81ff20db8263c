"""The one small chat model that the tests run."""

from inferstack.paths import cache_dir
from inferstack.toolchain.conversion_inputs import former_stem
from inferstack.toolchain.converter import converted_model
from inferstack_serving.launch import Download, RemoteFile
from inferstack_serving.weights import fetch

REPO = "HuggingFaceTB/SmolLM2-135M-Instruct"
REVISION = "12fd25f77366fa6b3b4b768ec3050bf629380bac"
_WEIGHTS = RemoteFile(
    "model.safetensors", 269_060_552, "5af571cbf074e6d21a03528d2330792e532ca608f24ac70a143f6b369968ab8c"
)
_SUPPORT = (
    "config.json",
    "generation_config.json",
    "merges.txt",
    "special_tokens_map.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "vocab.json",
)


def small_safetensors():
    """The folder, as the hub has it."""
    download = Download((_WEIGHTS, *map(RemoteFile, _SUPPORT)), REPO, REVISION)
    return fetch(download, cache_dir() / "models", None, print).parent


def small_gguf(quant="Q4_K_M"):
    return converted_model(small_safetensors(), quant, print)


def leave_for_format_one(gguf):
    """Under the name that its code looks for, which spares it a conversion."""
    name = former_stem(small_safetensors()).name
    if not (path := gguf.with_name(f"{name}-Q4_K_M.gguf")).exists():
        path.hardlink_to(gguf)
