"""What the targets on Kubernetes have in common."""

from abc import abstractmethod
from typing import TYPE_CHECKING

from inferstack.contract.abilities import Pauses, Scales
from inferstack.contract.target import Target

if TYPE_CHECKING:
    from inferstack.cluster.waiting import Watch


class ClusterTarget(Target, Pauses, Scales):
    released = "the pods"

    @abstractmethod
    def watches(self) -> "tuple[type[Watch], ...]":
        """Those that its `Readiness` resources name."""
