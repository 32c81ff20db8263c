"""`--preview` with the real Pulumi CLI, and `--comment` on a stand-in for GitHub."""

import shutil

from tests.review.test_pull_request import github  # noqa: F401
from tests.support.cli import inferstack
from tests.support.hub import Hub
from tests.support.project import Project


def test_a_preview_that_lacks_something_here_is_no_failure(tmp_path):
    project = Project(tmp_path, "runpod-gpu", {"HF_HUB_OFFLINE": "1"})
    project.set_secret("apiKey", "0123456789abcdef")

    unset = inferstack(project, "report", "--preview", environment={"PULUMI_CONFIG_PASSPHRASE": ""})
    assert "this job has no passphrase" in unset.stdout
    wrong = inferstack(project, "report", "--preview", status=1, environment={"PULUMI_CONFIG_PASSPHRASE": "another"})
    assert "Preview of runpod-gpu: failed" in wrong.stdout

    project.configure(model="acme/private")
    assert "the model is out of this job's reach" in inferstack(project, "report", "--preview").stdout


def test_a_signed_url_shows_in_no_output(tmp_path, gguf_model):
    with Hub() as hub:
        hub.add("acme/signed", {"m.gguf": gguf_model})
        url = f"{hub.file_url('acme/signed', 'm.gguf')}?X-Signature=s3cret"
        project = Project(tmp_path, "runpod-gpu")
        project.configure(model=url)
        runs = [inferstack(project, *it) for it in (("report", "--preview"), ("plan", url), ("plan", url, "--json"))]

    assert "RentedMachine" in runs[0].stdout
    assert [("m.gguf" in it.stdout, "s3cret" in it.stdout + it.stderr) for it in runs] == [(True, False)] * 3


def test_two_projects_keep_a_comment_each(github, project):  # noqa: F811
    project.write("dev")
    for name in ("one", "two"):
        shutil.copytree(project.folder / "stacks", project.folder / name / "stacks")
        shutil.copy(project.folder / "Pulumi.yaml", project.folder / name)
    root = project.folder

    for name in ("one", "two", "one"):
        project.folder = root / name
        inferstack(project, "report", "--comment", environment=github.environment)

    assert [it["body"].splitlines()[1] for it in github.comments[1:]] == [
        "## inferstack report for one",
        "## inferstack report for two",
    ]
