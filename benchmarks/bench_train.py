"""Measures a training step of a 4-layer transformer beside eager PyTorch and Inductor, and prints a Markdown table.

A step is the forward pass, the cross-entropy loss, the backward pass and SGD. Each way of taking it has a process of
its own. They start from the same weights, their first gradients are compared, and they are then timed by turns.
"""

import argparse
import contextlib
import multiprocessing
import os
import re
import statistics
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from reporting import BUILD, print_header, print_row

sys.path.insert(0, str(BUILD / "python"))

WAYS = ("eager", "inductor", "rlxc", "backward entry")  # The middle two are back ends of torch.compile.
LAYERS, HEAD_SIZE, VOCABULARY = 4, 64, 1024
RATE = 0.01
TOLERANCE, BF16_TOLERANCE = 1e-4, 5e-2
SPIN_SECONDS = 0.25  # OpenMP's threads spin after a step, which would slow whatever is timed next.

Step = Callable[[Path | None], None]  # With a path, it also saves the gradients there.
steps: list[Step] = []  # In a worker: the one that it measures.


def make_batch(options: argparse.Namespace) -> dict[str, Any]:
    ids, labels = np.random.default_rng(0).integers(VOCABULARY, size=(2, options.batch, options.tokens))
    return {"ids": ids, "labels": labels}


def make_module(options: argparse.Namespace) -> Any:
    import torch  # Only in the processes that use it.
    from torch import nn

    class Layer(nn.Module):  # type: ignore[misc]
        def __init__(self, width: int) -> None:
            super().__init__()
            self.project = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
            self.mix = nn.Linear(width, width)
            self.mlp = nn.Sequential(
                nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
            )

        def forward(self, x: Any) -> Any:
            heads = (part.unflatten(-1, (-1, HEAD_SIZE)).transpose(1, 2) for part in self.project(x).chunk(3, -1))
            x = x + self.mix(
                nn.functional.scaled_dot_product_attention(*heads, is_causal=True).transpose(1, 2).flatten(2)
            )
            return x + self.mlp(x)

    class Transformer(nn.Module):  # type: ignore[misc]
        def __init__(self, width: int) -> None:
            super().__init__()
            self.words = nn.Embedding(VOCABULARY, width)
            self.places = nn.Parameter(torch.randn(options.tokens, width))
            layers = [Layer(width) for _ in range(LAYERS)]
            self.layers = nn.Sequential(*layers, nn.LayerNorm(width), nn.Linear(width, VOCABULARY))

        def forward(self, ids: Any, labels: Any) -> Any:
            logits = self.layers(self.words(ids) + self.places)
            return nn.functional.cross_entropy(logits.flatten(0, 1), labels.flatten())

    torch.manual_seed(0)
    torch.set_num_threads(options.threads)
    module = Transformer(options.width)
    for parameter in module.parameters():  # Or the exporter would merge those that are equal.
        parameter.data += 0.01 * torch.randn_like(parameter)
    return module


def export(options: argparse.Namespace, path: Path) -> None:
    import torch

    batch = make_batch(options)
    names = {"input_names": list(batch), "output_names": ["loss"]}
    with warnings.catch_warnings(action="ignore"):
        examples = tuple(map(torch.tensor, batch.values()))
        torch.onnx.export(make_module(options), examples, path, dynamo=False, do_constant_folding=False, **names)


def torch_step(options: argparse.Namespace, way: str) -> Step:
    import torch

    module, batch = make_module(options), {name: torch.tensor(x) for name, x in make_batch(options).items()}
    optimizer = torch.optim.SGD(module.parameters(), RATE)
    forward = module if way == "eager" else torch.compile(module, backend=way, fullgraph=True)

    def step(path: Path | None) -> None:
        with torch.autocast("cpu", torch.bfloat16, options.autocast):
            loss = forward(**batch)
        loss.backward()
        if path:
            np.savez(path, **{name: x.grad.numpy() for name, x in module.named_parameters()})
        optimizer.step()
        optimizer.zero_grad()

    return step


def entry_step(options: argparse.Namespace, onnx: Path) -> Step:
    import rlxc

    model = rlxc.compile(onnx, "cpu", threads=options.threads, mode="backward")
    feeds = make_batch(options) | {"loss.grad": 1}

    def step(path: Path | None) -> None:
        results = model.run(feeds, entry="backward")
        if path:
            np.savez(path, **{name: results[f"{name}.grad"] for name in model.weights})
        for name, weight in model.weights.items():
            model.update_weights({name: weight - RATE * results[f"{name}.grad"]})
        model.clear_gradients()

    return step


def first_step(way: str, options: argparse.Namespace, folder: Path) -> float:
    os.environ |= {"RLXC_CACHE_DIR": f"{folder}/rlxc", "TORCHINDUCTOR_CACHE_DIR": f"{folder}/inductor"}
    start = time.perf_counter()
    steps.append(entry_step(options, folder / "model.onnx") if way == WAYS[-1] else torch_step(options, way))
    steps[0](folder / f"{way}.npz")
    return time.perf_counter() - start


def time_step() -> tuple[float, float]:
    """By the clock, and in CPU time."""
    start, used = time.perf_counter(), time.process_time()
    steps[0](None)
    times = time.perf_counter() - start, time.process_time() - used
    time.sleep(SPIN_SECONDS)
    return times


def peak_megabytes() -> float:
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024 / 1e6


def largest_error(folder: Path, way: str) -> float:
    """Of any weight's gradient, as a share of that gradient's largest element."""
    got, want = np.load(folder / f"{way}.npz"), np.load(folder / "eager.npz")
    return float(np.max([np.abs(got[name] - x).max() / np.abs(x).max() for name, x in want.items()]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    for name, default in ("width", 256), ("batch", 16), ("tokens", 256), ("rounds", 9):
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--autocast", action="store_true", help="to bf16, and without the backward entry")
    options = parser.parse_args()
    ways, tolerance = (WAYS[:-1], BF16_TOLERANCE) if options.autocast else (WAYS, TOLERANCE)
    context = multiprocessing.get_context("spawn")
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        if WAYS[-1] in ways:
            with ProcessPoolExecutor(1, context) as exporter:
                exporter.submit(export, options, folder / "model.onnx").result()
        workers = {way: stack.enter_context(ProcessPoolExecutor(1, context)) for way in ways}
        firsts = {way: worker.submit(first_step, way, options, folder).result() for way, worker in workers.items()}
        times = [{way: w.submit(time_step).result() for way, w in workers.items()} for _ in range(options.rounds)]

        title = f"Width {options.width}, {options.batch} x {options.tokens} tokens, threads: {options.threads}"
        print_header(
            title, "way", "start, s", "step, ms", "CPU time, ms", "peak of the process, MB", "gradients' error"
        )
        for way, worker in workers.items():
            medians = (f"{1000 * statistics.median(each[way][clock] for each in times):.0f}" for clock in (0, 1))
            peak, error = worker.submit(peak_megabytes).result(), largest_error(folder, way)
            print_row(way, f"{firsts[way]:.1f}", *medians, f"{peak:.0f}", f"{error:.0e}")
            if not error <= tolerance:
                sys.exit(f"the gradients differ from eager PyTorch's by more than {tolerance}")


if __name__ == "__main__":
    main()
