"""The composition root: the dynamic providers' entry classes, which hand the targets down.

Users' state names these classes, so none may move or be renamed. Each loads its lifecycle when it is first called.
"""

from pulumi.dynamic import ResourceProvider

from inferstack.cluster.target import ClusterTarget
from inferstack.contract.deployment import Providers
from inferstack.rented.target import RentedTarget
from inferstack.resources.dynamic import Entry
from inferstack.settings.parsing import parse_settings
from inferstack.targets import TARGETS


class IdentityProvider(Entry):
    def lifecycle(self) -> ResourceProvider:
        from inferstack.resources.identity import IdentityLifecycle

        return IdentityLifecycle(TARGETS)


class PlanProvider(Entry):
    def lifecycle(self) -> ResourceProvider:
        from inferstack.resources.frozen_plan import PlanLifecycle

        return PlanLifecycle(parse_settings, TARGETS)


class LocalServerProvider(Entry):
    def lifecycle(self) -> ResourceProvider:
        from inferstack.targets.local.lifecycle import ServerLifecycle

        return ServerLifecycle()


class RentedMachineProvider(Entry):
    def lifecycle(self) -> ResourceProvider:
        from inferstack.rented.machine import MachineLifecycle

        return MachineLifecycle({name: it for name, it in TARGETS.items() if isinstance(it, RentedTarget)})


class RentedVolumeProvider(Entry):
    def lifecycle(self) -> ResourceProvider:
        from inferstack.targets.runpod.volume_lifecycle import VolumeLifecycle

        return VolumeLifecycle()


class KubernetesReadinessProvider(Entry):
    def lifecycle(self) -> ResourceProvider:
        from inferstack.cluster.readiness import ReadinessLifecycle

        return ReadinessLifecycle({name: it for name, it in TARGETS.items() if isinstance(it, ClusterTarget)})


class ImageLeaseProvider(Entry):
    def lifecycle(self) -> ResourceProvider:
        from inferstack.cluster.lease import LeaseLifecycle

        return LeaseLifecycle()


class TeardownGateProvider(Entry):
    def lifecycle(self) -> ResourceProvider:
        from inferstack.cluster.gate import GateLifecycle

        return GateLifecycle()


class CertificateAuthorityProvider(Entry):
    def lifecycle(self) -> ResourceProvider:
        from inferstack.targets.cudo.authority import AuthorityLifecycle

        return AuthorityLifecycle()


PROVIDERS = Providers(
    identity=IdentityProvider(),
    plan=PlanProvider(),
    local_server=LocalServerProvider(),
    rented_machine=RentedMachineProvider(),
    rented_volume=RentedVolumeProvider(),
    readiness=KubernetesReadinessProvider(),
    image_lease=ImageLeaseProvider(),
    teardown_gate=TeardownGateProvider(),
    certificate_authority=CertificateAuthorityProvider(),
)
