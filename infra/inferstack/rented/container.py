"""The engine's official image and what to run in it. The same on every cloud."""

import base64
import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib.resources import files
from urllib.parse import quote

from inferstack.engines import find_engine
from inferstack.engines.interface import Standalone
from inferstack.engines.launch import download_of
from inferstack.engines.run import sole_run
from inferstack.errors import Problem, SettingsError
from inferstack.models.facts import ModelFacts
from inferstack.plan import Plan
from inferstack.rented import names
from inferstack.rented.guard import DIGESTS_VARIABLE
from inferstack.spec import Engine, Spec

PORT = 8000
# A volume or the host's disk is mounted here.
STORAGE = "/workspace"
MACHINE_VARIABLE = "INFERSTACK_MACHINE"
# boot.sh gives guard.py this name.
_GUARD = "inferstack_guard.Guard"


@dataclass(frozen=True)
class Container:
    entrypoint: list[str]
    command: list[str]
    environment: dict[str, str]


def container(spec: Spec, facts: ModelFacts, plan: Plan) -> Container:
    run = sole_run(spec, facts, plan)
    engine = find_engine(run.plan.engine)
    if facts.format != engine.format:
        reason = f"is {facts.format}, which {engine.name} does not read on target {spec.target}"
        way_out = f"Name a repository of {engine.format} files"
        raise SettingsError([Problem("model", run.settings.reference, reason, way_out)])
    fetches = [] if engine.downloads else list(_fetches(facts))
    place = Standalone("0.0.0.0", PORT, STORAGE, [path for path, _, _ in fetches], _GUARD)
    command = [*(word for fetch in fetches for word in ("--fetch", *fetch)), *engine.standalone_command(run, place)]
    environment = engine.standalone_environment(run, place)
    if engine.key_variable is None:
        environment["INFERSTACK_GUARD"] = base64.b64encode(_text_of("guard.py").encode()).decode()
    return Container(["bash", "-c", _text_of("boot.sh"), "inferstack"], command, environment)


def secret_environment(engine: Engine, keys: Sequence[str], hf_token: str | None) -> dict[str, str]:
    """The guard needs only the keys' digests."""
    token = {"HF_TOKEN": hf_token} if hf_token else {}
    if variable := find_engine(engine).key_variable:
        return {variable: ",".join(sorted(keys)), **token}
    return {DIGESTS_VARIABLE: ",".join(sorted(hashlib.sha256(key.encode()).hexdigest() for key in keys)), **token}


def gave_up(machine_name: str) -> str:
    """How the line starts that a machine logs when its engine cannot run."""
    return f"inferstack: {machine_name} gave up: "


def _fetches(facts: ModelFacts) -> Iterator[tuple[str, str, str]]:
    download = download_of(facts)
    weights = download.files[: len(facts.files)] if download else ()
    # A signed URL's query changes while its file does not.
    origin = (facts.repo, facts.revision, (facts.url or "").partition("?")[0], [(it.size, it.sha256) for it in weights])
    folder = f"{STORAGE}/models/{names.digest(*origin)}"
    for file in weights:
        on_hub = f"/{facts.repo}/resolve/{quote(facts.revision or 'main', safe='')}/{quote(file.name)}"
        yield f"{folder}/{file.name.rpartition('/')[2]}", file.url or on_hub, file.sha256 or ""


def _text_of(name: str) -> str:
    return files("inferstack.rented").joinpath(name).read_text()
