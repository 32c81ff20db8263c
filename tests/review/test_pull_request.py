"""What the workflow runs, with the real Pulumi CLI and a stand-in for GitHub's comment API."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from tests.support.cli import inferstack
from tests.support.local import local_project

COMMAND = ("report", "--github", "--preview", "--comment")


class Comments(BaseHTTPRequestHandler):
    """One comment a page."""

    def do_GET(self):
        page = int(self.path.partition("&page=")[2] or 0)
        self.send_response(200)
        if page + 1 < len(self.server.comments):
            self.send_header("Link", f'<{self.server.url}/repos/o/r/issues/7/comments?x&page={page + 1}>; rel="next"')
        self.end_headers()
        self.wfile.write(json.dumps(self.server.comments[page : page + 1]).encode())

    def do_POST(self):
        assert self.path == "/repos/o/r/issues/7/comments"
        self.server.comments.append({"id": len(self.server.comments), "user": {"type": "Bot"}})
        self._write(self.server.comments[-1])

    def do_PATCH(self):
        self._write(self.server.comments[int(self.path.removeprefix("/repos/o/r/issues/comments/"))])

    def _write(self, comment):
        assert self.headers["Authorization"] == "Bearer the-jobs-token"
        comment.update(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        self.send_response(200)
        self.end_headers()


@pytest.fixture
def github(tmp_path):
    server = HTTPServer(("127.0.0.1", 0), Comments)
    server.url = f"http://127.0.0.1:{server.server_port}"
    server.comments = [{"id": 0, "user": {"type": "User"}, "body": "<!-- inferstack report --> pasted by a person"}]
    (tmp_path / "event.json").write_text('{"pull_request": {"number": 7}}')
    server.environment = {
        "GITHUB_API_URL": server.url,
        "GITHUB_REPOSITORY": "o/r",
        "GITHUB_TOKEN": "the-jobs-token",
        "GITHUB_EVENT_PATH": str(tmp_path / "event.json"),
        "GITHUB_STEP_SUMMARY": str(tmp_path / "summary.md"),
    }
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server
    server.shutdown()


def test_one_comment_follows_the_previews(github, tmp_path, gguf_model):
    with local_project(tmp_path, gguf_model) as project:
        inferstack(project, *COMMAND, environment=github.environment)
        assert "LocalServer" in github.comments[1]["body"]

        project.configure(contxt=1)
        inferstack(project, *COMMAND, status=1, environment=github.environment)

    assert [it["body"].endswith("pasted by a person") for it in github.comments] == [True, False]
    assert "Preview of local: failed" in github.comments[1]["body"]
    assert "Preview of local: failed" in (tmp_path / "summary.md").read_text()


def test_without_secrets_there_is_a_summary_and_no_comment(github, repository, tmp_path):
    inferstack(
        repository, *COMMAND, environment=github.environment | {"PULUMI_BACKEND_URL": "", "PULUMI_ACCESS_TOKEN": ""}
    )

    assert len(github.comments) == 1
    assert "runpod-gpu" in (tmp_path / "summary.md").read_text()
