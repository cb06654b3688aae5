"""The probes. Each gives rows of figures: one for each kernel, and perhaps one for the whole."""

import math
import os
import re
import sys
import threading
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import random_decoders
from random_decoders import SIZES, Sizes

from . import graphs, radv, sass
from .bench import Bench, Figures, Rows
from .kernels import is_product, kernel_rows, per_instruction

DEPTHS = 3, 4  # In q4_k_m, the layer that the second adds mixes two formats.
CAPACITY, PROMPT, SEQUENCE = 4096, 512, 128
LARGE_PRODUCT = 100e6  # Operations.
LONG_VECTOR = 200_000
SECTOR_BYTES = 32
WARP_STEP = 16 * 256 * 64  # A warp's multiply-adds in one step of a 128 x 256 x 64 tile.
EXPORTER = threading.Lock()  # PyTorch's serves one thread at a time.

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
ATTENTION_BACKWARD = """rlxc-graph 2
%0 = input name=q dtype=f16 shape=[32, 4096, 128] : f16[32, 4096, 128]
%1 = input name=k dtype=f16 shape=[32, 4096, 128] : f16[32, 4096, 128]
%2 = input name=v dtype=f16 shape=[32, 4096, 128] : f16[32, 4096, 128]
%3 = input name=gradient dtype=f16 shape=[32, 4096, 128] : f16[32, 4096, 128]
%4 = input name=dots shape=[32, 4096, 1] : f32[32, 4096, 1]
%5 = attention_backward %0 %1 %2 %3 %4 scale=0.088 : f16[32, 4096, 128]
%6 = result %5 : f16[32, 4096, 128]
%7 = result %5 index=1 : f16[32, 4096, 128]
%8 = result %5 index=2 : f16[32, 4096, 128]
output of_q %6
output of_k %7
output of_v %8
end
"""


def step_symbols(rows: int) -> dict[str, int]:
    return {"batch": 1, "tokens": rows, "capacity": CAPACITY, "sampled_rows": 1}


def decode_step(size: str, format: str, kernels: str, rows: int, bench: Bench) -> Rows:
    """`kernels` is a pattern for those to count."""
    models = [bench.decoder(replace(SIZES[size], layers=layers), format) for layers in DEPTHS]
    shallow, deep = (bench.launches(model, step_symbols(rows)) for model in models)
    layer = len(deep) - len(shallow)
    step: Rows = {"step": {"launches a layer": layer, "other launches": len(deep) - DEPTHS[1] * layer}}
    counted = [launch for launch in deep if re.match(kernels, launch.kernel)]
    return step | (kernel_rows(bench, models[1], counted, rows=rows) if counted else {})


def summarized(rows: Rows, figures: Figures) -> Rows:
    spills = [row["spills"] for row in rows.values() if "spills" in row]
    return {"summary": figures | ({"spills": max(spills)} if spills else {})} | rows


def single_kernel(graph: str, bench: Bench) -> Rows:
    model = bench.folder / "graph.txt"
    model.write_text(graph)
    return kernel_rows(bench, model, bench.launches(model, {}))


def best_rate(rows: Rows) -> float:
    return float(max(row.get("per instruction", 0) for row in rows.values()))


def gemm(dtype: str, bench: Bench) -> Rows:
    rows = single_kernel(GEMM.format(dtype), bench)
    has_tile = dtype == "f16" and bench.gpu.arch == "sm_90a"
    return summarized(rows, {"loop for 128x256x64": round(WARP_STEP / best_rate(rows))} if has_tile else {})


def triton_attention_rate(bench: Bench) -> float:
    """With the tiles that Triton's tutorial would choose, and on Hopper with tensor maps."""
    os.environ["TRITON_CACHE_DIR"] = str(bench.build / "gpu-counts/triton")
    import triton_kernels

    has_maps = bench.gpu.arch == "sm_90a"
    sizes = {"rows": 128, "keys": 128 if has_maps else 64, "size": 128, "has_maps": has_maps}
    types = ["tensordesc<fp16[128,128]>" if has_maps else "*fp16"] * 3 + ["*fp16", "i32"]
    compiled = triton_kernels.compile_for(90 if has_maps else 80, triton_kernels.attention, types, warps=8, **sizes)
    (cubin := bench.folder / "triton.cubin").write_bytes(compiled.asm["cubin"])
    return per_instruction(sass.disassemble(cubin).main_code(), is_attention=True)


