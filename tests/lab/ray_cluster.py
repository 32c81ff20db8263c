"""A real Ray on loopback, with declared NPUs."""

import json
import os
import secrets
import shutil
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil
import requests

from tests.lab.processes import until
from tests.lab.ray_environment import ray_programs
from tests.support.ports import free_port
from tests.support.project import ROOT


@dataclass
class Ray:
    environment: dict
    process: psutil.Process
    dashboard: str
    serve_port: int

    @property
    def url(self):
        return f"http://127.0.0.1:{self.serve_port}"

    @property
    def login(self):
        return {"Authorization": f"Bearer {self.environment['RAY_AUTH_TOKEN']}"}

    def apply(self, config):
        """The call that KubeRay makes with `serveConfigV2`."""
        body = {**config, "http_options": {"host": "127.0.0.1", "port": self.serve_port}}
        reply = requests.put(f"{self.dashboard}/api/serve/applications/", json=body, headers=self.login, timeout=300)
        assert reply.ok, reply.text

    def applications(self):
        return requests.get(f"{self.dashboard}/api/serve/applications/", headers=self.login, timeout=300).json()[
            "applications"
        ]


@contextmanager
def running_ray(npus, environment):
    # Ray's sockets lie under this folder, so its path must be short.
    home = Path(tempfile.mkdtemp(prefix="ray", dir="/tmp"))
    # Without this file Ray asks the clouds' metadata addresses where it runs, even with usage statistics off.
    (home / "ray_bootstrap_config.yaml").write_text("{}\n")
    port, dashboard = free_port(), free_port()
    variables = {name: value for name, value in os.environ.items() if not name.startswith(("RAY_", "RBLN_"))} | {
        "HOME": str(home),
        "PYTHONPATH": str(ROOT / "serving"),
        "RAY_ADDRESS": f"127.0.0.1:{port}",
        "RAY_USAGE_STATS_ENABLED": "0",
        # KubeRay adds this for `authOptions.mode: token`.
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
        # Ray's name for "listen on loopback only".
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_memory_monitor_refresh_ms": "0",
        "RAY_enable_worker_prestart": "0",
        "RAY_health_check_failure_threshold": "60",
        **environment,
    }
    command = [
        "setpriv", "--pdeathsig", "TERM", ray_programs() / "ray", "start", "--head", "--block",
        "--node-ip-address=127.0.0.1", f"--port={port}", "--dashboard-host=127.0.0.1", f"--dashboard-port={dashboard}",
        f"--dashboard-agent-listen-port={free_port()}", f"--ray-client-server-port={free_port()}",
        "--min-worker-port=0", "--max-worker-port=0", "--num-cpus=2", f"--resources={json.dumps({'RBLN': npus})}",
        "--object-store-memory=100000000", f"--temp-dir={home}", "--disable-usage-stats",
    ]  # fmt: skip
    log = home / "start.log"
    with log.open("w") as output:
        started = subprocess.Popen(command, env=variables | {"PYTHONUNBUFFERED": "1"}, stdout=output, stderr=output)
    process = psutil.Process(started.pid)
    try:
        until(lambda: started.poll() is not None or "Ray runtime started" in log.read_text(), "Ray", 300)
        assert started.poll() is None, log.read_text()
        yield Ray(variables, process, f"http://127.0.0.1:{dashboard}", free_port())
    finally:
        # `ray stop` would end every Ray on this machine.
        with suppress(psutil.NoSuchProcess):
            for member in (*process.children(recursive=True), process):
                with suppress(psutil.NoSuchProcess):
                    member.kill()
        started.wait()
        shutil.rmtree(home, ignore_errors=True)
