"""One folder and one line: a target that the source has never heard of."""

import json
import os
from contextlib import closing

from tests.support.cli import inferstack
from tests.support.engine_replies import engine_reply
from tests.support.planning import LLAMA_1B
from tests.support.project import ROOT, Project
from tests.support.rented.server import Reply, Server

KEY = "key-of-the-echo-target"
THE_LINE = """
from inferstack.targets import TARGETS
from tests.support import echo_target

TARGETS["echo"] = echo_target.TARGET
"""


def answer(request):
    if request.path == "/health":
        return Reply(200, {"status": "ok"})
    if request.key != KEY:
        return Reply(401, {"error": "wrong key"})
    return Reply(*engine_reply(request.method, request.path, request.body, "echo"))


def test_it_plans_deploys_and_shows_in_status(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(THE_LINE)
    environment = {"PYTHONPATH": f"{tmp_path}{os.pathsep}{ROOT}", "HF_HUB_OFFLINE": "1"}
    project = Project(tmp_path / "project", "echo", environment)
    with closing(Server(answer)) as server:
        settings = {"echo.url": server.url, "echo.memoryGb": 1}
        project.configure(settings, target="echo", model=f"{LLAMA_1B}:Q4_K_M", context="32k", apiKey=KEY)
        assert "echo.memoryGb" in project.preview(fails=True)

        project.configure({"echo.memoryGb": 8})
        assert "echo" in inferstack(project, "plan", LLAMA_1B, "--target", "echo").stdout
        assert "echo: llama.cpp on CPU, fits" in project.up()
        assert project.outputs()["baseUrl"] == f"{server.url}/v1"
        (entry,) = json.loads(inferstack(project, "status", "--json").stdout)["stacks"]
        assert (entry["target"], entry["state"]) == ("echo", "healthy")
        assert inferstack(project, "logs").stdout == "serving 32768 tokens\n"

        project.configure(paused=True)
        assert "paused" in project.preview(fails=True)
        project.destroy()
