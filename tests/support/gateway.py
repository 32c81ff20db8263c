"""The real gateway as a process, in front of the real engine."""

import json
import os
import re
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from dataclasses import replace

import psutil
import requests
from openai import OpenAI

from inferstack.engines.llama_cpp.arguments import environment, server_arguments
from inferstack.engines.run import sole_run
from inferstack.models.facts import ModelFacts
from inferstack.settings.parsing import parse_settings
from inferstack_serving.spec.launch import API_KEY_VARIABLE, LAUNCH_VARIABLE, LaunchSpec, launches_json
from tests.support.plans import plan_of_one
from tests.support.ports import free_port
from tests.support.processes import name_of, words_of

KEY = "key-of-the-gateway-tests"
HELLO = [{"role": "user", "content": "Say hello."}]


def eventually(condition, seconds=120):
    """The limit only ends a test that has already failed."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.05)
    return result


def launch_for(server, model, context=4096, concurrency=4, device="cpu", **settings):
    spec = parse_settings({"target": "local", "model": str(model), **settings}, "tiny")
    sizes = {"fits": True, "context": context, "concurrency": concurrency}
    plan = plan_of_one(target="local", hardware=device, device=device, engine="llama.cpp", **sizes)
    run = sole_run(spec, ModelFacts(reference=str(model), source="disk", format="gguf"), plan)
    command = (str(server), *server_arguments(run))
    variables = environment(run)
    return LaunchSpec("tiny", "llama.cpp", command, context, concurrency, variables, str(model), port=free_port())


class RunningGateway:
    def __init__(self, launch, log, environment=None, command=None, others=()):
        self.launch, self.log = launch, log
        self.url = f"http://127.0.0.1:{launch.port}"
        self.headers = {"Authorization": f"Bearer {KEY}"}
        self.openai = OpenAI(base_url=f"{self.url}/v1", api_key=KEY, max_retries=0)
        variables = {LAUNCH_VARIABLE: launches_json([launch, *others]), API_KEY_VARIABLE: KEY, **(environment or {})}
        with log.open("wb") as output:
            self.process = subprocess.Popen(
                command or [sys.executable, "-m", "inferstack_serving"],
                # On a busy machine, two threads spend their time waiting for each other.
                env=os.environ | {"LLAMA_ARG_THREADS": "1"} | variables,
                stdout=output,
                stderr=output,
            )

    def health(self):
        assert self.process.poll() is None, self.log.read_text()
        try:
            return requests.get(f"{self.url}/health", timeout=60).status_code
        except requests.ConnectionError:
            return None

    def get(self, path):
        return requests.get(self.url + path, headers=self.headers, timeout=120)

    def post(self, body, path="/v1/chat/completions", **options):
        data = json.dumps(body) if isinstance(body, dict) else body
        return requests.post(self.url + path, data=data, headers=self.headers, timeout=600, **options)

    def chat(self, **fields):
        return self.post({"messages": HELLO, "max_tokens": 8, **fields}, stream=bool(fields.get("stream")))

    def metric(self, name):
        found = re.search(rf"^{re.escape(name)} (\S+)$", self.get("/metrics").text, re.MULTILINE)
        return float(found[1]) if found else None

    def engines(self):
        return [it for it in psutil.Process(self.process.pid).children() if "llama-server" in (name_of(it) or "")]

    def engine(self, name=None):
        return next(it for it in self.engines() if name is None or name in words_of(it))

    def connection(self):
        return socket.create_connection(("127.0.0.1", self.launch.port), timeout=120)

    def send_only(self, body, key=KEY, path="/v1/chat/completions"):
        """A request on a raw connection, whose reply nobody reads."""
        data = json.dumps(body).encode()
        head = f"POST {path} HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {key}\r\n"
        connection = self.connection()
        connection.sendall(f"{head}Content-Length: {len(data)}\r\n\r\n".encode() + data)
        return connection


@contextmanager
def running_gateway(launch, folder, ready=True, **options):
    gateway = RunningGateway(replace(launch, drain_seconds=60), folder / "gateway.log", **options)
    try:
        if ready:
            eventually(lambda: gateway.health() == 200)
        yield gateway
    finally:
        gateway.process.kill()
        gateway.process.wait()


def events_of(reply):
    return [line[6:].decode() for line in reply.iter_lines() if line.startswith(b"data: ")]
