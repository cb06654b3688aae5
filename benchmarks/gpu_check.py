#!/usr/bin/env python3
"""Runs rlxc's back-end suite and benchmarks on every real GPU, and writes one JSON report."""

import argparse
import json
import os
import shutil
import signal
import sys
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from fnmatch import fnmatch
from functools import partial
from pathlib import Path
from typing import Any

from gpu_devices import BUNDLE, LOG_TAIL, Record, attempt, call, is_imitation, name_of, options_for, rlxc

# In each list the most telling come first, since time may run out.
KERNELS = ["gemm-f16", "causal-attention-f16", "gemm-f32"]
MORE_KERNELS = ["cumsum-f32", "topk-f32", "softmax-f32", "attention-f16", "norm-f32", "neg-f32"]
DECODERS = ["8b-q4_0", "1b-bf16", "8b-q4_k_m", "1b-q8_0", "1b-q4_0", "1b-q4_k_m", "8b-q8_0", "8b-bf16"]
MODELS = ["bert", "resnet50", "minilm", "vit_b_16"]
PROMPT = 512

Step = tuple[str, str, Callable[[], Record]]  # Its section of the report, its name there, and what makes its entry.


class OutOfTime(BaseException):
    """Not an Exception, so that nothing on its way up takes it for a failure of its own."""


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


def findings(record: Record, path: str) -> Iterator[str]:
    """A line for each failure, comparison and set of knobs."""
    if record.get("passed") is False:
        yield f"{path}: FAILED"
    for peer, ratio in record.get("speed_relative_to", {}).items():
        yield f"{path}: {ratio:.2f}x {peer}" + (f", {record['tflops']:.0f} TFLOP/s" if "tflops" in record else "")
    if "knobs" in record:
        changes = "; ".join(" ".join(f"{k}={v}" for k, v in kind.items()) for kind in record["knobs"])
        gain = f"{record['default_ms'] / record['tuned_ms']:.2f}x " if "tuned_ms" in record else ""
        yield f"{path}: {f'{gain}with {changes}' if changes else 'the defaults'}, of {record['candidates']} tried"
    for key, value in record.items():
        if isinstance(value, dict):
            yield from findings(value, f"{path}, {key}")


