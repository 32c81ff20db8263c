"""The launch spec that our gateway gets, wherever it runs llama.cpp."""

from urllib.parse import urljoin, urlsplit

from inferstack.engines.llama_cpp import environment, server_arguments
from inferstack.models.facts import ModelFacts
from inferstack.plan import Plan
from inferstack.spec import Spec
from inferstack_serving.launch import Download, LaunchSpec, RemoteFile


def llama_cpp_launch(spec: Spec, facts: ModelFacts, plan: Plan, program: str = "llama-server") -> LaunchSpec:
    return LaunchSpec(
        model_name=spec.name,
        engine="llama.cpp",
        command=(program, *server_arguments(spec, plan)),
        context=plan.context,
        concurrency=plan.concurrency,
        environment=environment(spec, plan),
        download=download_of(facts),
        auth=spec.auth,
    )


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
