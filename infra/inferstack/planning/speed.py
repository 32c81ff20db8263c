"""One stream's decoding speed: each token reads the active weights once, and starts each layer's kernels."""

from inferstack.engines.devices import Machine
from inferstack.engines.sizer import Split
from inferstack.models.facts import Shape

_GPU_EFFICIENCY = 0.8
_LAYER_SECONDS = 50e-6
# Two all-reduces in each layer.
_TENSOR_PARALLEL_LAYER_SECONDS = 40e-6
# Two memory channels, which a desktop or a cloud VM's share of a server saturates.
_HOST_GB_PER_SECOND = 40.0
_CORES_WHEN_UNKNOWN = 4


def tokens_per_second(
    shape: Shape, active_bytes: int, machine: Machine, core_gb_per_second: float, split: Split, host_share: float
) -> float | None:
    """An estimate for a short prompt. None where there is nothing to base it on."""
    device = machine.device
    host_speed = 1e9 * min(_HOST_GB_PER_SECOND, core_gb_per_second * (device.cpus or _CORES_WHEN_UNKNOWN))
    if device.kind == "cpu":
        seconds = active_bytes / host_speed if device.cpus else 0
    elif device.gb_per_second:
        # A pipeline's stages take turns, so only tensor parallelism adds bandwidth.
        device_speed = 1e9 * device.gb_per_second * _GPU_EFFICIENCY * split.tensor
        seconds = active_bytes * ((1 - host_share) / device_speed + host_share / host_speed)
        seconds += shape.layers * (_LAYER_SECONDS + (_TENSOR_PARALLEL_LAYER_SECONDS if split.tensor > 1 else 0))
    else:
        seconds = 0
    return float(f"{1 / seconds:.3g}") if seconds > 0 else None
