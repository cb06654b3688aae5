#!/usr/bin/env python3
"""Runs rlxc's back-end suite and benchmarks on every real GPU, and writes one JSON report."""

import argparse
import ctypes.util
import json
import os
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

BUNDLE = Path(__file__).resolve().parent
ROUNDS, RUNS = 3, 20
LOG_TAIL = 6000
Record = dict[str, Any]


class OutOfTime(BaseException):
    """Not an Exception, so that nothing on its way up takes it for a failure of its own."""


def call(*command: object, timeout: float | None = None, **variables: str) -> subprocess.CompletedProcess[str]:
    environment = os.environ | variables
    environment["LD_LIBRARY_PATH"] = f"{BUNDLE / 'lib'}:{environment.get('LD_LIBRARY_PATH', '')}".rstrip(":")
    if not ctypes.util.find_library("vulkan"):
        environment["RLXC_VULKAN_LOADER"] = str(BUNDLE / "lib/spare-vulkan-loader.so")
    words = [str(word) for word in command]
    return subprocess.run(words, env=environment, capture_output=True, text=True, errors="replace", timeout=timeout)


def rlxc(*arguments: object) -> Any:
    result = call(BUNDLE / "bin/rlxc", *arguments, "--json")
    if result.returncode != 0:
        raise RuntimeError(result.stderr)
    return json.loads(result.stdout)


def attempt(action: Callable[[], Record]) -> Record:
    """One step's failure goes into the report, and the others still run."""
    try:
        return action()
    except Exception as error:
        return {"passed": False, "error": f"{type(error).__name__}: {str(error)[-LOG_TAIL:]}"}


def is_imitation(device: Record) -> bool:
    return bool(device["software"]) or "simulator" in device["description"]


def run_suite(device: Record, seconds: float, sanitizer: str | None = None) -> Record:
    command = [sanitizer, "--error-exitcode=1", "--report-api-errors=no"] if sanitizer else []
    result = call(
        *command,
        BUNDLE / "bin/rlxc-tests",
        *(["--test-suite-exclude=cuda"] if sanitizer else []),
        timeout=seconds,
        RLXC_TEST_TARGET=device["target"],
        RLXC_TEST_DEVICE=str(device["device"]),
        RLXC_TEST_EVERY_VARIANT="1",
    )
    return {"passed": result.returncode == 0, "log": (result.stdout + result.stderr)[-LOG_TAIL:]}


def peer_timer(case: Any, ordinal: int) -> Callable[[], float]:
    """A function that gives PyTorch's median time, in ms, measured as rlxc's is."""
    import copy

    import torch

    torch.cuda.set_device(ordinal)
    torch.backends.cudnn.allow_tf32 = False
    inputs = [torch.from_numpy(array) for array in case.feeds.values()]
    if case.is_model:
        module = copy.deepcopy(case.function).cuda()
        dtype = torch.float16 if case.precision == "f16" else torch.float32
        compiled = torch.compile(module.to(dtype), mode="reduce-overhead")
        inputs = [(x.to(dtype) if x.is_floating_point() else x).pin_memory() for x in inputs]
    else:
        inputs = [x.cuda() for x in inputs]

    def once() -> float:
        if case.is_model:
            started = time.perf_counter()
            compiled(*(x.cuda(non_blocking=True) for x in inputs)).cpu()
            return 1e3 * (time.perf_counter() - started)
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        case.function(*inputs)  # Keeps the GPU busy while the timed call is launched.
        start.record()
        case.function(*inputs)
        end.record()
        end.synchronize()
        return float(start.elapsed_time(end))

    return lambda: statistics.median(once() for _ in range(RUNS))


