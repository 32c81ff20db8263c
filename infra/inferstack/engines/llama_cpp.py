"""llama-server's arguments. The model's path, the address and the threads are added where it runs."""

from inferstack.engines.reserved import flag_name
from inferstack.plan import Plan
from inferstack.spec import Spec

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


def server_arguments(spec: Spec, plan: Plan) -> list[str]:
    """The user's `engineArgs` come last, and replace our choice of the same option."""
    fixed = [
        *("--alias", spec.name),
        *("--ctx-size", str(plan.context * plan.concurrency)),
        *("--parallel", str(plan.concurrency)),
        "--no-webui",
        "--no-slots",
    ]
    given = {flag_name(argument) for argument in spec.engine_args} | set(spec.engine_env)
    tuned = [
        word
        for (flag, *other_names), value in _tuning(plan).items()
        if given.isdisjoint({flag, *other_names})
        for word in (flag, value)
    ]
    return [*fixed, *tuned, *(word for argument in spec.engine_args for word in _split(argument))]


def environment(spec: Spec, plan: Plan) -> dict[str, str]:
    """docs/performance.md has what each variable gains. An engine that does not know one ignores it."""
    tuned = {}
    if plan.device == "cpu":
        # When something else wants a core, a thread that spins for long holds up the one that it waits for.
        tuned["GOMP_SPINCOUNT"] = "3000"
        # Every token reads all the weights, which is faster from huge pages than from a mapped file.
        # A model that does not fit stays mapped, so that the kernel can page it.
        if plan.fits is not False:
            tuned |= {"LLAMA_ARG_LOAD_MODE": "none", "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}
    return tuned | spec.engine_env


def cuda_arguments(spec: Spec, plan: Plan) -> list[str]:
    """With its devices named, an engine that cannot start CUDA exits. Else it warns, and serves from the CPU."""
    given = {flag_name(argument) for argument in spec.engine_args} | set(spec.engine_env)
    if not given.isdisjoint({"--device", "-dev", "LLAMA_ARG_DEVICE", "CUDA_VISIBLE_DEVICES"}):
        return []
    return ["--device", ",".join(f"CUDA{index}" for index in range(plan.device_count))]


def _tuning(plan: Plan) -> dict[tuple[str, ...], str]:
    return {
        ("--n-gpu-layers", "-ngl", "--gpu-layers", "LLAMA_ARG_N_GPU_LAYERS"): "all" if plan.device == "gpu" else "0",
        # The plan has already fitted the model; the engine must not shrink it on its own.
        ("--fit", "-fit", "LLAMA_ARG_FIT"): "off",
        ("--cache-ram", "-cram", "LLAMA_ARG_CACHE_RAM"): str(plan.prompt_cache_bytes // 2**20),
        ("--ctx-checkpoints", "-ctxcp", "--swa-checkpoints", "LLAMA_ARG_CTX_CHECKPOINTS"): str(CHECKPOINTS_PER_SLOT),
        ("--spec-type", "LLAMA_ARG_SPEC_TYPE"): "ngram-simple",
    }


def _split(argument: str) -> list[str]:
    # llama-server does not read `--flag=value`.
    return argument.split("=", 1) if argument.startswith("-") and argument[1:].lstrip("-")[:1].isalpha() else [argument]
