"""Decide whether a fast path may stand for the plain one.

It may if the user has not turned fast paths off, if no hook is waiting to be called, and if it gives
the plain path's numbers on a short trial. So an edited equation, a hook and a torch release without
one of the private calls used here all have the same effect: the plain path runs.
"""

import logging
import operator
import os
import sys
from collections.abc import Callable, Sequence
from types import FunctionType

import torch
from torch import Tensor, nn

from textgen.models.cells import BUILT_IN, LSTM
from textgen.models.dropout import Dropout
from textgen.models.network import Network
from textgen.models.state import State

TOLERANCE = 1e-4  # of each result's size; rounding in fp32 is a hundred times less
GPU_TOLERANCE = 5e-3  # cuDNN multiplies fp32 numbers with fewer digits
STEPS = 6
_HOOKS = ("forward_hooks", "forward_pre_hooks", "backward_hooks", "backward_pre_hooks")
Results = Sequence[Tensor]


def allowed(module: nn.Module | None = None, plain: bool = False) -> bool:
    if plain or os.environ.get("TEXTGEN_PLAIN", "0") not in ("", "0"):
        return False
    # torch has no public way to ask. If these names change, the plain path runs.
    hooks = [getattr(nn.modules.module, f"_global_{kind}", True) for kind in _HOOKS]
    hooks += [
        getattr(each, f"_{kind}", True) for each in (module.modules() if module else ()) for kind in _HOOKS
    ]
    return not any(hooks)


def agrees(fast: Callable[[], Results], plain: Results, tolerance: float = TOLERANCE) -> bool:
    """Whether `fast` runs, and gives the `plain` results."""
    tolerance = max(tolerance, GPU_TOLERANCE * plain[0].is_cuda)
    try:
        return all(
            ours.shape == theirs.shape
            and (ours.float() - theirs.float()).norm() <= tolerance * theirs.float().norm() + 1e-6
            for ours, theirs in zip(fast(), plain, strict=True)
        )
    except Exception:
        logging.getLogger("textgen").debug("A fast path failed its trial", exc_info=True)
        return False


class Code:
    """The objects that make up a built-in network's code and settings, as they are at one moment.

    While none of them has been replaced, a trial that was passed need not be taken again.
    """

    def __init__(self, network: Network) -> None:
        modules = list(network.modules())
        classes = [each for module in modules for each in type(module).__mro__[:-2]]  # below nn.Module
        spaces = [
            *modules,
            *dict.fromkeys(classes),
            sys.modules[LSTM.__module__],
            sys.modules[Network.__module__],
        ]
        values = [*modules[1:], *classes, *(value for space in spaces for value in vars(space).values())]
        # A notebook's autoreload keeps a function and swaps its code.
        self.objects = [value.__code__ if isinstance(value, FunctionType) else value for value in values]
        self.known = network.cell in BUILT_IN.values()  # a cell of one's own may depend on anything

    def is_like(self, other: "Code | None") -> bool:
        theirs = other.objects if other and self.known else []
        return len(theirs) == len(self.objects) and all(map(operator.is_, theirs, self.objects))


def trial_input(network: Network, steps: int) -> tuple[Tensor, State]:
    """Two rows of ids, and a state. An LSTM's memory is large, to show up an edit such as a clamp."""
    size, state = network.embedding.num_embeddings, network.zero_state(2)
    ids = torch.linspace(3, size - 1, 2 * steps, device=network.device).long().view(steps, 2)
    if network.cell is LSTM:
        h = torch.linspace(-1, 1, 2 * network.shape.hidden, device=network.device).view(2, -1)
        state = [(h, 100 * h**5) for _ in state]
    return ids, state


class TrialDropout(Dropout):
    """Scales instead of drawing, so that two paths agree only if they drop in the same places."""

    def drop(self, x: Tensor, share: float) -> Tensor:
        return x * (1 - share)
