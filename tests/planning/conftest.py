from types import SimpleNamespace

import pytest

from inferstack.planning import this_machine
from inferstack.units import GIB
from tests.support.planning import without_accounts


@pytest.fixture(autouse=True)
def machine(monkeypatch, tmp_path):
    """A machine of 16 GiB and 4 cores, with no GPU and no cloud key. A test may change it."""
    machine = SimpleNamespace(total=16 * GIB, limits=[], backend=None, output="")
    without_accounts(monkeypatch, tmp_path)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(this_machine, "psutil", SimpleNamespace(virtual_memory=lambda: machine))
    monkeypatch.setattr(this_machine, "memory_limits", lambda: machine.limits)
    monkeypatch.setattr(this_machine, "compute_threads", lambda: 4)
    monkeypatch.setattr(this_machine, "gpu_backend", lambda: machine.backend)
    monkeypatch.setattr(this_machine, "_output", lambda *command: machine.output)
    return machine
