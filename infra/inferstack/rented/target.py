"""What the targets that rent one machine have in common."""

from abc import abstractmethod
from typing import TYPE_CHECKING

from inferstack.contract.abilities import Pauses, QuotesPrices, Sweeps
from inferstack.contract.target import Target
from inferstack.spec import Reach, Spec

if TYPE_CHECKING:
    from inferstack.rented.cloud import Cloud


class RentedTarget(Target, Pauses, QuotesPrices, Sweeps):
    @abstractmethod
    def cloud(self) -> "type[Cloud]": ...

    def reach(self, spec: Spec) -> Reach:
        return "public"
