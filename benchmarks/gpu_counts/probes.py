"""The probes. Each gives rows of figures: one for each kernel, and perhaps one for the whole."""

import json
import math
import re
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import random_decoders
from random_decoders import SIZES, Sizes
from reporting import run

from . import plan, radv, sass

Figures = dict[str, Any]
Rows = dict[str, Figures]

ARCHS = {"cuda": "sm_90", "vulkan": f"subgroup{radv.SUBGROUP_SIZE}"}
DEPTHS = 3, 4  # In q4_k_m, the layer that the second adds mixes two formats.
CAPACITY = 4096
MATRICES = {"attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down", "output"}
MATRIX_UNIT_ROWS = 8  # The fewest rows of activations that one multiplies.
SECTOR_BYTES = 32

GEMM = """rlxc-graph 1
%0 = input name=a dtype={0} shape=[4096, 4096] : {0}[4096, 4096]
%1 = input name=b dtype={0} shape=[4096, 4096] : {0}[4096, 4096]
%2 = matmul %0 %1 : {0}[4096, 4096]
output y %2
end
"""
CAUSAL_ATTENTION = """rlxc-graph 1
%0 = input name=q dtype=f16 shape=[1, 32, 4096, 128] : f16[1, 32, 4096, 128]
%1 = input name=k dtype=f16 shape=[1, 32, 4096, 128] : f16[1, 32, 4096, 128]
%2 = input name=v dtype=f16 shape=[1, 32, 4096, 128] : f16[1, 32, 4096, 128]
%3 = iota extent=4096 : i64[4096]
%4 = reshape %3 shape=[4096, 1] : i64[4096, 1]
%5 = less_equal %3 %4 : bool[4096, 4096]
%6 = constant dtype=f16 : f16[]
%7 = constant dtype=f16 real=-inf : f16[]
%8 = select %5 %6 %7 : f16[4096, 4096]
%9 = attention %0 %1 %2 %8 real=0.088 : f16[1, 32, 4096, 128]
output y %9
end
"""


@dataclass(frozen=True)
class Bench:
    """Where one probe works."""

    build: Path
    folder: Path

    def rlxc(self, target: str, *arguments: object, variables: tuple[str, ...] = ()) -> str:
        options = f"--target={target}", f"--arch={ARCHS[target]}", "--no-cache", "--no-fallback"
        return run("env", *variables, self.build / "bin/rlxc", *arguments, *options).stdout

    def decoder(self, sizes: Sizes, format: str) -> Path:
        return random_decoders.write(self.folder / f"{sizes.layers}-layers.gguf", sizes, format, is_sparse=True)

    def launches(self, target: str, model: Path, symbols: dict[str, int]) -> list[plan.Launch]:
        text = self.rlxc(target, model, "--emit=plan")
        model.with_suffix(".plan").write_text(text)
        return plan.launches(text, symbols)


def is_product(launch: plan.Launch) -> bool:
    return launch.kernel.startswith(("gemv", "matmul"))


def by_label(launches: list[plan.Launch]) -> dict[str, plan.Launch]:
    """Each different launch, named after its template and what it first computes."""
    labelled: dict[str, plan.Launch] = {}
    for launch in launches:
        if any((launch.kernel, launch.blocks) == (known.kernel, known.blocks) for known in labelled.values()):
            continue
        sources = [re.sub(r"^blk\.\d+\.", "", source) for source in launch.sources]
        matrices = sorted(MATRICES.intersection(sources)) if is_product(launch) else []
        label = f"{launch.template} {'+'.join(matrices or sources[:1])}".strip()
        repeats = sum(known.split(" #")[0] == label for known in labelled)
        labelled[f"{label} #{repeats + 1}" if repeats else label] = launch
    return labelled


