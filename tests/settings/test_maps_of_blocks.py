"""No public setting is a map of blocks, so a target's block gets one here."""

from typing import Annotated

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pydantic import AfterValidator, BeforeValidator, Field

from inferstack.errors import Mistake, SettingsError
from inferstack.settings.parsing import parse_settings
from inferstack.targets import find_target
from inferstack.values import Effect, Environment, ForEngine, ForPlan, NoEffect, Secret, Settings, Text, Tokens

SECRET = "a secret with spaces"


def _name(name):
    if " " in name:
        raise Mistake("has a space in its name", "Remove it")
    return name


def _short_form(value):
    return {"model": value} if isinstance(value, str) else value


class Adapter(Settings):
    rank: ForPlan[Tokens] = 64


class Entry(Settings):
    model: ForPlan[Text]
    context: ForPlan[Tokens | None] = None
    engine_env: ForEngine[Environment] = Field(default_factory=dict)
    token: NoEffect[Secret | None] = None
    adapters: ForPlan[dict[str, Adapter]] = Field(default_factory=dict)


class Several(Settings):
    models: ForPlan[dict[Annotated[str, AfterValidator(_name)], Annotated[Entry, BeforeValidator(_short_form)]]] = (
        Field(default_factory=dict)
    )


@pytest.fixture(autouse=True)
def several(monkeypatch):
    monkeypatch.setattr(find_target("local"), "settings", Several)


def parsed(raw):
    return parse_settings({"target": "local", "model": "org/repo", **raw}, "dev")


def problems(raw):
    with pytest.raises(SettingsError) as error:
        parsed(raw)
    return {problem.key: str(problem) for problem in error.value.problems}


@pytest.mark.parametrize(
    "raw",
    [
        {"models.embed.model": "a/b", "models.embed.context": "8k"},
        {"models": {"embed": {"model": "a/b", "context": 8192}}},
        {"models": '{"embed": {"model": "a/b", "context": "8k"}}'},
        {"models.embed": '{"model": "a/b"}', "local": {"Models": {"embed": {"CONTEXT": "8k"}}}},
        {"MODELS.embed.Model": "a/b", "local.models.embed.con_text": "8k", "models.unset": ""},
    ],
)
def test_a_map_may_be_flat_nested_or_json(raw):
    assert parsed(raw).block.models == {"embed": Entry(model="a/b", context=8192)}


def test_the_users_names_stay_as_typed():
    raw = {"models.my_Model.model": "a/b", "models.mymodel": "c/d", "models": {"Qwen2.5": "e/f", "context": "g/h"}}
    found = {name: entry.model for name, entry in parsed(raw).block.models.items()}

    assert found == {"my_Model": "a/b", "mymodel": "c/d", "Qwen2.5": "e/f", "context": "g/h"}


def test_an_entry_holds_maps_of_its_own_and_survives_a_round_trip():
    spec = parsed({"models.a.model": "a/b", "models.a.engine_env.Mixed_Case": 1, "models.a.adapters.SQL.RANK": 128})

    entry = {"model": "a/b", "engineEnv": {"Mixed_Case": "1"}, "adapters": {"SQL": {"rank": 128}}}
    assert spec.to_settings(Effect.PLAN)["local"] == {"models": {"a": entry}}
    assert parse_settings(spec.to_settings(), "dev") == spec


@pytest.mark.parametrize(
    ("raw", "key", "words"),
    [
        ({"models.Embed.contxt": 1}, "models.Embed.contxt", "Did you mean local.models.Embed.context?"),
        ({"local.modles.Embed.context": 1}, "modles.Embed.context", "Did you mean local.models.Embed.context?"),
        ({"local.modles": {"a": "b/c"}}, "modles", "Did you mean local.models?"),
        ({"models.Embed.adapters.x.rnk": 1}, "models.Embed.adapters.x.rnk", "mean local.models.Embed.adapters.x.rank?"),
        ({"models.Embed.context": "lots"}, "models.Embed.context", "lots is not a whole number"),
        ({"models": {"v1.5": {"model": "a/b", "context": 1}}}, "models.v1.5.context", "1 is out of range"),
        ({"models.other.context": 64}, "models.other.model", "`pulumi config set local.models.other.model VALUE`"),
        ({"models": {"Embed": {"model": "c/d"}}}, "models.Embed.model", "is set twice"),
        ({"models.Embed": "c/d"}, "models.Embed", "is set twice"),
        ({"models.a b": "c/d"}, "models.a b", "has a space in its name"),
        ({"models.other": 7}, "models.other", "is not valid"),
    ],
)
def test_a_mistake_has_its_whole_path(raw, key, words):
    found = problems({"models.Embed.model": "a/b", **raw})

    assert list(found) == [f"local.{key}"]
    assert words in found[f"local.{key}"]


@pytest.mark.parametrize("entry", [{"token": [SECRET]}, {"tokne": SECRET}, {"engineEnv": {"1": SECRET}}, [SECRET]])
def test_no_error_shows_a_secret(entry):
    assert SECRET not in " ".join(problems({"models": {"a": entry}}).values())


WORDS = st.sampled_from(["a", "A", "model", "context", "adapters", "engineEnv", "", "a.model"])
VALUES = st.recursive(st.none() | st.integers() | WORDS, lambda inner: st.dictionaries(WORDS, inner), max_leaves=4)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.dictionaries(st.lists(WORDS, max_size=3).map(lambda words: ".".join(["models", *words])), VALUES, max_size=3))
def test_any_value_is_taken_or_explained(raw):
    try:
        parsed(raw)
    except SettingsError as error:
        assert all(problem.key.startswith("local.models") and problem.way_out for problem in error.problems)
