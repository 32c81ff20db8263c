"""A model's reference with the revision written into it."""

from dataclasses import replace

from inferstack.models.reference import HubModel, parse_reference


def pinned(reference: str, revision: str | None) -> str | None:
    """None for a model that has no revisions."""
    model = parse_reference(reference)
    return str(replace(model, revision=revision)) if revision and isinstance(model, HubModel) else None
