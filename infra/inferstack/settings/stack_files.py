"""Reads a project's stack files as Pulumi would, without Pulumi and without decrypting anything."""

import re
from pathlib import Path
from typing import Any

from inferstack.errors import InferstackError
from inferstack.settings.bounded_yaml import LARGEST_FILE, document_of
from inferstack.settings.stack_config import parse_stack_config
from inferstack.spec import Spec
from inferstack.values import MASK, folded

_STACK_FILE = re.compile(r"Pulumi\.(.+)\.ya?ml")


class EncryptedSetting(InferstackError):
    """The stack cannot be planned without its passphrase."""


def stack_name(file_name: str) -> str | None:
    match = _STACK_FILE.fullmatch(file_name)
    return match[1] if match else None


def start_of(path: Path) -> bytes:
    """Enough of the file for `document_of` to read or to refuse it."""
    with path.open("rb") as file:
        return file.read(LARGEST_FILE + 1)


def project_of(folder: Path) -> dict[str, Any]:
    path = folder / "Pulumi.yaml"
    if not path.is_file():
        raise InferstackError(
            f"{folder.absolute()} has no Pulumi.yaml. Run this in a project, or `inferstack init DIR`."
        )
    return document_of(start_of(path), path.name)


def stacks_folder(project: dict[str, Any]) -> str:
    return str(project.get("stackConfigDir") or ".")


def stack_files(folder: Path) -> dict[str, bytes]:
    paths = sorted((folder / stacks_folder(project_of(folder))).glob("Pulumi.*"))
    return {name: start_of(path) for path in paths if (name := stack_name(path.name)) and path.is_file()}


def read_stack(folder: Path, stack: str) -> Spec:
    files = stack_files(folder)
    if stack not in files:
        raise InferstackError(f"The project has no stack file for {stack}. It has: {', '.join(files) or 'none'}.")
    return parse_stack_file(files[stack], stack, project_of(folder))


def project_name(project: dict[str, Any]) -> str:
    return str(project.get("name", "inferstack"))


def stack_config(document: dict[str, Any], stack: str, project: dict[str, Any]) -> dict[str, Any]:
    """By `namespace:key`, over the project's defaults. An encrypted value is still its map."""
    defaults = {key: _project_value(value) for key, value in _config_of(project, "Pulumi.yaml").items()}
    entries = (*defaults.items(), *_config_of(document, f"Pulumi.{stack}.yaml").items())
    return {(str(key) if ":" in str(key) else f"{project_name(project)}:{key}"): value for key, value in entries}


def is_encrypted(value: object) -> bool:
    return isinstance(value, dict) and set(value) == {"secure"}


def parse_stack_file(content: bytes, stack: str, project: dict[str, Any]) -> Spec:
    config = _masked(stack_config(document_of(content, f"Pulumi.{stack}.yaml"), stack, project))
    for key, value in config.items():
        if value == MASK and folded(key.rpartition(":")[2]) in ("model", "engineargs", "engineenv"):
            raise EncryptedSetting(f"{key} is encrypted, so only `pulumi preview` can plan this stack.")
    return parse_stack_config(config, stack, project_name(project))


def _config_of(document: dict[str, Any], file_name: str) -> dict[Any, Any]:
    config = document.get("config") or {}
    if not isinstance(config, dict):
        raise InferstackError(f"{file_name}: `config` is not a map. Put one `key: value` on each line below it.")
    return config


def _project_value(entry: Any) -> Any:
    return entry.get("value", entry.get("default")) if isinstance(entry, dict) else entry


def _masked(value: Any) -> Any:
    if isinstance(value, dict):
        return MASK if is_encrypted(value) else {key: _masked(item) for key, item in value.items()}
    return [_masked(item) for item in value] if isinstance(value, list) else value
