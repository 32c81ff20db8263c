"""What crosses to a provider or into the state: typed, and with the number of its format."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any, Self

from pydantic import BaseModel, ConfigDict
from pydantic.alias_generators import to_camel

from inferstack.errors import InferstackError

Json = dict[str, Any]

# Format 1 wrote no number.
FORMAT = 2


class Record(BaseModel):
    """Give a new field a default, and rename none: users' state holds these."""

    model_config = ConfigDict(
        frozen=True, alias_generator=to_camel, populate_by_name=True, hide_input_in_errors=True, defer_build=True
    )

    format: int = 1

    @classmethod
    def read(cls, properties: Mapping[str, Any]) -> Self:
        if (found := properties.get("format") or 1) > FORMAT:
            raise InferstackError(
                f"The state has format {found}, and this inferstack reads up to {FORMAT}. Install a newer inferstack."
            )
        return cls.model_validate({key: value for key, value in properties.items() if value is not None})

    @classmethod
    def inputs(cls, **values: Any) -> Json:
        """A resource's inputs, by field. They may be `Output`s, so `read` checks them on the provider's side."""
        return {"format": FORMAT, **{cls.model_fields[name].alias or name: value for name, value in values.items()}}

    def stored(self) -> Json:
        return {**self.model_dump(mode="json", by_alias=True), "format": FORMAT}


def digest(value: object, length: int = 10) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:length]
