"""llama-server's arguments. The model's path, the address and the threads are added where it runs."""

from inferstack.engines.options import flag_name
from inferstack.engines.run import Run

# A checkpoint copies a slot's sliding-window or recurrent state; the engine would keep 32 for each slot.
CHECKPOINTS_PER_SLOT = 2
# The newest of the options below. A llama-server that lacks one is too old.
REQUIRED_FLAGS = (
    "--no-webui",
    "--no-slots",
    "--fit",
    "--cache-ram",
    "--ctx-checkpoints",
    "--spec-type",
    "ngram-simple",
)


def server_arguments(run: Run) -> list[str]:
    """The user's `engineArgs` come last, and replace our choice of the same option."""
    fixed = [
        *("--alias", run.settings.name),
        *("--ctx-size", str(run.plan.context * run.plan.concurrency)),
        *("--parallel", str(run.plan.concurrency)),
        "--no-webui",
        "--no-slots",
    ]
    given = _given(run)
    tuned = [
        word
        for (flag, *other_names), value in _tuning(run).items()
        if given.isdisjoint({flag, *other_names})
        for word in (flag, value)
    ]
    return [*fixed, *tuned, *(word for argument in run.settings.engine_args for word in _split(argument))]


def environment(run: Run) -> dict[str, str]:
    """docs/performance.md has what each variable gains. An engine that does not know one ignores it."""
    tuned = {}
    if run.machine.device == "cpu":
        # When something else wants a core, a thread that spins for long holds up the one that it waits for.
        tuned["GOMP_SPINCOUNT"] = "3000"
        # Every token reads all the weights, which is faster from huge pages than from a mapped file.
        # A model that does not fit stays mapped, so that the kernel can page it.
        if run.plan.fits is not False:
            tuned |= {"LLAMA_ARG_LOAD_MODE": "none", "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}
    return {**tuned, **run.settings.engine_env}


def cuda_arguments(run: Run) -> list[str]:
    """With its devices named, an engine that cannot start CUDA exits. Else it warns, and serves from the CPU."""
    if not _given(run).isdisjoint({"--device", "-dev", "LLAMA_ARG_DEVICE", "CUDA_VISIBLE_DEVICES"}):
        return []
    return ["--device", ",".join(f"CUDA{index}" for index in range(run.machine.device_count))]


def _given(run: Run) -> set[str]:
    return {*map(flag_name, run.settings.engine_args), *run.settings.engine_env}


def _tuning(run: Run) -> dict[tuple[str, ...], str]:
    layers = "all" if run.machine.device == "gpu" else "0"
    return {
        ("--n-gpu-layers", "-ngl", "--gpu-layers", "LLAMA_ARG_N_GPU_LAYERS"): layers,
        # The plan has already fitted the model; the engine must not shrink it on its own.
        ("--fit", "-fit", "LLAMA_ARG_FIT"): "off",
        ("--cache-ram", "-cram", "LLAMA_ARG_CACHE_RAM"): str(run.plan.prompt_cache_bytes // 2**20),
        ("--ctx-checkpoints", "-ctxcp", "--swa-checkpoints", "LLAMA_ARG_CTX_CHECKPOINTS"): str(CHECKPOINTS_PER_SLOT),
        ("--spec-type", "LLAMA_ARG_SPEC_TYPE"): "ngram-simple",
    }


def _split(argument: str) -> list[str]:
    # llama-server does not read `--flag=value`.
    return argument.split("=", 1) if argument.startswith("-") and argument[1:].lstrip("-")[:1].isalpha() else [argument]
