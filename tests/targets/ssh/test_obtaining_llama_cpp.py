"""The real sshd and delivered Python, on a host that can neither download its engine nor compile one."""

from pathlib import Path

import pytest

from inferstack.core.errors import InferstackError
from inferstack.targets.ssh import native_engine
from inferstack.targets.ssh.machine import Machine
from inferstack.targets.ssh.reconcile import reconcile_service
from inferstack.targets.ssh.records import ServiceState
from inferstack.toolchain.llama_cpp.choice import BUILD_VARIABLE
from tests.support.planning import LLAMA_1B
from tests.support.ssh import Stack, engine_on

pytestmark = [pytest.mark.lab, pytest.mark.long]


def test_a_release_that_cannot_be_had_is_named_with_the_way_out(host, mirror, releases):
    releases.assets.clear()
    with pytest.raises(InferstackError, match=r"answered 404.*Install a C\+\+ compiler.*ssh\.serverPath"):
        reconcile_service(ServiceState(), Stack(host, LLAMA_1B, mirror.settings).inputs, print)
    assert "write_service" not in host.steps()


def test_a_plan_for_a_gpu_gets_no_engine_for_the_cpu(host, mirror, releases):
    """The preview is told of libraries and a driver that suit. On the host, the driver turns out not to."""
    host.install("getconf", "#!/bin/sh\necho glibc 2.39\n")
    host.install("ldconfig", "#!/bin/sh\n")
    host.give_gpus("Tesla T4, 15360, 0, 570.86.10, 7.5")

    def progress(line):
        if line.startswith("Installing"):
            host.give_gpus("Tesla T4, 15360, 0, 550.54.15, 7.5")

    with pytest.raises(InferstackError, match=r"CUDA build needs.*set hardware to CPU"):
        reconcile_service(ServiceState(), Stack(host, LLAMA_1B, mirror.settings).inputs, progress)
    assert (releases.downloads, "write_service" in host.steps()) == ([], False)


def test_an_engine_that_was_compiled_here_is_copied_with_its_libraries(
    host, mirror, releases, llama_server, monkeypatch
):
    monkeypatch.delenv(BUILD_VARIABLE)
    monkeypatch.setattr(native_engine, "built_engine", lambda: Path(engine_on(host, llama_server)).parent)
    inputs = (stack := Stack(host, LLAMA_1B, mirror.settings)).inputs

    program = native_engine.native_program(inputs, Machine(inputs.remote), stack.placed(), print)

    assert (program.endswith("/bin/llama-server"), releases.downloads) == (True, [])
