"""torch.compile(backend="rlxc") on whole modules. The back end runs all of a graph or refuses it."""

import copy
import gc
import resource
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
import torchvision
import transformers
from rlxc._torch import weights
from torch import nn
from torch.testing import assert_close

FROZEN = {"freeze": True}


@pytest.fixture(autouse=True)
def fresh_start():
    torch.compiler.reset()
    torch.manual_seed(0)
    with torch.no_grad():
        yield


@pytest.fixture
def compilations(monkeypatch):
    """For each time that rlxc compiles, how many weights it is given."""
    counts, original = [], weights.Specialisation.__init__

    def counting(self, runner, frozen):
        original(self, runner, frozen)
        counts.append(len(frozen))

    monkeypatch.setattr(weights.Specialisation, "__init__", counting)
    return counts


def compile(module, **options):
    return torch.compile(module, backend="rlxc", fullgraph=True, **options)


def disturbed(module):
    """Zero biases and unit scales would hide faults in the code that applies them."""
    for tensor in module.state_dict().values():
        if tensor.is_floating_point() and tensor.dim() == 1:
            tensor += 0.1 * torch.rand_like(tensor)
    return module.eval()


def test_resnet18(compilations):
    module, image = disturbed(torchvision.models.resnet18()), torch.randn(2, 3, 64, 64)
    assert_close(compile(module, options=FROZEN)(image), module(image), rtol=0, atol=1e-4)
    assert compilations == [len([name for name in module.state_dict() if "num_batches" not in name])]


