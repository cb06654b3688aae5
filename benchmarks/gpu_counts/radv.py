"""Has RADV, Mesa's driver for AMD's GPUs, compile SPIR-V for a card that is not there."""

import json
import os
import subprocess
from functools import cache
from pathlib import Path
from typing import Any

from reporting import run

FAMILY, SUBGROUP_SIZE = "navi21", 32


def command(build: Path) -> list[object]:
    drivers = ":".join(map(str, Path("/usr/share/vulkan/icd.d").glob("radeon_icd*.json")))
    settings = f"VK_DRIVER_FILES={drivers}", f"RADV_FORCE_FAMILY={FAMILY}", "MESA_SHADER_CACHE_DISABLE=true"
    return ["env", *settings, build / "bin/rlxc-shader-statistics", SUBGROUP_SIZE]


@cache
def version(build: Path) -> str | None:
    """None if this machine's Mesa has no RADV, or one that needs a real card."""
    result = subprocess.run(list(map(str, command(build))), capture_output=True, text=True)
    if result.returncode not in (0, os.EX_UNAVAILABLE):
        run(*command(build))  # To report it.
    return json.loads(result.stdout)["driver"] if result.returncode == 0 else None


def statistics(build: Path, modules: list[Path]) -> list[dict[str, Any]]:
    return list(json.loads(run(*command(build), *modules).stdout)["shaders"])