def measure(case: Any, devices: list[Record], folder: Path) -> Record:
    """Checks the case on each device, then times them all in alternating rounds."""
    import numpy as np
    import torch

    inputs, outputs = folder / "inputs.npz", folder / "outputs.npz"
    np.savez(inputs, **case.feeds)
    tensors = [torch.from_numpy(array) for array in case.feeds.values()]
    expected = case.function(*(x.float() if x.is_floating_point() else x for x in tensors)).numpy()
    results: Record = {}
    timers: dict[str, Callable[[], float]] = {}

    def time_rlxc(name: str, options: list[object]) -> float:
        report = rlxc("bench", *options, "--runs", RUNS if case.is_model else 3)
        results[name] |= {key: report[key] for key in ("arch", "dispatches")}
        results[name]["kernels"] = [{k: v for k, v in row.items() if k != "sources"} for row in report["kernels"]]
        return float(report["median_ms"] if case.is_model else sum(row["ms"] for row in report["kernels"]))

    def check(name: str, device: Record) -> Record:
        target = [f"--target={device['target']}", "--device", device["device"], "--no-fallback"]
        options: list[object] = [case.path, *target, "--precision", case.precision, "--inputs", inputs]
        rlxc("run", *options, "-o", outputs)
        (got,) = np.load(outputs).values()
        error = float(np.linalg.norm(got.astype(float) - expected) / np.linalg.norm(expected.astype(float)))
        if error <= case.tolerance and not is_imitation(device):
            timers[name] = partial(time_rlxc, name, options)
        return {"passed": error <= case.tolerance, "relative_error": error if np.isfinite(error) else None}

    def prepare_peer(name: str, ordinal: int) -> Record:
        timer = peer_timer(case, ordinal)
        timer()
        timers[name] = timer
        return {}

    for device in devices:
        name = f"{device['target']}:{device['device']}"
        results[name] = attempt(partial(check, name, device))
    for ordinal in range(torch.cuda.device_count()):
        results[f"{case.peer}:{ordinal}"] = attempt(partial(prepare_peer, f"{case.peer}:{ordinal}", ordinal))
    rounds = [{name: timer() for name, timer in timers.items()} for _ in range(ROUNDS)]
    for name in timers:
        results[name]["ms"] = statistics.median(times[name] for times in rounds)

    # Each CUDA device is set beside PyTorch on the same card, and each Vulkan one beside CUDA on a card of its name.
    cuda = {d["description"].split(",")[0]: f"cuda:{d['device']}" for d in devices if d["target"] == "cuda"}
    for device in devices:
        name, card = f"{device['target']}:{device['device']}", device["description"].split(",")[0]
        peer = f"{case.peer}:{device['device']}" if device["target"] == "cuda" else cuda.get(card, "")
        if name in timers and peer in timers:
            results[name]["speed_relative_to"] = {peer: results[peer]["ms"] / results[name]["ms"]}
    return results


def run_benchmarks(report: Record, devices: list[Record], options: argparse.Namespace, folder: Path) -> Record:
    import gpu_cases
    import torch

    def measure_all(cases: Callable[[], list[Any]]) -> Record:
        for case in cases():
            print(f"measuring {case.name}", file=sys.stderr)
            report["benchmarks"][case.name] = attempt(partial(measure, case, devices, folder))
        return {}

    with torch.no_grad():
        measure_all(partial(gpu_cases.kernel_cases, folder, options.side))
        for name in options.models:
            if failure := attempt(partial(measure_all, partial(gpu_cases.model_cases, folder, name))):
                report["benchmarks"][name] = failure
    return {"version": torch.__version__}


def has_failed(record: object) -> bool:
    return isinstance(record, dict) and (record.get("passed") is False or any(map(has_failed, record.values())))


def main() -> None:
    parser = argparse.ArgumentParser(prog="gpu-check", description=__doc__)
    parser.add_argument("-o", "--output", type=Path, default=Path("gpu-check.json"))
    parser.add_argument("--seconds", type=int, default=560, help="when to stop, and report what there is")
    parser.add_argument("--models", nargs="*", default=["minilm", "resnet18", "mobilenet_v2", "gpt2"])
    parser.add_argument("--side", type=int, default=4096, help="the extent of the single kernels' matrices")
    parser.add_argument("--no-suite", action="store_true", help="only the benchmarks")
    parser.add_argument("--imitations", action="store_true", help="also check software devices, which are never timed")
    options = parser.parse_args()

    def stop(*_: object) -> None:
        raise OutOfTime

    signal.signal(signal.SIGALRM, stop)
    signal.alarm(options.seconds)
    listed = [device for device in rlxc("devices")["devices"] if device["target"] != "cpu"]
    devices = [device for device in listed if device["available"] and (options.imitations or not is_imitation(device))]
    report: Record = {"version": 1, "devices": listed, "suites": {}, "benchmarks": {}, "finished": False}
    suites = {} if options.no_suite else {f"{d['target']}:{d['device']}": (d, None) for d in devices}
    sanitizer = shutil.which("compute-sanitizer")
    sanitized = [(name, d) for name, (d, _) in suites.items() if d["target"] == "cuda" and not is_imitation(d)]
    runs = suites | {f"{name} under compute-sanitizer": (d, sanitizer) for name, d in sanitized if sanitizer}
    try:
        with ThreadPoolExecutor() as pool, tempfile.TemporaryDirectory() as folder:
            os.environ["RLXC_CACHE_DIR"] = folder
            steps = [partial(run_suite, device, options.seconds / 3, tool) for device, tool in runs.values()]
            report["suites"] = dict(zip(runs, pool.map(attempt, steps), strict=True))
            if devices:
                report["pytorch"] = attempt(partial(run_benchmarks, report, devices, options, Path(folder)))
        report["finished"] = True
    except OutOfTime:
        print(f"stopped after {options.seconds} s", file=sys.stderr)
    signal.alarm(0)
    report["passed"] = bool(devices) and not has_failed(report)
    options.output.write_text(json.dumps(report, indent=1) + "\n")
    if not devices:
        print(f"error: there is no real GPU\n  Fix: see why in {options.output}, under devices", file=sys.stderr)
        sys.exit(3)
    print(f"{'passed' if report['passed'] else 'FAILED'}: see {options.output}")
    sys.exit(not report["passed"])


if __name__ == "__main__":
    main()
