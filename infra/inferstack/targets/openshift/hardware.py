"""The pod's size and its cache pool, which the `openshift` block gives."""

from inferstack.cluster.settings import quantity
from inferstack.engines.devices import Limits
from inferstack.planning.offer import Hardware, pod_of
from inferstack.spec import Spec
from inferstack.targets.openshift.settings import CACHE_VARIABLE, OpenShiftSettings, cache_gib
from inferstack.units import GIB


def pod(spec: Spec) -> Hardware:
    block = spec.block_as(OpenShiftSettings)
    setting = f"engineEnv.{CACHE_VARIABLE}" if CACHE_VARIABLE in spec.engine_env else "openshift.kvCacheGib"
    limits = Limits(kv_cache_bytes=cache_gib(spec) * GIB, kv_cache_setting=setting, memory_setting="openshift.memory")
    return pod_of(int(quantity(block.memory)), quantity(block.cpus), limits)