@pytest.mark.parametrize("family", ["bert", "gpt2"])
def test_a_transformer_is_compiled_once_for_all_shapes(family, compilations):
    sizes = {"vocab_size": 100, "hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    kind = transformers.AutoModel if family == "bert" else transformers.AutoModelForCausalLM
    module = disturbed(kind.from_config(transformers.AutoConfig.for_model(family, **sizes)))
    compiled = compile(module)
    for shape in [(3, 7), (5, 21)]:
        ids = torch.randint(100, shape)
        feeds = {"input_ids": ids, "attention_mask": (torch.arange(shape[1]) <= ids[:, :1] % 9).long()}
        for tensor in feeds.values():
            torch._dynamo.maybe_mark_dynamic(tensor, (0, 1))
        assert_close(compiled(**feeds)[0], module(**feeds)[0], rtol=0, atol=1e-4)
    assert len(compilations) == 1


def test_torchs_own_transformer():
    module = disturbed(nn.TransformerEncoderLayer(16, 2, 32, batch_first=True))
    x, padding = torch.randn(2, 5, 16), torch.arange(5) > torch.tensor([[2], [9]])

    def both(x):
        return module(x, src_key_padding_mask=padding), module.self_attn(x, x, x)

    assert_close(compile(both)(x), both(x))


def test_images_of_any_size_and_layout(compilations):
    module = nn.Sequential(nn.Conv2d(3, 8, 3, 2, 1), nn.MaxPool2d(2), nn.Upsample(scale_factor=1.5), nn.Conv2d(8, 4, 3))
    compiled = compile(module.to(memory_format=torch.channels_last), dynamic=True)
    for shape in [(2, 3, 21, 30), (4, 3, 40, 17)]:
        image = torch.randn(shape).to(memory_format=torch.channels_last)
        assert_close(compiled(image), module(image), check_stride=True)
    assert len(compilations) == 1


COUNTED_CHANGES = [
    lambda module: module.weight[77, 33].add_(1),
    lambda module: setattr(module.weight, "data", module.weight * 2),
    lambda module: setattr(module, "weight", nn.Parameter(module.weight * 2)),
    lambda module: module.load_state_dict(nn.Linear(200, 100).state_dict()),
]


def step_fused_adam(module):
    module.weight.grad = torch.zeros(100, 200).index_fill(0, torch.tensor(77), 1)
    torch.optim.Adam([module.weight], lr=1, fused=True).step()


def test_every_change_of_a_weight_is_seen_without_compiling_again(compilations):
    module, x = nn.Linear(200, 100), torch.randn(3, 200)
    compiled = compile(module)
    uncounted = [
        lambda module: module.weight.data[77, 33].add_(1),
        lambda module: module.weight.detach().numpy().put(7033, 5),
        step_fused_adam,
    ]
    for change in [id, *uncounted, *COUNTED_CHANGES]:
        change(module)
        assert_close(compiled(x), module(x))
    assert compilations == [0]


def test_frozen_weights_are_packed_once_and_again_when_pytorch_counts_a_change(compilations):
    module, x = nn.Linear(200, 100), torch.randn(3, 200)
    compiled = compile(module, options=FROZEN)
    for change in [id, *COUNTED_CHANGES]:
        change(module)
        for _ in range(2):
            assert_close(compiled(x), module(x))
    assert compilations == [2] * 5


def resident_bytes():
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()


@pytest.mark.parametrize("options", [{}, FROZEN], ids=["plain", "frozen"])
def test_more_graphs_over_a_module_share_its_weights(options, compilations):
    module = nn.Sequential(nn.Embedding(4096, 2048), nn.Linear(2048, 4096), nn.GELU(), nn.Linear(4096, 2048))
    size, compiled = sum(x.nbytes for x in module.parameters()), compile(module, options=options, dynamic=False)
    batches = [torch.randint(4096, [count]) for count in (7, 1, 2, 3, 12, 40)]

    def growth(batches):
        expected, before = [module(ids) for ids in batches], resident_bytes()
        assert_close([compiled(ids) for ids in batches], expected, rtol=0, atol=1e-4)
        return resident_bytes() - before

    growth(batches[:1])
    assert growth(batches[1:]) < size / 2
    assert len(compilations) == 6
    for layer, ids in zip((1, 3, 1), batches, strict=False):  # The graphs that are not called let go of old values.
        module[layer].weight *= 0.5
        assert growth([ids]) < size / 4
    assert growth(batches) < size / 4


def test_graphs_take_turns_with_their_scratch_memory_and_threads_do_not():
    def chain(x):
        return (x @ x.T).tanh() @ x / len(x)

    compiled = torch.compile(chain, backend="rlxc", dynamic=False)
    inputs = [torch.randn(rows, 8) for rows in (3, 900, 40)]
    first = [compiled(x) for x in inputs]
    with ThreadPoolExecutor(4) as pool:
        later = [*pool.map(compiled, inputs * 20)]
    for got, x in zip(first + later, inputs * 21, strict=True):
        torch.testing.assert_close(got, chain(x), atol=1e-4, rtol=1e-4)


def test_a_reset_forgets_frozen_weights():
    module, x = nn.Linear(200, 100), torch.randn(3, 200)
    kept = []
    for _ in range(2):
        assert_close(compile(module, options=FROZEN)(x), module(x))
        kept += weights.GROUPS.values()
        kept += kept[-1].members
        module.weight.data += 1
        torch.compiler.reset()


def test_inductors_switch_freezes_too(compilations):
    module, x = nn.Linear(4, 4), torch.randn(3, 4)
    with torch._inductor.config.patch(freezing=True):
        for options in ({}, {"freeze": False}):
            torch.compiler.reset()
            assert_close(compile(module, options=options)(x), module(x))
    assert compilations == [2, 0]


def test_modules_of_one_class_keep_their_own_weights_and_free_them(compilations):
    modules, x = [nn.Linear(4, 4) for _ in range(3)], torch.randn(2, 4)
    call = compile(lambda module, x: module(x), options=FROZEN)
    for index in [0, 1, 2] * 2:
        assert_close(call(modules[index], x), modules[index](x))
    assert len(compilations) == 3
    memory = weakref.ref(modules.pop().weight.untyped_storage())
    gc.collect()
    assert memory() is None


def test_training_compiles_each_half_once(compilations):
    eager = nn.Sequential(
        nn.Conv2d(2, 4, 3, bias=False), nn.BatchNorm2d(4), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(16, 1)
    )
    ours, image = copy.deepcopy(eager), torch.randn(3, 2, 6, 6)
    for module in (eager, compile(ours)):
        optimizer = torch.optim.SGD(module.parameters(), 0.01)
        for _ in range(8):
            with torch.enable_grad():
                module(image).square().mean().backward()
            optimizer.step()
            optimizer.zero_grad()
    assert_close(ours.state_dict(), eager.state_dict())
    assert compilations == [0, 0]


def test_large_matrices_are_read_where_they_lie():
    module = nn.Sequential(nn.Linear(300, 410), nn.GELU(), nn.Linear(410, 290))
    columns = torch.randn(290, 144) / 17

    def function(x):
        return module(x) @ columns

    compiled = compile(function)
    for shape in [(300,), (5, 300), (2, 7, 300), (3, 50, 300)]:
        x = torch.randn(shape)
        assert_close(compiled(x), function(x))


def test_inference_mode():
    with torch.inference_mode():
        module, x = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4)).eval(), torch.randn(2, 4)
        compiled = compile(module)
        for _ in range(2):
            assert_close(compiled(x), module(x))
            module[0].weight *= 2
            module[1].running_mean[1] += 1


