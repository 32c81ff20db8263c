"""What an upgrade from format 1 must leave alone, and the states that it is tested on."""

import json
import os
from pathlib import Path

import yaml

from tests.support.cli import inferstack

STATES = Path(__file__).parent / "format-1"
# Resources that format 1 did not have.
NEW_KINDS = {"Keys", "Account", "Cluster", "KeptPool", "StrayPools"}


def assert_nothing_is_replaced(project):
    steps = project.steps()
    assert all(op == "update" or (op == "create" and kind in NEW_KINDS) for op, kind in steps), project.preview(
        "--diff"
    )
    return {kind for op, kind in steps if op == "update"}


def assert_upgrades(project, use_todays_code, fixture=None):
    """For a project that format 1 has just deployed."""

    def state():
        (entry,) = json.loads(inferstack(project, "status", "--json").stdout)["stacks"]
        return entry["state"], entry["outdated"]

    before = project.outputs()
    if fixture and os.environ.get("INFERSTACK_SAVE_STATES"):
        save(project, fixture)
    use_todays_code()
    assert state() == ("healthy", True)
    updated = assert_nothing_is_replaced(project)
    project.up()
    after = project.outputs()
    assert after["deployment"].pop("launch")["version"] == "0.1.0"
    assert after.pop("model") in project.stack_file.read_text()
    # The catalog does not know every model's.
    after.pop("revision", None)
    assert after == before
    project.up("--expect-no-changes")
    assert state()[0] == "healthy"
    return updated


def save(project, name):
    state = json.loads(project.pulumi("stack", "export"))
    for resource in state["deployment"]["resources"]:
        resource.pop("sourcePosition", None)
    saved = {"stack": project.stack, "file": yaml.safe_load(project.stack_file.read_text()), "state": state}
    STATES.mkdir(exist_ok=True)
    (STATES / f"{name}.json").write_text(json.dumps(saved, sort_keys=True) + "\n")
