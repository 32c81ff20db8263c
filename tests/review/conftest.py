import shutil
import subprocess

import pytest
import yaml

from inferstack.review import markdown
from inferstack.review.stacks import review_project
from tests.support.planning import without_accounts
from tests.support.project import ROOT, isolated_environment, shipped_config

CLOUD_STACKS = ("civo-cpu", "cudo-gpu", "openshift-cpu", "rbln-npu", "runpod-gpu")


class Repository:
    """The shipped cloud stacks in a git repository, with no hub, no backend and no credentials."""

    def __init__(self, folder, stacks=CLOUD_STACKS):
        self.folder = folder
        own = {name: value for name, value in isolated_environment(folder).items() if not name.startswith("PULUMI_")}
        self.environment = own | {"HF_HUB_OFFLINE": "1"}
        (folder / "stacks").mkdir()
        shutil.copy(ROOT / "Pulumi.yaml", folder)
        for stack in stacks:
            self.write(stack, like=stack)
        self.git("init")
        self.commit()

    def write(self, stack, like="runpod-gpu", **settings):
        config = shipped_config(like) | {f"inferstack:{key}": value for key, value in settings.items()}
        config = {key: value for key, value in config.items() if value is not None}
        self.file(stack).write_text(yaml.safe_dump({"config": config}))

    def file(self, stack):
        return self.folder / "stacks" / f"Pulumi.{stack}.yaml"

    def git(self, *arguments):
        identity = ("-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false")
        subprocess.run(["git", *identity, *arguments], cwd=self.folder, check=True, capture_output=True)

    def commit(self):
        self.git("add", "--all")
        self.git("commit", "--message=stacks", "--allow-empty")

    def review(self, folder="."):
        """In this process, against the last commit. The report's text, and each stack's review."""
        project = review_project(self.folder / folder, "HEAD")
        return markdown.report(project.stacks, "HEAD", None, project.changes), {it.stack: it for it in project.stacks}

    def change(self, like, before, after):
        self.write("dev", like, **before)
        self.commit()
        self.write("dev", like, **before | after)
        text, reviews = self.review()
        return text, reviews["dev"]


@pytest.fixture
def repository(tmp_path):
    return Repository(tmp_path)


@pytest.fixture
def project(tmp_path, monkeypatch):
    """With no stacks yet, for reviews in the test's own process."""
    without_accounts(monkeypatch, tmp_path)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    return Repository(tmp_path / "project", stacks=())
