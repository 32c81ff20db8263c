"""Each person's `local`, with the real engine, beside a backend that they share."""

import re

import pytest

from tests.support.local import ask, processes_of
from tests.support.ports import free_port
from tests.support.team import Person, team_variables

UP = "pulumi up --skip-preview -s local"


def test_two_people_have_a_local_each_and_no_tracked_file_changes(tmp_path, gguf_model, llama_server):
    shared = team_variables(tmp_path)
    shared["PULUMI_BACKEND_URL"] = shared["BACKEND"]
    one = Person(tmp_path / "one", shared).clone(tmp_path / "remote")
    one.sh(f"inferstack init .\npulumi config set model {gguf_model}\npulumi config set context 512")
    file = one.folder / "stacks/Pulumi.local.yaml"
    assert "encryptionsalt" not in file.read_text()
    # The first release left one, and people committed it.
    file.write_text(
        "encryptionsalt: v1:AAAAAAAAAAA=:v1:AAAAAAAAAAAAAAAA:AAAAAAAAAAAAAAAAAAAAAAAAAAAAAA==\n" + file.read_text()
    )
    one.sh("git add --all && git commit -qm all && git push -q")
    proxy = f"http://127.0.0.1:{free_port()}"
    other = Person(tmp_path / "other", shared | {"HTTP_PROXY": proxy, "http_proxy": proxy}).clone(tmp_path / "remote")
    for name in ("NO_PROXY", "no_proxy"):
        other.environment.pop(name, None)
    (other.folder / ".venv").symlink_to(tmp_path / "removed")
    try:
        one.sh(UP)
        assert "tokens/s" in other.sh("inferstack setup && make up")
        first, second = one.outputs("local"), other.outputs("local")

        assert (ask(first, second["apiKey"]).status_code, one.changed_files(), other.changed_files()) == (401, "", "")
        assert list((tmp_path / "backend").rglob("local.json")) == []
        assert [it["url"] for it in other.json("inferstack status --json")["stacks"]] == [second["url"]]
    finally:
        other.sh("pulumi destroy --skip-preview -s local")
        survived = ask(one.outputs("local")).ok
        (one.home / ".local/share/inferstack/passphrase").unlink()
        assert "passphrase is missing" in one.sh("inferstack setup", fails=True)
        one.sh(f"inferstack orphans --target local --delete --yes {first['deployment']['id']}")
    assert (survived, processes_of(first["deployment"]["id"])) == (True, [])


@pytest.mark.parametrize("folders", [("a/llm", "b/llm"), ("模型", "модель")])
def test_folders_that_share_a_name_are_two_projects(tmp_path, folders):
    person = Person(tmp_path / "person")
    for folder in folders:
        person.sh(f"inferstack init {folder}")

    names = {re.match("name: (.*)", (person.home / it / "Pulumi.yaml").read_text())[1] for it in folders}
    assert (len(names), len(list(person.home.glob(".local/share/inferstack/state/**/local.json")))) == (2, 2)
