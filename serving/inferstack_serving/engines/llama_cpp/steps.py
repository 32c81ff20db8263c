"""Shortens llama-server's steps by its flags, where the plug-in cannot pace them.

Left alone, it reads 2,048 tokens of a prompt in one step, and every running reply waits for that.
"""

from collections.abc import Collection
from itertools import pairwise
from pathlib import Path

from inferstack_serving.spec.launch import LaunchSpec

# Tokens of a prompt that a thread reads in 0.4 s, times the bytes of the weights. Measured with the 135M.
_TOKEN_BYTES = 8e9
_FEWEST_TOKENS, _USUAL_TOKENS = 32, 2048
# An n-gram draft is at least as long as the text that it was found by.
_SHORTEST_DRAFT, _USUAL_DRAFT = 12, 48
_OWN_CHOICES = (
    "-b", "--batch-size", "LLAMA_ARG_BATCH", "-ub", "--ubatch-size", "LLAMA_ARG_UBATCH",
    "--spec-ngram-simple-size-n", "--spec-ngram-simple-size-m", "LLAMA_ARG_SPEC_TYPE", "LLAMA_ARG_SPEC_DRAFT_N_MAX",
    # An image, or a text to embed, must fit in one step.
    "-mm", "--mmproj", "-mmu", "--mmproj-url", "LLAMA_ARG_MMPROJ", "LLAMA_ARG_MMPROJ_URL",
    "--embedding", "--embeddings",
)  # fmt: skip
_KNOWN_DRAFTING = {"none", "ngram-simple", "ngram-simple,draft-simple"}


def short_steps(launch: LaunchSpec, command: list[str], variables: Collection[str], threads: int) -> list[str]:
    """What to add to `command`."""
    options = {word.replace("_", "-"): following for word, following in pairwise([*command, ""])}
    drafting, longest = options.get("--spec-type", "none"), options.get("--spec-draft-n-max", "0")
    is_left_alone = not {*options, *variables}.isdisjoint(_OWN_CHOICES) or drafting not in _KNOWN_DRAFTING
    if is_left_alone or launch.task != "chat" or launch.concurrency == 1 or not longest.isdecimal():
        return []
    # The engine aborts unless a step has room for every slot's draft.
    least_draft = 0 if drafting == "none" else max(_SHORTEST_DRAFT, int(longest))
    quick = int(_TOKEN_BYTES * threads / max(1, _weights_bytes(launch)))
    tokens = max(_FEWEST_TOKENS, quick, launch.concurrency * (1 + least_draft) + 1)
    if tokens >= _USUAL_TOKENS:
        return []
    draft = min(_USUAL_DRAFT, (tokens - 1) // launch.concurrency - 1)
    return ["--batch-size", str(tokens), *(("--spec-ngram-simple-size-m", str(draft)) if least_draft else ())]


def _weights_bytes(launch: LaunchSpec) -> int:
    first = Path(launch.model_path or "")
    stem, is_split, _ = first.name.partition("-00001-of-")
    parts = [it for it in first.parent.iterdir() if it.name.startswith(f"{stem}-0")] if is_split else [first]
    return sum(it.stat().st_size for it in parts if it.is_file())
