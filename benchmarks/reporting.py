"""Runs rlxc's commands for a benchmark, and prints Markdown tables."""

import json
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

BUILD = Path(__file__).parents[1] / "build"


def run(*command: object) -> subprocess.CompletedProcess[str]:
    result = subprocess.run([str(word) for word in command], capture_output=True, text=True)
    if result.returncode != 0:
        sys.exit(f"{' '.join(result.args)} failed:\n{result.stderr}")
    return result


def rlxc(*arguments: object, launcher: Sequence[object] = ()) -> Any:
    return json.loads(run(*launcher, BUILD / "bin/rlxc", *arguments, "--json").stdout)


def peak_bytes(*arguments: object) -> float:
    return 1024 * float(run("/usr/bin/time", "-f%M", BUILD / "bin/rlxc", *arguments).stderr)


def print_row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_header(title: str, *cells: str) -> None:
    print(f"\n{title}\n")
    print_row(*cells)
    print_row("---", *["--:"] * (len(cells) - 1))
