"""Times one call on a tiny model through InferenceSession, in rlxc and in ONNX Runtime by turns."""

import statistics
import timeit

import numpy as np
import onnx.parser
import onnxruntime
import rlxc

MODEL = """<ir_version: 10, opset_import: ["": 18]>
    tiny (float[n, 8] a, float[n, 8] b) => (float[n, 8] y) { sum = Add(a, b) y = Relu(sum) }"""
ROUNDS, CALLS = 200, 500


def main() -> None:
    model = onnx.parser.parse_model(MODEL).SerializeToString()
    feeds = {name: np.ones((1, 8), np.float32) for name in "ab"}
    timers = {}
    for library in (rlxc, onnxruntime):
        session = library.InferenceSession(model, providers=["CPUExecutionProvider"])
        timers[library.__name__] = timeit.Timer(
            "session.run(None, feeds)", globals={"session": session, "feeds": feeds}
        )
    rounds = [{name: timer.timeit(CALLS) / CALLS for name, timer in timers.items()} for _ in range(ROUNDS)]
    for name in timers:
        times = [1e6 * measured[name] for measured in rounds]
        print(f"{name}: median {statistics.median(times):.1f} us, best {min(times):.1f} us")


if __name__ == "__main__":
    main()
