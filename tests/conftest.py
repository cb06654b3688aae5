import pytest
from harness import Rlxc


@pytest.fixture
def rlxc(tmp_path):
    return Rlxc(tmp_path)


@pytest.fixture
def in_process(rlxc, monkeypatch):
    """A function that points the Python module, and `rlxc.backend`, at a target. A GPU's is simulated."""

    def use(target):
        rlxc.use(target)
        for name, value in (rlxc.environment | {"RLXC_TARGET": target}).items():
            monkeypatch.setenv(name, value)

    return use


@pytest.fixture
def private_cache(in_process):
    in_process("cpu")


@pytest.fixture(params=["cpu", "cuda", "vulkan"])
def target(request, in_process):
    in_process(request.param)
    return request.param
