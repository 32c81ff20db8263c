"""What the report says of several models and of clients."""

import pytest

from tests.support.planning import GEMMA, LLAMA_1B, R1_14B

ONE, TWO = {"models": {"small": GEMMA}}, {"models": {"small": GEMMA, "tiny": LLAMA_1B}}


def told(review):
    return ", ".join([*review.changes, *review.effects])


@pytest.mark.parametrize(
    ("before", "after", "words"),
    [
        (ONE, TWO, f"models.tiny added as {LLAMA_1B}"),
        (TWO, ONE, "Requests for tiny get 404."),
        (ONE, {"models": {"small": LLAMA_1B}}, f"models.small {GEMMA} to {LLAMA_1B}"),
        (ONE, {"models": {"small": {"model": GEMMA, "context": 2048}}}, "Shorter context for small: 2048 tokens"),
        (ONE, {"models": {"small": {"model": GEMMA, "task": "embed"}}}, "changes from chat to embed"),
        ({"clients": "ci,search"}, {"clients": "search,web"}, "The key of ci ends for good., The clientKeys output"),
        ({}, {"corsOrigins": "https://app.example"}, "only from https://app.example."),
    ],
)
def test_a_change_beside_the_first_model_keeps_the_pod(project, before, after, words):
    _, review = project.change("runpod-gpu", {"hardware": "A100-80GB", **before}, after)

    assert words in told(review)
    assert "URL changes" not in told(review)


def test_the_table_lists_each_model_and_a_refusal_names_the_one_at_fault(project):
    text, _ = project.change("runpod-gpu", {}, ONE)
    assert f"`{GEMMA}` |" in text

    _, review = project.change("runpod-gpu", {}, {"models.other": R1_14B})
    assert review.problem.startswith("models.other.model: ")


def test_an_encrypted_model_is_not_taken_for_a_mistake(project):
    _, review = project.change("runpod-gpu", {}, {"models": {"own": {"secure": "v1:a"}}})

    assert (review.problem, "encrypted" in review.unchecked) == (None, True)


def test_an_edited_template_is_told(project):
    (project.folder / "tools.jinja").write_text("{{ a }}")
    project.write("dev", chatTemplate="tools.jinja")
    project.commit()
    (project.folder / "tools.jinja").write_text("{{ b }}")

    assert "chatTemplate of dev" in project.review()[0]