@dataclass
class Checker:
    options: argparse.Namespace
    devices: list[Record]
    report: Report
    folder: Path

    def steps(self) -> Iterator[Step]:
        """The most valuable first."""
        o = self.options
        if not o.no_suite:
            yield "suites", "", self.suites
        yield from self.kernels(KERNELS)
        yield "copy", "", self.copies
        yield from self.decoders(o.decoders[:1])
        for name in [] if o.sweep else o.decoders[:1]:
            yield "serve", f"serve-{name}", partial(self.server, name)
        yield from self.models(o.models[:2], "f16", o.batches)
        if not o.no_pytorch and not o.sweep:
            yield "benchmarks", "training-bf16", self.training
        yield from self.kernels([] if o.sweep else MORE_KERNELS)
        yield from self.models(o.models[2:], "f16", o.batches)
        yield from self.decoders(o.decoders[1:])
        yield from self.models(o.models, "f32", o.batches[-1:])
        if not o.no_suite and (sanitizer := shutil.which("compute-sanitizer")):
            yield "suites", "", partial(self.suites, sanitizer)

    def kernels(self, names: list[str]) -> Iterator[Step]:
        for name in names:
            yield from self.case(name, "kernel_case", name, self.folder, self.options.side)

    def models(self, names: list[str], precision: str, batches: list[int]) -> Iterator[Step]:
        for name in names:
            for batch in batches:
                yield from self.case(f"{name}-{precision}-{batch}", "model_case", name, precision, batch, self.folder)

    def case(self, name: str, maker: str, *arguments: object) -> Iterator[Step]:
        def run() -> Record:
            import gpu_cases
            import gpu_measure

            self.report["pytorch"] = {"version": sys.modules["torch"].__version__}
            case = getattr(gpu_cases, maker)(*arguments)
            if self.options.sweep:
                return self.sweep(case.options(self.folder))
            return dict(gpu_measure.measure(case, self.devices, self.folder))

        if not self.options.no_pytorch:
            yield "sweep" if self.options.sweep else "benchmarks", name, run

    def decoders(self, names: list[str]) -> Iterator[Step]:
        for name in names:
            if not self.options.sweep:
                yield "decode", name, partial(self.decoder, name)
                continue
            for work, tokens in ("prefill", min(PROMPT, self.options.context)), ("decode", 1):
                yield "sweep", f"{name}-{work}", partial(self.sweep_decoder, name, tokens)

    def suites(self, sanitizer: str | None = None) -> Record:
        def run(device: Record) -> Record:
            result = call(
                *([sanitizer, "--error-exitcode=1", "--report-api-errors=no"] if sanitizer else []),
                BUNDLE / "bin/rlxc-tests",
                *(["--test-suite-exclude=cuda"] if sanitizer else []),
                timeout=self.options.seconds / 3,
                RLXC_TEST_TARGET=device["target"],
                RLXC_TEST_DEVICE=str(device["device"]),
                RLXC_TEST_EVERY_VARIANT="1",
            )
            return {"passed": result.returncode == 0, "log": (result.stdout + result.stderr)[-LOG_TAIL:]}

        devices = [d for d in self.devices if not sanitizer or (d["target"] == "cuda" and not is_imitation(d))]
        names = [name_of(device) + (" under compute-sanitizer" if sanitizer else "") for device in devices]
        with ThreadPoolExecutor() as pool:
            return dict(zip(names, pool.map(attempt, [partial(run, device) for device in devices]), strict=True))

    def copies(self) -> Record:
        """The bandwidth of a kernel that does next to nothing else, and that of the transfers around it."""
        side, path = self.options.side, self.folder / "copy.txt"
        shape, size = f"[{4 * side}, {side}]", 16 * side**2
        nodes = f"%0 = input name=x shape={shape} : f32{shape}\n%1 = neg %0 : f32{shape}"
        path.write_text(f"rlxc-graph 1\n{nodes}\noutput y %1\nend\n")

        def run(device: Record) -> Record:
            report = rlxc("bench", path, *options_for(device), "--runs", 9)
            (kernel,) = report["kernels"]
            rest = report["median_ms"] - kernel["ms"]
            return {"gbps": kernel["gbps"], "host_gbps": 2 * size / rest / 1e6 if rest > 0 else None}

        return {name_of(device): attempt(partial(run, device)) for device in self.devices if not is_imitation(device)}

    def decoder(self, name: str) -> Record:
        """It is checked on every device, and timed on the real ones that passed."""
        from gpu_decode import Decoder

        decoder, context, timed = Decoder(name, self.folder, rlxc), self.options.context, []
        results: Record = self.report["decode"].setdefault(name, {})
        for device in self.devices:
            target = options_for(device)
            result = results[name_of(device)] = attempt(partial(decoder.check, target, context))
            if not result.get("passed") or is_imitation(device):
                continue
            timed.append(result)
            result["prefill"] = attempt(partial(decoder.time_prefill, target, min(PROMPT, context)))
            copy = self.report["copy"].get(name_of(device), {}).get("gbps")
            for length in 0, context:
                result[str(length)] = attempt(partial(decoder.time_rlxc, target, length, copy))
                self.report.save()
        if timed and (peer := attempt(partial(decoder.time_llama_cpp, min(PROMPT, context), [0, context]))):
            results["llama.cpp"] = peer
            for result in timed:
                for work in "prefill", "0", str(context):
                    if speed := work in peer and result[work].get("tokens_per_s"):
                        result[work]["speed_relative_to"] = {"llama.cpp": speed / peer[work]["tokens_per_s"]}
        decoder.path.unlink(missing_ok=True)
        return results

    def server(self, name: str) -> Record:
        from gpu_decode import Decoder

        decoder = Decoder(name, self.folder, rlxc)

        def run(device: Record) -> Record:
            return decoder.time_server([BUNDLE / "bin/rlxc", "serve", decoder.whole_model(), *options_for(device)])

        results = {name_of(d): attempt(partial(run, d)) for d in self.devices if not is_imitation(d)}
        peer = decoder.time_llama_server() if results else {}
        for loads in results.values():
            for count in filter(str.isdigit, loads.keys() & peer.keys()):
                loads[count]["speed_relative_to"] = {
                    "llama.cpp": loads[count]["tokens_per_s"] / peer[count]["tokens_per_s"]
                }
        decoder.path.unlink(missing_ok=True)
        return results | ({"llama.cpp": peer} if peer else {})

    def training(self) -> Record:
        import gpu_measure

        return gpu_measure.measure_training(self.options.side, self.devices)

    def sweep(self, model: list[object]) -> Record:
        """`rlxc tune`, from the defaults. `knobs` has those that it changed, for each kind of kernel."""

        def run(device: Record) -> Record:
            (path := self.folder / "tuning.json").unlink(missing_ok=True)
            report = rlxc("tune", *model, *options_for(device), "--tuning", path, "--budget", self.options.sweep)
            records = json.loads(path.read_text())["records"] if path.exists() else []
            keys = ["arch", "candidates", "complete", *([] if is_imitation(device) else ["default_ms", "tuned_ms"])]
            knobs = [record["knobs"] for record in records if record["knobs"]]
            return {"passed": report["dropped"] == 0, "knobs": knobs} | {key: report[key] for key in keys}

        return {name_of(device): attempt(partial(run, device)) for device in self.devices}

    def sweep_decoder(self, name: str, tokens: int) -> Record:
        """Two layers have all the kernels, and at 8B's size more weights than the L2 holds."""
        import random_decoders

        size, format = name.split("-")
        sizes = random_decoders.SIZES[size]
        sizes = replace(sizes, layers=2, vocabulary=min(sizes.vocabulary, sizes.hidden))
        path = random_decoders.write(self.folder / "layers.gguf", sizes, format)
        return self.sweep([path, "--dim", f"tokens={tokens}", "--dim", "batch=1"])


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="gpu-check", description=__doc__)
    parser.add_argument("-o", "--output", type=Path, default=Path("gpu-check.json"))
    parser.add_argument("--seconds", type=int, default=560, help="when to stop, and report what there is")
    parser.add_argument("--only", nargs="+", default=["*"], metavar="STEP", help="names or patterns, as --list shows")
    parser.add_argument("--list", action="store_true", help="print the steps in their order, and run none")
    parser.add_argument(
        "--sweep", nargs="?", type=float, const=20, metavar="SECONDS", help="search each case's knobs for so long (20)"
    )
    parser.add_argument("--decoders", nargs="*", default=DECODERS, help="each 8b, 1b or tiny, a dash, and a format")
    parser.add_argument("--context", type=int, default=4096, help="the tokens before the decoders' second timing")
    parser.add_argument("--models", nargs="*", default=MODELS, help="bert, minilm, gpt2, tiny, or any of torchvision's")
    parser.add_argument("--batches", nargs="+", type=int, default=[1, 32])
    parser.add_argument("--side", type=int, default=4096, help="the extent of the single kernels' matrices")
    parser.add_argument("--no-suite", action="store_true", help="only the benchmarks")
    parser.add_argument("--no-pytorch", action="store_true", help="leave out the kernels and models, which need it")
    parser.add_argument("--imitations", action="store_true", help="also check software devices, which are never timed")
    options = parser.parse_args()
    if options.output.exists() and not options.output.is_file():
        parser.error("the output must be a plain file, since it is replaced after every step")
    options.no_suite |= bool(options.sweep)
    return options


