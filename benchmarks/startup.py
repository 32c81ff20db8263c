"""How long a user waits for `inferstack --help`, and for a `pulumi up` that has nothing to do.

With `--lab`, the Kubernetes targets are timed too.
"""

import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from statistics import median
from types import SimpleNamespace
from typing import Any

from benchmarks.goals import Goal, judge
from inferstack.toolchain.commands import own_program, run
from tests.lab.kserve import CRDS, KServe
from tests.lab.kubelet import Kubelet
from tests.lab.kubernetes import Kube
from tests.lab.plugins import plugin_folder
from tests.lab.processes import Loop
from tests.support.cluster_stacks import cluster_stack
from tests.support.project import Project
from tests.support.rented.rental import rental

_ROUNDS = 7
_EMPTY_PROGRAM = """
from pulumi import dynamic

class Empty(dynamic.ResourceProvider):
    def create(self, props):
        return dynamic.CreateResult("empty", {})

class Nothing(dynamic.Resource):
    pass

Nothing(Empty(), "empty", {})
"""


def _seconds(action: Callable[[], object]) -> float:
    started = time.perf_counter()
    action()
    return time.perf_counter() - started


def _cluster_projects(work: Path, running: ExitStack) -> Iterator[tuple[str, Any]]:
    for name in ("kube", "plugins"):
        (work / name).mkdir()
    kube = running.enter_context(Kube(work / "kube"))
    kube.install_crds(*CRDS)
    running.enter_context(Loop(KServe(kube).step))
    lab = {"kube": kube, "kubelet": running.enter_context(Kubelet(kube)), "kserve": None}
    lab |= {"namespace": "default", "lab_environment": {"KUBECONFIG": str(kube.kubeconfig)}}
    plugins = plugin_folder(work / "plugins")
    for target in ("kserve", "openshift", "rbln"):
        project = running.enter_context(cluster_stack(target, work / target, SimpleNamespace(getfixturevalue=lab.get)))
        project.environment["PATH"] += f":{plugins}"
        yield target, project


def main() -> int:
    with tempfile.TemporaryDirectory() as folder, ExitStack() as running:
        work = Path(folder)
        projects = {"empty": Project(work / "empty", program=_EMPTY_PROGRAM), "local": Project(work / "local")}
        projects |= {target: running.enter_context(rental(work / target, target)) for target in ("runpod", "cudo")}
        projects |= _cluster_projects(work, running) if "--lab" in sys.argv else ()
        for project in projects.values():
            running.callback(project.destroy)
            project.up()
        rounds = [{name: _seconds(project.up) for name, project in projects.items()} for _ in range(_ROUNDS)]
    print("Seconds:", *(f"{name} {median(it[name] for it in rounds):.2f}" for name in projects))
    help_seconds = median(_seconds(lambda: run("inferstack", [own_program("inferstack"), "--help"])) for _ in rounds)
    ratios = {name: median(it[name] / it["empty"] for it in rounds) for name in projects if name != "empty"}
    goals = [
        Goal(f"{name}: `up` with no changes, against one empty resource", it, "at most", 2)
        for name, it in ratios.items()
    ]
    return judge([*goals, Goal("`inferstack --help`, s", help_seconds, "at most", 0.3)])


if __name__ == "__main__":
    sys.exit(main())