def weights_in(loop: sass.Code, launch: plan.Launch, rows: int) -> float:
    """How many a warp takes in one trip: its multiplications, over the rows that a weight meets, padding included."""
    products, tile = sass.products(loop), re.match(r"matmul(\d+)x", launch.kernel)
    fewest_rows = int(tile[1]) if tile else MATRIX_UNIT_ROWS if products[0].name.endswith("MMA") else 1
    return sass.multiplications(products) / max(rows, fewest_rows)


def cuda_figures(path: Path, launch: plan.Launch, rows: int | None) -> Figures:
    kernel = sass.assemble(path)
    early = kernel.before_wait()
    figures: Figures = {
        "warps": kernel.threads // sass.WARP,
        "shared": kernel.shared_bytes,
        "registers": kernel.registers,
        "spills": kernel.spilled_bytes,
    }
    if is_product(launch) or launch.kernel.startswith("attention"):
        loops = kernel.main_code()
        products = sass.products(max(loops, key=len))
        figures["loop"] = max(map(len, loops))
        figures["multiplies"] = f"{len(products)} {products[0].name}" if products else ""
        if rows and is_product(launch):
            figures["a weight"] = round(
                max(len(loop) * sass.WARP / weights_in(loop, launch, rows) for loop in loops), 2
            )
        figures["barriers"] = sum(i.name == "BAR" for loop in loops for i in loop)
        figures["local"] = sum(i.name in ("LDL", "STL") for loop in loops for i in loop)
        figures["early bytes"] = kernel.threads * sum(i.bytes for i in early if i.name in sass.LOADS)
        figures["order"] = kernel.order()
    return figures


