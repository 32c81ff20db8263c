"""The pod's size, which the `kserve` block gives."""

from inferstack.engines.devices import Limits
from inferstack.planning.offer import Hardware, pod_of
from inferstack.spec import Spec
from inferstack.targets.kserve.settings import KserveSettings


def pod(spec: Spec) -> Hardware:
    cpus, memory = spec.block_as(KserveSettings).fixed_size()
    return pod_of(None if memory is None else int(memory), cpus, Limits(memory_setting="kserve.memory"))
