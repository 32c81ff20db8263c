"""What runs on a stand-in's machine: an imitation that starts at once, or the container's real command."""

import base64
import hashlib
import os
import re
import signal
import subprocess
from contextlib import suppress

import requests

from tests.support.engine_replies import engine_reply
from tests.support.ports import free_port
from tests.support.rented.server import Reply, page


class Imitation:
    """Answers as an engine would, to the keys in its variables, and refuses what the real ones refuse."""

    def __init__(self, command, environment):
        self.command, self.environment = command, environment
        self.lines = ["loading the model"]
        # Replies to give first, as a proxy does while the engine starts.
        self.booting = [page(502)]
        self.is_open = False
        self.is_dead = False
        self.on_gpu = True
        hidden = base64.b64decode(environment.get("INFERSTACK_ARGUMENTS", "")).decode().split("\0")
        self.words = [*command, *hidden]
        self.is_vllm = "--served-model-name" in self.words
        self.model = self.words[self.words.index("--served-model-name" if self.is_vllm else "--alias") + 1]

    def answer(self, request):
        if self.booting or self.is_dead:
            return self.booting.pop(0) if self.booting else page(502)
        if str(request) == "GET /health":
            return Reply(200, {"status": "ok"})
        if not self.is_open and not self.admits(request.key):
            return Reply(401, {"error": {"message": "Invalid API Key"}})
        return Reply(*engine_reply(request.method, request.path, request.body, self.model, self.is_vllm))

    def without_cuda(self):
        """As on a host whose driver fails. The lines are those of PyTorch and of llama.cpp."""
        self.on_gpu = False
        if self.is_vllm:
            self.lines = ["RuntimeError: CUDA unknown error - this may be due to an incorrectly set up environment"]
        else:
            self.lines = ["ggml_cuda_init: failed to initialize CUDA: unknown error"]
        if self.is_vllm or "--device" in self.words:
            self.is_dead = True
            name = self.environment["INFERSTACK_MACHINE"]
            self.lines += [f"inferstack: {name} gave up: the engine exited with status 1"]
        return self

    def admits(self, key):
        keys = self.environment.get("LLAMA_API_KEY", "none").split(",")
        digests = self.environment.get("INFERSTACK_KEY_DIGESTS", "").split(",")
        return key in keys or hashlib.sha256(key.encode()).hexdigest() in digests

    def log(self):
        return self.lines

    def close(self):
        pass


def imitation(**changes):
    """A launcher of imitations with these attributes."""

    def launch(command, environment):
        engine = Imitation(command, environment)
        vars(engine).update({name: it.copy() if isinstance(it, list) else it for name, it in changes.items()})
        return engine

    return launch


class Process:
    def __init__(self, command, environment, log_path):
        self.log_path = log_path
        with log_path.open("ab") as log:
            self.process = subprocess.Popen(
                command, env=environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True
            )

    def log(self):
        return self.log_path.read_text(errors="replace").splitlines()

    def close(self):
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()


class Container(Process):
    """The entry point, arguments and variables as they were sent, but for the paths and the address.

    `words` maps whole arguments, such as the program's path in its image, to what stands for them here.
    """

    def __init__(self, command, environment, storage, words, more_environment=None):
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        storage.mkdir(parents=True, exist_ok=True)
        # There is no GPU here.
        command = ["none" if re.fullmatch(r"CUDA0(,CUDA\d)*", word) else word for word in command]
        if "--n-gpu-layers" in command:
            place = command.index("--n-gpu-layers")
            del command[place : place + 2]
        words = {"0.0.0.0": "127.0.0.1", "8000": self.port, **words}

        def here(text):
            return f"{storage}{text.removeprefix('/workspace')}" if text.startswith("/workspace/") else text

        variables = {
            "PATH": os.environ["PATH"],
            "HOME": str(storage),
            "TMPDIR": str(storage),
            # Spinning threads make an engine ten times slower on a busy machine.
            "GOMP_SPINCOUNT": "300",
            "KMP_BLOCKTIME": "0",
            "HF_ENDPOINT": "http://127.0.0.1:9",
            **{name: here(value) for name, value in environment.items()},
            **(more_environment or {}),
        }
        super().__init__([str(words.get(it, here(it))) for it in command], variables, storage / f"{self.port}.log")

    def answer(self, request):
        headers = {"Authorization": request.headers.get("Authorization")}
        try:
            reply = requests.request(
                request.method, self.url + request.path, json=request.body, headers=headers, timeout=100
            )
        except requests.RequestException:
            return page(502)
        return Reply(reply.status_code, reply.content, {"Content-Type": reply.headers.get("Content-Type", "")})
