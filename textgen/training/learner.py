"""One cell of a race: its network, its optimiser, and the record of how it has done."""

import math
import time
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from typing import Any, cast

import torch
import torch.nn.functional as F
from torch import Tensor

from textgen.data.batches import Batch
from textgen.data.vocabulary import PAD
from textgen.fast import trial
from textgen.fast.adam import fastest_adam
from textgen.fast.arithmetic import fastest_dtype
from textgen.fast.loss import SampledSoftmax, fast_loss
from textgen.inference.scoring import losses_at
from textgen.messages import Message
from textgen.models.dropout import Dropout
from textgen.models.hardware import seeded
from textgen.models.network import Network
from textgen.models.state import from_parts, parts_of
from textgen.settings import Course, Learning
from textgen.training.optimizer import Adam, Optimizer, Soap, adam_update
from textgen.training.records import Divergence, History, Point, extended
from textgen.training.step import next_token_loss, train_step

WARM_UP_STEPS = 10
DECAY = 0.7  # the last share of the budget, over which the rate falls to zero
AVERAGE_FROM, AVERAGE_EVERY = 0.65, 4  # a share of the budget, and steps
PATIENCE = 20  # steps above twice the loss of blind guessing, before a cell has diverged
HALF_MAX = 65_504  # the largest fp16 number; a weight past it could not be stored


@dataclass
class Standing:
    """How far a cell has come. Plain data, so that it can be stored."""

    steps: int = 0
    tokens: int = 0
    seconds: float = 0.0  # its own compute time
    best_loss: float | None = None
    best_step: int = 0
    halvings: int = 0
    averaged: int = 0  # how many sets of weights are in the average
    bad_steps: int = 0
    diverged: Divergence | None = None
    unplotted: list[list[float]] = field(default_factory=list)  # loss, norm and rate per step
    history: History = field(default_factory=dict)


