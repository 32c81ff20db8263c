from types import SimpleNamespace

import pytest

from inferstack.targets.local import hardware
from inferstack.units import GIB
from tests.support.planning import without_accounts


@pytest.fixture(autouse=True)
def machine(monkeypatch, tmp_path):
    """A machine of 16 GiB and 4 cores, with no GPU and no cloud key. A test may change it."""
    machine = SimpleNamespace(total=16 * GIB, limits=[], backend=None, output="")
    without_accounts(monkeypatch, tmp_path)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(hardware, "psutil", SimpleNamespace(virtual_memory=lambda: machine))
    monkeypatch.setattr(hardware, "memory_limits", lambda: machine.limits)
    monkeypatch.setattr(hardware, "compute_threads", lambda: 4)
    monkeypatch.setattr(hardware, "gpu_backend", lambda: machine.backend)
    monkeypatch.setattr(hardware, "_output", lambda *command: machine.output)
    return machine
