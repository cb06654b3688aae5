"""The package under test is the one that `scripts/build release` leaves in build/python."""

import tomllib

import pytest
from harness import ROOT


@pytest.fixture(autouse=True, scope="module")
def environment(tmp_path_factory):
    """As if installed, with pyproject.toml's entry points. No GPU of the machine's own takes part."""
    site = tmp_path_factory.mktemp("site")
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    (site / "rlxc-0.dist-info").mkdir()
    (site / "rlxc-0.dist-info/METADATA").write_text("Name: rlxc\nVersion: 0\n")
    with (site / "rlxc-0.dist-info/entry_points.txt").open("w") as file:
        for group, entries in project["entry-points"].items():
            print(f"[{group}]", *(f"{name} = {target}" for name, target in entries.items()), sep="\n", file=file)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(site)
        patch.setenv("PYTHONPATH", f"{ROOT / 'build/python'}:{site}:{ROOT / 'tests'}")
        patch.setenv("RLXC_CUDA_DRIVER", "absent.so")
        patch.setenv("RLXC_VULKAN_LOADER", "absent.so")
        patch.setenv("RLXC_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        patch.delenv("RLXC_TARGET", raising=False)
        yield
