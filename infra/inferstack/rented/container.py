"""What runs in the engine's official image: our gateway, and the engine behind it. The same on every cloud."""

from dataclasses import dataclass, replace

from inferstack.delivery.inline import ENTRYPOINT, gateway_variables
from inferstack.engines import find_engine
from inferstack.engines.launch import download_of, with_origin
from inferstack.engines.run import sole_run
from inferstack.errors import Problem, SettingsError
from inferstack.models.facts import ModelFacts
from inferstack.plan import Plan
from inferstack.rented import names
from inferstack.rented.cloud import Order
from inferstack.rented.settings import RentedSettings
from inferstack.spec import Engine, Spec
from inferstack_serving.keys import key_digest, key_digests
from inferstack_serving.launch import LAUNCH_VARIABLE, Download, LaunchSpec
from inferstack_serving.orders import ACCESS_VARIABLE, access_text

PORT = 8000
# A volume or the host's disk is mounted here.
STORAGE = "/workspace"
# `up` decides how long a start may take, by a setting that is not frozen.
_START_SECONDS = 24 * 3600
# Read by the middleware that format 1 put into vLLM.
_DIGESTS_VARIABLE = "INFERSTACK_KEY_DIGESTS"


@dataclass(frozen=True)
class Container:
    entrypoint: list[str]
    command: list[str]
    environment: dict[str, str]


def container(
    spec: Spec, facts: ModelFacts, plan: Plan, silence_seconds: float = 0, sensitive: bool = False
) -> Container:
    """`silence_seconds` is for a cloud whose proxy cuts silent requests."""
    run = sole_run(spec, facts, plan)
    engine = find_engine(run.plan.engine)
    if facts.format != engine.format:
        reason = f"is {facts.format}, which {engine.name} does not read on target {spec.target}"
        way_out = f"Name a repository of {engine.format} files"
        raise SettingsError([Problem("model", run.settings.reference, reason, way_out)])
    launch = LaunchSpec(
        run.settings.name, engine.name, tuple(engine.image_command(run)), run.plan.context, run.plan.concurrency,
        download=None if engine.downloads else _weights(facts), cache_dir=f"{STORAGE}/models", host="0.0.0.0",
        port=PORT, start_timeout_seconds=_START_SECONDS, passthrough=True, silence_seconds=silence_seconds,
        linger_seconds=0,
    )  # fmt: skip
    # The engine's variables are the container's, so that a proxy or HF_ENDPOINT there holds for the download too.
    environment = {
        **engine.image_environment(run, STORAGE),
        **gateway_variables(f"{STORAGE}/inferstack", spec.block_as(RentedSettings)),
        # RunPod reads two braces as the start of a reference. In JSON they stand only within a string.
        LAUNCH_VARIABLE: with_origin(launch, facts, sensitive).to_json().replace("{{", "{\\u007b"),
    }
    return Container(list(ENTRYPOINT), [], environment)


def secret_environment(engine: Engine, order: Order) -> dict[str, str]:
    token = {"HF_TOKEN": order.hf_token} if order.hf_token else {}
    if order.has_gateway:
        return {ACCESS_VARIABLE: access_text(key_digests(order.keys), key_digest(order.control_key)), **token}
    if variable := find_engine(engine).key_variable:
        return {variable: ",".join(order.distinct_keys), **token}
    return {_DIGESTS_VARIABLE: ",".join(sorted(map(key_digest, order.distinct_keys))), **token}


def _weights(facts: ModelFacts) -> Download | None:
    """In the folder where volumes of format 1 have them."""
    if (download := download_of(facts)) is None:
        return None
    weights = download.files[: len(facts.files)]
    # A signed URL's query changes while its file does not.
    origin = (facts.repo, facts.revision, (facts.url or "").partition("?")[0], [(it.size, it.sha256) for it in weights])
    return replace(download, files=weights, folder=names.digest(*origin))
