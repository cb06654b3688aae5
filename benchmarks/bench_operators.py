"""Times small ONNX models, of every family of operators, beside ONNX Runtime, and prints them with the worst first.

Both are called from Python, in turns, and each time is the best seen. With one thread it is CPU time, which holds up on
a busy machine. The exit status is 1 if a result differs, or if rlxc takes over twice as long.
"""

import argparse
import fnmatch
import math
import sys
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import onnx
import onnx.parser
import onnxruntime
import peer
from operator_cases import CASES, Case, Input
from reporting import BUILD, print_header, print_row

sys.path.insert(0, str(BUILD / "python"))
import rlxc

HEADER = '<ir_version: 10, opset_import: ["": 21, "com.microsoft": 1]> main'
MOST_RATIO = 2.0
SECONDS_PER_ROUND = 0.02
NAP_SECONDS = 0.005


class Row(NamedTuple):
    ratio: float  # Infinite, if there is a fault.
    cells: list[str]


def build(case: Case, is_symbolic: bool) -> tuple[bytes, dict[str, Any]]:
    """The model, and its inputs."""
    rng = np.random.default_rng(0)
    ports, feeds, weights = [], {}, []
    for name, operand in case.operands.items():
        array = operand.make(rng) if isinstance(operand, Input) else np.asarray(operand)
        if isinstance(operand, Input) and not operand.is_weight:
            dtype = onnx.TensorProto.DataType.Name(onnx.helper.np_dtype_to_tensor_dtype(array.dtype)).lower()
            extents = [str(extent).split("=")[0 if is_symbolic else -1] for extent in operand.extents]
            ports.append(f"{dtype}[{', '.join(extents)}] {name}" if extents else f"{dtype} {name}")
            feeds[name] = array
        else:
            weights.append(onnx.numpy_helper.from_array(array, name))
    model = onnx.parser.parse_model(f"{HEADER} ({', '.join(ports)}) => ({case.outputs}) {{ {case.nodes} }}")
    model.graph.initializer.extend(weights)
    return model.SerializeToString(), feeds


def agree(got: Any, want: Any, tolerance: float | None) -> bool:
    if got.shape != want.shape or got.dtype != want.dtype:
        return False
    if tolerance is None and want.dtype.kind != "f":
        return np.array_equal(got, want)
    share = tolerance or (2e-3 if want.dtype == np.float16 else 1e-4)
    got, want = got.astype(np.float64), want.astype(np.float64)
    return np.allclose(got, want, rtol=0, atol=share * np.abs(want[np.isfinite(want)]).max(initial=0), equal_nan=True)


def await_idle_threads() -> None:
    """Threads spin after a run, which would slow whatever is timed next."""
    while True:
        start = time.process_time()
        time.sleep(NAP_SECONDS)
        if time.process_time() - start < NAP_SECONDS / 10:
            return


def best_seconds(call: Callable[[], object], clock: Callable[[], float]) -> float:
    times: list[float] = []
    while len(times) < 2 or sum(times) < SECONDS_PER_ROUND:
        start = clock()
        call()
        times.append(clock() - start)
    return min(times)


def measure(name: str, case: Case, is_symbolic: bool, options: argparse.Namespace) -> Row:
    model, feeds = build(case, is_symbolic)
    session = peer.open_session(model, options.threads)
    clock = time.thread_time if options.threads == 1 else time.perf_counter
    try:
        start = time.process_time()
        compiled = rlxc.compile(model, target="cpu", threads=options.threads, cache=False)
        compiling = time.process_time() - start
        pairs = zip(compiled.run(feeds).values(), session.run(None, feeds), strict=True)
    except rlxc.Error as error:
        return Row(math.inf, [name, str(error).splitlines()[0], "", "", ""])
    if not all(agree(got, want, case.tolerance) for got, want in pairs):
        return Row(math.inf, [name, "other results", "", "", ""])

    calls, best = [lambda: compiled.run(feeds), lambda: session.run(None, feeds)], [math.inf, math.inf]
    for _ in range(options.rounds):
        for side, call in enumerate(calls):
            if options.threads != 1:
                await_idle_threads()
            best[side] = min(best[side], best_seconds(call, clock))
    ratio = best[0] / best[1]
    return Row(ratio, [name, f"{ratio:.2f}x", *(f"{1e3 * seconds:.3f}" for seconds in best), f"{compiling:.2f}"])


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench operators", description=__doc__)
    parser.add_argument("names", nargs="*", help="parts of the names of the cases to run, with * and ? as wildcards")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3, help="alternations between the runtimes")
    options = parser.parse_args()
    onnxruntime.set_default_logger_severity(3)

    rows = []
    for plain_name, case in CASES.items():
        for is_symbolic in (False, True) if case.has_symbols else (False,):
            name = plain_name + ", symbolic" * is_symbolic
            if any(fnmatch.fnmatch(name, f"*{part}*") for part in options.names or [""]):
                rows.append(measure(name, case, is_symbolic, options))
    if not rows:
        parser.error("no case has such a name")

    title = f"rlxc beside ONNX Runtime {onnxruntime.__version__}, with {options.threads} threads:"
    print_header(title, "case", "rlxc / ORT", "rlxc ms", "ORT ms", "compile s")
    for row in sorted(rows, reverse=True):
        print_row(*row.cells)
    ratios = [row.ratio for row in rows]
    faults = sum(ratio > MOST_RATIO for ratio in ratios)
    mean = math.exp(np.mean([math.log(ratio) for ratio in ratios if ratio < math.inf] or [math.nan]))
    print(f"\n{faults} of {len(rows)} fail or take over twice as long. The geometric mean is {mean:.2f}x.")
    sys.exit(faults > 0)


if __name__ == "__main__":
    main()
