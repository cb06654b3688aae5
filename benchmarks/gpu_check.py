#!/usr/bin/env python3
"""Runs rlxc's back-end suite and benchmarks on every real GPU, and writes one JSON report."""

import argparse
import ctypes.util
import itertools
import json
import os
import re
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
# The most telling first, since time may run out.
DECODERS = ["8b-q4_0", "1b-bf16", "8b-q4_k_m", "1b-q8_0", "1b-q4_0", "1b-q4_k_m", "8b-q8_0", "8b-bf16"]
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


def has_failed(record: object) -> bool:
    return isinstance(record, dict) and (record.get("passed") is False or any(map(has_failed, record.values())))


class Report(dict[str, Any]):
    def __init__(self, path: Path, **entries: Any) -> None:
        super().__init__(entries, passed=False)
        self.path = path

    def save(self, has_devices: bool = True) -> None:
        """After every step, and by a rename, so that a process that is killed leaves all that it had finished."""
        self["passed"] = has_devices and not any(map(has_failed, self.values()))
        draft = self.path.with_name(f"{self.path.name}.tmp")
        draft.write_text(json.dumps(self, indent=1) + "\n")
        draft.replace(self.path)


def attempt(action: Callable[[], Record]) -> Record:
    """One step's failure goes into the report, and the others still run."""
    try:
        return action()
    except Exception as error:
        if re.search(r"CUDA_ERROR_OUT_OF_MEMORY|out of device memory", str(error)):
            return {"skipped": "it does not fit the device's memory"}
        return {"passed": False, "error": f"{type(error).__name__}: {str(error)[-LOG_TAIL:]}"}


def is_imitation(device: Record) -> bool:
    return bool(device["software"]) or "simulator" in device["description"]


def name_of(device: Record) -> str:
    return f"{device['target']}:{device['device']}"


def options_for(device: Record) -> list[object]:
    return [f"--target={device['target']}", "--device", device["device"], "--no-fallback"]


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
        options = [case.path, *options_for(device), "--precision", case.precision, "--inputs", inputs]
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
        results[name_of(device)] = attempt(partial(check, name_of(device), device))
    for ordinal in range(torch.cuda.device_count()):
        results[f"{case.peer}:{ordinal}"] = attempt(partial(prepare_peer, f"{case.peer}:{ordinal}", ordinal))
    rounds = [{name: timer() for name, timer in timers.items()} for _ in range(ROUNDS)]
    for name in timers:
        results[name]["ms"] = statistics.median(times[name] for times in rounds)

    # Each CUDA device is set beside PyTorch on the same card, and each Vulkan one beside CUDA on a card of its name.
    cuda = {d["description"].split(",")[0]: f"cuda:{d['device']}" for d in devices if d["target"] == "cuda"}
    for device in devices:
        name, card = name_of(device), device["description"].split(",")[0]
        peer = f"{case.peer}:{device['device']}" if device["target"] == "cuda" else cuda.get(card, "")
        if name in timers and peer in timers:
            results[name]["speed_relative_to"] = {peer: results[peer]["ms"] / results[name]["ms"]}
    return results


def copy_bandwidth(device: Record, side: int, folder: Path) -> Record:
    """The bytes that a kernel reads and writes in a second, if it does next to nothing else."""
    shape, path = f"[{4 * side}, {side}]", folder / "copy.txt"
    nodes = f"%0 = input name=x shape={shape} : f32{shape}\n%1 = neg %0 : f32{shape}"
    path.write_text(f"rlxc-graph 1\n{nodes}\noutput y %1\nend\n")
    (kernel,) = rlxc("bench", path, *options_for(device), "--runs", 9)["kernels"]
    return {"gbps": kernel["gbps"]}


def run_decoders(report: Report, devices: list[Record], options: argparse.Namespace, folder: Path) -> Record:
    """Each is checked on every device, and timed on the real ones that passed."""
    from gpu_decode import Decoder

    for device in devices:
        if not is_imitation(device):
            report["copy"][name_of(device)] = attempt(partial(copy_bandwidth, device, options.side, folder))
    contexts = [0, options.context]
    for name in options.decoders:
        print(f"measuring {name}", file=sys.stderr)
        decoder, timed = Decoder(name, folder, rlxc), []
        results: Record = report["decode"].setdefault(name, {})
        for device in devices:
            result = results[name_of(device)] = attempt(partial(decoder.check, options_for(device), options.context))
            if result.get("passed") and not is_imitation(device):
                timed.append(result)
                copy = report["copy"][name_of(device)].get("gbps")
                for context in contexts:
                    result[str(context)] = attempt(partial(decoder.time_rlxc, options_for(device), context, copy))
                    report.save()
        if timed and (peer := attempt(partial(decoder.time_llama_cpp, contexts))):
            results["llama.cpp"] = peer
            for result, context in itertools.product(timed, map(str, contexts)):
                if speed := context in peer and result[context].get("tokens_per_s"):
                    result[context]["speed_relative_to"] = {"llama.cpp": speed / peer[context]["tokens_per_s"]}
        decoder.path.unlink(missing_ok=True)
        report.save()
    return {}


