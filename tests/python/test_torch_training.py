"""Gradients through torch.compile(backend="rlxc"), against eager PyTorch."""

import copy
import runpy

import pytest
import torch
from decoders import make_model
from harness import ROOT
from rlxc._torch import call
from torch import nn
from torch.nn import functional as F
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint


@pytest.fixture(autouse=True)
def stages(monkeypatch):
    """Of the graphs that rlxc compiles."""
    torch.compiler.reset()
    torch.manual_seed(0)
    seen, original = [], call.CompiledGraph.__init__
    monkeypatch.setattr(call.CompiledGraph, "__init__", lambda *given: (seen.append(given[-1]), original(*given))[1])
    return seen


def compile(function, **options):
    return torch.compile(function, backend="rlxc", fullgraph=True, **options)


def test_the_example_trains_as_pytorch_does(stages, monkeypatch):
    fine_tune = runpy.run_path(str(ROOT / "examples/fine_tune.py"))["fine_tune"]

    def losses():
        return list(fine_tune(make_model("smollm2", num_hidden_layers=1), torch.arange(40) * 7 % 23, 6, (2, 12), 0.01))

    ours = losses()
    monkeypatch.setattr(torch, "compile", lambda model, backend: model)
    assert ours == pytest.approx(losses(), rel=1e-4)
    assert ours[-1] < ours[0] / 2
    assert stages == ["forward", "backward"]


def test_the_operators_that_rlxc_differentiates():
    def function(image, filters, table, ids, bias):
        heads = F.embedding(ids, table, padding_idx=1, scale_grad_by_freq=True).unflatten(-1, (2, 4)).transpose(1, 2)
        return (
            F.max_pool2d(F.conv2d(image, filters, bias[0, :4], 2, 1, groups=2).relu(), 2, 1, 1),
            F.avg_pool2d(F.conv_transpose2d(image, filters, stride=2), 3, 2, 1, count_include_pad=False),
            F.adaptive_avg_pool2d(image, 2) + F.adaptive_max_pool2d(image, 2),
            F.grid_sample(
                F.pad(image, (1, 2, 0, 1), "replicate"), filters.movedim(1, -1)[:2].tanh(), align_corners=False
            ),
            torch._weight_norm(table, table[:, :1].exp()) + torch.cdist(table, table.repeat(2, 1)[:8]),
            F.interpolate(image[:, 1::2, 2], scale_factor=2),
            F.scaled_dot_product_attention(heads, heads, heads * 2, is_causal=True),
            F.scaled_dot_product_attention(heads, heads, heads, bias.detach(), scale=0.3),
        )

    floats = [torch.randn(shape, requires_grad=True) for shape in [(2, 4, 7, 6), (4, 2, 3, 3), (6, 8), (5, 5)]]
    arguments = *floats[:3], torch.randint(6, (2, 5)), floats[3]
    want, got = function(*arguments), compile(function)(*arguments)
    seeds = [torch.randn_like(y) for y in want]
    assert_close(
        torch.autograd.grad(got, floats, seeds), torch.autograd.grad(want, floats, seeds), rtol=1e-4, atol=1e-5
    )


def test_calls_that_overlap_keep_their_own_activations_and_gradients(stages):
    eager = nn.Sequential(nn.Linear(6, 20), nn.LayerNorm(20), nn.GELU(), nn.Linear(20, 3))
    ours, batches = copy.deepcopy(eager), [torch.randn(2, rows, 6) for rows in (3, 17, 5, 8)]
    found = []
    for module in (eager, compile(ours, dynamic=True)):
        losses = [module(x).square().sum() for x in batches]
        found.append([torch.autograd.grad(loss, list(module.parameters()), retain_graph=True) for loss in losses])
        for loss in losses:
            loss.backward()
        found[-1].append([parameter.grad for parameter in module.parameters()])
    assert_close(found[1], found[0], rtol=1e-4, atol=1e-4)
    assert stages == ["forward", "backward"]


def test_norms_in_evaluation_mode_have_gradients():
    module = nn.Sequential(nn.BatchNorm2d(2), nn.InstanceNorm2d(2, affine=True, track_running_stats=True))
    x = torch.randn(3, 2, 5, 5, requires_grad=True)
    module(x * 2 + 1)
    results = [f(x) for f in (compile(module.eval()), module)]
    assert_close(*((y, torch.autograd.grad(y.square().sum(), [x, *module.parameters()])) for y in results))


def test_checkpointing_keeps_the_masks_of_dropout():
    def block(x):
        heads = x.view(1, 2, 32, 64)
        return F.dropout(x * 1, 0.5) * x, F.dropout1d(x, 0.5) * x, F.scaled_dot_product_attention(heads, heads, heads)

    x = torch.ones(64, 64, requires_grad=True)
    *dropped, attended = compile(lambda x: checkpoint(block, x, use_reentrant=False))(x)
    for y in dropped:
        assert y.unique().tolist() == [0, 2]
        assert_close(torch.autograd.grad(y.sum(), x, retain_graph=True)[0], 2 * y)
    assert_close(torch.autograd.grad(attended.sum(), x)[0], torch.ones(64, 64))


def test_dropout_draws_a_new_mask_in_each_call_and_remembers_it():
    compiled, x = compile(lambda x: (F.dropout(x, 0.25), F.dropout(x, 0.25))), torch.ones(200, 200, requires_grad=True)
    torch.manual_seed(3)
    masks = [*compiled(x), *compiled(x)]
    for mask in masks:
        assert mask.unique().tolist() == pytest.approx([0, 4 / 3])
        assert mask.mean().item() == pytest.approx(1, abs=0.02)
    assert_close(torch.autograd.grad(masks[0].sum(), x)[0], masks[0])
    assert_close(torch.stack([*masks, masks[0].roll(1)]).flatten(1).corrcoef(), torch.eye(5), rtol=0, atol=0.03)
    torch.manual_seed(3)
    assert_close(compiled(x)[0], masks[0])
