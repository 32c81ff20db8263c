"""Plans every stack file, now and at a base commit."""

import subprocess
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from inferstack.contract.planner import choose_plan, read_facts
from inferstack.contract.target import Planned
from inferstack.errors import InferstackError
from inferstack.review.changes import changes_between
from inferstack.settings import stack_files as files
from inferstack.settings.bounded_yaml import document_of
from inferstack.targets import find_target


@dataclass(frozen=True)
class Review:
    stack: str
    planned: Planned | None = None
    # Why the stack is invalid, does not fit or is over budget.
    problem: str | None = None
    notes: tuple[str, ...] = ()
    removed: bool = False
    changes: list[str] = field(default_factory=list)

    def as_json(self) -> dict[str, Any]:
        plan = self.planned.plan.as_option() if self.planned else None
        return {
            "stack": self.stack,
            "plan": plan,
            "problem": self.problem,
            "notes": self.notes,
            "changes": self.changes,
        }


def review_project(folder: Path, base: str | None) -> list[Review]:
    project, contents = files.project_of(folder), files.stack_files(folder)
    old_project, old_contents = _at_commit(folder, base) if base else (project, contents)
    if not contents and not old_contents:
        raise InferstackError(f"{files.stacks_folder(project)} holds no Pulumi.<stack>.yaml. Add a stack.")
    reviews = []
    for stack in sorted({*contents, *old_contents}):
        if stack not in contents:
            removal = f"stack file removed; whatever it deployed bills until `pulumi destroy -s {stack}`"
            reviews.append(Review(stack, removed=True, changes=[removal]))
            continue
        review = _reviewed(stack, contents[stack], project)
        if stack not in old_contents:
            review.changes.extend(changes_between(None, review.planned))
        elif (old_contents[stack], old_project) != (contents[stack], project):
            old = _reviewed(stack, old_contents[stack], old_project).planned
            comparable = old is not None and review.planned is not None
            review.changes.extend(changes_between(old, review.planned) if comparable else ["settings changed"])
        reviews.append(review)
    return reviews


def _reviewed(stack: str, content: bytes, project: dict[str, Any]) -> Review:
    try:
        spec = files.parse_stack_file(content, stack, project)
        target = find_target(spec.target)
        facts = [read_facts(target, spec, model, None) for model in spec.models]
        choice = choose_plan(target, spec, facts)
    except files.EncryptedSetting as hidden:
        return Review(stack, notes=(str(hidden),))
    except InferstackError as error:
        return Review(stack, problem=str(error))
    notes = (note for known in facts for note in known.notes)
    return Review(stack, Planned(spec, choice.plan), notes=(*notes, *choice.warnings))


def _at_commit(folder: Path, base: str) -> tuple[dict[str, Any], dict[str, bytes]]:
    commit = _git(folder, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{base}^{{commit}}").decode().strip()
    if not commit:
        raise InferstackError(f"--base: {base} is not a commit of this repository. Fetch it, or name another.")
    project = document_of(_git(folder, "show", f"{commit}:./Pulumi.yaml"), "Pulumi.yaml")
    listing = _git(folder, "ls-tree", "-z", "--name-only", commit, "--", f"{files.stacks_folder(project)}/")
    paths = {files.stack_name(Path(path).name): path for path in listing.decode(errors="replace").split("\0")}
    return project, {stack: _git(folder, "show", f"{commit}:./{path}") for stack, path in paths.items() if stack}


def _git(folder: Path, *arguments: str) -> bytes:
    """Empty when git has no answer."""
    try:
        return subprocess.run(["git", *arguments], cwd=folder, capture_output=True, stdin=subprocess.DEVNULL).stdout
    except FileNotFoundError:
        raise InferstackError("--base needs git. Install it, or leave the option out.") from None