def run_benchmarks(report: Report, devices: list[Record], options: argparse.Namespace, folder: Path) -> Record:
    import gpu_cases
    import torch

    def measure_all(cases: Callable[[], list[Any]]) -> Record:
        for case in cases():
            print(f"measuring {case.name}", file=sys.stderr)
            report["benchmarks"][case.name] = attempt(partial(measure, case, devices, folder))
            report.save()
        return {}

    with torch.no_grad():
        measure_all(partial(gpu_cases.kernel_cases, folder, options.side))
        for name in options.models:
            if failure := attempt(partial(measure_all, partial(gpu_cases.model_cases, folder, name))):
                report["benchmarks"][name] = failure
    return {"version": torch.__version__}


def main() -> None:
    parser = argparse.ArgumentParser(prog="gpu-check", description=__doc__)
    parser.add_argument("-o", "--output", type=Path, default=Path("gpu-check.json"))
    parser.add_argument("--seconds", type=int, default=560, help="when to stop, and report what there is")
    parser.add_argument("--decoders", nargs="*", default=DECODERS, help="each 8b, 1b or tiny, a dash, and a format")
    parser.add_argument("--context", type=int, default=4096, help="the tokens before the decoders' second timing")
    parser.add_argument("--models", nargs="*", default=["minilm", "resnet18", "mobilenet_v2", "gpt2"])
    parser.add_argument("--side", type=int, default=4096, help="the extent of the single kernels' matrices")
    parser.add_argument("--no-suite", action="store_true", help="only the benchmarks")
    parser.add_argument("--no-pytorch", action="store_true", help="leave out the kernels and models, which need it")
    parser.add_argument("--imitations", action="store_true", help="also check software devices, which are never timed")
    options = parser.parse_args()
    if options.output.exists() and not options.output.is_file():
        parser.error("the output must be a plain file, since it is replaced after every step")

    def stop(*_: object) -> None:
        raise OutOfTime

    signal.signal(signal.SIGALRM, stop)
    signal.alarm(options.seconds)
    listed = [device for device in rlxc("devices")["devices"] if device["target"] != "cpu"]
    devices = [device for device in listed if device["available"] and (options.imitations or not is_imitation(device))]
    report = Report(
        options.output, version=1, devices=listed, suites={}, copy={}, decode={}, benchmarks={}, finished=False
    )
    suites = {} if options.no_suite else {name_of(d): (d, None) for d in devices}
    sanitizer = shutil.which("compute-sanitizer")
    sanitized = [(name, d) for name, (d, _) in suites.items() if d["target"] == "cuda" and not is_imitation(d)]
    runs = suites | {f"{name} under compute-sanitizer": (d, sanitizer) for name, d in sanitized if sanitizer}
    try:
        with ThreadPoolExecutor() as pool, tempfile.TemporaryDirectory() as folder:
            os.environ["RLXC_CACHE_DIR"] = folder
            steps = [partial(run_suite, device, options.seconds / 3, tool) for device, tool in runs.values()]
            report["suites"] = dict(zip(runs, pool.map(attempt, steps), strict=True))
            report.save(bool(devices))
            if devices and options.decoders:
                report["decode"].update(attempt(partial(run_decoders, report, devices, options, Path(folder))))
            if devices and not options.no_pytorch:
                report["pytorch"] = attempt(partial(run_benchmarks, report, devices, options, Path(folder)))
        report["finished"] = True
    except OutOfTime:
        print(f"stopped after {options.seconds} s", file=sys.stderr)
    signal.alarm(0)
    report.save(bool(devices))
    if not devices:
        print(f"error: there is no real GPU\n  Fix: see why in {options.output}, under devices", file=sys.stderr)
        sys.exit(3)
    print(f"{'passed' if report['passed'] else 'FAILED'}: see {options.output}")
    sys.exit(not report["passed"])


if __name__ == "__main__":
    main()
