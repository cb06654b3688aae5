import re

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