class Learner:
    def __init__(self, network: Network, settings: Learning, course: Course, counts: Tensor) -> None:
        self.network, self.settings, self.device, self.seed = network, settings, network.device, course.seed
        self.generator = torch.Generator(self.device).manual_seed(course.seed)
        self.dropout = Dropout(settings.dropout, settings.weight_drop, self.generator)
        self.state, self.standing, self.best = network.zero_state(1), Standing(), _copy(network.state_dict())
        self.average = _copy(self.best) if settings.schedule == "average" else {}

        adam = fastest_adam(adam_update, self.device) if trial.allowed(plain=course.plain) else adam_update
        self.fast = None
        if trial.allowed(network, course.plain):
            dtype = fastest_dtype(self.device) if course.precision == "auto" else torch.float32
            self.fast = fast_loss(network.train(), next_token_loss, dtype, course.window)
        self.draws = _draws_random_numbers(network.train())
        network.eval().load_state_dict(self.best)  # the trials may have moved a BatchNorm's averages
        if self.fast and settings.negatives:
            sparse = settings.optimizer == "soap"  # SGD and Adam stay as the textbook has them
            self.fast = replace(
                self.fast, sampled=SampledSoftmax(counts, settings.negatives, self.generator, sparse)
            )
        self.dtype = self.fast.fast.dtype if self.fast else torch.float32
        self.optimizer = Optimizer(network, settings)
        if settings.optimizer != "sgd":
            is_soap = settings.optimizer == "soap"
            self.optimizer = (
                Soap(network, settings, adam, self.dtype) if is_soap else Adam(network, settings, adam)
            )

    def rate(self, number: int, progress: float) -> float:
        settings = self.settings
        share = (progress / settings.slow_start) ** 3 if progress < settings.slow_start else 1
        if settings.schedule == "average":  # as "decay", but the rate stops falling where averaging starts
            progress = min(progress, AVERAGE_FROM)
        if settings.schedule in ("decay", "average"):
            share = min(share, number / WARM_UP_STEPS, (1 - progress) / DECAY)
        return settings.rate * share / 2**self.standing.halvings

    @torch.enable_grad()
    def learn(self, batches: Sequence[Batch], progress: Sequence[float]) -> None:
        """Take a step on each batch. `progress` is the share of the budget spent before each."""
        network, standing, results, rates = self.network.train(), self.standing, [], []
        clock = time.thread_time if self.device.type == "cpu" else time.perf_counter
        started = clock()
        fast = self.fast if trial.allowed(network) else None  # a hook may have been added since
        network.embedding.sparse = bool(fast and fast.sampled and fast.sampled.sparse)
        for batch, share in zip(batches, progress, strict=True):
            rates.append(self.rate(self.optimizer.steps + 1, share))
            with seeded(self.seed * 2**20 + self.optimizer.steps) if self.draws else nullcontext():
                loss, norm, self.state = train_step(
                    network, self.optimizer, batch, self.state, self.dropout, rates[-1], self.settings.clip,
                    fast or next_token_loss,
                )  # fmt: skip
            if self.average and self.optimizer.steps % AVERAGE_EVERY == 0:
                self.update_average(share)
            results.append(torch.stack([loss, norm, (batch.targets != PAD).sum()]))
        figures = torch.stack(results).tolist()  # the only wait for a GPU
        standing.seconds += clock() - started
        network.eval()

        too_high = 2 * math.log(network.embedding.num_embeddings)
        for (mean_loss, size, tokens), rate in zip(figures, rates, strict=True):
            standing.steps += 1
            standing.tokens += int(tokens)
            standing.bad_steps = standing.bad_steps + 1 if mean_loss > too_high else 0
            if not math.isfinite(mean_loss + size):
                standing.diverged = "not finite"
                return
            standing.unplotted.append([mean_loss, size, rate])
            if standing.bad_steps == PATIENCE:
                standing.diverged = "too high"
                return

    def update_average(self, progress: float) -> None:
        """The mean of the late weights overfits less than the last ones do: Izmailov et al. (2018)."""
        count = self.standing.averaged = self.standing.averaged + 1 if progress >= AVERAGE_FROM else 0
        for name, weight in self.network.state_dict().items() if count else ():
            mean = self.average[name]
            mean.copy_(mean.lerp(weight, 1 / count) if weight.is_floating_point() else weight)

    def latest(self) -> dict[str, Tensor]:
        """The weights that are checked and kept: the network's own, or their average once there is one."""
        return self.average if self.standing.averaged else self.network.state_dict()

    def warm_up(self, batch: Batch) -> None:
        """Go through a step's arithmetic and change nothing: its first use is slow, on a GPU above all."""
        with torch.enable_grad():
            state = self.network.train().zero_state(len(batch.fresh))
            (self.fast or next_token_loss)(self.network, batch, state, Dropout())[0].backward()
        self.network.eval().zero_grad()

    def loss_on(self, batch: Batch, weights: dict[str, Tensor] | None = None) -> float:
        """The mean loss of the latest or the given weights on a held-out sample, under the full softmax."""
        targets = F.pad(batch.targets, (0, 0, len(batch.inputs) - len(batch.targets), 0), value=PAD)
        fast = self.fast.fast if self.fast and trial.allowed(self.network) else None
        own = _copy(self.network.state_dict())
        self.network.load_state_dict(weights or self.latest())
        try:
            return float(max(losses_at(self.network, batch.inputs, targets, fast), key=len).mean())
        finally:
            self.network.load_state_dict(own)

    def is_sound(self) -> bool:
        """A step can ruin the weights, and the loss shows that only at the next step."""
        ranges = (weight.detach().aminmax() for weight in self.network.parameters())
        return not self.standing.diverged and all(low > -HALF_MAX and high < HALF_MAX for low, high in ranges)

    def review(self, loss: float | None) -> None:
        """Keep the weights if their validation loss is the best yet, or if there is none to go by."""
        standing = self.standing
        if self.would_keep(loss):
            self.best, standing.best_loss, standing.best_step = _copy(self.latest()), loss, standing.steps
        elif self.settings.schedule == "plateau":
            standing.halvings += 1

    def would_keep(self, loss: float | None) -> bool:
        best = self.standing.best_loss
        return not self.standing.bad_steps if loss is None else best is None or loss < best

    def point(self, **values: Any) -> Point:
        standing = self.standing
        return cast(
            Point, {"step": standing.steps, "tokens": standing.tokens, "seconds": standing.seconds, **values}
        )

    def plot(self, curve: str, **values: Any) -> Point:
        """Add a point to a curve. The curve is replaced whole, so another thread never sees half a point."""
        history, point = self.standing.history, self.point(**values)
        history[curve] = extended(history.get(curve, {}), point)
        return point

    def history(self) -> History:
        """The curves as they stand now."""
        return dict(self.standing.history)

    def tensors(self) -> dict[str, Tensor]:
        """With `standing`, everything that the next step depends on."""
        groups = {"now": self.network.state_dict(), "best": self.best, "optimizer": self.optimizer.state}
        groups["average"] = self.average
        named = {f"{group}/{name}": t for group, tensors in groups.items() for name, t in tensors.items()}
        state = {f"state{i}": part.detach().clone() for i, part in enumerate(parts_of(self.state))}
        return named | state | {"generator": self.generator.get_state()}

    def restore(self, tensors: dict[str, Tensor], standing: Standing) -> None:
        parts = (tensors[f"state{i}"].to(self.device) for i in range(len(parts_of(self.state))))
        self.state, self.standing, self.optimizer.steps = (
            from_parts(parts, self.state),
            standing,
            standing.steps,
        )
        for name, tensor in self.tensors().items():
            if "/" in name:
                tensor.copy_(tensors[name])
        if len(tensors["generator"]) == len(self.generator.get_state()):  # the same kind of device
            self.generator.set_state(tensors["generator"])


def _copy(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name: weight.clone() for name, weight in weights.items()}


@torch.no_grad()
def _draws_random_numbers(network: Network) -> bool:
    """Whether the cell uses torch's global generator, as `nn.Dropout` does. Its steps must then be seeded."""
    with seeded(0):
        before = torch.get_rng_state()
        network(torch.full((1, 2), PAD, device=network.device))
        return not torch.equal(before, torch.get_rng_state())


def why_diverged(reason: str, step: int) -> Message:
    if reason == "not finite":
        return Message("Diverged at step {step:,}: its numbers overflowed. Lower the rate.", step=step)
    return Message(
        "Diverged at step {step:,}: the loss was over twice that of blind guessing. Lower the rate.",
        step=step,
    )
