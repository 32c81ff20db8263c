"""Brings flat, nested and oddly cased keys into the one shape that the settings models have."""

from collections.abc import Iterator, Mapping
from typing import Any, get_args

from inferstack.errors import Problem
from inferstack.values import SecretValue, Settings, decoded, did_you_mean, folded

Path = tuple[str, ...]


def annotations_of(model: type[Settings]) -> dict[str, Any]:
    """Each key as users spell it, with its type."""
    return {info.alias or name: info.annotation for name, info in model.model_fields.items() if not info.exclude}


def nested_model(annotation: Any) -> type[Settings] | None:
    blocks = (kind for kind in _members(annotation) if isinstance(kind, type) and issubclass(kind, Settings))
    return next(blocks, None)


def is_secret(annotation: Any) -> bool:
    return any(kind is SecretValue for kind in _members(annotation))


def _members(annotation: Any) -> Iterator[Any]:
    yield annotation
    for inner in get_args(annotation):
        yield from _members(inner)


def spelling(key: str, known: Mapping[str, Any]) -> str | None:
    return next((name for name in known if folded(name) == folded(key)), None)


def all_keys(known: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Every dotted key at or below `known`, with its type."""
    for name, annotation in known.items():
        block = nested_model(annotation)
        if block:
            yield from all_keys(annotations_of(block), f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", annotation


class KeyTree:
    """Collects settings under their proper keys, and a problem for each key that has none."""

    def __init__(self, known: Mapping[str, Any]) -> None:
        self._known = known
        self.values: dict[str, Any] = {}
        self.problems: list[Problem] = []

    def add(self, key: str, value: object) -> None:
        self._place(self.values, self._known, (), key, value)

    def _place(self, into: dict[str, Any], known: Mapping[str, Any], at: Path, key: str, value: object) -> None:
        if value is None or (isinstance(value, str) and not value.strip()):
            return
        head, _, rest = key.strip().partition(".")
        name = spelling(head, known)
        if name is None:
            self._unknown(".".join((*at, key)))
            return
        block = nested_model(known[name])
        entries = {rest: value} if rest else decoded(value)
        if block and isinstance(entries, Mapping) and isinstance(into.setdefault(name, {}), dict):
            for inner, item in entries.items():
                self._place(into[name], annotations_of(block), (*at, name), str(inner), item)
        elif rest and not block and not _is_map(known[name]):
            self._unknown(".".join((*at, key)))
        elif isinstance(entries, Mapping) and _is_map(known[name]) and isinstance(into.get(name, {}), dict):
            into[name] = {**into.get(name, {}), **entries}
        elif name in into and str(into[name]) != str(value):
            self.problems.append(Problem(".".join((*at, name)), None, "is set twice", "Remove one of the two"))
        else:
            into[name] = value

    def _unknown(self, key: str) -> None:
        # The value stays unshown: a misspelt key may hold a secret.
        keys = dict(all_keys(self._known))
        by_leaf = {name.rpartition(".")[2]: name for name in reversed(keys)}
        guess = did_you_mean(key, keys) or by_leaf.get(did_you_mean(key.rpartition(".")[2], by_leaf) or "")
        way_out = f"Did you mean {guess}? Rename or remove it" if guess else "Remove it; see docs/settings.md"
        self.problems.append(Problem(key, None, "is not a setting", way_out))


def _is_map(annotation: Any) -> bool:
    return any(getattr(kind, "__origin__", None) is dict for kind in _members(annotation))