def test_aliases_mutation_and_numbers():
    def function(x, count, scale):
        x[0] += count
        y = x * scale
        return x[1:, ::2], y, y.T[1:], x.shape[0] * count, torch.arange(x.shape[1]) + count

    compiled = compile(function, dynamic=True)
    for shape, count, scale in [((3, 4), 2, 0.5), ((5, 7), 9, 1.5), ((4, 3), -3, 2.5)]:
        x, twin = (whole[1:] for whole in torch.randn(shape).repeat(2, 1, 1))
        got = compiled(x, count, scale)
        assert_close((got, x), (function(twin, count, scale), twin))
        assert (got[0].data_ptr(), got[2].data_ptr()) == (x[1].data_ptr(), got[1][0, 1].data_ptr())


@pytest.mark.parametrize("dynamic", [False, True])
def test_views_of_changed_inputs_with_gaps(dynamic):
    def function(x, y):
        x[:, 1:3] = 7
        y += 1
        z = (x * 2).T
        return x[1], x[1:].split(1, 1)[2], y[y.shape[0] - 1], y.T[1:], z, z[1]

    wholes = [torch.arange(80.0).view(8, 10) for _ in range(2)]
    got, want = (
        f(whole[2::2, 1::2], whole.T.clone()[1::3, 2:])
        for f, whole in zip((compile(function, dynamic=dynamic), function), wholes, strict=True)
    )
    assert_close((got, wholes[0]), (want, wholes[1]))
    assert got[0].data_ptr() == wholes[0][4, 1].data_ptr()


@pytest.mark.parametrize("cut", [lambda x: x, torch.Tensor.detach], ids=["slices", "detached"])
def test_changing_inputs_that_overlap(cut):
    def function(a, b):
        a.mul_(2)
        return a + b

    compiled = compile(function)
    for length in (8, 7, 10):
        ours, theirs = torch.arange(length * 1.0), torch.arange(length * 1.0)
        got = compiled(cut(ours[1:5]), cut(ours[3:7]))
        assert_close((got, ours), (function(cut(theirs[1:5]), cut(theirs[3:7])), theirs))


def test_random_numbers_have_their_distributions_and_follow_the_seed():
    def draw(x):
        return [
            *(torch.rand_like(x), torch.rand(len(x), dtype=torch.float16), x.clone().uniform_(-1, 3)),
            *(torch.randn_like(x), torch.randn(len(x)), x.clone().normal_(2, 3)),
            *(torch.randint(5, x.shape), torch.randint_like(x, -3, 0), torch.bernoulli(x)),
            nn.functional.rrelu(-x, training=True),
        ]

    compiled, x = compile(draw), torch.full([40000], 0.3)
    first, second, eager = (torch.stack([y.float() for y in f(x)]) for f in (compiled, compiled, draw))
    standard = (first - eager.mean(1, keepdim=True)) / eager.std(1, keepdim=True)
    assert_close(torch.std_mean(standard, 1), (torch.ones(10), torch.zeros(10)), rtol=0, atol=0.03)
    assert_close(torch.cat([first, second]).corrcoef(), torch.eye(20), rtol=0, atol=0.03)
    assert first[:2].min() >= 0 and first[:2].max() < 1
    torch.manual_seed(0)
    assert_close(compiled(x)[0], first[0])


