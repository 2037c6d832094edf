"""Look inside a model as it reads, with forward hooks on the plain cells."""

import copy
from collections import defaultdict
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn

from textgen.data.vocabulary import BOS, EOS, Ids
from textgen.inference.prompt import tokens_of
from textgen.inference.step import Array, overflowed
from textgen.messages import TextgenError
from textgen.models.cells import LSTM
from textgen.models.checkpoint import Model
from textgen.models.network import Network
from textgen.models.state import LayerState, State, parts_of

Trace = dict[str, Tensor]  # by symbol: [tokens, layers, hidden]
LONGEST_TOKEN = 50  # characters; it only bounds how much of a long text is split


@dataclass(frozen=True)
class Passage:
    """A text as a model splits it."""

    tokens: list[str]  # as they were typed, even if the model does not know them
    ids: Ids
    is_cut: bool  # whether the text goes on


def passage(model: Model, text: str, most: int | None = None) -> Passage:
    """The tokens of a text, or its first `most`."""
    start = text if most is None else text[: most * LONGEST_TOKEN]
    if not (tokens := tokens_of(model, start)):
        raise TextgenError("There is nothing to trace. Give a text with some words in it.")
    kept = tokens[:most]
    return Passage(kept, model.vocabulary.encode(kept), len(kept) < len(tokens) or len(start) < len(text))


def twin(network: Network) -> Network:
    """A network with the very same weights, whose hooks disturb nobody who is using the original."""
    return copy.deepcopy(network, {id(weight): weight for weight in network.parameters()})


def state_symbols(network: Network) -> list[str]:
    return ["h", "c"] if issubclass(network.cell, LSTM) else ["h", "state2", "state3", "state4"]


def state_vectors(network: Network, state: LayerState) -> dict[str, Tensor]:
    """The parts of one layer's state that have a number for each unit, by symbol: [batch, hidden]."""
    parts = zip(state_symbols(network), parts_of([state]), strict=False)
    return {symbol: part for symbol, part in parts if part.shape[1:] == (network.shape.hidden,)}


def trace(model: Model, text: str) -> Trace:
    """Each vector in the cells as each token is read, by its symbol: [tokens, layers, hidden]."""
    return {symbol: each[1:] for symbol, each in trace_ids(model.network, passage(model, text).ids).items()}


@torch.no_grad()
def trace_ids(network: Network, ids: Ids) -> Trace:
    """The same, with one more row at the start: the step that reads <bos>.

    A cell of one's own shows its state, and whatever it passes through an `nn.Identity`.
    """
    network, hidden = twin(network), network.shape.hidden
    seen: dict[str, list[list[Tensor]]] = defaultdict(lambda: [[] for _ in network.recurrent])

    def keep(layer: int, symbols: list[str], _: nn.Module, __: object, output: LayerState) -> None:
        for symbol, vector in zip(symbols, parts_of([output]), strict=False):
            if vector.shape == (1, hidden):
                seen[symbol][layer].append(vector[0].clone())

    for layer, cell in enumerate(network.recurrent):
        for name, child in cell.named_children():
            if isinstance(child, nn.Identity) and name not in state_symbols(network):
                child.register_forward_hook(partial(keep, layer, [name]))
        cell.register_forward_hook(partial(keep, layer, state_symbols(network)))
    network.recurrent(network.embed(torch.tensor([BOS, *ids.tolist()])[:, None]), network.zero_state(1))
    return {
        symbol: torch.stack(list(map(torch.stack, layers)), dim=1)
        for symbol, layers in seen.items()
        if all(len(steps) == len(ids) + 1 for steps in layers)
    }


@torch.no_grad()
def draw(network: Network, last: Tensor, state: State, random: torch.Generator) -> tuple[Tensor, State]:
    """Read one token of each text, and draw the next at temperature 1. last: [texts]."""
    logits, state = network(last[None], state)
    ends = logits[0, :, EOS:].softmax(-1).cumsum(-1)  # <unk>, <pad> and <bos> are never drawn
    if not ends[:, -1].isfinite().all():
        raise overflowed()
    points = torch.rand(len(last), 1, generator=random) * ends[:, -1:]
    return EOS + torch.searchsorted(ends, points)[:, 0], state


@torch.enable_grad()
def input_gradients(network: Network, inputs: Tensor, targets: Tensor) -> Array:
    """The size of the gradient of each row's last prediction with respect to each of its inputs.

    inputs: [time, rows]; targets: [rows]. Returns [time, rows].
    """
    x = network.embed(inputs).detach().requires_grad_()
    h, _ = network.recurrent(x, network.zero_state(len(targets)))
    loss = nn.functional.cross_entropy(network.output(network.projection(h[-1])), targets, reduction="sum")
    return torch.autograd.grad(loss, x)[0].double().norm(dim=-1).float().numpy()


def memory(model: Model, ids: Ids) -> Array:
    """How much each earlier token bears on the prediction of the last one."""
    text = torch.tensor([BOS, *ids.tolist()])
    return input_gradients(model.network, text[:-1, None], text[-1:])[1:, 0]
