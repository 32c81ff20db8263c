import pytest

from inferstack_serving.engines.llama_cpp import plugin


@pytest.fixture(autouse=True)
def needs_avx2():
    if not plugin.usable_variants():
        pytest.skip("The plug-in needs Linux on x86-64 with AVX2")


@pytest.fixture
def plugged(llama_server):
    """The variables with which the stock engine runs our kernels and pacing."""
    kernels = plugin.kernels_for(str(llama_server), {})
    assert kernels.reason is None
    return kernels.variables