def causal_attention(bench: Bench) -> Rows:
    rows = single_kernel(CAUSAL_ATTENTION, bench)
    if bench.gpu.arch not in ("sm_80", "sm_90a"):
        return summarized(rows, {})
    theirs = triton_attention_rate(bench)
    return summarized(rows, {"Triton's per instruction": theirs, "over Triton": round(theirs / best_rate(rows), 2)})


def prefill(format: str, bench: Bench) -> Rows:
    """A prompt in one run. Only its last token has logits, so their product is left out."""
    model = bench.decoder(replace(SIZES["8b"], layers=2), format)
    launches = bench.launches(model, step_symbols(PROMPT) | {"skipped": PROMPT - 1})
    inner = [x for x in launches if is_product(x) and "output" not in x.sources]
    rows = kernel_rows(bench, model, inner + [x for x in launches if x.kernel.startswith("attention")])
    rates = [
        row["per instruction"]
        for row in rows.values()
        if any(row["kernel"] == x.kernel for x in inner) and "per instruction" in row
    ]
    figures = {"launches": len(launches), "fewest blocks": min(x.blocks for x in inner)}
    return summarized(rows, figures | ({"per instruction": min(rates)} if rates else {}))


def one_sample(write: Callable[[Path], dict[str, int]], bench: Bench) -> Rows:
    """Read from the plan alone, since the kernels are many."""
    flops = write(model := bench.folder / "model.onnx")
    launches = bench.launches(model, {"batch": 1, "tokens": SEQUENCE}, "--precision=f16")
    # Products that were merged have none of their names.
    large = [x for x in launches if is_product(x) and flops.get(x.sources[0], math.inf) > LARGE_PRODUCT]
    rows = {x.sources[0]: {"kernel": x.kernel, "blocks": x.blocks} for x in large}
    return summarized(rows, {"launches": len(launches), "fewest blocks": min(x.blocks for x in large)})


def exported(name: str, folder: Path) -> Path:
    """One of gpu-check's models, which is kept for the next run."""
    with EXPORTER:
        if not (path := folder / f"{name}.onnx").exists():
            import gpu_cases

            folder.mkdir(exist_ok=True)
            gpu_cases.export_model(name, draft := path.with_suffix(".draft"))
            draft.replace(path)
    return path


def every_shader(name: str, bench: Bench) -> Rows:
    """All the variants of all the kernels, at the default precision and in f16."""
    if name[0].isdigit():
        size, format = name.split("-")
        model = bench.decoder(replace(SIZES[size], layers=2), format)
    else:
        model = exported(name, bench.build / "gpu-counts")
    for precision in "default", "f16":
        options = [] if precision == "default" else [f"--precision={precision}"]
        bench.rlxc(model, "--emit=source", "-o", bench.folder / precision, *options)
    paths = list({path.read_bytes(): path for path in sorted(bench.folder.glob("*/*.spv"))}.values())
    compiled = radv.statistics(bench.build, bench.gpu.radv_family, paths)
    figures: Figures = {"shaders": len(paths)}
    if all(compiled):
        figures |= {figure: max(x[name] for x in compiled) for figure, name in radv.SPILLS.items()}
        spilling = [f"{p.parent.name}/{p.stem}" for p, x in zip(paths, compiled, strict=True) if radv.spills(x)]
        figures["spilling"] = " ".join(spilling) or "none"
    return {"summary": figures}


