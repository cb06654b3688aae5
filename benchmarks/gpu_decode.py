"""gpu-check's language models: random weights at Llama 3's shapes, checked against NumPy and timed beside llama.cpp."""

import json
import shutil
import subprocess
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import random_decoders
import server_load
from numpy.typing import NDArray
from random_decoders import Sizes

Record = dict[str, Any]
Floats = NDArray[np.float32]

STEPS = 128
CHECKED_LAYERS, CHECKED_STEPS = 2, 3
CHECKED_PROMPT = 300  # More than two tiles of rows, and than one split of the keys.
SERVED_REQUESTS, SERVED_PROMPT = (1, 8, 32), 32
TOLERANCE = 0.06  # Rounding activations to bytes costs 2 to 3%, and a wrong kernel far more.


def normalized(x: Floats) -> Floats:
    """The files' gains are 1."""
    return np.asarray(x / np.sqrt((x * x).mean(-1, keepdims=True) + random_decoders.EPSILON))


def rotated(heads: Floats) -> Floats:
    """Of [heads, positions, features], whose pairs are neighbours."""
    _, positions, features = heads.shape
    angles = np.outer(np.arange(positions), random_decoders.ROPE_BASE ** (-np.arange(0, features, 2) / features))
    rotated = np.ascontiguousarray(heads).view(np.complex64) * np.exp(1j * angles).astype(np.complex64)
    return np.asarray(rotated.view(np.float32))


