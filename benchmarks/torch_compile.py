"""Measures torch.compile with rlxc beside Inductor and eager PyTorch, and prints a Markdown table.

Each back end has a process of its own, with empty caches. They compile one at a time, and are then timed by turns.
"""

import argparse
import contextlib
import multiprocessing
import os
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import torch
import torchvision
import transformers

MODELS = ("resnet18", "bert", "gpt2")
BACKENDS = ("eager", "inductor", "inductor-frozen", "rlxc", "rlxc-frozen")
TOKENS = 128
TOLERANCE, BF16_TOLERANCE = 1e-4, 0.2
SECONDS_PER_ROUND = 0.5
SPIN_SECONDS = 0.25  # OpenMP's threads spin after a run, which would slow whatever is timed next.

subject: dict[str, Any] = {}  # In a worker: what it measures.


def make_model(name: str) -> tuple[Any, Any]:
    """At its published size, with random weights; and an input of batch 1."""
    torch.manual_seed(0)
    if name == "resnet18":
        return torchvision.models.resnet18().eval(), torch.randn(1, 3, 224, 224)
    kind = transformers.AutoModel if name == "bert" else transformers.AutoModelForCausalLM
    config = transformers.AutoConfig.for_model(name, use_cache=False)
    return kind.from_config(config).eval(), torch.randint(1000, 20000, (1, TOKENS))


def first_call(name: str, backend: str, cache: str, autocast: bool) -> tuple[float, float]:
    """Returns how long it took, and its largest error."""
    os.environ |= {"RLXC_CACHE_DIR": f"{cache}/rlxc", "TORCHINDUCTOR_CACHE_DIR": f"{cache}/inductor"}
    torch.set_grad_enabled(False)
    module, x = make_model(name)
    expected = module(x)[0]
    torch.autocast("cpu", torch.bfloat16, autocast).__enter__()  # For the rest of this process.
    start = time.perf_counter()
    if backend.endswith("-frozen"):
        from torch._inductor import config

        config.freezing = True  # Both back ends then pack weights once.
    if backend != "eager":
        module = torch.compile(module, backend=backend.removesuffix("-frozen"), fullgraph=True)
    result = module(x)[0]
    subject.update(module=module, x=x)
    return time.perf_counter() - start, (result - expected).abs().max().item()


def time_round() -> float:
    times: list[float] = []
    while len(times) < 3 or sum(times) < SECONDS_PER_ROUND:
        start = time.perf_counter()
        subject["module"](subject["x"])
        times.append(time.perf_counter() - start)
    time.sleep(SPIN_SECONDS)
    return statistics.median(times)


def measure(name: str, backends: list[str], rounds: int, autocast: bool) -> None:
    with contextlib.ExitStack() as stack:
        caches = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        context = multiprocessing.get_context("spawn")
        workers = {backend: stack.enter_context(ProcessPoolExecutor(1, context)) for backend in backends}
        firsts = {
            b: worker.submit(first_call, name, b, str(caches / b), autocast).result() for b, worker in workers.items()
        }
        times = [{b: worker.submit(time_round).result() for b, worker in workers.items()} for _ in range(rounds)]
    tolerance = BF16_TOLERANCE if autocast else TOLERANCE
    for backend, (seconds, error) in firsts.items():
        latency = 1000 * statistics.median(measured[backend] for measured in times)
        print(f"| {name} | {backend} | {seconds:.1f} | {latency:.1f} | {error:.0e} |", flush=True)
        if backend.startswith("rlxc") and not error <= tolerance:
            raise SystemExit(f"rlxc differs from eager PyTorch in f32 by more than {tolerance}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    parser.add_argument("--backends", nargs="+", choices=BACKENDS, default=BACKENDS)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--autocast", action="store_true", help="to bf16")
    options = parser.parse_args()
    print("| model | back end | first call, s | latency, ms | largest error |\n|---|---|--:|--:|--:|")
    for name in options.models:
        measure(name, options.backends, options.rounds, options.autocast)


if __name__ == "__main__":
    main()
