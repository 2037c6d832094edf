"""Everything that goes into one layer's cell and comes out of it, token by token."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from textgen.data.vocabulary import BOS, Ids
from textgen.inference.inside import state_vectors, trace_ids
from textgen.inference.step import Array, overflowed
from textgen.models.cells import GRU, LSTM, RNN, Cell, cell_name
from textgen.models.network import Network

# For each built-in cell: torch's own, and the symbols of its blocks of weights, in order.
TEXTBOOK = {RNN: (nn.RNNCell, "h"), LSTM: (nn.LSTMCell, "ifgo"), GRU: (nn.GRUCell, "rzn")}
GUESSES = 7


class Prediction(NamedTuple):
    ids: list[int]  # the likeliest next tokens
    chances: list[float]
    true_chance: float | None  # of the token that does come next


@dataclass(frozen=True)
class Wires:
    """Row 0 of each vector is the step that reads <bos>.

    `vectors` has the trace's symbols, `x`, and each part of the earlier state, as `h-`. A textbook cell
    also has the terms of its sums: for the gate f, `Wf` is W x and `Uf` is U h, and their biases are
    `af` and `bf`.
    """

    vectors: dict[str, Array]  # [1 + tokens, size]
    states: list[str]  # the symbols of the state's parts
    inner: list[str]  # and of the gates and candidates
    textbook: str | None  # "rnn", "lstm" or "gru", if the cell does just what torch's own does
    predictions: list[Prediction]

    def is_gate(self, symbol: str) -> bool:
        if self.textbook or symbol not in self.inner:
            return symbol in self.inner and symbol not in "gn"
        return bool(self.vectors[symbol].min() >= 0 and self.vectors[symbol].max() <= 1)

    def liveliest(self) -> int:
        """The unit whose h and gates vary most."""
        spreads = [self.vectors[symbol].std(0) for symbol in ("h", *filter(self.is_gate, self.inner))]
        return int(np.prod(spreads, axis=0).argmax())


@torch.no_grad()
def wires_of(network: Network, ids: Ids, layer: int = 0) -> Wires:
    traced = trace_ids(network, ids)
    vectors = {symbol: each[:, layer] for symbol, each in traced.items()}
    start = state_vectors(network, network.zero_state(1)[layer])
    inner = [symbol for symbol in vectors if symbol not in (*start, "x")]
    for symbol, first in start.items():
        vectors[f"{symbol}-"] = torch.cat([first, vectors[symbol][:-1]])
    vectors["x"] = traced["h"][:, layer - 1] if layer else network.embed(torch.tensor([BOS, *ids.tolist()]))
    logits = network.output(network.projection(traced["h"][:, -1]))
    if not all(each.isfinite().all() for each in (logits, *vectors.values())):
        raise overflowed()
    cell = network.recurrent[layer]
    textbook = _textbook(cell, vectors)
    if textbook and isinstance(cell, Cell):
        terms = {"W": vectors["x"] @ cell.weight_ih.T, "U": vectors["h-"] @ cell.weight_hh.T}
        terms |= {"a": cell.bias_ih.expand(len(logits), -1), "b": cell.bias_hh.expand(len(logits), -1)}
        blocks = TEXTBOOK[textbook][1]
        for letter, term in terms.items():
            vectors |= {letter + s: part for s, part in zip(blocks, term.chunk(len(blocks), 1), strict=True)}
    arrays = {symbol: np.array(each.detach().numpy()) for symbol, each in vectors.items()}
    return Wires(
        arrays, list(start), inner, cell_name(textbook) if textbook else None, _predictions(logits, ids)
    )


def _textbook(cell: nn.Module, vectors: dict[str, Tensor]) -> type[Cell] | None:
    """The built-in class of a cell, unless its equations have been edited."""
    for kind, (theirs, blocks) in TEXTBOOK.items():
        if type(cell) is kind and set(blocks) <= vectors.keys():
            x, h = vectors["x"], vectors["h-"]
            reference = theirs(x.shape[1], h.shape[1], device="meta")
            weights = {name: getattr(cell, name) for name, _ in reference.named_parameters()}
            state = (h, vectors["c-"]) if kind is LSTM else h
            after = torch.func.functional_call(reference, weights, (x, state))
            pairs = zip(after, "hc", strict=True) if kind is LSTM else [(after, "h")]
            if all(torch.allclose(part, vectors[symbol], rtol=1e-3, atol=1e-3) for part, symbol in pairs):
                return kind
    return None


def _predictions(logits: Tensor, ids: Ids) -> list[Prediction]:
    chances = logits.softmax(-1)
    best = chances.topk(min(GUESSES, chances.shape[1]))
    true = [*chances[range(len(ids)), ids.tolist()].tolist(), None]
    return list(map(Prediction, best.indices.tolist(), best.values.tolist(), true))
