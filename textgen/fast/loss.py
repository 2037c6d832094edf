"""The training loss without all the logits at once: in chunks, and over a sample of a large vocabulary."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from textgen.data.batches import Batch
from textgen.data.vocabulary import PAD
from textgen.fast import trial
from textgen.fast.arithmetic import BF16_TOLERANCE, linear
from textgen.fast.network import FastNetwork, candidates
from textgen.models.dropout import Dropout
from textgen.models.hardware import seeded
from textgen.models.network import Network
from textgen.models.state import State, parts_of

Loss = Callable[[Network, Batch, State, Dropout], tuple[Tensor, State]]
LONGEST_TRIAL = 33  # time steps
_CHUNK = 1 << 22  # logits held at once, unless that is under 256 rows


@dataclass(frozen=True)
class FastLoss:
    """Stands for `training.step.next_token_loss`."""

    fast: FastNetwork
    sampled: "SampledSoftmax | None" = None

    def __call__(
        self, network: Network, batch: Batch, state: State, dropout: Dropout
    ) -> tuple[Tensor, State]:
        features, state = self.fast.features(batch.inputs, state, dropout)
        features, targets = features[-len(batch.targets) :].flatten(0, 1), batch.targets.flatten()
        layer = (features, network.output.weight, network.output.bias, targets, targets != PAD)
        return self.sampled.loss(*layer) if self.sampled else cross_entropy(*layer)[0], state


def fast_loss(network: Network, plain_loss: Loss, dtype: torch.dtype, window: int) -> FastLoss | None:
    """A fast loss that gives the plain one's value, state and gradients, if there is one."""
    ids, state = trial.trial_input(network, steps=1 + min(window, LONGEST_TRIAL))
    batch, weights = (
        Batch(ids[:-1], ids[1:], ids[0] < 0),
        [w for w in network.parameters() if w.requires_grad],
    )

    @torch.enable_grad()
    def results(compute: Loss) -> list[Tensor]:
        with seeded(0):  # a cell may have an nn.Dropout of its own
            loss, after = compute(network, batch, state, trial.TrialDropout(0.1, 0.2))
        gradients = torch.autograd.grad(loss, weights, materialize_grads=True, allow_unused=True)
        return [loss, *parts_of(after), *(gradient.to_dense() for gradient in gradients)]

    expected = results(plain_loss)
    for fast in candidates(network):
        exact, rounded = FastLoss(fast), FastLoss(replace(fast, dtype=dtype))
        if trial.agrees(partial(results, exact), expected):
            close = dtype != fast.dtype and trial.agrees(partial(results, rounded), expected, BF16_TOLERANCE)
            return rounded if close else exact
    return None


def cross_entropy(
    features: Tensor, weight: Tensor, bias: Tensor, targets: Tensor, counted: Tensor
) -> tuple[Tensor, Tensor]:
    """The mean loss over the `counted` rows, and the probability of each row's target."""
    shares = counted / counted.sum().clamp(min=1)
    return _OutputLoss.apply(features, weight.to(features.dtype), bias, targets[:, None], shares)


class _OutputLoss(torch.autograd.Function):
    """The logits' gradient is softmax minus one-hot, so each chunk is used up as it is made."""

    @staticmethod
    def forward(
        ctx: Any, features: Tensor, weight: Tensor, bias: Tensor, targets: Tensor, shares: Tensor
    ) -> tuple[Tensor, Tensor]:
        dtype = features.dtype
        rows = max(256, (_CHUNK << 5 * features.is_cuda) // len(weight))
        rights, d_features, d_weight, d_bias = [], [], 0, 0
        for x, target, share in zip(*(t.split(rows) for t in (features, targets, shares)), strict=True):
            error = linear(x, weight, bias.to(dtype)).softmax(-1)  # [rows, vocabulary]
            right = error.gather(1, target).to(share.dtype)
            rights.append(right[:, 0])
            error.scatter_(1, target, (right - 1).to(dtype))
            share = share.to(dtype)[:, None]
            d_features.append(linear(error, weight.T).mul_(share))
            d_weight += (error.T @ (x * share)).to(bias.dtype)
            d_bias += (share.T @ error)[0].to(bias.dtype)
        ctx.gradients = torch.cat(d_features), d_weight, d_bias
        ctx.mark_non_differentiable(right := torch.cat(rights).clamp(min=1e-37))
        return -right.log() @ shares, right

    @staticmethod
    def backward(ctx: Any, *incoming: Tensor) -> tuple[Tensor | None, ...]:
        return *(gradient.mul_(incoming[0]) for gradient in ctx.gradients), None, None


class SampledSoftmax:
    """Trains each step on the batch's targets and a draw of other tokens that favours common ones.

    Taking from each logit the log of its chance of being drawn makes the part stand in for the whole.
    Jean et al. (2015), "On using very large target vocabulary for neural machine translation".
    """

    def __init__(self, counts: Tensor, negatives: int, generator: torch.Generator, sparse: bool) -> None:
        self.negatives, self.generator, self.sparse = negatives, generator, sparse
        self.log_miss = torch.log1p(-counts / (counts.sum() + 1))  # of not being one given target
        self.appeal = (counts + 1.0) ** 0.75

    def loss(
        self, features: Tensor, weight: Tensor, bias: Tensor, targets: Tensor, counted: Tensor
    ) -> Tensor:
        """Its value estimates the loss under the whole softmax. Its gradient is the sample's."""
        chosen, chance = self.draw(targets)
        places = torch.empty(len(weight), dtype=torch.long).index_copy_(0, chosen, torch.arange(len(chosen)))
        weight, bias = F.embedding(chosen, weight, sparse=self.sparse), bias[chosen] - chance.log()
        loss, right = cross_entropy(features, weight, bias, places[targets], counted)
        # A row's own target was sure to be drawn, so for the estimate its correction is undone.
        own = right * chance[places[targets]]
        losses = -(own / (1 - right + own)).clamp(min=1e-37).log()
        return loss - loss.detach() + (losses * counted).sum() / counted.sum().clamp(min=1)

    def draw(self, targets: Tensor) -> tuple[Tensor, Tensor]:
        """The tokens drawn, and the chance that each had."""
        waits = torch.rand(len(self.appeal), generator=self.generator) / self.appeal
        waits[targets] = -1
        # Sizes come in steps of 128, because oneDNN compiles a kernel for each one.
        size = min((int((waits < 0).sum()) + self.negatives + 127) // 128 * 128, len(waits))
        cut, chosen = waits.topk(size, largest=False, sorted=False)
        drawn = (self.appeal[chosen] * cut.max()).clamp(0, 1) if size < len(waits) else torch.ones(size)
        return chosen, 1 - (1 - drawn) * (self.log_miss[chosen] * len(targets)).exp()