def vulkan_figures(path: Path, compiled: dict[str, Any]) -> Figures:
    threads = math.prod(map(int, re.findall(r"local_size_[xyz] = (\d+)", path.read_text())))
    figures: Figures = {"warps": threads // radv.SUBGROUP_SIZE}
    if compiled:
        figures["shared"], figures["registers"] = compiled["LDS size"], compiled["VGPRs"]
        figures["spills"] = compiled["Spilled VGPRs"] + compiled["Spilled SGPRs"]
        figures["instructions"] = compiled["Instructions"]
    return figures


def kernel_rows(bench: Bench, target: str, model: Path, launches: list[plan.Launch], rows: int | None = None) -> Rows:
    """`rows` is that of the activations, if the products have weights."""
    bench.rlxc(target, model, "--emit=source", "-o", bench.folder)
    labelled = by_label(launches)
    paths = [bench.folder / launch.kernel for launch in labelled.values()]
    if target == "cuda":
        figures = [cuda_figures(p.with_suffix(".ptx"), x, rows) for p, x in zip(paths, labelled.values(), strict=True)]
    else:
        has_radv = radv.version(bench.build)
        compiled = (
            radv.statistics(bench.build, [p.with_suffix(".spv") for p in paths]) if has_radv else [{}] * len(paths)
        )
        figures = [vulkan_figures(p.with_suffix(".comp"), x) for p, x in zip(paths, compiled, strict=True)]
    return {
        label: {"kernel": launch.kernel, "blocks": launch.blocks} | own
        for (label, launch), own in zip(labelled.items(), figures, strict=True)
    }


def step_symbols(rows: int) -> dict[str, int]:
    return {"batch": 1, "tokens": rows, "capacity": CAPACITY}


def decode_step(target: str, size: str, format: str, kernels: str, rows: int, bench: Bench) -> Rows:
    """`kernels` is a pattern for those to count."""
    models = [bench.decoder(replace(SIZES[size], layers=layers), format) for layers in DEPTHS]
    shallow, deep = (bench.launches(target, model, step_symbols(rows)) for model in models)
    layer = len(deep) - len(shallow)
    step: Rows = {"step": {"launches a layer": layer, "other launches": len(deep) - DEPTHS[1] * layer}}
    counted = [launch for launch in deep if re.match(kernels, launch.kernel)]
    return step | (kernel_rows(bench, target, models[1], counted, rows) if counted else {})


def single_kernel(target: str, graph: str, bench: Bench) -> Rows:
    model = bench.folder / "graph.txt"
    model.write_text(graph)
    return kernel_rows(bench, target, model, bench.launches(target, model, {}))


def last_step(launches: list[Figures]) -> list[Figures]:
    """The shortest tail of the launches that repeats, and is too long to be a coincidence."""
    shapes = [(launch["grid"], launch["block"]) for launch in launches]
    return launches[-next(n for n in range(4, len(shapes)) if shapes[-n:] == shapes[-2 * n : -n]) :]


def simulated_step(sizes: Sizes, prompt: int, bench: Bench) -> Rows:
    log = bench.folder / "counters.jsonl"
    log.unlink(missing_ok=True)
    variables = f"RLXC_CUDA_DRIVER={bench.build}/lib/ptxsim/libcuda.so.1", "PTXSIM_SM=90", f"PTXSIM_COUNTERS={log}"
    steps = 1 if prompt == 1 else 2  # A prompt of one token is a decode step too.
    options = "--tokens", ",".join(["1"] * prompt), "-n", steps + 1
    model = bench.decoder(sizes, "q4_0")
    bench.rlxc("cuda", "generate", model, *options, variables=variables)
    step = last_step([json.loads(line) for line in log.read_text().splitlines()])
    if len(step) != len(planned := bench.launches("cuda", model, step_symbols(1))):
        fix = "make `step_symbols` and `plan.launches` choose as the generator does"
        sys.exit(
            f"error: a step ran {len(step)} launches, and the other probes would count {len(planned)}\n  Fix: {fix}"
        )
    matrices = random_decoders.step_matrices(sizes, "q4_0")
    needed = sum(matrix.bytes for matrix in matrices) + random_decoders.cache_bytes(sizes, prompt + steps)

    def total(counter: str) -> int:
        return sum(launch[counter] for launch in step)

    figures = {
        "launches": len(step),
        "PTX a weight": round(total("warp_instructions") * sass.WARP / sum(matrix.weights for matrix in matrices), 2),
        "read": round(total("global_read_sectors") * SECTOR_BYTES / needed, 3),
        "touched": round(total("global_bytes_touched") / needed, 3),
        "bank conflicts": total("bank_conflicts"),
    }
    return {"step": figures}


def probes() -> Iterator[tuple[str, Callable[[Bench], Rows]]]:
    every, products, none = "", "gemv|matmul", "$"
    for target in ARCHS:
        others = products if target == "cuda" else none
        for size, format, kernels in [
            ("8b", "q4_0", every),
            ("8b", "bf16", every),
            *(("8b", format, others) for format in ("q4_k", "q6_k", "q8_0", "f16")),
            ("8b", "q4_k_m", none),
            ("1b", "q4_0", every),
            ("1b", "bf16", every),
        ]:
            yield f"{target}/{size}-{format}", partial(decode_step, target, size, format, kernels, 1)
        for rows in 8, 32:
            yield f"{target}/8b-q4_0-{rows}-rows", partial(decode_step, target, "8b", "q4_0", products, rows)
        for dtype in "f16", "f32":
            yield f"{target}/gemm-{dtype}", partial(single_kernel, target, GEMM.format(dtype))
        yield f"{target}/causal-attention", partial(single_kernel, target, CAUSAL_ATTENTION)
    # One layer each, with as many logits as keep their share of the weights.
    yield "simulator/8b-q4_0", partial(simulated_step, replace(SIZES["8b"], layers=1, vocabulary=4096), 1)
    yield "simulator/1b-q4_0", partial(simulated_step, replace(SIZES["1b"], layers=1, vocabulary=8192), 1)
    # One group of 8B's heads, and little else, so that the cache is much of what a step reads.
    yield "simulator/cache", partial(simulated_step, Sizes(1, 512, 256, 4, 1, 64), 510)
