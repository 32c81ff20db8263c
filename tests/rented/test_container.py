"""The entry point, run as a pod runs it, with the real bash and curl."""

import asyncio
import hashlib
import json
import sys

import pytest

from inferstack import clock
from inferstack.errors import InferstackError, SettingsError
from inferstack.models.facts import ModelFile
from inferstack.rented.container import container, secret_environment
from inferstack.rented.guard import Guard
from tests.support.rented.engines import Container, Imitation
from tests.support.rented.server import Reply, Server
from tests.support.rented.stack import KEY, REVISION, facts_of, plan_of, spec_of, stack_on
from tests.support.rented.texts import AWKWARD

WEIGHTS = b"weights" * 100
SHA256 = hashlib.sha256(WEIGHTS).hexdigest()
TOKEN = "hf_first_token"


@pytest.fixture
def hub():
    calls = []

    def answer(request):
        calls.append(request)
        start = int(request.headers.get("Range", "bytes=0-")[6:-1])
        resumed = {"Content-Range": f"bytes {start}-{len(WEIGHTS) - 1}/{len(WEIGHTS)}"}
        return Reply(206, WEIGHTS[start:], resumed) if start else Reply(200, WEIGHTS)

    server = Server(answer)
    server.calls = calls
    yield server
    server.close()


@pytest.fixture
def stack(tmp_path, hub):
    """Its engine is a program that writes down what it was given; from then on an imitation answers."""
    programs, record = tmp_path / "bin", tmp_path / "record"
    programs.mkdir()
    (programs / "vllm").write_text(
        f"#!{sys.executable}\nimport json, os, signal, sys\nif 'serve' in sys.argv: import inferstack_guard\n"
        f"with open('{record}.new', 'w') as file: json.dump([sys.argv[1:], dict(os.environ)], file)\n"
        f"os.rename('{record}.new', '{record}')\nsignal.pause()\n"
    )
    (programs / "vllm").chmod(0o755)

    class Recording(Container):
        def __init__(self, command, environment):
            record.unlink(missing_ok=True)
            words = dict.fromkeys(("vllm", "/app/llama-server"), programs / "vllm")
            more = {"HF_ENDPOINT": hub.url, "PATH": f"{programs}:/usr/bin:/bin"}
            super().__init__(command, environment, tmp_path / "volume", words, more)
            self.imitation = Imitation(command, environment)

        def answer(self, request):
            return self.imitation.answer(request) if record.exists() else Reply(502)

    with stack_on("runpod", real_time=True, launch=Recording) as made:
        made.facts = {"files": (ModelFile(name="Q4/a model.gguf", sha256=SHA256),)}
        made.secrets["hfToken"] = TOKEN
        made.given = lambda: json.loads(record.read_text())
        made.settings["startTimeoutMinutes"] = 2
        yield made


@pytest.mark.parametrize(("engine", "sensitive"), [("llama.cpp", False), ("vllm", False), ("vllm", True)])
def test_users_text_reaches_the_engine_as_typed(stack, engine, sensitive):
    variables = {f"TEXT_{number}": text for number, text in enumerate(AWKWARD)}
    stack.sensitive = sensitive
    stack.up(engine=engine, engineArgs=[*AWKWARD, ""], engineEnv=variables)
    arguments, environment = stack.given()
    assert arguments[-len(AWKWARD) - 1 :] == [*AWKWARD, ""]
    assert variables.items() <= environment.items()


def test_after_a_pause_the_volume_spares_the_download(stack, hub, tmp_path):
    stack.up(volumeGb=20)
    assert [(call.path, call.key) for call in hub.calls] == [
        (f"/org/model/resolve/{REVISION}/Q4/a%20model.gguf", TOKEN)
    ]
    stack.up(paused=True)
    stack.up(paused=False)
    (path,) = tmp_path.glob("volume/models/*/*")
    assert stack.given()[0][:2] == ["--model", str(path)]
    assert (path.read_bytes(), len(hub.calls)) == (WEIGHTS, 1)


def test_a_cut_download_goes_on_and_another_server_gets_no_token(stack, hub, tmp_path):
    stack.facts |= {"repo": None, "revision": None, "url": f"{hub.url}/m.gguf?signed=[1]"}
    stack.up()
    (path,) = tmp_path.glob("volume/models/*/*")
    path.unlink()
    path.with_name(f"{path.name}.partial").write_bytes(WEIGHTS[:100])
    stack.up(context=2048)
    assert path.read_bytes() == WEIGHTS
    assert [(call.headers["Range"], call.key) for call in hub.calls] == [(None, ""), ("bytes=100-", "")]


def test_a_damaged_download_is_never_served(stack, tmp_path):
    stack.facts["files"] = (ModelFile(name="m.gguf", sha256="0" * 64),)
    with pytest.raises(InferstackError, match="arrived damaged"):
        stack.up()
    assert not list(tmp_path.glob("volume/models/*/*"))


def test_without_a_key_the_engine_never_starts(tmp_path):
    spec = spec_of(target="runpod", engine="vllm")
    inside = container(spec, facts_of("vllm"), plan_of(spec))
    running = Container([*inside.entrypoint, "echo", "started"], {"INFERSTACK_MACHINE": "m"}, tmp_path, {})
    lines = next(filter(None, (running.log() for _ in clock.polls(60))))
    running.close()
    assert lines == ["inferstack: m gave up: no key reached the container"]


def test_a_format_that_the_engine_cannot_read_is_refused():
    spec = spec_of(target="runpod", engine="llama.cpp")
    with pytest.raises(SettingsError, match="Name a repository of gguf files"):
        container(spec, facts_of("vllm"), plan_of(spec))


@pytest.mark.parametrize(
    ("kind", "path", "header", "admitted"),
    [
        ("http", "/health", None, True),
        ("http", "/invocations", f"Bearer {KEY}", True),
        ("http", "/v1/models", "bearer previous-key-0123456789", True),
        *(("http", path, None, False) for path in ("/invocations", "/tokenize", "/metrics", "/health/", "/docs")),
        *(("http", "/v1/models", header, False) for header in ("Bearer", "Bearer ", "Bearer é", KEY, f"Basic {KEY}")),
        ("http", "/v1/models", f"Bearer {hashlib.sha256(KEY.encode()).hexdigest()}", False),
        ("websocket", "/v1/realtime", None, False),
    ],
)
def test_the_guard_admits_only_health_and_the_keys(monkeypatch, kind, path, header, admitted):
    for name, value in secret_environment("vllm", [KEY, "previous-key-0123456789"], None).items():
        monkeypatch.setenv(name, value)
    reached, sent = [], []

    async def app(scope, *_):
        reached.append(scope)

    async def send(message):
        sent.append(message)

    headers = [(b"authorization", header.encode())] if header else []
    asyncio.run(Guard(app)({"type": kind, "method": "GET", "path": path, "headers": headers}, None, send))
    assert (bool(reached), bool(sent)) == (admitted, not admitted)
