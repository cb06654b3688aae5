"""The package under test is the one that `scripts/build release` leaves in build/python."""

import pytest
from harness import ROOT


@pytest.fixture(autouse=True, scope="module")
def environment(tmp_path_factory):
    """No GPU of the machine's own takes part, until a test names a driver."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(ROOT / "build/python"))
        patch.setenv("RLXC_CUDA_DRIVER", "absent.so")
        patch.setenv("RLXC_VULKAN_LOADER", "absent.so")
        patch.setenv("RLXC_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        patch.delenv("RLXC_TARGET", raising=False)
        yield
