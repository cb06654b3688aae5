"""Times decode steps of optimum's default exports through InferenceSession, in rlxc and in ONNX Runtime by turns."""

import argparse
import logging
import os
import statistics
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import rlxc
from reporting import BUILD, print_header, print_row, run

TOLERANCE = 1e-4
QUANTIZED_EXCESS = 1.25  # Rounding magnifies any difference, so a quantized model is compared by its distance from f32.
STEPS_PER_ROUND = 8
CHECKED_SEQUENCES, CHECKED_STEPS = 8, 4
SHORT_PAST, ENCODER_TOKENS = 4, 64
PEER_SPIN_SECONDS = 0.15  # Threads spin after a run, which would slow whatever is timed next.
# They need an older transformers than the other benchmarks, and so get a folder of their own.
EXPORTER = ["optimum==2.1.0", "optimum-onnx==0.1.0", "transformers==4.57.6", "huggingface_hub==0.36.2"]
EXPORTER += ["tokenizers==0.22.2", "requests", "urllib3", "charset_normalizer"]


@dataclass(frozen=True)
class Model:
    repository: str
    file: str
    long_past: int
    encoder_positions: int = 0

    @property
    def name(self) -> str:
        return self.repository.split("/")[1]


MODELS = [
    Model("distilbert/distilgpt2", "model.onnx", 768),
    Model("google-t5/t5-small", "decoder_model_merged.onnx", 384, ENCODER_TOKENS),
    Model("openai/whisper-tiny", "decoder_model_merged.onnx", 320, 1500),
]


def fetch(model: Model, precision: str, folder: Path) -> Path:
    exported, quantized = folder / model.name / model.file, folder / f"{model.name}-int8" / model.file
    if not exported.exists():
        if not (exporter := folder / "exporter").exists():
            run(sys.executable, "-m", "pip", "install", "--no-deps", "--target", exporter, *EXPORTER)
        command = [sys.executable, "-m", "optimum.exporters.onnx", "--model", model.repository, str(exported.parent)]
        subprocess.run(command, env=os.environ | {"PYTHONPATH": str(exporter)}, stdout=sys.stderr, check=True)
    if precision == "int8" and not quantized.exists():
        from onnxruntime.quantization import quantize_dynamic

        logging.disable(logging.WARNING)
        quantized.parent.mkdir(exist_ok=True)
        operators = ["MatMul", "Gemm", "Gather"]
        quantize_dynamic(exported, quantized, operators, extra_options={"EnableSubgraph": True})
    return quantized if precision == "int8" else exported


def open_session(library: Any, path: Path, threads: int) -> Any:
    options = library.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    return library.InferenceSession(path, options, providers=["CPUExecutionProvider"])


class Decode:
    """One sequence of random tokens in one session, which is fed as optimum feeds it. Each step has a new shape."""

    def __init__(self, session: Any, model: Model, prompt: int, seed: int = 0) -> None:
        self.session = session
        self.clock = time.thread_time if session.get_session_options().intra_op_num_threads == 1 else time.perf_counter
        self.random = np.random.default_rng(seed)
        self.inputs = {port.name: port.shape for port in session.get_inputs()}
        self.presents = [port.name.replace("present", "past_key_values") for port in session.get_outputs()[1:]]
        self.feeds = {name: np.zeros((1, self.inputs[name][1], 0, self.inputs[name][3]), "f") for name in self.presents}
        if model.encoder_positions:
            shape = (1, model.encoder_positions, self.inputs["encoder_hidden_states"][2])
            self.feeds["encoder_hidden_states"] = 0.2 * self.random.standard_normal(shape, np.float32)
            self.feeds["encoder_attention_mask"] = np.ones(shape[:2], np.int64)
        self.past = 0
        self.logits: list[Any] = []
        self.step(prompt)

    def step(self, tokens: int = 1) -> float:
        """Returns the seconds that the call took."""
        self.feeds |= {
            "input_ids": self.random.integers(100, 30000, (1, tokens)),
            "attention_mask": np.ones((1, self.past + tokens), np.int64),
            "position_ids": self.past + np.arange(tokens)[None],
            "use_cache_branch": np.array([self.past > 0]),
        }
        feeds = {name: self.feeds[name] for name in self.inputs}
        start = self.clock()
        logits, *presents = self.session.run(None, feeds)
        seconds = self.clock() - start
        # After the first step, the encoder's keys and values come back empty.
        self.feeds |= {name: array for name, array in zip(self.presents, presents, strict=True) if array.size}
        self.logits.append(logits[0, -1].copy())
        self.past += tokens
        return seconds

    def median_milliseconds(self) -> float:
        time.sleep(PEER_SPIN_SECONDS)
        times = [self.step() for _ in range(STEPS_PER_ROUND + 1)]
        return 1e3 * statistics.median(times[1:])  # The first wakes the threads.


def sample_logits(session: Any, model: Model, past: int) -> Any:
    """Of several sequences, since one code that rounds the other way can change all of a sequence's later steps."""
    decodes = [Decode(session, model, past, seed) for seed in range(CHECKED_SEQUENCES)]
    for decode in decodes * CHECKED_STEPS:
        decode.step()
    return np.array([decode.logits for decode in decodes])


def distance(got: Any, want: Any) -> float:
    return float(np.linalg.norm(got - want) / np.linalg.norm(want))


def measure(model: Model, options: argparse.Namespace) -> list[float]:
    exact, speedups = open_session(onnxruntime, fetch(model, "f32", options.folder), options.threads), []
    for precision in options.precisions:
        path = fetch(model, precision, options.folder)
        peer = exact if precision == "f32" else open_session(onnxruntime, path, options.threads)
        sessions = open_session(rlxc, path, options.threads), peer
        for past in (SHORT_PAST, model.long_past):
            ours, theirs = (Decode(session, model, past) for session in sessions)
            rounds = [(ours.median_milliseconds(), theirs.median_milliseconds()) for _ in range(options.rounds)]
            got, given, want = (sample_logits(session, model, past) for session in (*sessions, exact))
            limit = QUANTIZED_EXCESS * distance(given, want) if precision == "int8" else TOLERANCE
            if not (error := distance(got, want)) <= limit:
                sys.exit(f"{model.name} in {precision}: the logits are {error:.2g} off, and may be {limit:.2g}")
            speedups.append(statistics.median(peer_time / our_time for our_time, peer_time in rounds))
            times = (f"{statistics.median(side):.2f}" for side in zip(*rounds, strict=True))
            print_row(model.name, precision, f"{past} to {ours.past}", f"{speedups[-1]:.2f}x", *times)
    return speedups


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    names = [model.name for model in MODELS]
    parser.add_argument("--models", nargs="+", choices=names, default=names)
    parser.add_argument("--precisions", nargs="+", choices=["f32", "int8"], default=["f32", "int8"])
    parser.add_argument("--threads", type=int, default=2, help="with 1, the times are CPU times")
    parser.add_argument("--rounds", type=int, choices=range(1, 15), default=7, metavar="1..14")
    parser.add_argument("--folder", type=Path, default=BUILD / "models", help="where exported models are kept")
    options = parser.parse_args()
    print_header("Decode steps", "model", "weights", "past", "speed-up", "rlxc ms", "ORT ms")
    speedups = [speedup for model in MODELS if model.name in options.models for speedup in measure(model, options)]
    print_row("**geometric mean**", "", "", f"**{statistics.geometric_mean(speedups):.2f}x**", "", "")


if __name__ == "__main__":
    main()
