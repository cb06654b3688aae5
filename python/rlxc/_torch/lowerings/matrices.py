"""Matrix products and attention."""

from typing import Any

from torch import Tensor

from rlxc._native import Value
from rlxc._torch.builder import Builder, Unsupported
from rlxc._torch.lowerings.common import lowers


@lowers("mm.default")
def matrix_product(b: Builder, out: Tensor, x: Tensor, y: Tensor) -> Value:
    return b.onnx("MatMul", x, y)


@lowers("bmm.default")
def batched_product(b: Builder, out: Tensor, x: Tensor, y: Tensor) -> Value:
    # PyTorch has merged the leading axes, which would hide attention from the pass that recognises it.
    whole_x, whole_y = b.before_reshapes(x), b.before_reshapes(y)
    if (whole_x.shape[-2:], whole_y.shape[-2:], whole_x.shape[:-2]) == (x.shape[1:], y.shape[1:], whole_y.shape[:-2]):
        x, y = whole_x, whole_y
    return b.onnx("MatMul", x, y)


@lowers("addmm.default")
def add_product(
    b: Builder, out: Tensor, bias: Tensor, x: Tensor, y: Tensor, beta: float = 1, alpha: float = 1
) -> Value:
    return b.onnx("Gemm", x, y, bias, alpha=float(alpha), beta=float(beta))


@lowers("_scaled_dot_product_flash_attention_for_cpu", "_scaled_dot_product_flash_attention.default")
def attention(
    b: Builder,
    out: Tensor,
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    dropout: float = 0,
    is_causal: bool = False,
    return_debug_mask: bool = False,
    attn_mask: Tensor | None = None,
    scale: float | None = None,
) -> Value:
    if dropout:
        raise Unsupported("with dropout")
    # Asking for a size as an int fixes it, and the kernel needs heads of a fixed size.
    inputs = [b.reshaped(x, [*x.shape[:-1], int(x.shape[-1])]) for x in (queries, keys, values)]
    scaling = {} if scale is None else {"scale": float(scale)}
    return b.onnx("Attention", *inputs, attn_mask, is_causal=is_causal, **scaling)


@lowers("_scaled_dot_product_efficient_attention", "_scaled_dot_product_cudnn_attention")
def biased_attention(b: Builder, out: Tensor, *given: Any, scale: float | None = None) -> Value:
    queries, keys, values, bias, _wants_log_sum, *dropout_and_causality = given
    return attention(b, out, queries, keys, values, *dropout_and_causality, **{"attn_mask": bias, "scale": scale})