def test_other_distributions_are_those_of_eager():
    def draw(x, weights):
        count = len(x)
        return [
            *(torch.normal(x, 2), torch.normal(1, x), torch.normal(1, 2, [count]), x.clone().exponential_(2)),
            *(x.clone().bernoulli_(x), torch.randint_like(x, torch.tensor(7)), torch.randperm(count)),
            *torch.poisson(x * torch.tensor([[5], [34], [1e4]])),
            *torch._standard_gamma(x * torch.tensor([[1], [50]])),
            torch._sample_dirichlet(x[:, None] * torch.arange(1, 4))[:, 1],
            torch.multinomial(weights.expand(count, -1), 1)[:, 0],
            torch.multinomial(weights[:5].expand(count, -1), 3)[:, 2],
            torch.multinomial(weights, count, replacement=True),
        ]

    compiled, x, weights = compile(draw), torch.full([20000], 0.3), torch.arange(80.0) % 7
    ours, theirs = (torch.stack([y.float() for y in f(x, weights)]) for f in (compiled, draw))
    for got, want in zip(ours.sort().values, theirs.sort().values, strict=True):  # Kolmogorov and Smirnov's test.
        assert (torch.searchsorted(got, want) - torch.searchsorted(want, want)).abs().max() < 0.02 * len(x)
    assert ours[6].unique().numel() == len(x) and weights[ours[-3:].long()].min() > 0
    seeded = [(torch.manual_seed(1), compiled(x, weights))[1] for _ in range(2)]
    assert_close(*seeded, rtol=0, atol=0)
    for wrong in (weights * 0, weights - 1, weights / 0):
        with pytest.raises(RuntimeError, match="multinomial"):
            compiled(x, wrong)


def test_searching_many_edges():
    def function(edges, x):
        return torch.searchsorted(edges, x), torch.bucketize(x, edges[1], right=True)

    compiled = compile(function)
    for count in (128, 300, 511):
        edges, x = torch.randint(99, (2, count)).sort().values, torch.randint(-3, 103, (2, 200))
        assert_close(compiled(edges, x), function(edges, x))


def test_integer_arguments_of_any_size():
    def function(x, n):
        return x + n, x * 0.5 * n, x < n, x.new_full((2,), n // 3), x[n % 5] + 0, x[n:] + 1, x[:n] + 1, x.roll(n)

    compiled, x = compile(function, dynamic=True), torch.arange(6)
    for n in (3, 2**40 + 1, -(2**62)):
        assert_close(compiled(x, n), function(x, n))


def test_unsupported_operators_are_listed_with_a_way_around_them():
    def lacking(x):
        return x.lgamma() + x.digamma()

    place, x = f"at {__file__}:{lacking.__code__.co_firstlineno + 1}", torch.ones(3)
    listing = rf"aten.lgamma.default {place}\s+aten.digamma.default {place}\s+Fix: .*@torch.compiler.disable"
    with pytest.raises(Exception, match=listing):
        torch.compile(lambda x: lacking(x + 1) * 2, backend="rlxc")(x)
    lacking = torch.compiler.disable(lacking)
    assert_close(torch.compile(lambda x: lacking(x + 1) * 2, backend="rlxc")(x), lacking(x + 1) * 2)
    with pytest.raises(Exception, match=r"aten.nonzero.default.*\s+Fix: "):
        compile(lambda x: x.nonzero() + 1)(torch.ones(3))
    with pytest.raises(Exception, match=r"aten._local_scalar_dense.default.*\s+Fix: "):
        compile(lambda x: x + x.long().sum().item())(torch.ones(3))


def test_options_choose_the_target():
    module, x = nn.Linear(8, 8), torch.randn(2, 8)
    with pytest.warns(RuntimeWarning, match="cannot run on cuda"):
        assert_close(compile(module, options={"target": "cuda"})(x), module(x))
    with pytest.raises(Exception, match="no option speed"):
        compile(lambda x: x + 1, options={"speed": 11})(x)
