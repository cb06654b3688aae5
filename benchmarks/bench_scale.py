"""Measures how the time and memory of compiling, and of loading and running, grow with the number of nodes."""

import argparse
import tempfile
from pathlib import Path

import large_graphs
import numpy as np
import onnx
from reporting import BUILD, print_header, print_row, run


def cost(*arguments: object) -> str:
    user, system, kibibytes = map(
        float, run("/usr/bin/time", "-f%U %S %M", BUILD / "bin/rlxc", *arguments).stderr.split()
    )
    return f"{user + system:.2f} s, {kibibytes * 1024 / 1e6:.0f} MB"


def main() -> None:
    kinds = {kind.__name__: kind for kind in large_graphs.KINDS}
    parser = argparse.ArgumentParser(prog="scripts/bench scale", description=__doc__)
    parser.add_argument("--kinds", nargs="+", choices=kinds, default=list(kinds))
    parser.add_argument("--nodes", nargs="+", type=int, default=[2_000, 20_000, 200_000])
    options = parser.parse_args()

    sizes = [f"{nodes:,} nodes" for nodes in options.nodes]
    print_header("CPU time and peak memory to compile, and then to load and run:", "model", *sizes, *sizes)
    with tempfile.TemporaryDirectory() as scratch:
        model, package, x = (Path(scratch, name) for name in ("model.onnx", "model.rlxp", "x.npy"))
        np.save(x, np.ones((3, large_graphs.WIDTH), np.float32))
        for name in options.kinds:
            compiling, running = [], []
            for nodes in options.nodes:
                onnx.save(large_graphs.build(kinds[name], nodes), model)
                compiling.append(cost("--target=cpu", "--arch=native", "--no-cache", model, "-o", package))
                running.append(cost("run", package, "--input", f"x={x}"))
            print_row(name.replace("_", " "), *compiling, *running)


if __name__ == "__main__":
    main()
