"""ATen's operators through torch.compile, against eager PyTorch. Each group is one graph, since tracing is slow."""

import math
import os

import pytest
import torch
from rlxc import _native
from rlxc._torch.weights import Specialisations
from torch.nn import functional as F

NAN, INF = math.nan, math.inf


def unary(x, n, image):
    names = """abs acos acosh asin asinh atan atanh ceil cos cosh erf erfc erfinv exp exp2 expm1 floor frac isinf isnan
        isfinite log log10 log1p log2 logit neg reciprocal relu round rsqrt sigmoid signbit sin sinc sinh sqrt
        square tan tanh trunc nan_to_num logical_not"""
    edges = torch.cat([x.flatten(), torch.tensor([0.0, 1.0, -1.0, 1e-7, 2.5, 30.0, NAN, INF, -INF])])
    return [getattr(torch, name)(edges) for name in names.split()], x.sign(), n.sqrt(), n.ceil(), ~n, n << 2, -n >> 1


def activations(x, n, image):
    names = """celu elu gelu glu hardshrink hardsigmoid hardswish hardtanh leaky_relu logsigmoid mish relu6 selu silu
        softplus softshrink softsign tanhshrink"""
    return (
        [getattr(F, name)(x * 3) for name in names.split()],
        F.gelu(x, approximate="tanh"),
        F.prelu(image, x[0, 0, :4]),
        F.softmax(x, 1),
        F.log_softmax(x, -1),
        F.dropout(x, training=False),
    )


