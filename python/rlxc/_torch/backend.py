"""The entry point. PyTorch's AOTAutograd traces the module to ATen operators, and hands those to CompiledGraph."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from functorch.compile import min_cut_rematerialization_partition
from torch import Tensor, fx
from torch._dynamo.backends.common import aot_autograd
from torch._guards import TracingContext
from torch._inductor import config as inductor

from rlxc._arguments import MOST_THREADS
from rlxc._errors import InputError
from rlxc._torch.call import CompiledGraph, Stage
from rlxc._torch.gradients import prepare_to_partition
from rlxc._torch.weights import GROUPS, group_for

OPTIONS = ("target", "device", "threads", "fallback", "cache", "precision", "freeze")


def compile_graph(
    module: fx.GraphModule, examples: Sequence[Any], options: Mapping[str, Any] | None = None, mode: str | None = None
) -> Callable[..., Any]:
    """`options` are `freeze` and some of `rlxc.compile`'s. `mode` tunes Inductor, and means nothing here."""
    if unknown := set(options or ()) - set(OPTIONS):
        raise InputError(f"rlxc has no option {', '.join(sorted(unknown))}", f"use {', '.join(OPTIONS)}")
    chosen = _default_options(examples) | dict(options or {})
    # Inductor's switch, too, leaves alone the code that records gradients.
    freezes = bool(chosen.pop("freeze", inductor.freezing and not torch.is_grad_enabled()))
    compiler = functools.partial(_compile, chosen, freezes)
    compiled: Callable[..., Any] = aot_autograd(
        inference_compiler=functools.partial(compiler, "inference"),
        fw_compiler=functools.partial(compiler, "forward"),
        bw_compiler=functools.partial(compiler, "backward"),
        partition_fn=_partition,
    )(module, examples)
    return compiled


# torch.compiler.reset calls it. Later graphs then pack their weights afresh, though the old ones may still be alive.
compile_graph.reset = GROUPS.clear  # type: ignore[attr-defined]


def _default_options(examples: Sequence[Any]) -> dict[str, Any]:
    gpus = [example.device.index for example in examples if isinstance(example, Tensor) and example.is_cuda]
    if gpus:
        return {"target": "cuda", "device": gpus[0], "fallback": False}
    return {"target": "cpu", "threads": min(torch.get_num_threads(), MOST_THREADS)}


def _partition(joint: fx.GraphModule, *args: Any, **kwargs: Any) -> Any:
    """The forward graph saves the results of products and little else. The backward one computes the rest again."""
    prepare_to_partition(joint)
    with torch._functorch.config.patch(aggressive_recomputation=True):
        return min_cut_rematerialization_partition(joint, *args, **kwargs)


def _compile(
    options: dict[str, Any], freezes: bool, stage: Stage, module: fx.GraphModule, examples: Sequence[Any]
) -> CompiledGraph:
    context = TracingContext.get()
    if stage == "forward":  # Saved activations are only ever read, so `retain_graph` may stay allowed.
        context.fw_metadata.bw_donated_idxs = []
    with torch.no_grad():
        return CompiledGraph(module, context, group_for(options), freezes, stage)
