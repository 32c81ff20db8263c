"""Reads a project's stack files as Pulumi would, without Pulumi and without decrypting anything."""

import re
from pathlib import Path
from typing import Any

import yaml

from inferstack.errors import InferstackError
from inferstack.settings.stack_config import parse_stack_config
from inferstack.spec import Spec
from inferstack.values import MASK, folded

_STACK_FILE = re.compile(r"Pulumi\.(.+)\.ya?ml")


class EncryptedSetting(InferstackError):
    """The stack cannot be planned without its passphrase."""


def stack_name(file_name: str) -> str | None:
    match = _STACK_FILE.fullmatch(file_name)
    return match[1] if match else None


def project_of(folder: Path) -> dict[str, Any]:
    path = folder / "Pulumi.yaml"
    if not path.is_file():
        raise InferstackError(
            f"{folder.absolute()} has no Pulumi.yaml. Run this in a project, or `inferstack init DIR`."
        )
    return document_of(path.read_bytes(), path.name)


def stacks_folder(project: dict[str, Any]) -> str:
    return str(project.get("stackConfigDir") or ".")


def stack_files(folder: Path) -> dict[str, bytes]:
    paths = sorted((folder / stacks_folder(project_of(folder))).glob("Pulumi.*"))
    return {name: path.read_bytes() for path in paths if (name := stack_name(path.name)) and path.is_file()}


def read_stack(folder: Path, stack: str) -> Spec:
    files = stack_files(folder)
    if stack not in files:
        raise InferstackError(f"The project has no stack file for {stack}. It has: {', '.join(files) or 'none'}.")
    return parse_stack_file(files[stack], stack, project_of(folder))


def parse_stack_file(content: bytes, stack: str, project: dict[str, Any]) -> Spec:
    name = str(project.get("name", "inferstack"))
    defaults = {key: _project_value(value) for key, value in _config_of(project, "Pulumi.yaml").items()}
    file_name = f"Pulumi.{stack}.yaml"
    entries = (*defaults.items(), *_config_of(document_of(content, file_name), file_name).items())
    config = {(str(key) if ":" in str(key) else f"{name}:{key}"): _masked(value) for key, value in entries}
    for key, value in config.items():
        if value == MASK and folded(key.rpartition(":")[2]) in ("model", "engineargs", "engineenv"):
            raise EncryptedSetting(f"{key} is encrypted, so only `pulumi preview` can plan this stack.")
    return parse_stack_config(config, stack, name)


def document_of(content: bytes, file_name: str) -> dict[str, Any]:
    try:
        document = yaml.load(content, _Loader)
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        # PyYAML's own text quotes the line, which may hold a secret.
        mark = getattr(error, "problem_mark", None)
        where = f" at line {mark.line + 1}" if mark else ""
        cause = getattr(error, "problem", None) or getattr(error, "reason", None) or "it cannot be read"
        raise InferstackError(f"{file_name} is not valid YAML{where}: {cause}. Fix the file, as UTF-8.") from None
    if not isinstance(document, dict | None):
        raise InferstackError(f"{file_name} is not a YAML map. Start it with `config:`.")
    return document or {}


class _Loader(yaml.SafeLoader):
    """Refuses a repeated key, as Pulumi does, and leaves dates as the text that they were."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        seen = set()
        for key, _ in node.value:
            if isinstance(key.value, str) and key.value in seen:
                raise yaml.MarkedYAMLError(problem=f"{key.value} is set twice", problem_mark=key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)


def _config_of(document: dict[str, Any], file_name: str) -> dict[Any, Any]:
    config = document.get("config") or {}
    if not isinstance(config, dict):
        raise InferstackError(f"{file_name}: `config` is not a map. Put one `key: value` on each line below it.")
    return config


def _project_value(entry: Any) -> Any:
    return entry.get("value", entry.get("default")) if isinstance(entry, dict) else entry


def _masked(value: Any, depth: int = 8) -> Any:
    # YAML's anchors can make a value endless.
    if isinstance(value, dict | list) and depth == 0:
        raise InferstackError("A setting is nested too deeply, or refers to itself. Write it out plainly.")
    if isinstance(value, dict):
        return MASK if set(value) == {"secure"} else {key: _masked(item, depth - 1) for key, item in value.items()}
    return [_masked(item, depth - 1) for item in value] if isinstance(value, list) else value
