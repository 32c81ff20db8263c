import json

from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from inferstack.review import markdown
from inferstack.review.stacks import Review
from tests.support.cli import inferstack


def test_every_shipped_cloud_stack_is_reported_offline(repository):
    text = inferstack(repository, "report", "--base", "HEAD").stdout

    rows = [line.split(" | ") for line in text.splitlines() if line.startswith("| ")][2:]
    assert [(row[0], row[3]) for row in rows] == [
        (f"| {stack}", "unknown" if stack == "cudo-gpu" else "yes")
        for stack in ("civo-cpu", "cudo-gpu", "openshift-cpu", "rbln-npu", "runpod-gpu")
    ]
    assert "compares settings, not live state" in text
    assert "### Changes against HEAD\n\nNone." in text


def test_a_change_of_hardware_is_told_with_its_price_and_its_effect(repository):
    repository.write("runpod-gpu", hardware="L40S")
    repository.commit()
    repository.write("runpod-gpu", hardware="A100-80GB", apiKey={"secure": "v1:abc"})
    repository.write("staging", hardware="L40S")
    repository.file("cudo-gpu").unlink()

    lines = inferstack(repository, "report", "--base", "HEAD").stdout.splitlines()

    assert "- runpod-gpu: L40S to A100-80GB, apiKey changed, +$511 a month, pod replaced, URL changes" in lines
    assert any(line.startswith("- staging: new stack, +$") for line in lines)
    assert any(line.startswith("- cudo-gpu:") and "pulumi destroy -s cudo-gpu" in line for line in lines)


def test_stacks_that_are_invalid_too_large_or_too_dear_fail_the_report(repository):
    repository.write("invalid", contxt=1)
    repository.write("large", hardware="L4", model="RedHatAI/Llama-3.3-70B-Instruct-FP8-dynamic", engine="vllm")
    repository.write("dear", hardware="H200", maxHourlyUsd=1)
    repository.file("broken").write_text("config: [")
    repository.write("hidden", model={"secure": "v1:abc"})

    stacks = json.loads(inferstack(repository, "report", "--json", status=1).stdout)["stacks"]

    problems = {it["stack"]: it["problem"] for it in stacks if it["problem"]}
    assert set(problems) == {"invalid", "large", "dear", "broken"}
    assert ["context" in problems["invalid"], "GiB" in problems["large"], "maxHourlyUsd" in problems["dear"]] == [
        True
    ] * 3


def test_a_base_that_does_not_exist_still_writes_the_summary(repository, tmp_path):
    summary = tmp_path / "summary.md"
    environment = {"GITHUB_STEP_SUMMARY": str(summary)}

    inferstack(repository, "report", "--github", "--base=--output=x", status=2, environment=environment)

    assert "is not a commit" in summary.read_text()


MARKUP = ["`", "```", "|", "\\", "\n", "\r", "<img src=x>", "[a](b)", "**", "@all", "# ", "www.a.com", "1. ", " ", "-"]
HOSTILE = st.lists(st.sampled_from(MARKUP), min_size=1).map("".join).filter(str.strip)


@given(name=HOSTILE, text=HOSTILE)
def test_text_from_a_stack_file_stays_text(name, text):
    def structure(name, text):
        review = Review(f"s{name}", problem=text, notes=(f"n{text}",), changes=[f"c{text}"])
        blocks = MarkdownIt("commonmark").enable("table").parse(markdown.report([review], f"b{name}", None))
        inner = [child for block in blocks for child in block.children or ()]
        prose = "".join(it.content for it in inner if it.type == "text")
        return (
            [it.type for it in (*blocks, *inner) if it.type not in ("text", "code_inline")],
            "@" in prose,
            "www" in prose,
        )

    assert structure(name, text) == structure("plain", "plain")
