"""torch.compile(backend="rlxc") on whole modules. The back end runs all of a graph or refuses it."""

import copy
import gc
import weakref

import pytest
import torch
import torchvision
import transformers
from rlxc._torch import weights
from torch import nn
from torch.testing import assert_close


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

    def counting(self, *arguments):
        original(self, *arguments)
        counts.append(len(self.names))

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
    assert_close(compile(module)(image), module(image), rtol=0, atol=1e-4)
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


@pytest.mark.parametrize(
    "change",
    [
        lambda module: module.weight[77, 33].add_(1),
        lambda module: module.weight.data.mul_(2),
        lambda module: module.bias.detach().numpy().put(70, 5),
        lambda module: setattr(module.weight, "data", module.weight * 2),
        lambda module: setattr(module, "weight", nn.Parameter(module.weight * 2)),
        lambda module: module.load_state_dict(nn.Linear(200, 100).state_dict()),
    ],
)
def test_weights_are_packed_once_and_again_when_they_change(change, compilations):
    module, x = nn.Linear(200, 100), torch.randn(3, 200)
    compiled = compile(module)
    for _ in range(2):
        assert_close(compiled(x), module(x))
    assert compilations == [2]
    change(module)
    for _ in range(2):
        assert_close(compiled(x), module(x))
    assert compilations == [2, 2]


def test_modules_of_one_class_keep_their_own_weights_and_free_them(compilations):
    modules, x = [nn.Linear(4, 4) for _ in range(3)], torch.randn(2, 4)
    call = compile(lambda module, x: module(x))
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


def test_what_keeps_changing_is_no_longer_packed(compilations):
    module, x = nn.Linear(4, 4), torch.randn(2, 4)
    compiled = compile(module)
    for _ in range(6):
        assert_close(compiled(x), module(x))
        module.weight += 1
    assert compilations == [2, 2, 2, 1]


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


def test_unsupported_operators_are_listed_by_name():
    with pytest.raises(Exception, match=r"aten.lgamma.default\s+aten.rand_like.default\s+Fix: "):
        compile(lambda x: x.lgamma() + torch.rand_like(x))(torch.ones(3))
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
