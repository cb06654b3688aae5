"""Checks rlxc's outputs against ONNX Runtime's, measures both and two more peers, and prints Markdown tables."""

import argparse
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import chart
import numpy as np
import onnxruntime
import peer
import zoo
from other_peers import OTHER_PEERS, open_openvino
from reporting import BUILD, peak_bytes, print_header, print_row, rlxc, run

TOLERANCE = 1e-4
# Rounding magnifies any difference, so results in fewer bits are compared by their distance from f32's.
ROUNDED_EXCESS = 1.25
CHECKED_SHAPES = [(batch, tokens) for batch in (1, 3) for tokens in (1, 37, 128)]
SECONDS_PER_ROUND = 0.2
MOST_COST_ROUNDS = 3
PEER_SPIN_SECONDS = 0.15  # Threads spin after a run, which would slow whatever is timed next.


@dataclass(frozen=True)
class Case:
    name: str
    models: list[zoo.Model]
    threads: int = 2
    batch: int = 1
    tokens: int = 128
    precision: str = "f32"
    rival: str | None = None  # The peer whose error is the yardstick, where results are rounded.


TEXT_MODELS = [model for model in zoo.TUNED_ON if model.feeds is not zoo.image_feeds]
CASES = [
    Case("default", zoo.TUNED_ON),
    Case("1-thread", zoo.TUNED_ON, threads=1),
    Case("batch-8", zoo.TUNED_ON, batch=8),
    Case("16-tokens", TEXT_MODELS, tokens=16),
    Case("512-tokens", TEXT_MODELS, tokens=512),
    Case("bf16", zoo.TUNED_ON, precision="bf16", rival="OpenVINO"),
    Case("int8", zoo.QUANTIZED, rival="ORT"),
    Case("unseen", zoo.UNSEEN),
]
MAIN_CASE = CASES[0]


def distance(got: Any, want: Any) -> float:
    return float(np.linalg.norm(got - want) / np.linalg.norm(want)) if got.shape == want.shape else np.inf


def median_milliseconds(call: Callable[[], object], runs: int) -> float:
    times = []
    for _ in range(runs + 1):  # The first wakes the threads and fills the caches.
        start = time.perf_counter()
        call()
        times.append(1e3 * (time.perf_counter() - start))
    return statistics.median(times[1:])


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

    def cold_compile_seconds(self, *flags: str) -> float:
        self.package.unlink(missing_ok=True)
        start = time.perf_counter()
        rlxc("--target=cpu", "--arch=native", "--no-cache", *flags, self.path, "-o", self.package)
        return time.perf_counter() - start

    def first_result_seconds(self) -> float:
        """A whole process, from its start to its exit."""
        start = time.perf_counter()
        run(BUILD / "bin/rlxc-run", "run", self.package, "--inputs", self.inputs)
        return time.perf_counter() - start

    def outputs(self) -> list[Any]:
        archive = self.inputs.with_name("outputs.npz")
        rlxc("run", self.package, "--inputs", self.inputs, "-o", archive)
        return list(np.load(archive).values())

    def worst_error(self) -> float:
        """The relative L2 error of the one package, over every checked shape and every output."""
        session, errors = peer.open_session(self.path, 0), [0.0]
        for shape in CHECKED_SHAPES:
            expected = session.run(None, self.feed(*shape))
            errors += [distance(got, want) for got, want in zip(self.outputs(), expected, strict=True)]
        return float(np.max(errors))

    def costs(self, rounds: int) -> list[float]:
        """Each side's seconds to prepare and to give a first result, then its peak bytes before and after."""
        self.feed(MAIN_CASE.batch, MAIN_CASE.tokens)
        rows = []
        for _ in range(rounds):
            compiling = self.cold_compile_seconds()
            printed = run(sys.executable, peer.__file__, self.path, self.inputs, 0).stdout
            creating, answering, *theirs = map(float, printed.split())
            ours = peak_bytes("--version"), peak_bytes("run", self.package, "--inputs", self.inputs)
            rows.append((compiling, creating, self.first_result_seconds(), answering, *ours, *theirs))
        return [statistics.median(column) for column in zip(*rows, strict=True)]

    def open_peers(self, case: Case, options: argparse.Namespace) -> dict[str, Callable[[], Any]]:
        session, feeds = peer.open_session(self.path, case.threads), self.feed(case.batch, case.tokens)
        peers: dict[str, Callable[[], Any]] = {"ORT": lambda: session.run(None, feeds)[0]}
        for name in options.peers if case is MAIN_CASE else ():
            if opened := OTHER_PEERS[name](self.path, feeds, case.threads, options.folder / self.model.name):
                peers[name] = opened
        if case.rival == "OpenVINO":
            peers[case.rival] = open_openvino(self.path, feeds, case.threads, options.folder, case.precision)
        return peers

    def checked_errors(self, case: Case, peers: dict[str, Callable[[], Any]], folder: Path) -> dict[str, float]:
        """How far everyone's first output is from what ONNX Runtime makes of the f32 model."""
        original = self.model.original or self.model
        session = peer.open_session(zoo.fetch(original, original.exporters[0], folder), 0)
        want = session.run(None, self.feed(case.batch, case.tokens))[0]
        errors = {name: distance(call(), want) for name, call in ({"rlxc": lambda: self.outputs()[0]} | peers).items()}
        tolerance = ROUNDED_EXCESS * errors[case.rival] if case.rival else TOLERANCE
        for name, error in errors.items():
            if not error <= tolerance:
                sys.exit(f"{name}'s output for {self.path} is off by {error:.1e}, which is more than {tolerance:.1e}")
        return errors

    def milliseconds(
        self, case: Case, peers: dict[str, Callable[[], Any]], rounds: int
    ) -> tuple[dict[str, float], float]:
        """Each runtime's median time over alternating rounds, and the GFLOP of one of rlxc's runs."""
        runs = {
            name: round(1e3 * SECONDS_PER_ROUND / median_milliseconds(call, 1)) or 1 for name, call in peers.items()
        }
        times: dict[str, list[float]] = {name: [] for name in ["rlxc", *peers]}
        for _ in range(rounds):
            time.sleep(PEER_SPIN_SECONDS)
            settings = "--threads", case.threads, "--runs", runs["ORT"]
            report = rlxc("bench", self.package, "--inputs", self.inputs, *settings)
            times["rlxc"].append(report["median_ms"])
            for name, call in peers.items():
                time.sleep(0 if name == "ORT" else PEER_SPIN_SECONDS)
                times[name].append(median_milliseconds(call, runs[name]))
        work = sum(kernel["gflops"] * kernel["ms"] for kernel in report["kernels"]) / 1e3
        return {name: statistics.median(each) for name, each in times.items()}, work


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