def reference_logits(sizes: Sizes, format: str, tokens: list[int], last: int) -> Floats:
    """Those of the last few positions."""
    matrices = {matrix.name: matrix for matrix in random_decoders.matrices(sizes, format)}

    def linear(x: Floats, name: str) -> Floats:
        return x @ matrices[name].values().T

    def heads(x: Floats) -> Floats:
        split = x.reshape(len(tokens), -1, sizes.hidden // sizes.heads).swapaxes(0, 1)
        return split.repeat(sizes.heads // len(split), 0)

    x = matrices["token_embd"].values()[tokens]
    mask = np.triu(np.full((len(tokens),) * 2, -np.inf, np.float32), 1)
    for layer in (f"blk.{number}." for number in range(sizes.layers)):
        q, k, v = (heads(linear(normalized(x), f"{layer}attn_{name}")) for name in "qkv")
        scores = rotated(q) @ rotated(k).swapaxes(1, 2) * q.shape[-1] ** -0.5 + mask
        weights = np.exp(scores - scores.max(-1, keepdims=True))
        mixed = weights / weights.sum(-1, keepdims=True) @ v
        x = x + linear(mixed.swapaxes(0, 1).reshape(x.shape), f"{layer}attn_output")
        gate, up = (linear(normalized(x), f"{layer}ffn_{name}") for name in ("gate", "up"))
        x = x + linear(gate / (1 + np.exp(-gate)) * up, f"{layer}ffn_down")
    return linear(normalized(x[-last:]), "token_embd" if sizes.is_tied else "output")


@dataclass
class Decoder:
    """One size and format, as in `8b-q4_0`."""

    name: str
    folder: Path
    rlxc: Callable[..., Any]

    def __post_init__(self) -> None:
        size, self.format = self.name.split("-")
        self.sizes, self.path = random_decoders.SIZES[size], self.folder / f"{self.name}.gguf"
        self.references: dict[tuple[int, ...], Floats] = {}

    def prompt(self, length: int) -> list[int]:
        return list(map(int, np.random.default_rng(0).integers(self.sizes.vocabulary, size=length)))

    def generate(self, path: Path, prompt: list[int], steps: int, *options: object) -> Any:
        report = self.rlxc("generate", path, "--tokens", ",".join(map(str, prompt)), "-n", steps + 1, *options)
        if len(report["tokens"]) != steps + 1:
            raise RuntimeError(f"it stopped after {len(report['tokens'])} tokens")
        return report

    def check(self, target: list[object], context: int) -> Record:
        """A model of fewer layers has the same kernels, and NumPy can run it in seconds."""
        sizes, prompt = replace(self.sizes, layers=CHECKED_LAYERS), self.prompt(min(context + 1, CHECKED_PROMPT))
        path, logits = (
            random_decoders.write(self.folder / "shallow.gguf", sizes, self.format),
            self.folder / "logits.npy",
        )
        tokens = self.generate(path, prompt, CHECKED_STEPS, "--logits", logits, *target)["tokens"]
        if (key := tuple(tokens[:-1])) not in self.references:
            self.references[key] = reference_logits(sizes, self.format, prompt + tokens[:-1], len(tokens))
        got, want = np.load(logits), self.references[key]
        error = float((np.linalg.norm(got - want, axis=1) / np.linalg.norm(want, axis=1)).max())
        is_greedy = bool((got[range(len(tokens)), tokens] == got.max(axis=1)).all())
        return {"passed": error <= TOLERANCE and is_greedy, "relative_error": error if np.isfinite(error) else None}

    def whole_model(self) -> Path:
        return self.path if self.path.exists() else random_decoders.write(self.path, self.sizes, self.format)

    def speed(self, context: int, tokens_per_s: float, copy_gbps: float | None) -> Record:
        """A step must read each weight once, and the cache as long as it is on average."""
        weights = sum(matrix.bytes for matrix in random_decoders.step_matrices(self.sizes, self.format))
        gbps = tokens_per_s * (weights + random_decoders.cache_bytes(self.sizes, context + STEPS // 2)) / 1e9
        return {"tokens_per_s": tokens_per_s, "gbps": gbps} | ({"share_of_copy": gbps / copy_gbps} if copy_gbps else {})

    def time_rlxc(self, target: list[object], context: int, copy_gbps: float | None) -> Record:
        report = self.generate(self.whole_model(), self.prompt(max(context, 1)), STEPS, *target)
        prefill = {"prefill_tokens_per_s": report["prefill_tokens_per_s"]} if context else {}
        return self.speed(context, report["decode_tokens_per_s"], copy_gbps) | prefill

    def time_prefill(self, target: list[object], tokens: int) -> Record:
        report = self.generate(self.whole_model(), self.prompt(tokens), 1, *target)
        return {"tokens_per_s": report["prefill_tokens_per_s"]}

    def time_server(self, command: list[object]) -> Record:
        """By the number of requests at once. The first round of each records, and is not timed."""
        random, loads = np.random.default_rng(0), {}
        with server_load.server(*command) as port:
            for count in SERVED_REQUESTS:
                for _ in range(2):
                    prompts = random.integers(self.sizes.vocabulary, size=(count, SERVED_PROMPT)).tolist()
                    load = server_load.measure(port, prompts, STEPS)
                loads[str(count)] = {name: value for name, value in asdict(load).items() if name != "texts"}
        return loads

    def time_llama_server(self) -> Record:
        """It is empty without llama-server."""
        if not (program := shutil.which("llama-server")):
            return {}
        command = server_load.llama_server(program, self.whole_model(), max(SERVED_REQUESTS), SERVED_PROMPT + STEPS)
        try:
            return self.time_server([*command, "-ngl", 99, "-sm", "none", "-fa", "on"])
        except RuntimeError as error:
            return {"error": str(error)}  # That is no failure of rlxc's.

    def time_llama_cpp(self, prompt: int, contexts: list[int]) -> Record:
        """Prefill, and decode by context. It is empty without llama-bench, which uses the first GPU that it finds."""
        if not (program := shutil.which("llama-bench")):
            return {}
        options = ["-p", prompt, "-n", STEPS, "-d", ",".join(map(str, contexts)), "-ngl", 99, "-sm", "none", "-fa", 1]
        command = [program, "-m", self.whole_model(), *options, "-r", 3, "-o", "json"]
        result = subprocess.run(list(map(str, command)), capture_output=True, text=True, errors="replace")
        if result.returncode != 0:
            return {"error": result.stderr[-1000:]}  # That is no failure of rlxc's.
        speeds = {}
        for row in json.loads(result.stdout):
            if not row["n_prompt"]:
                speeds[str(row["n_depth"])] = self.speed(row["n_depth"], row["avg_ts"], None) | {
                    "backends": row["backends"]
                }
            elif not row["n_depth"]:
                speeds["prefill"] = {"tokens_per_s": row["avg_ts"]}
        return speeds
