"""What the targets that rent one machine have in common."""

import json
from abc import abstractmethod
from collections.abc import Mapping
from typing import TYPE_CHECKING

from inferstack.contract.abilities import Bills, Pauses, QuotesPrices
from inferstack.contract.account import Account
from inferstack.contract.launch import Draft, FormerResources
from inferstack.contract.target import Target
from inferstack.records import Json
from inferstack.spec import Reach, Spec

if TYPE_CHECKING:
    from inferstack.rented.cloud import Cloud


class RentedTarget(Target, Pauses, QuotesPrices, Bills):
    @abstractmethod
    def cloud(self) -> "type[Cloud]": ...

    def account_kind(self) -> type[Account]:
        return self.cloud()

    def account(self, scope: Mapping[str, str]) -> Account:
        return self.cloud()(scope)

    def inherit(self, former: FormerResources, draft: Draft) -> Json | None:
        candidates = json.loads((former.inputs_of("RentedMachine") or {}).get("candidates", "[]"))
        return next((it["request"] for it in candidates if it["plan"]["hardware"] == draft.plan.hardware), None)

    def reach(self, spec: Spec) -> Reach:
        return "public"