def ceilings(threads: int) -> Any:
    """The best of a few, since a busy moment would understate them."""
    samples = [run(BUILD / "bin/rlxc-ceilings", threads).stdout.split() for _ in range(3)]
    return np.array(samples, float).max(axis=0)


def report_case(case: Case, subjects: list[Subject], peak: float, options: argparse.Namespace) -> None:
    speed_ups = {}
    for subject in subjects:
        subject.cold_compile_seconds(*([] if case.precision == "f32" else ["--precision", case.precision]))
        os.sync()  # Or the package would be written to disk during the timing.
        peers = subject.open_peers(case, options)
        errors = subject.checked_errors(case, peers, options.folder)
        times, work = subject.milliseconds(case, peers, options.rounds)
        row = speed_ups[subject.model.name] = {name: times["ORT"] / each for name, each in times.items()}
        cells = [f"{times[name]:.1f}" if name in times else "" for name in ("rlxc", "ORT", *OTHER_PEERS)]
        share = "" if case.rival else f"{1e3 * work / times['rlxc'] / peak:.0%}"
        error = f"{errors['rlxc']:.1e} ({errors[case.rival]:.1e})" if case.rival else ""
        print_row(case.name, subject.model.name, f"{row['rlxc']:.2f}x", *cells, share, error)
    if len(subjects) > len(TEXT_MODELS):
        mean = statistics.geometric_mean(row["rlxc"] for row in speed_ups.values())
        print_row(case.name, "**geometric mean**", f"**{mean:.2f}x**", *[""] * 6)
    if speed_ups and case is MAIN_CASE and options.chart:
        chart.draw(options.chart, ["rlxc", *OTHER_PEERS], speed_ups)


def main() -> None:
    names = [model.name for model in (*zoo.TUNED_ON, *zoo.QUANTIZED, *zoo.UNSEEN)]
    parts = ["costs", *(case.name for case in CASES)]
    parser = argparse.ArgumentParser(prog="scripts/bench onnx", description=__doc__)
    parser.add_argument("--models", nargs="+", choices=names, default=names)
    parser.add_argument("--cases", nargs="+", choices=parts, default=parts)
    parser.add_argument("--peers", nargs="*", choices=list(OTHER_PEERS), default=list(OTHER_PEERS))
    parser.add_argument("--rounds", type=int, default=9, help="alternations among the runtimes")
    parser.add_argument("--folder", type=Path, default=BUILD / "models", help="where exported models are kept")
    parser.add_argument("--chart", type=Path, help="an SVG file to draw the default case in")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)

    with tempfile.TemporaryDirectory() as scratch:

        def subjects_of(models: list[zoo.Model], most_exporters: int) -> list[Subject]:
            return [
                Subject(
                    model,
                    zoo.fetch(model, exporter, options.folder),
                    Path(scratch, f"{model.name}{'-legacy' * (exporter == 'legacy')}.rlxp"),
                    Path(scratch, "inputs.npz"),
                )
                for model in models
                if model.name in options.models
                for exporter in model.exporters[:most_exporters]
            ]

        print(f"rlxc beside ONNX Runtime {onnxruntime.__version__}")
        if "costs" in options.cases:
            report_costs(subjects_of(zoo.TUNED_ON, 2), options.rounds)
        cases = [(case, subjects_of(case.models, 1)) for case in CASES if case.name in options.cases]
        limits = {threads: ceilings(threads) for threads in {case.threads for case, _ in cases}}
        title = "; ".join(f"{flops:.0f} GFLOP/s and {rate:.0f} GB/s on {n}" for n, (flops, rate) in limits.items())
        columns = (f"{name} ms" for name in ("rlxc", "ORT", *OTHER_PEERS))
        print_header(f"Ceilings, by threads: {title}.", "case", "model", "speed-up", *columns, "of ceiling", "error")
        for case, subjects in cases:
            report_case(case, subjects, limits[case.threads][0], options)


if __name__ == "__main__":
    main()
