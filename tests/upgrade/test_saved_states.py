"""States that format 1 wrote, kept as they were. `INFERSTACK_SAVE_STATES=1` makes the other tests here write them."""

import json

import pytest
import yaml

from tests.support.project import Project
from tests.upgrade.checks import STATES, assert_nothing_is_replaced

CLUSTERS = ("kserve", "civo", "openshift", "rbln")


@pytest.mark.parametrize(
    "target", ["local", "runpod", "cudo", *(pytest.param(it, marks=pytest.mark.lab) for it in CLUSTERS)]
)
def test_a_saved_state_opens_without_credentials_and_replaces_nothing(tmp_path, target, request):
    saved = json.loads((STATES / f"{target}.json").read_text())
    project = Project(tmp_path, saved["stack"], {"HF_HUB_OFFLINE": "1"})
    if target in CLUSTERS:
        project.environment["PATH"] += f":{request.getfixturevalue('plugins')}"
    project.stack_file.write_text(yaml.safe_dump(saved["file"]))
    project.pulumi("stack", "import", stdin=json.dumps(saved["state"]))
    assert "Plan" in assert_nothing_is_replaced(project)
    assert "New URL" not in project.preview()
