"""Reads from the text of `--emit=plan` what one run launches."""

import math
import re
import shlex
from collections import defaultdict
from dataclasses import dataclass
from operator import floordiv, mod
from typing import Any

LAUNCH = re.compile(r"= (\w+)\(.*\) grid (\[.*\])")
GUARD = re.compile(r" if (.*) == 0:?$")


@dataclass(frozen=True)
class Launch:
    kernel: str
    blocks: int
    sources: tuple[str, ...]

    @property
    def template(self) -> str:
        return self.kernel.rsplit("_", 1)[0]


def evaluate(extents: str, symbols: dict[str, int]) -> Any:
    """An extent's text is also Python. A symbol that is not given is 0, as a setting is."""
    functions = {"div": floordiv, "mod": mod, "min": min, "max": max}
    return eval(extents, {"__builtins__": {}}, defaultdict(int, symbols | functions))


def launches(plan: str, symbols: dict[str, int]) -> list[Launch]:
    """Those of each dispatch's first variant whose guard is 0, unless their grid is empty. Sampling is greedy."""
    main, _, sampler = plan.split("\nmain:\n")[1].partition("\nsampler:\n")
    found = []
    for dispatch in main.split("  # ")[1:] + sampler.split("  # ")[1:2]:
        sources, _, body = dispatch.partition("\n")
        for variant in re.findall(r"^  \S.*(?:\n    .*)*", body, re.M):
            guard = GUARD.search(variant.split("\n")[0])
            if not guard or evaluate(guard[1], symbols) == 0:
                break
        for kernel, grid in LAUNCH.findall(variant):
            found.append(Launch(kernel, math.prod(evaluate(grid, symbols)), tuple(shlex.split(sources))))
    return [launch for launch in found if launch.blocks > 0]
