"""Checks rlxc's outputs against ONNX Runtime's, then measures both and prints Markdown tables."""

import argparse
import os
import statistics
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnxruntime
import peer
import zoo
from reporting import BUILD, peak_bytes, print_header, print_row, rlxc, run

TOLERANCE = 1e-4
CHECKED_SHAPES = [(batch, tokens) for batch in (1, 3) for tokens in (1, 37, 128)]
TIMED_SHAPE = (1, 128)
SECONDS_PER_ROUND = 0.2
MOST_COST_ROUNDS = 5
PEER_SPIN_SECONDS = 0.15  # ONNX Runtime's threads spin after a run, which would slow whatever is timed next.


@dataclass
class Subject:
    """One ONNX file, its package, and a place for its inputs."""

    model: zoo.Model
    path: Path
    package: Path
    inputs: Path

    def feed(self, batch: int, tokens: int) -> zoo.Feeds:
        feeds = self.model.feeds(batch, tokens)
        np.savez(self.inputs, allow_pickle=False, **feeds)
        return feeds

    def cold_compile_seconds(self) -> float:
        self.package.unlink(missing_ok=True)
        start = time.perf_counter()
        rlxc("--target=cpu", "--arch=native", "--no-cache", self.path, "-o", self.package)
        return time.perf_counter() - start

    def first_result_seconds(self) -> float:
        """A whole process, from its start to its exit."""
        start = time.perf_counter()
        run(BUILD / "bin/rlxc-run", "run", self.package, "--inputs", self.inputs)
        return time.perf_counter() - start

    def worst_error(self) -> float:
        """The relative L2 error of the one package, over every checked shape and every output."""
        session, outputs, errors = peer.open_session(self.path, 0), self.inputs.with_name("outputs.npz"), [0.0]
        for shape in CHECKED_SHAPES:
            expected = session.run(None, self.feed(*shape))
            rlxc("run", self.package, "--inputs", self.inputs, "-o", outputs)
            for got, want in zip(np.load(outputs).values(), expected, strict=True):
                distance = np.linalg.norm(got - want) if got.shape == want.shape else np.inf
                errors.append(float(distance / np.linalg.norm(want)))
        return float(np.max(errors))

    def costs(self, rounds: int) -> list[float]:
        """Each side's seconds to prepare and to give a first result, then its peak bytes before and after."""
        self.feed(*TIMED_SHAPE)
        rows = []
        for _ in range(rounds):
            compiling = self.cold_compile_seconds()
            printed = run(sys.executable, peer.__file__, self.path, self.inputs, 0).stdout
            creating, answering, *theirs = map(float, printed.split())
            ours = peak_bytes("--version"), peak_bytes("run", self.package, "--inputs", self.inputs)
            rows.append((compiling, creating, self.first_result_seconds(), answering, *ours, *theirs))
        return [statistics.median(column) for column in zip(*rows, strict=True)]

    def milliseconds(self, threads: int, rounds: int) -> tuple[float, float, float]:
        """The medians of rlxc's and ONNX Runtime's times in alternating rounds, and the GFLOP of one run."""
        session, feeds = peer.open_session(self.path, threads), self.feed(*TIMED_SHAPE)

        def time_peer() -> float:
            start = time.perf_counter()
            session.run(None, feeds)
            return 1e3 * (time.perf_counter() - start)

        runs = max(3, round(1e3 * SECONDS_PER_ROUND / min(time_peer() for _ in range(3))))
        ours, theirs = [], []
        for _ in range(rounds):
            time.sleep(PEER_SPIN_SECONDS)
            report = rlxc("bench", self.package, "--inputs", self.inputs, "--threads", threads, "--runs", runs)
            ours.append(report["median_ms"])
            time_peer()
            theirs.append(statistics.median(time_peer() for _ in range(runs)))
        work = sum(kernel["gflops"] * kernel["ms"] for kernel in report["kernels"]) / 1e3
        return statistics.median(ours), statistics.median(theirs), work


def report_costs(subjects: list[Subject], rounds: int) -> None:
    timings = "compile s", "session s", "ratio", "rlxc first s", "ORT first s"
    print_header("Accuracy and cost:", "file", "error", *timings, "rlxc MB", "ORT MB")
    for subject in subjects:
        compiling, creating, ours, theirs, *peaks = subject.costs(min(rounds, MOST_COST_ROUNDS))
        memory = [f"{peak / 1e6:.0f} ({(peak - start) / 1e6:.0f})" for start, peak in (peaks[:2], peaks[2:])]
        error = subject.worst_error()
        times = f"{compiling:.2f}", f"{creating:.2f}", f"{compiling / creating:.1f}", f"{ours:.3f}", f"{theirs:.3f}"
        print_row(subject.package.stem, f"{error:.0e}", *times, *memory)
        if not error <= TOLERANCE:
            sys.exit(f"{subject.path} differs from ONNX Runtime by more than {TOLERANCE}")


def report_speed(subjects: list[Subject], threads: int, rounds: int) -> None:
    # Sampled between the models, since a busy moment would understate them.
    ceilings, results = [], []
    for subject in subjects:
        ceilings.append([float(rate) for rate in run(BUILD / "bin/rlxc-ceilings", threads).stdout.split()])
        results.append(subject.milliseconds(threads, rounds))
    peak, bandwidth = np.max(ceilings, axis=0)
    title = f"Threads: {threads}. Ceilings: {peak:.0f} GFLOP/s and {bandwidth:.0f} GB/s."
    print_header(title, "model", "rlxc ms", "ORT ms", "speed-up", "GFLOP/s", "of ceiling")
    ratios = []
    for subject, (ours, theirs, work) in zip(subjects, results, strict=True):
        ratios.append(theirs / ours)
        rate = 1e3 * work / ours
        times = f"{ours:.1f}", f"{theirs:.1f}", f"{ratios[-1]:.2f}x"
        print_row(subject.model.name, *times, f"{rate:.0f}", f"{rate / peak:.0%}")
    print_row("geometric mean", "", "", f"{statistics.geometric_mean(ratios):.2f}x", "", "")


def main() -> None:
    names = [model.name for model in zoo.MODELS]
    parser = argparse.ArgumentParser(prog="scripts/bench onnx", description=__doc__)
    parser.add_argument("--models", nargs="+", choices=names, default=names)
    parser.add_argument("--threads", nargs="*", type=int, default=[2, 1], help="none: check, but time nothing")
    parser.add_argument("--rounds", type=int, default=15, help="alternations between the two runtimes")
    parser.add_argument("--folder", type=Path, default=BUILD / "models", help="where exported models are kept")
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch:
        subjects = [
            Subject(
                model,
                zoo.fetch(model, exporter, options.folder),
                Path(scratch, f"{model.name}-{exporter}.rlxp"),
                Path(scratch, "inputs.npz"),
            )
            for model in zoo.MODELS
            if model.name in options.models
            for exporter in model.exporters
        ]
        print(f"rlxc beside ONNX Runtime {onnxruntime.__version__}")
        report_costs(subjects, options.rounds)
        os.sync()  # Or the packages would be written to disk during the timing.
        timed = [subject for subject in subjects if subject.package.stem.endswith(subject.model.exporters[0])]
        for threads in options.threads:
            report_speed(timed, threads, options.rounds)


if __name__ == "__main__":
    main()
