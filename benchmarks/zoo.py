"""The benchmark models: where each comes from, and the inputs it takes."""

import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

Feeds = dict[str, NDArray[Any]]


def image_feeds(batch: int, _tokens: int) -> Feeds:
    return {"pixels": np.random.default_rng(0).standard_normal((batch, 3, 224, 224), dtype=np.float32)}


def text_feeds(batch: int, tokens: int) -> Feeds:
    """Random tokens; every row but the first ends in padding."""
    mask = np.ones((batch, tokens), np.int64)
    mask[1:, tokens - tokens // 3 :] = 0
    return {"input_ids": np.random.default_rng(0).integers(1000, 20000, (batch, tokens)), "attention_mask": mask}


def bert_feeds(batch: int, tokens: int) -> Feeds:
    return text_feeds(batch, tokens) | {"token_type_ids": np.zeros((batch, tokens), np.int64)}


@dataclass(frozen=True)
class Model:
    name: str
    repository: str
    feeds: Callable[[int, int], Feeds]
    exporters: tuple[str, ...] = ("dynamo",)  # Or the path of a file that the repository has, or `qdq`.
    original: "Model | None" = None  # Of a quantized model.


BOTH = ("dynamo", "legacy")
TUNED_ON = [
    Model("minilm", "Xenova/all-MiniLM-L6-v2", bert_feeds, ("onnx/model.onnx",)),
    Model("resnet18", "timm/resnet18.a1_in1k", image_feeds, BOTH),
    Model("resnet50", "timm/resnet50.a1_in1k", image_feeds, BOTH),
    Model("gpt2", "openai-community/gpt2", text_feeds, BOTH),
    Model("mobilenetv2", "timm/mobilenetv2_100.ra_in1k", image_feeds, BOTH),
    Model("vit-tiny", "timm/vit_tiny_patch16_224.augreg_in21k_ft_in1k", image_feeds, BOTH),
]
QUANTIZED = [
    replace(model, name=f"{model.name}-int8", exporters=(source,), original=model)
    for model, source in [(TUNED_ON[0], "onnx/model_quantized.onnx"), (TUNED_ON[2], "qdq"), (TUNED_ON[4], "qdq")]
]
# Defaults are not tuned to these. One that they come to be tuned to should make way for another.
UNSEEN = [
    Model("regnety", "timm/regnety_008.pycls_in1k", image_feeds),
    Model("inception-v3", "timm/inception_v3.tv_in1k", image_feeds),
    Model("mixer-s16", "timm/mixer_s16_224", image_feeds),
    Model("mpnet", "sentence-transformers/all-mpnet-base-v2", text_feeds),
]


def image_module(repository: str) -> Any:
    import timm
    import torch

    name = repository.removeprefix("timm/")
    try:
        return timm.create_model(name, pretrained=True)
    except Exception as error:
        print(f"{repository} did not download ({type(error).__name__}); using random weights", file=sys.stderr)
    torch.manual_seed(0)
    module = timm.create_model(name)
    with torch.no_grad():
        # Zero biases and unit statistics would hide faults in the code that applies them.
        for parameter in module.parameters():
            parameter += 0.02 * torch.randn_like(parameter)
        for _ in range(10):
            module(torch.randn(2, 3, 224, 224))
    return module


def first_output_of(model: Any) -> Any:
    """A module that takes tokens and their mask, and gives one tensor."""
    import torch

    class FirstOutput(torch.nn.Module):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.model = model

        def forward(self, input_ids: Any, attention_mask: Any) -> Any:
            return self.model(input_ids=input_ids, attention_mask=attention_mask)[0]

    return FirstOutput()


def language_module(repository: str) -> Any:
    import transformers

    if transformers.AutoConfig.from_pretrained(repository).architectures[0].endswith("LMHeadModel"):
        return first_output_of(transformers.AutoModelForCausalLM.from_pretrained(repository, use_cache=False))
    return first_output_of(transformers.AutoModel.from_pretrained(repository))


def export(module: Any, feeds: Feeds, exporter: str, path: Path) -> None:
    """Writes `module` with a symbolic batch, and a symbolic sequence where it takes tokens."""
    import torch

    axes = {name: {0: "batch", 1: "sequence"} if array.ndim == 2 else {0: "batch"} for name, array in feeds.items()}
    options: dict[str, Any] = {"dynamo": False, "dynamic_axes": axes, "opset_version": 17}
    if exporter == "dynamo":
        options = {"dynamo": True, "dynamic_shapes": tuple(axes.values()), "verbose": False}
    example = tuple(torch.from_numpy(array) for array in feeds.values())
    torch.onnx.export(module.eval(), example, path, input_names=list(feeds), output_names=["output"], **options)


def quantize(source: Path, feeds: Feeds, path: Path) -> None:
    """With ONNX Runtime's tool, in the types that it is quickest at on x86-64."""
    from onnxruntime import quantization

    reader = SimpleNamespace(get_next=partial(next, iter([feeds]), None))
    types = {"activation_type": quantization.QuantType.QUInt8, "weight_type": quantization.QuantType.QInt8}
    quantization.quantize_static(source, path, reader, per_channel=True, **types)


def fetch(model: Model, exporter: str, folder: Path) -> Path:
    """The model's ONNX file, downloaded or exported on first use."""
    if exporter.endswith(".onnx"):
        from huggingface_hub import hf_hub_download

        return Path(hf_hub_download(model.repository, exporter))
    path = folder / f"{model.name}-{exporter}.onnx"
    if path.exists():
        return path
    folder.mkdir(parents=True, exist_ok=True)
    if model.original:
        quantize(fetch(model.original, model.original.exporters[0], folder), model.feeds(8, 16), path)
    else:
        load = image_module if model.feeds is image_feeds else language_module
        export(load(model.repository), model.feeds(2, 16), exporter, path)
    return path
