"""What gpu-check measures: single kernels as graph text, and whole models with random weights, each with its peer."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
import zoo


@dataclass(frozen=True)
class Case:
    name: str
    path: Path
    feeds: zoo.Feeds
    function: Callable[..., Any]  # The same computation in PyTorch.
    peer: str
    precision: str = "f32"
    is_model: bool = False  # A model is timed as one call from the host, and a kernel on the device.

    @property
    def tolerance(self) -> float:
        return 1e-4 if self.precision == "f32" else 1e-2


def kernel_cases(folder: Path, side: int) -> list[Case]:
    def case(name: str, dtype: str, shapes: list[list[int]], node: str, function: Any, peer: str) -> Case:
        lines = [f"%{i} = input name=x{i} dtype={dtype} shape={s} : {dtype}{s}" for i, s in enumerate(shapes)]
        lines += [f"%{len(shapes)} = {node} : {dtype}{shapes[0]}", f"output y %{len(shapes)}"]
        path = folder / f"{name}-{dtype}.txt"
        path.write_text("\n".join(["rlxc-graph 1", *lines, "end\n"]))
        random = np.random.default_rng(0)
        arrays = [random.standard_normal(s, np.float32).astype(dtype.replace("f", "float")) for s in shapes]
        return Case(path.stem, path, {f"x{i}": array for i, array in enumerate(arrays)}, function, peer, dtype)

    functional = torch.nn.functional
    square, heads, rows = [side, side], [4, 16, side // 2, 64], [4 * side, side]
    attention = "attention %0 %1 %2 real=0.125"
    return [
        case("gemm", "f16", [square] * 2, "matmul %0 %1", torch.matmul, "cuBLAS"),
        case("gemm", "f32", [square] * 2, "matmul %0 %1", torch.matmul, "cuBLAS"),
        case("attention", "f16", [heads] * 3, attention, functional.scaled_dot_product_attention, "SDPA"),
        case("neg", "f32", [rows], "neg %0", torch.neg, "PyTorch"),
        case("norm", "f32", [rows], "layer_norm %0 real=1e-5", lambda x: functional.layer_norm(x, [side]), "PyTorch"),
    ]


def language_model(name: str) -> Any:
    import transformers

    if name == "gpt2":
        return zoo.first_output_of(transformers.GPT2LMHeadModel(transformers.GPT2Config(use_cache=False)))
    config = transformers.BertConfig(hidden_size=384, num_hidden_layers=6, intermediate_size=1536)
    return zoo.first_output_of(transformers.BertModel(config, add_pooling_layer=False))


def image_model(name: str) -> Any:
    import torchvision

    module = torchvision.models.get_model(name)
    with torch.no_grad():
        for _ in range(10):  # Gives the batch norms statistics under which the signal does not die out.
            module(torch.randn(2, 3, 64, 64))
    return module


MODELS = {"minilm": language_model, "resnet18": image_model, "mobilenet_v2": image_model, "gpt2": language_model}


def model_cases(folder: Path, name: str) -> list[Case]:
    torch.manual_seed(0)
    module, path = MODELS[name](name).eval(), folder / f"{name}.onnx"
    feeds = zoo.image_feeds if MODELS[name] is image_model else zoo.text_feeds
    zoo.export(module, feeds(2, 16), "legacy", path)
    return [Case(f"{name}-{p}", path, feeds(1, 128), module, "torch.compile", p, True) for p in ("f32", "f16")]