def main() -> None:
    options = parse_options()
    listed = [device for device in rlxc("devices")["devices"] if device["target"] != "cpu"]
    devices = [device for device in listed if device["available"] and (options.imitations or not is_imitation(device))]
    sections: Record = {name: {} for name in ("suites", "copy", "decode", "serve", "benchmarks", "sweep")}
    report = Report(options.output, version=1, devices=listed, **sections, finished=False)

    def stop(*_: object) -> None:
        raise OutOfTime

    with tempfile.TemporaryDirectory() as folder:
        os.environ["RLXC_CACHE_DIR"] = folder
        steps = Checker(options, devices, report, Path(folder)).steps()
        chosen = [step for step in steps if any(fnmatch(step[1] or step[0], pattern) for pattern in options.only)]
        if options.list:
            return print(*(name or section for section, name, _ in chosen), sep="\n")
        if not chosen:
            sys.exit("error: no step has such a name\n  Fix: choose among those of --list")
        signal.signal(signal.SIGALRM, stop)
        signal.alarm(options.seconds)
        try:
            for section, name, action in chosen if devices else []:
                print(f"running {name or section}", file=sys.stderr)
                result = attempt(action)
                report[section].update({name: result} if name else result)
                report.save()
                for line in findings(result, name or section):
                    print(line, flush=True)
            report["finished"] = True
            signal.alarm(0)
        except OutOfTime:
            print(f"stopped after {options.seconds} s", file=sys.stderr)
    report.save(bool(devices))
    if not devices:
        print(f"error: there is no real GPU\n  Fix: see why in {options.output}, under devices", file=sys.stderr)
        sys.exit(3)
    print(f"{'passed' if report['passed'] else 'FAILED'}: see {options.output}")
    sys.exit(not report["passed"])


if __name__ == "__main__":
    main()
