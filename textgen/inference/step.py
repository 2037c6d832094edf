"""A step: the network reads one more token of several texts. The equations are in `models/cells.py`."""

import weakref
from typing import Protocol

import numpy as np
import torch
from numpy.typing import NDArray

from textgen.fast.step import fast_steps
from textgen.messages import TextgenError
from textgen.models import hardware
from textgen.models.network import Network
from textgen.models.state import from_parts, parts_of
from textgen.settings import Sampling

Array = NDArray[np.float32]


class Step(Protocol):
    batches: bool  # whether a text gets the very same logits alone and among others

    def __call__(self, ids: list[int], state: list[Array]) -> tuple[Array, list[Array]]:
        """The state is a flat list of parts, each [texts, ...]. Returns the logits and the next state."""


class PlainStep:
    batches = False

    def __init__(self, network: Network) -> None:
        self.network = weakref.proxy(network)  # so that a cache of steps does not keep it alive
        self.layout = network.zero_state(1)

    @torch.no_grad()
    def __call__(self, ids: list[int], state: list[Array]) -> tuple[Array, list[Array]]:
        logits, after = self.network(
            torch.tensor([ids]), from_parts(map(torch.from_numpy, state), self.layout)
        )
        return logits[0].numpy(), [part.numpy() for part in parts_of(after)]


class Steps:
    """The steps for a network as it is now: the fast ones if they stand for it, or else the plain one."""

    def __init__(self, network: Network, plain: bool = False, threads: int = 0) -> None:
        self.plain = plain
        self.fast = fast_steps(network, threads or hardware.cores(), plain)
        self.exact: Step = self.fast.exact if self.fast else PlainStep(network)

    def for_sampling(self, settings: Sampling) -> Step:
        # Top-k and top-p cut at an edge that rounding could move, so they use exact logits.
        uncut = settings.top_k == 0 and settings.top_p == 1
        return self.fast.for_temperature(settings.temperature) if self.fast and uncut else self.exact


def overflowed() -> TextgenError:
    return TextgenError("This model's numbers overflow. Train it again with a lower rate.")
