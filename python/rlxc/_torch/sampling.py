"""Random operators, as decompositions that end in uniform numbers and Bernoulli trials."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from rlxc._torch.builder import Size
from rlxc._torch.decompositions import search_sorted, widen
from rlxc._torch.table import OperatorTable

SAMPLERS = OperatorTable()
samples = SAMPLERS.register

# A graph cannot try until it succeeds, so it makes enough attempts that all fail less than once in a billion.
ATTEMPTS = 16
MOST_ARRIVALS = 40  # Likewise for a Poisson process whose rate is below SMALL_RATE.
SMALL_RATE = 10


def uniforms(shape: Sequence[Size], device: torch.device | None) -> Tensor:
    return torch.rand(shape, dtype=torch.float32, device=device)


def exponentials(shape: Sequence[Size], device: torch.device) -> Tensor:
    """None is 0, and a second draw fills the gaps between small ones, which decide a race of many."""
    fine = uniforms(shape, device) + (uniforms(shape, device) + 2**-25) * 2**-24
    return -(-fine.clamp(max=1 - 2**-24)).log1p()


@samples("native_dropout")
def dropout(x: Tensor, chance: float, is_training: bool | None) -> tuple[Tensor, Tensor]:
    chance = 0 if is_training is False else chance
    kept = torch.ops.aten.bernoulli.p(x, 1 - chance).bool()
    return x * kept * (0 if chance == 1 else 1 / (1 - chance)), kept


@samples("bernoulli.default", "bernoulli.Tensor")
def bernoulli(x: Tensor, chances: Tensor | None = None, generator: None = None) -> Tensor:
    return uniforms(x.shape, x.device) < (x if chances is None else chances)


@samples("uniform")
def uniform(x: Tensor, low: float = 0, high: float = 1, generator: None = None) -> Tensor:
    return torch.rand_like(x) * (high - low) + low


@samples("rrelu_with_noise_functional")
def random_relu(
    x: Tensor, noise: Tensor, low: float = 1 / 8, high: float = 1 / 3, training: bool = False, generator: None = None
) -> tuple[Tensor, Tensor]:
    slopes = torch.where(x > 0, 1, uniform(x, low, high) if training else torch.full_like(x, (low + high) / 2))
    return x * slopes, slopes


@samples("randn")
def normals(shape: Sequence[Size], device: torch.device | None = None, **placement: Any) -> Tensor:
    """By the Box-Muller transform."""
    radius = (-2 * (1 - uniforms(shape, device)).log()).sqrt()
    return radius * (torch.rand_like(radius) * (2 * math.pi)).cos()


@samples("normal")
def normal(mean: Tensor | float, std: Tensor | float = 1, shape: Any = None, **placement: Any) -> Tensor:
    if tensors := [x for x in (mean, std) if isinstance(x, Tensor)]:
        shape, placement = torch.broadcast_shapes(*(x.shape for x in tensors)), {"device": tensors[0].device}
    return normals(shape, **placement) * std + mean


samples("randn_like")(lambda x, **placement: normals(x.shape, x.device))
samples("normal_functional")(lambda x, mean=0, std=1, generator=None: normal(mean, std, x.shape, device=x.device))
samples("exponential")(lambda x, rate=1, generator=None: exponentials(x.shape, x.device) / rate)


@samples("randperm")
def permutation(count: Size, device: torch.device | None = None, **placement: Any) -> Tensor:
    return torch.randint(2**62, [count], device=device).argsort()


@samples("multinomial")
def multinomial(weights: Tensor, count: Size, replacement: bool = False, generator: None = None) -> Tensor:
    if replacement and count > 1:
        # Sums in parallel may step back by a rounding, or forward where a weight is 0.
        ends = torch.where(weights > 0, widen(weights).cumsum(-1), 0).cummax(-1).values
        return search_sorted(ends, (1 - uniforms([*weights.shape[:-1], count], weights.device)) * ends[..., -1:])
    # Each weight is the rate of a clock, and the first to ring are drawn.
    speeds = widen(weights) / exponentials(weights.shape, weights.device)
    return speeds.argmax(-1, keepdim=True) if count == 1 else speeds.topk(count).indices


def first_accepted(candidates: Tensor, is_accepted: Tensor) -> Tensor:
    """Along the first axis."""
    return candidates.gather(0, is_accepted.int().argmax(0, keepdim=True))[0]


def log_gammas(shapes: Tensor) -> Tensor:
    """The logarithms of gamma variates, by Marsaglia and Tsang's method for the next shape up, which is at least 1."""
    tries, d = [ATTEMPTS, *shapes.shape], shapes.float() + 2 / 3
    x = normals(tries, shapes.device)
    step = x / (9 * d).sqrt()
    log_cube = 3 * step.log1p()
    is_accepted = (step > -1) & (exponentials(tries, x.device) > d * (log_cube.expm1() - log_cube) - x * x / 2)
    return d.log() + first_accepted(log_cube, is_accepted) - exponentials(shapes.shape, x.device) / shapes


@samples("_standard_gamma")
def gamma(shapes: Tensor, generator: None = None) -> Tensor:
    return log_gammas(shapes).exp().clamp(min=torch.finfo(shapes.dtype).tiny)


@samples("_sample_dirichlet")
def dirichlet(shapes: Tensor, generator: None = None) -> Tensor:
    limits = torch.finfo(shapes.dtype)
    return log_gammas(shapes).softmax(-1).to(shapes.dtype).clamp(limits.tiny, 1 - limits.eps / 2)


@samples("poisson")
def poisson(rates: Tensor, generator: None = None) -> Tensor:
    """A small rate counts arrivals. The others take Hörmann's transformed rejection, with Stirling's series."""
    rates, tries = rates.float(), [ATTEMPTS, *rates.shape]
    arrivals = (exponentials([MOST_ARRIVALS, *rates.shape], rates.device).cumsum(0) < rates).sum(0)
    b = 0.931 + 2.53 * rates.sqrt()
    a, u = 0.02483 * b - 0.059, uniforms(tries, rates.device) - 0.5
    margin = 0.5 - u.abs()
    k = ((2 * a / margin + b) * u + rates + 0.43).floor()
    log_chance = k - rates - k * ((k - rates) / rates).log1p() - (2 * math.pi * k).log() / 2 - 1 / (12 * k + 0.4 / k)
    log_hat = ((1.1239 + 1.1328 / (b - 3.4)) / (a / margin.square() + b)).log()
    is_accepted = (k >= 0) & (log_hat - exponentials(tries, rates.device) <= torch.where(k == 0, -rates, log_chance))
    return torch.where(rates < SMALL_RATE, arrivals, first_accepted(k, is_accepted))
