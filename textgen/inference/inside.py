"""Look inside a model as it reads, with forward hooks on the plain cells."""

import copy
from collections import defaultdict
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from textgen.data.vocabulary import BOS, Ids
from textgen.inference.prompt import tokens_of
from textgen.inference.step import Array
from textgen.messages import TextgenError
from textgen.models.cells import LSTM
from textgen.models.checkpoint import Model
from textgen.models.network import Network
from textgen.models.state import LayerState, parts_of


def twin(network: Network) -> Network:
    """A network with the very same weights, whose hooks disturb nobody who is using the original."""
    return copy.deepcopy(network, {id(weight): weight for weight in network.parameters()})


def trace(model: Model, text: str) -> dict[str, Tensor]:
    """Each vector in the cells as each token is read, by its symbol: [tokens, layers, hidden]."""
    if not (tokens := tokens_of(model, text)):
        raise TextgenError("There is nothing to trace. Give a text with some words in it.")
    return {
        symbol: each[1:] for symbol, each in trace_ids(model.network, model.vocabulary.encode(tokens)).items()
    }


@torch.no_grad()
def trace_ids(network: Network, ids: Ids) -> dict[str, Tensor]:
    """The same, with one more row at the start: the step that reads <bos>.

    A cell of one's own shows its state, and whatever it passes through an `nn.Identity`.
    """
    network, hidden = twin(network), network.shape.hidden
    seen: dict[str, list[list[Tensor]]] = defaultdict(lambda: [[] for _ in network.recurrent])

    def keep(layer: int, symbols: list[str], _: nn.Module, __: object, output: LayerState) -> None:
        for symbol, vector in zip(symbols, parts_of([output]), strict=False):
            if vector.shape == (1, hidden):
                seen[symbol][layer].append(vector[0].clone())

    state_symbols = ["h", "c"] if issubclass(network.cell, LSTM) else ["h", "state2", "state3", "state4"]
    for layer, cell in enumerate(network.recurrent):
        for name, child in cell.named_children():
            if isinstance(child, nn.Identity) and name not in state_symbols:
                child.register_forward_hook(partial(keep, layer, [name]))
        cell.register_forward_hook(partial(keep, layer, state_symbols))
    network.recurrent(network.embed(torch.tensor([BOS, *ids.tolist()])[:, None]), network.zero_state(1))
    return {
        symbol: torch.stack(list(map(torch.stack, layers)), dim=1)
        for symbol, layers in seen.items()
        if all(len(steps) == len(ids) + 1 for steps in layers)
    }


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
    text = torch.from_numpy(np.append(BOS, ids))
    return input_gradients(model.network, text[:-1, None], text[-1:])[1:, 0]
