"""What an image is built from: its folder under images/, and the serving package. The launch locks both."""

import base64
from pathlib import Path

import inferstack_serving
from inferstack.core.paths import bundled, shipped
from inferstack.core.records import Json, digest
from inferstack.kubernetes.settings import ImageSettings

# Relative, because Pulumi compares the path: an absolute one would rebuild the image on every other machine.
STAGE = Path(".inferstack")


def rendered_image(block: ImageSettings, folder: str) -> Json:
    """The `image` of a launch: a `reference`, or the `files` to build one from."""
    return {"reference": block.image} if block.image else {"files": packed_context(folder)}


def packed_context(image: str) -> dict[str, str]:
    """By path, each file's content as base64."""
    package = Path(inferstack_serving.__file__).parent
    files = (*package.rglob("*.py"), *(package.rglob("*.so") if image == "llama-cpp" else ()))
    sources = {Path(package.name) / path.relative_to(package): path for path in files}
    return _packed(sources | _recipe(image))


def own_recipe_digest(image: str) -> str | None:
    """Of the project's own copy of the folder. An edit there is the user's, and so builds anew."""
    is_own = bundled(f"images/{image}").resolve() != shipped(f"images/{image}").resolve()
    return digest(_packed(_recipe(image))) if is_own else None


def staged_context(image: str, files: dict[str, str], stage: Path = STAGE) -> Path:
    """A folder named for its content, since another endpoint of the same program may be building from its own."""
    context = stage / "images" / f"{image}-{digest(files)}"
    context.mkdir(parents=True, exist_ok=True)
    (stage / ".gitignore").write_text("*\n")
    for path in list(context.rglob("*")):
        if path.is_file() and path.relative_to(context).as_posix() not in files:
            path.unlink()
    for name, content in files.items():
        _place(context / name, base64.b64decode(content))
    return context


def _recipe(image: str) -> dict[Path, Path]:
    recipe = bundled(f"images/{image}")
    files = (path for path in recipe.rglob("*") if path.is_file() and "__pycache__" not in path.parts)
    return {path.relative_to(recipe): path for path in files}


def _packed(sources: dict[Path, Path]) -> dict[str, str]:
    return {name.as_posix(): base64.b64encode(path.read_bytes()).decode() for name, path in sources.items()}


def _place(path: Path, content: bytes) -> None:
    if not path.exists() or path.read_bytes() != content:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    # The umask must neither change the image nor hide the code from its user.
    path.chmod(0o644)
    path.parent.chmod(0o755)
