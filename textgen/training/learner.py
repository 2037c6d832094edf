"""One cell of a race: its network, its optimiser, and the record of how it has done."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from textgen.data.batches import Batch
from textgen.data.vocabulary import PAD
from textgen.inference.scoring import losses_of
from textgen.messages import Message
from textgen.models.network import Network, Noise
from textgen.settings import Learning
from textgen.training.loss import Shortlist, cross_entropy
from textgen.training.optimizer import Optimizer

WARM_UP_STEPS = 10
DECAY = 0.7  # the last share of the budget, over which the rate falls to zero
PATIENCE = 20  # steps above twice the loss of blind guessing, before a cell has diverged


@dataclass
class Standing:
    """How far a cell has come. Plain data, so that it can be stored."""

    steps: int = 0
    tokens: int = 0
    seconds: float = 0.0  # its own compute time
    best_loss: float | None = None
    best_step: int = 0
    halvings: int = 0
    bad_steps: int = 0
    diverged: str = ""  # "not finite" or "too high"
    unplotted: list[list[float]] = field(default_factory=list)  # loss, norm and rate per step
    history: dict[str, dict[str, list[Any]]] = field(default_factory=dict)  # curve, column


class Learner:
    def __init__(
        self, network: Network, settings: Learning, counts: Tensor, dtype: torch.dtype, seed: int
    ) -> None:
        self.network, self.settings, self.dtype = network, settings, dtype
        self.device = network.embedding.weight.device
        self.generator = torch.Generator(self.device).manual_seed(seed)
        self.noise = Noise(self.generator, settings.dropout, settings.weight_drop)
        self.optimizer = Optimizer(network, settings, dtype)
        sampled = settings.negatives and self.device.type == "cpu"  # a GPU would have to wait for it
        self.shortlist = Shortlist(counts, settings.negatives) if sampled else None
        network.embedding.sparse = bool(sampled)
        self.state = network.zero_state(1, dtype)
        self.best = self.weights()
        self.standing = Standing()

    def step(self, batch: Batch, number: int, rate: float) -> Tensor:
        """Learn from one batch. Returns the loss, the gradient's norm and the tokens counted."""
        state = self.state.detach().masked_fill(batch.fresh[:, None], 0)
        features, self.state = self.network(batch.inputs, state, self.noise)  # [time, batch, width]
        features, targets = features[-len(batch.targets) :].flatten(0, 1), batch.targets.flatten()
        (weight, bias), counted = self.network.output_layer(), targets != PAD
        if self.shortlist:
            loss, reported = self.shortlist.loss(features, weight, bias, targets, counted, self.generator)
        else:
            loss = reported = cross_entropy(features, weight, bias, targets, counted)[0]
        loss.backward()
        return torch.stack([reported.detach(), self.optimizer.step(number, rate), counted.sum()])

    def rate(self, number: int, progress: float) -> float:
        settings = self.settings
        share = (progress / settings.slow_start) ** 3 if progress < settings.slow_start else 1
        if settings.schedule == "decay":
            share = min(share, number / WARM_UP_STEPS, (1 - progress) / DECAY)
        return settings.rate * share / 2**self.standing.halvings

    def learn(self, batches: Sequence[Batch], progress: Sequence[float]) -> None:
        """Take a step on each batch. `progress` is the share of the budget spent before each."""
        standing = self.standing
        clock = time.thread_time if self.device.type == "cpu" else time.perf_counter
        started = clock()
        numbers = range(standing.steps + 1, standing.steps + 1 + len(batches))
        rates = list(map(self.rate, numbers, progress))
        with torch.enable_grad():
            results = torch.stack(
                list(map(self.step, batches, numbers, rates))
            ).tolist()  # the only wait for a GPU
        standing.seconds += clock() - started

        too_high = 2 * math.log(self.network.embedding.num_embeddings)
        for (loss, norm, tokens), rate in zip(results, rates, strict=True):
            standing.steps += 1
            standing.tokens += int(tokens)
            standing.bad_steps = standing.bad_steps + 1 if loss > too_high else 0
            if not math.isfinite(loss + norm):
                standing.diverged = "not finite"
                return
            standing.unplotted.append([loss, norm, rate])
            if standing.bad_steps == PATIENCE:
                standing.diverged = "too high"
                return

    @torch.no_grad()
    def loss_on(self, batch: Batch) -> float:
        """The mean loss on a held-out sample, under the full softmax."""
        features, _ = self.network(batch.inputs, self.network.zero_state(len(batch.fresh), self.dtype))
        features = features[-len(batch.targets) :].flatten(0, 1)
        return losses_of(self.network, features, batch.targets.flatten()).mean().item()

    def review(self, loss: float | None) -> None:
        """Keep the weights if their validation loss is the best yet, or if there is none to go by."""
        standing = self.standing
        if loss is None or standing.best_loss is None or loss < standing.best_loss:
            self.best, standing.best_loss, standing.best_step = self.weights(), loss, standing.steps
        elif self.settings.schedule == "plateau":
            standing.halvings += 1

    def plot(self, curve: str, **values: Any) -> dict[str, Any]:
        """Add a point to one of the curves in the history."""
        standing = self.standing
        point = {"step": standing.steps, "tokens": standing.tokens, "seconds": standing.seconds, **values}
        columns = standing.history.get(curve, {})
        # The curve is replaced whole, so another thread never sees half a point.
        standing.history[curve] = {
            column: [*columns.get(column, ()), float(f"{value:.5g}") if isinstance(value, float) else value]
            for column, value in point.items()
        }
        return point

    def history(self) -> dict[str, dict[str, list[Any]]]:
        """The curves as they stand now."""
        return dict(self.standing.history)

    def weights(self) -> dict[str, Tensor]:
        return {name: weight.clone() for name, weight in self.network.state_dict().items()}

    def tensors(self) -> dict[str, Tensor]:
        """With `standing`, everything that the next step depends on."""
        groups = {"now": self.network.state_dict(), "best": self.best, "optimizer": self.optimizer.state}
        named = {f"{group}/{name}": t for group, tensors in groups.items() for name, t in tensors.items()}
        return named | {"state": self.state.detach(), "generator": self.generator.get_state()}

    def restore(self, tensors: dict[str, Tensor], standing: Standing) -> None:
        self.state, self.standing = tensors["state"].to(self.device, self.dtype), standing
        for name, tensor in self.tensors().items():
            if "/" in name:
                tensor.copy_(tensors[name])
        if len(tensors["generator"]) == len(self.generator.get_state()):  # the same kind of device
            self.generator.set_state(tensors["generator"])


def why_diverged(reason: str, step: int) -> Message:
    if reason == "not finite":
        return Message(
            "Diverged at step {step:,}: the loss is not a finite number. Lower the rate.", step=step
        )
    return Message(
        "Diverged at step {step:,}: for 20 steps the loss was over twice that of blind guessing. "
        "Lower the rate.",
        step=step,
    )
