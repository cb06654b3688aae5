import pytest
from harness import Rlxc


@pytest.fixture
def rlxc(tmp_path):
    return Rlxc(tmp_path)
