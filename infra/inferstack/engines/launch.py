"""The launch spec that our gateway gets."""

from collections.abc import Sequence
from dataclasses import replace
from urllib.parse import urljoin, urlsplit

from inferstack.engines import find_engine
from inferstack.engines.run import Run
from inferstack.errors import without_queries
from inferstack.models.facts import ModelFacts
from inferstack_serving.launch import REFERENCE_VARIABLE, REVISION_VARIABLE, Download, LaunchSpec, RemoteFile


def launch_of(run: Run, auth: bool, program: str | None = None, extra: Sequence[str] = ()) -> LaunchSpec:
    """Without `program`, the engine is looked for on the PATH. `extra` are the target's own arguments."""
    engine = find_engine(run.plan.engine)
    return LaunchSpec(
        model_name=run.settings.name,
        engine=engine.name,
        command=tuple(engine.command(run, program, extra)),
        context=run.plan.context,
        concurrency=run.plan.concurrency,
        environment=engine.environment(run),
        download=download_of(run.facts),
        auth=auth,
    )


def with_origin(launch: LaunchSpec, facts: ModelFacts, sensitive: bool) -> LaunchSpec:
    """Lets the gateway tell its clients what serves, unless that is the user's secret."""
    told = {
        REFERENCE_VARIABLE: None if sensitive else without_queries(facts.reference),
        REVISION_VARIABLE: facts.revision,
    }
    return replace(launch, environment=launch.environment | {name: it for name, it in told.items() if it})


def download_of(facts: ModelFacts) -> Download | None:
    """None for a model that is already on disk."""
    if not facts.repo and not facts.url:
        return None
    files = tuple(
        RemoteFile(file.name, file.size, file.sha256, _url_of(facts, file.name))
        for file in (*facts.files, *facts.support_files)
    )
    return Download(files, facts.repo, facts.revision)


def _url_of(facts: ModelFacts, name: str) -> str | None:
    if facts.url is None or len(facts.files) == 1:
        return facts.url
    query = urlsplit(facts.url).query
    return urljoin(facts.url, f"./{name}") + (f"?{query}" if query else "")