def long_vector(op: str, constants: list[Any], bench: Bench) -> Rows:
    model, values = graphs.of_a_vector(bench.folder / "model.onnx", op, *constants), bench.folder / "x.npy"
    np.save(values, np.random.default_rng(0).standard_normal(LONG_VECTOR, np.float32).clip(0))
    launches = bench.simulate("run", model, "--input", f"x={values}", "-o", bench.folder / "y.npz")
    busiest = sum(launch["busiest_warp_instructions"] for launch in launches)
    return {"summary": {"launches": len(launches), "busiest warp": busiest}}


def last_step(launches: list[Figures]) -> list[Figures]:
    """The shortest tail of the launches that repeats, and is too long to be a coincidence."""
    shapes = [(launch["grid"], launch["block"]) for launch in launches]
    return launches[-next(n for n in range(4, len(shapes)) if shapes[-n:] == shapes[-2 * n : -n]) :]


def simulated_step(sizes: Sizes, prompt: int, bench: Bench) -> Rows:
    steps = 1 if prompt == 1 else 2  # A prompt of one token is a decode step too.
    options = "--tokens", ",".join(["1"] * prompt), "-n", steps + 1
    model = bench.decoder(sizes, "q4_0")
    step = last_step(bench.simulate("generate", model, *options))
    if len(step) != len(planned := bench.launches(model, step_symbols(1))):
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
    for gpu in "cuda", "vulkan":
        others = products if gpu == "cuda" else none
        for size, format, kernels in [
            ("8b", "q4_0", every),
            ("8b", "bf16", every),
            *(("8b", format, others) for format in ("q4_k", "q6_k", "q8_0", "f16")),
            ("8b", "q4_k_m", none),
            ("1b", "q4_0", every),
            ("1b", "bf16", every),
        ]:
            yield f"{gpu}/{size}-{format}", partial(decode_step, size, format, kernels, 1)
        for rows in 8, 32:
            yield f"{gpu}/8b-q4_0-{rows}-rows", partial(decode_step, "8b", "q4_0", products, rows)
        yield f"{gpu}/gemm-f32", partial(gemm, "f32")
    for gpu in "cuda", "sm_80", "sm_75", "vulkan", "gfx1100":
        yield f"{gpu}/gemm-f16", partial(gemm, "f16")
        yield f"{gpu}/causal-attention", causal_attention
        yield f"{gpu}/attention-backward", lambda bench: summarized(single_kernel(ATTENTION_BACKWARD, bench), {})
        for format in ("q4_0", "q4_k_m", "q8_0", "bf16") if gpu == "cuda" else ("q4_0",):
            yield f"{gpu}/8b-{format}-prefill", partial(prefill, format)
    yield "cuda/bert-base", partial(one_sample, partial(graphs.bert_layers, tokens=SEQUENCE))
    yield "cuda/resnet50", partial(one_sample, graphs.resnet50_blocks)
    for gpu in "vulkan", "gfx1100":
        for name in "minilm", "bert", "resnet50", "vit_b_16", "8b-q4_0", "8b-q4_k_m", "1b-bf16":
            yield f"{gpu}/shaders-{name}", partial(every_shader, name)
    yield "simulator/cumsum", partial(long_vector, "CumSum", [0])
    yield "simulator/topk", partial(long_vector, "TopK", [[40]])
    yield "simulator/nonzero", partial(long_vector, "NonZero", [])
    # One layer each, with as many logits as keep their share of the weights.
    yield "simulator/8b-q4_0", partial(simulated_step, replace(SIZES["8b"], layers=1, vocabulary=4096), 1)
    yield "simulator/1b-q4_0", partial(simulated_step, replace(SIZES["1b"], layers=1, vocabulary=8192), 1)
    yield "cuda/moe-q4_k_m", partial(decode_step, "moe", "q4_k_m", none, 1)
    # The simulator lays out every expert first, so there are fewer of them.
    yield "simulator/moe-q4_0", partial(simulated_step, replace(SIZES["moe"], layers=1, vocabulary=3072, experts=24), 1)
    # One group of 8B's heads, and little else, so that the cache is much of what a step reads.
    yield "simulator/cache", partial(simulated_step, Sizes(1, 512, 256, 4, 1, 64), 510)
