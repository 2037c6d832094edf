"""A network's forward pass, a whole window at a time, with the output layer left to the caller."""

from collections.abc import Iterator
from dataclasses import dataclass
from weakref import WeakKeyDictionary

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from textgen.fast import trial
from textgen.fast.arithmetic import linear
from textgen.fast.layers import run_layer
from textgen.models.cells import BUILT_IN
from textgen.models.dropout import NO_DROPOUT, Dropout
from textgen.models.network import Network
from textgen.models.state import State, map_state, parts_of

STRETCH, ROWS, BLOCK = 1024, 32, 64  # tokens, stretches and tokens: see `_side_by_side`
FEWEST_ROWS, ROUNDS = 8, 4
LOGITS = 1 << 21  # held at once; a GPU takes 32 times as many
_WEIGHTS = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")


@dataclass(frozen=True)
class FastNetwork:
    """If not `fused`, the recurrent layers are the plain ones, and only what surrounds them is fast."""

    network: Network
    fused: bool
    dtype: torch.dtype = torch.float32

    def features(
        self, ids: Tensor, state: State | None = None, dropout: Dropout = NO_DROPOUT
    ) -> tuple[Tensor, State]:
        """What the output layer reads: [time, batch, width]."""
        network, projection, dtype = self.network, self.network.projection, self.dtype
        x, state = network.embed(ids), state or network.zero_state(ids.shape[1])
        dropped = dropout.weights(network.recurrent)
        if self.fused:
            x, state = x.to(dtype), map_state(lambda part: part.to(dtype), state)
            for layer, cell in enumerate(network.recurrent):
                weights = [dropped.get(f"{layer}.{name}", getattr(cell, name)).to(dtype) for name in _WEIGHTS]
                x, state[layer] = run_layer(network.name, dropout(x), state[layer], weights)
            state = map_state(Tensor.float, state)
        else:
            x, state = torch.func.functional_call(network.recurrent, dropped, (x, state, dropout))
        x = dropout(x.to(dtype))
        return F.linear(x, projection.weight.to(dtype)) if isinstance(projection, nn.Linear) else x, state

    def logits_at(self, ids: Tensor, wanted: Tensor) -> Iterator[Tensor]:
        """The logits at the `wanted` places of ids, [time, batch], a few rows at a time."""
        weight, bias = (each.detach().to(self.dtype) for each in self.network.output.parameters())
        done = 0
        for features, _ in self.read(ids):
            chosen = features[wanted[done : (done := done + len(features))]]
            for rows in (
                chosen.split(max(64, (LOGITS << 5 * ids.is_cuda) // len(weight))) if len(chosen) else ()
            ):
                yield linear(rows, weight, bias)

    def read(self, ids: Tensor) -> Iterator[tuple[Tensor, State]]:
        """Read ids of any length, [time, batch]. Yields each part's features, and the state after it."""
        state, start = self.network.zero_state(ids.shape[1]), 0
        parallel = ids.is_cpu and ids.shape[1] == 1
        while start < len(ids):
            rows = min(ROWS, (len(ids) - start) // STRETCH) if parallel else 0
            with torch.no_grad():
                if rows >= FEWEST_ROWS:
                    stretches = ids[start : start + rows * STRETCH].view(rows, -1).T
                    features, state = self._side_by_side(stretches, state)
                    parallel = len(features) == stretches.numel()
                else:
                    features, state = self.features(ids[start : start + STRETCH], state)
            yield features, state
            start += len(features)

    def _side_by_side(self, ids: Tensor, state: State) -> tuple[Tensor, State]:
        """Read consecutive stretches of one text, ids[:, 0], ids[:, 1] and so on, as one batch.

        All but the first start from a guess. They are then read again, each from the state in which
        the one before it ended, until they rejoin their earlier path: a network forgets. If it does
        not, only the stretches known to be right are returned, which is one for each round.
        """
        features: dict[int, Tensor] = {}
        after: dict[int, State] = {}
        ends = self.network.zero_state(ids.shape[1])

        def first(rows: int) -> tuple[Tensor, State]:
            in_line = torch.cat(list(features.values()))[:, :rows].transpose(0, 1).flatten(0, 1)
            return in_line[:, None], map_state(lambda part: part[rows - 1 : rows], ends)

        for _ in range(ROUNDS):
            current = map_state(lambda start, end: torch.cat([start, end[:-1]]), state, ends)
            for i, block in enumerate(ids.split(BLOCK)):
                features[i], current = self.features(block, current)
                if i in after and all(map(_same, parts_of(current), parts_of(after[i]))):
                    return first(ids.shape[1])
                after[i] = current
            ends = current
        return first(ROUNDS)


def _same(one: Tensor, other: Tensor) -> bool:
    return torch.allclose(one, other, rtol=1e-5, atol=1e-5)


def candidates(network: Network) -> list[FastNetwork]:
    """The fastest first."""
    return [
        FastNetwork(network, fused)
        for fused in (True, False)
        if network.cell in BUILT_IN.values() or not fused
    ]


_fused: WeakKeyDictionary[Network, trial.Code] = WeakKeyDictionary()  # as it was when it passed


@torch.no_grad()
def fast_network(network: Network, plain: bool = False) -> FastNetwork | None:
    """A fast network that stands for this one as it is now, if there is one."""
    if not trial.allowed(network, plain):
        return None
    if (code := trial.Code(network)).is_like(_fused.get(network)):
        return FastNetwork(network, fused=True)
    ids, state = trial.trial_input(network, trial.STEPS)
    logits, after = network(ids, state)

    def results(fast: FastNetwork) -> list[Tensor]:
        features, after = fast.features(ids, state)
        return [F.linear(features, network.output.weight, network.output.bias), *parts_of(after)]

    for fast in candidates(network):
        if trial.agrees(lambda: results(fast), [logits, *parts_of(after)]):  # noqa: B023
            if fast.fused:
                _fused[network] = code
            return fast
    return None
