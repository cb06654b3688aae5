"""Times a model of 1.4B random weights on one thread, alone and split among ranks, after checking that they agree."""

import argparse
import os
import sys
import tempfile
from pathlib import Path

import numpy as np
from bench_llm import KINDS, fetch
from numpy.typing import NDArray
from reporting import BUILD, print_header, print_row, rlxc

# Rounded activations and a 16-bit cache magnify the other order in which the ranks add.
LOGIT_TOLERANCE = 2**-4


def count_agreeing(want: NDArray[np.float32], got: NDArray[np.float32]) -> int:
    """How many greedy tokens are the same. Up to the first that is not, the logits must be close, so that is a tie."""
    for step, (row, other) in enumerate(zip(want, got, strict=True)):
        if not np.linalg.norm(row - other) <= LOGIT_TOLERANCE * np.linalg.norm(row):
            sys.exit(f"the ranks' logits for token {step} differ from those of one process")
        if row.argmax() != other.argmax():
            return step
    return len(want)


def measure(model: Path, scratch: Path, options: argparse.Namespace) -> list[str]:
    prompt = ",".join(map(str, np.random.default_rng(0).integers(100, 10000, options.prompt)))
    mpirun = ["mpirun", "-n", options.ranks, "--mca", "pml", "ob1", "--mca", "btl", "self,vader"]
    launchers = {1: [], options.ranks: mpirun}
    for ranks in launchers:
        rlxc("--target=cpu", "--arch=native", "--tensor-parallel", ranks, model, "-o", scratch / f"{ranks}.rlxp")
    os.sync()  # Or the packages would be written to disk during the timing.

    rates: dict[int, list[tuple[float, float]]] = {ranks: [] for ranks in launchers}
    agreeing = options.tokens
    for _ in range(options.rounds):
        for ranks, launcher in launchers.items():
            arguments = "--tokens", prompt, "-n", options.tokens, "--ignore-eos", "--logits", scratch / f"{ranks}.npy"
            report = rlxc("generate", scratch / f"{ranks}.rlxp", *arguments, "--threads=1", launcher=launcher)
            rates[ranks].append((report["prefill_tokens_per_s"], report["decode_tokens_per_s"]))
        agreeing = min(agreeing, count_agreeing(*(np.load(scratch / f"{ranks}.npy") for ranks in launchers)))

    cells = []
    for alone, split in zip(*(np.median(rounds, axis=0) for rounds in rates.values()), strict=True):
        cells += [f"{alone:.1f}", f"{split:.1f}", f"{split / alone:.2f}x"]
    return [*cells, f"{agreeing} of {options.tokens}"]


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench ranks", description=__doc__)
    parser.add_argument("--types", nargs="+", choices=KINDS, default=["f16", "q4_0"])
    parser.add_argument("--ranks", type=int, choices=[2, 4, 8, 16, 32], default=2)
    parser.add_argument("--prompt", type=int, default=32, help="its length in tokens")
    parser.add_argument("--tokens", type=int, default=17, help="to make in each round")
    parser.add_argument("--rounds", type=int, default=5, help="alternations between one process and the ranks")
    parser.add_argument("--folder", type=Path, default=BUILD / "models", help="where the GGUF files are kept")
    options = parser.parse_args()

    options.folder.mkdir(parents=True, exist_ok=True)
    os.environ |= {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}  # As in a container.
    split = f"{options.ranks} ranks"
    title = "Tokens per second, with one thread in each process:"
    print_header(title, "type", "prefill", split, "ratio", "decode", split, "ratio", "same tokens")
    for kind in options.types:
        with tempfile.TemporaryDirectory() as scratch:
            print_row(kind, *measure(fetch(options.folder, "large", kind), Path(scratch), options))


if __name__ == "__main__":
    main()