def binary(x, n, image):
    y = x.flip(0, 2) + 0.1
    names = """add atan2 copysign div eq floor_divide fmax fmin fmod ge gt hypot le logaddexp logical_and logical_or
        logical_xor lt maximum minimum mul ne remainder sub xlogy"""
    return (
        [getattr(torch, name)(x, y) for name in names.split()],
        (x.abs() ** y, 2**x, x**2, n**3, 1 - x, torch.add(x, y, alpha=3), torch.lerp(x, y, 0.3), x.addcmul(y, y)),
        (n / 2, (n - 2) // 3, (n - 2) % 3, torch.div(n - 2, 3, rounding_mode="trunc"), n & 3, n | 8, n ^ 1, n > 1.5),
        (x.clamp(-0.5, 0.5), x.clamp(max=y), n.clamp(min=1), x.where(x > y, 2), x.masked_fill(y > 0, -INF)),
        ((x > 0) + (y > 0), (x > 0) * x, ~(x > 0), (x * 5).int(), x.bool(), x.double() + n.sum()),
    )


def halves(x, n, image):
    return [(h * 1e-3 + 0.1, h @ h.mT, h.sum(1), h.softmax(-1), F.layer_norm(h, [6])) for h in (x.half(), x.bfloat16())]


def creation(x, n, image):
    size = x.shape[0]
    return (
        (
            torch.arange(size),
            torch.arange(1, 2, 0.25),
            torch.arange(size - 20, -30, -2),
            torch.linspace(0, 1, 5),
            torch.eye(3),
        ),
        (torch.zeros(size, 2), torch.ones_like(n), torch.full((2,), size), x.new_full((2,), 1.5), x.new_ones(size)),
        (torch.tensor([[1, 2], [3, 4]]) + n[0, 0], torch.tensor(2.0) * x, x / size, x * size**-0.5, F.one_hot(n, 5)),
    )


def layout(x, n, image):
    x = x + 1
    views = (
        *(x.permute(2, 0, 1), x.mT, x[0].t(), x.reshape(-1, 3), x.flatten(1), x[None].squeeze(), x[:, :1].expand_as(x)),
        *(x[1:, -3:, ::2], x[-1], x[:, 9:], x.narrow(2, 1, 2), *x.split([2, 4], 2), *x.chunk(2, 1), *x.unbind(1)),
        *(x.diagonal(1, 1, 2), x.unfold(2, 3, 2), x.as_strided((2, 3), (5, 2), 1)),
    )
    return (
        [view * 2 for view in views],
        (
            torch.cat([x, n.sum().expand_as(x)], 1),
            torch.stack([x, x], -1),
            x.repeat(2, 1, 1, 2),
            x.roll((1, -2), (1, 2)),
        ),
        (x.tril(), x.triu(1), x.repeat_interleave(2, 1), torch.diag_embed(x[0]), x.rot90(1, (1, 2))),
        [F.pad(image, (1, 2, 2, 0), mode) for mode in ("constant", "reflect", "replicate", "circular")],
        (F.pad(x, (-1, 2), value=3.0), F.pixel_shuffle(image, 2), F.unfold(image, 3, stride=2)),
    )


def indexing(x, n, image):
    rows, row = n[..., None].expand(-1, -1, 6), n[0]
    return (
        (x[:, row], x[:, row, row - 3], image[row % 2, :, row], x.index_select(2, row), x.gather(1, rows), x.take(n)),
        (
            F.embedding(n, x[0]),
            x.scatter(1, n[:, :1, None], 7.0),
            x.scatter_add(1, rows, x),
            x.index_add(1, row, x[:, :4]),
        ),
        [x.scatter_reduce(1, rows, x, name, include_self=name != "amin") for name in ("prod", "mean", "amax", "amin")],
        (
            x.masked_scatter(x > 0, x.exp()),
            F.embedding_bag(n, x[0], padding_idx=1),
            F.embedding_bag(n, x[0], mode="max"),
        ),
        (
            x.index_fill(2, row, 0.0),
            torch.searchsorted(x[0, 0].abs().cumsum(0), x),
            torch.bucketize(x, torch.arange(3)),
        ),
    )


def writing(x, n, image):
    y, square = x.clone(), x[0, :, :5].clone()
    y[0] = 1
    y[:, 1:4:2] *= 2
    y[y < -1] = 0
    y[:, n[0, :1]] = x[:, :1]
    y[:, 2, torch.tensor([4, -1])] += x[:, 0, :2]
    y.diagonal(1, 1, 2).zero_()
    return y, square.fill_diagonal_(3)


def reductions(x, n, image):
    return (
        (
            x.sum(),
            x.sum((0, 2), keepdim=True),
            n.sum(1),
            (x > 0).sum(),
            x.mean(),
            x.mean(-1),
            x.prod(1),
            x.sum().sum(0),
        ),
        (x.max(), x.amin((0, 1)), tuple(x.max(1)), tuple(x.min(-1, True)), x.argmax(), x.argmin(1), (x > 1).any(1)),
        ((x > -9).all(), x.var(), x.std(1), torch.var_mean(x, (1, 2), correction=0), x.norm(dim=1), x.logsumexp(2)),
        (x.cumsum(1), (n > 1).cumsum(-1), x.cumprod(2), tuple(x.cummax(1)), tuple(n.cummin(1)), n.count_nonzero()),
        (
            tuple(x.topk(2)),
            tuple(x.topk(3, 1, False)),
            tuple(n.sort(stable=True, descending=True)),
            x.log().argsort(stable=True),
        ),
    )


def norms(x, n, image):
    scale, bias = x[0, 0, :4], x[0, 1, :4]
    return (
        (F.layer_norm(x, [5, 6]), F.layer_norm(x, [6], x[0, 0], x[0, 1]), F.rms_norm(x, [6], x[0, 0]), F.normalize(x)),
        (F.group_norm(image, 2, scale, bias), F.instance_norm(image), F.batch_norm(image, bias, scale.abs(), scale)),
        (
            F.batch_norm(image, None, None, training=True),
            F.cosine_similarity(x, x.exp()),
            F.local_response_norm(image, 2),
        ),
        (F.cross_entropy(x[:, :, :4], n), F.mse_loss(x, x.exp()), F.binary_cross_entropy_with_logits(x, x.sigmoid())),
    )


def matrices(x, n, image):
    shared = image[:, :2]
    return (
        (
            x @ x.mT,
            x @ x[0].mT,
            x[0] @ x[0, 0],
            x[0, 0] @ x[0, 1],
            F.linear(x, x[0], x[0, :, 0]),
            x[0, 0].outer(x[0, 1]),
        ),
        (
            torch.addmm(x[0, :, :1], x[0], x[1].T, beta=2, alpha=3),
            torch.baddbmm(x[..., :1], x, x.mT),
            torch.addbmm(x[0, :, :1], x, x.mT),
        ),
        (torch.einsum("bij,bkj->bik", x, x), (image @ image.mT).softmax(-1) @ image, torch.cdist(x, x, 1)),
        F.scaled_dot_product_attention(image, image, image, is_causal=True),
        F.scaled_dot_product_attention(image, image, image, image[:, :1, :1, :1].expand(-1, 1, 9, 9).cumsum(-1) > 0),
        F.scaled_dot_product_attention(image, shared, shared, scale=0.3, enable_gqa=True),
        F.scaled_dot_product_attention(x, x, x, x[0, :, :5]),
    )


def windows(x, n, image):
    filters = image[0].reshape(4, 2, 6, 6)[..., :3, :2]
    return (
        (
            F.conv2d(image, filters, x[0, 0, :4], (2, 1), 1, groups=2),
            F.conv2d(image, filters[:, :1], dilation=2, groups=4),
        ),
        (F.conv1d(x, x[:2, :, :3]), F.conv3d(image[:, None], filters[:, None])),
        F.conv_transpose2d(image, filters, x[0, 0, :4], (2, 3), (1, 2), (1, 0), groups=2),
        (F.max_pool2d(image, 3, 2, 1, ceil_mode=True), F.max_pool1d(x, 2), F.max_pool2d(x, 2), F.max_pool3d(image, 2)),
        (F.avg_pool2d(image, 3, 2, 1), F.avg_pool2d(image, 2, 2, 1, True, False), F.avg_pool1d(x, 2)),
        (F.adaptive_avg_pool2d(image, 1), F.adaptive_avg_pool2d(image, (3, 5)), F.adaptive_max_pool2d(image, (2, 4))),
    )


def resampling(x, n, image):
    return (
        [F.interpolate(image, scale_factor=1.5, mode=mode) for mode in ("nearest", "bilinear", "bicubic")],
        F.interpolate(image, (5, 11), mode="bilinear", align_corners=True),
        F.interpolate(x, 9, mode="linear"),
        F.grid_sample(image, x.unflatten(2, (3, 2)), align_corners=False),
    )


def edge_values():
    """Functions, their arguments, and the relative error that they may have."""
    sizes = [0, 1e-30, 1e-7, 0.1, 0.2, 0.5, 0.999999, 1, 1.000001, 3, 4, 6, 9, 14.999999, 89, 148, 1e7, 3e38, INF]
    x = torch.tensor([*sizes, *(-size for size in sizes), NAN])
    names = "acos acosh asin asinh atan atanh cosh erfc erfinv exp2 expm1 log10 log1p log2 sign sinh"
    for name in names.split():
        yield getattr(torch, name), [x], 1e-6
    for name in ("atan2", "hypot", "pow"):
        yield getattr(torch, name), [x[:, None], x], 1e-6
    powers = 2.0 ** torch.arange(-126.0, 128)
    yield lambda x: (1 / (x * 0.0), 1 / (x * -0.0)), [x], 0
    yield lambda x: (x**0.5, x**-0.5), [x], 1e-6
    yield lambda x: (x.log2(), x.log2().exp2()), [powers], 0
    yield lambda n: torch.stack([n.log2().floor(), n.log2().ceil()]), [torch.arange(1, 70000)], 0
    yield lambda x: (x.log10(), 10 ** x.log10()), [torch.tensor([10.0**n for n in range(11)])], 0
    yield lambda x: (-(x.sigmoid() + 1e-8).log(), (1 - x.sigmoid() * (1 - 5e-7)).log().round()), [x], 1e-5

    def divide(x, y):
        return x // y, torch.div(x, y, rounding_mode="trunc")

    yield divide, [x[:, None], x], 0
    for dtype in (torch.int8, torch.uint8, torch.int32, torch.int64):
        low, high, bits = (getattr(torch.iinfo(dtype), name) for name in ("min", "max", "bits"))
        n = torch.tensor([low or 2, low + 1, high, 1, 3, -3, -100, bits - 1, bits, 70]).to(dtype)
        yield lambda x, y: (*divide(x, y), x % y, x >> y, x << y, x >> 7, x**y), [n[:, None], n], 0


def test_edge_values_match_eager():
    functions, inputs, errors = zip(*edge_values(), strict=True)
    compiled = torch.compile(
        lambda inputs: [f(*x) for f, x in zip(functions, inputs, strict=True)], backend="rlxc", fullgraph=True
    )
    for function, given, error, got in zip(functions, inputs, errors, compiled(inputs), strict=True):
        torch.testing.assert_close(got, function(*given), rtol=error, atol=error * 1e-31, equal_nan=True)


def arguments(batch):
    torch.manual_seed(batch)
    return torch.randn(batch, 5, 6), torch.randint(0, 5, (batch, 4)), torch.randn(batch, 4, 9, 8)


@pytest.mark.parametrize(
    "group",
    [
        unary,
        activations,
        binary,
        halves,
        creation,
        layout,
        indexing,
        writing,
        reductions,
        norms,
        matrices,
        windows,
        resampling,
    ],
)
def test_operators_match_eager_for_any_batch(group):
    compiled = torch.compile(group, backend="rlxc", fullgraph=True)
    first = arguments(3)
    for tensor in first:
        torch._dynamo.mark_dynamic(tensor, 0)
    torch.testing.assert_close(compiled(*first), group(*first), equal_nan=True)
    with torch.compiler.set_stance("fail_on_recompile"):
        torch.testing.assert_close(compiled(*arguments(7)), group(*arguments(7)), equal_nan=True)


def test_sorts_scatters_and_scans_are_primitives(monkeypatch, tmp_path):
    def function(x, n):
        flags, one, written = x > 0, x[0, 0], x.clone()
        written[:, n[0, :1]] = 2.0
        return (
            (
                tuple(x.sort(stable=True)),
                tuple(flags.sort(stable=True)),
                tuple(one.sort()),
                tuple(x.topk(0)),
                x.cumprod(1),
                tuple(x.cummax(1)),
                tuple(flags.cummin(0)),
                written,
            ),
            (one.scatter(0, n[0, 0] * 0, 3.0), flags.scatter_add(1, n, flags), x.half().scatter_add(1, n, x.half())),
            [y.scatter_reduce(1, n, y, "mean", include_self=False) for y in (x, (x * 9).long())],
        )

    seen, original = [], Specialisations.__init__
    monkeypatch.setattr(Specialisations, "__init__", lambda self, *given: original(self, *given) or seen.extend(given))
    torch.manual_seed(0)
    x, n = torch.randint(-9, 9, (3, 7)) / 4, torch.randint(0, 7, (2, 5))
    torch.testing.assert_close(torch.compile(function, backend="rlxc", fullgraph=True)(x, n), function(x, n))
    built, group, *_ = seen
    path = os.fsencode(tmp_path / "graph.rlxp")
    _native.Source.bind(built, {}).write(group.options, path)
    graph = _native.Package.open(path).sidecar("rlxc.graph").decode()
    assert all(f"= {op} " in graph for op in ("sort", "scatter", "scan"))
    assert "= reduce " not in graph


def test_an_index_out_of_range_is_an_error_as_in_eager():
    uses = [
        (lambda x, i: F.embedding(i + 0, x), 3, -1),
        (lambda x, i: F.embedding_bag(i[None], x), 3, -1),
        (lambda x, i: F.cross_entropy(x[:2], i, ignore_index=-2), 4, -1),
        (lambda x, i: F.multi_margin_loss(x[:2], i), 4, -1),
        (lambda x, i: x[torch.zeros_like(i), i], 4, -5),
        (lambda x, i: x.index_put((torch.zeros_like(i), i), x[0, 0]), 4, -5),
        (lambda x, i: x.take(i), 12, -13),
        (lambda x, i: x.gather(1, i[None]), 4, -1),
        (lambda x, i: x.index_select(1, i), 4, -1),
        (lambda x, i: x.index_add(0, i, x[:2]), 3, -1),
        (lambda x, i: x.index_fill(1, i, 9), 4, -5),
        (lambda x, i: x[0].scatter(0, i, 9), 4, -1),
        (lambda x, i: x[0].scatter_add(0, i, x[1]), 4, -1),
    ]

    def use_all(x, indices):
        return [use(x, i) for (use, *_), i in zip(uses, indices, strict=True)]

    compiled, x = torch.compile(use_all, backend="rlxc", fullgraph=True), torch.randn(3, 4)
    good = [torch.tensor([high - 1, low + 1]) for _, high, low in uses]
    for number, (use, *ends) in enumerate(uses):
        for index in ends:
            bad = torch.tensor([0, index])
            with pytest.raises((IndexError, RuntimeError)):
                use(x, bad)
            with pytest.raises(RuntimeError, match=f"(index|holds) {index} "):
                compiled(x, [*good[:number], bad, *good[number + 1 :]])
    good[2] = torch.tensor([3, -2])
    torch.testing.assert_close(compiled(x, good), use_all(x, good))
