"""Change something inside a model as it reads, and see what becomes of its predictions."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor, nn

from textgen.data.vocabulary import BOS, Ids
from textgen.inference.inside import draw, twin
from textgen.inference.scoring import perplexity_of
from textgen.inference.step import Array, overflowed
from textgen.messages import TextgenError
from textgen.models.checkpoint import Model
from textgen.models.state import LayerState, State, map_state


@dataclass(frozen=True)
class Hold:
    """Keep a gate at one value: 1 is open and 0 is shut."""

    gate: str
    value: float
    layer: int = 0
    unit: int | None = None  # None for every unit


@dataclass(frozen=True)
class Silence:
    """Keep one unit at zero, in every part of the state."""

    unit: int
    layer: int = 0


@dataclass(frozen=True)
class Wipe:
    """Put every layer's state back to its start, just before the token of this index is read."""

    token: int


Change = Hold | Silence | Wipe


@dataclass(frozen=True)
class Outcome:
    losses: Array  # of each token, in nats
    sample: list[int]

    @property
    def perplexity(self) -> float:
        return perplexity_of(float(self.losses.mean(dtype=float)))


def altered(model: Model, change: Hold | Silence) -> Model:
    """A model with the change in force, to score, generate or trace with. The original is untouched."""
    network, shape = twin(model.network), model.network.shape
    if not (0 <= change.layer < shape.layers and 0 <= (change.unit or 0) < shape.hidden):
        raise TextgenError(
            "This model has layers 0 to {layer} and units 0 to {unit}.",
            layer=shape.layers - 1, unit=shape.hidden - 1,
        )  # fmt: skip
    cell = network.recurrent[change.layer]
    chosen = torch.tensor([change.unit in (None, unit) for unit in range(shape.hidden)])

    def set_to(value: float, vector: Tensor) -> Tensor:
        return vector.masked_fill(chosen, value) if vector.shape[1:] == chosen.shape else vector

    def silenced(_: nn.Module, __: object, state: LayerState) -> LayerState:
        return map_state(lambda part: set_to(0, part), [state])[0]

    if isinstance(change, Silence):
        cell.register_forward_hook(silenced)
    elif isinstance(gate := getattr(cell, change.gate, None), nn.Identity):
        gate.register_forward_hook(lambda _, __, opening: set_to(change.value, opening))
    else:
        raise TextgenError("This cell has no gate called {gate!r:.20}.", gate=change.gate)
    return replace(model, network=network)


@torch.no_grad()
def outcome(
    model: Model, ids: Ids, change: Change | None = None, prompt: int = 0, length: int = 0, seed: int = 0
) -> Outcome:
    """Score a text under a change, and continue its first `prompt` tokens for `length` more."""
    network = altered(model, change).network if isinstance(change, Hold | Silence) else model.network
    inputs = torch.tensor([BOS, *ids.tolist()])[:, None]
    wiped = change.token + 1 if isinstance(change, Wipe) else 0  # its place among the inputs

    def read(count: int) -> tuple[Tensor, State]:
        """The logits after each of the first inputs, and the state that the next one meets."""
        logits, state = [torch.empty(0, 1, len(model.vocabulary))], network.zero_state(1)
        for part in (inputs[: min(wiped, count)], inputs[wiped:count]):
            if len(part):
                some, state = network(part)  # each part starts from the zero state
                logits.append(some)
        return torch.cat(logits)[:, 0], network.zero_state(1) if count == wiped else state

    losses = nn.functional.cross_entropy(read(len(ids))[0], inputs[1:, 0], reduction="none").numpy()
    if not np.isfinite(losses).all():
        raise overflowed()
    last, state, sample = inputs[prompt], read(prompt)[1], []
    random = torch.Generator().manual_seed(seed)
    for _ in range(length):
        last, state = draw(network, last, state, random)
        sample.append(int(last))
    return Outcome(losses, sample)
