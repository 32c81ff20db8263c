import subprocess
import sys

import pytest

from inferstack import providers


def modules_after(code):
    script = f"{code}; import sys; print(*sys.modules)"
    return set(
        subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("code", "forbidden"),
    [
        ("import inferstack.cli", {"pulumi", "pydantic", "requests"}),
        ("import inferstack.review.stacks, inferstack.targets as t; [*map(t.find_target, t.TARGET_NAMES)]", {"pulumi"}),
        ("import inferstack_serving.daemon, inferstack_serving.__main__", {"inferstack", "pulumi", "huggingface_hub"}),
    ],
)
def test_a_layer_loads_only_what_it_needs(code, forbidden):
    assert modules_after(code) & forbidden == set()


@pytest.mark.parametrize(
    "name",
    [
        "IdentityProvider", "PlanProvider", "LocalServerProvider", "RentedMachineProvider", "RentedVolumeProvider",
        "KubernetesReadinessProvider", "ImageLeaseProvider", "TeardownGateProvider", "CertificateAuthorityProvider",
        "KeysProvider", "AccountProvider", "ClusterProvider", "NodePoolProvider", "StrayPoolsProvider",
    ],
)  # fmt: skip
def test_every_provider_that_a_state_may_name_still_loads(name):
    assert hasattr(getattr(providers, name)().lifecycle(), "create")
