"""Prints what ONNX Runtime costs in a fresh process: the seconds to create a session and to reach the first result,
then the peak bytes before and after.
"""

import re
import sys
import time
from pathlib import Path

import numpy as np
import onnxruntime


def open_session(model: Path | bytes, threads: int) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def peak_bytes() -> int:
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])


if __name__ == "__main__":
    feeds = dict(np.load(sys.argv[2]))
    baseline, start = peak_bytes(), time.perf_counter()
    session = open_session(Path(sys.argv[1]), int(sys.argv[3]))
    seconds = time.perf_counter() - start
    session.run(None, feeds)
    print(seconds, time.perf_counter() - start, baseline, peak_bytes())
