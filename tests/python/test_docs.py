import os
import re
import subprocess
import sys

import pytest
import rlxc
from harness import ROOT


def test_the_examples_run(tmp_path, monkeypatch):
    examples = re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL)
    assert examples
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)
    exec("\n".join(examples), {})


def test_every_public_name_is_documented():

    page = (ROOT / "docs/python.md").read_text()
    assert [name for name in rlxc.__all__ if not re.search(rf"`(rlxc\.)?{name}\b", page)] == []


RECIPES = re.findall(r"^## ([^\n]*).*?```python\n(.*?)```", (ROOT / "docs/optimum.md").read_text(), re.S | re.M)


@pytest.mark.parametrize("recipe", [pytest.param(code, id=title) for title, code in RECIPES])
def test_the_recipes_run(recipe):
    """optimum needs an older transformers than the other tests do. RLXC_TEST_LIBRARIES is a PYTHONPATH with it."""
    libraries = os.environ.get("RLXC_TEST_LIBRARIES", "")
    if "replace_onnxruntime" in recipe and not libraries:
        pytest.skip("RLXC_TEST_LIBRARIES is not set")
    paths = [os.environ["PYTHONPATH"], *[libraries] * ("replace_onnxruntime" in recipe)]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(paths)}
    done = subprocess.run([sys.executable, "-c", recipe], env=environment, capture_output=True, text=True)
    if "LocalEntryNotFoundError" in done.stderr:
        pytest.skip("the model did not download")
    assert done.returncode == 0, done.stderr
