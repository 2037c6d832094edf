"""One token through the network: the textbook equations, in NumPy.

For a single token, calling torch costs more than the arithmetic. Sampling and beam search both
use this step.
"""

from collections.abc import Callable

import numpy as np
import torch

from textgen.inference.products import Array, Exact
from textgen.models.network import Network

Product = Callable[[Array], Array]
_TABLE = 2_000_000  # numbers


def sigmoid(x: Array) -> Array:
    return 0.5 * np.tanh(0.5 * x) + 0.5  # cannot overflow


def rnn(from_input: Array, from_state: Array, state: Array) -> Array:
    """Each cell gets W_ih x + b_ih and W_hh h + b_hh, updates `state` in place and returns its gates."""
    state[0] = np.tanh(from_input + from_state)
    return from_input[:, :0]  # it has none


def lstm(from_input: Array, from_state: Array, state: Array) -> Array:
    size, sums = state.shape[-1], from_input + from_state
    gates = sigmoid(sums)
    admit, keep, show = gates[:, :size], gates[:, size : 2 * size], gates[:, 3 * size :]
    state[1] = keep * state[1] + admit * np.tanh(sums[:, 2 * size : 3 * size])
    state[0] = show * np.tanh(state[1])
    return gates


def gru(from_input: Array, from_state: Array, state: Array) -> Array:
    size = state.shape[-1]
    gates = sigmoid(from_input[:, : 2 * size] + from_state[:, : 2 * size])
    reset, keep = gates[:, :size], gates[:, size:]
    new = np.tanh(from_input[:, 2 * size :] + reset * from_state[:, 2 * size :])
    state[0] = new + keep * (state[0] - new)
    return gates


class Stepper:
    def __init__(self, network: Network) -> None:
        self.cell = {"rnn": rnn, "lstm": lstm, "gru": gru}[network.cell]
        layers = network.layer_weights()
        self.from_input = [Exact(w_ih, b_ih) for w_ih, _, b_ih, _ in layers]
        self.from_state: list[Product] = [Exact(w_hh, b_hh) for _, w_hh, _, b_hh in layers]
        self.projection = Exact(network.projection.weight) if network.shape.tie else None
        self.logits: Product = Exact(*network.output_layer())  # from features: [rows, vocabulary]
        with torch.no_grad():
            self.embedded = network.embed(torch.arange(network.embedding.num_embeddings)).numpy()
        # The first layer's input depends on the token alone, and low ids are the common ones.
        self.tabled = self.from_input[0](self.embedded[: _TABLE // len(layers[0][0])])

    def step(self, ids: list[int], state: Array, log: list[Array] | None = None) -> Array:
        """Advance `state`, [layers, parts, rows, hidden], by one token a row; return the features."""
        if max(ids) < len(self.tabled):
            from_input = self.tabled.take(ids, axis=0)
        else:
            from_input = self.from_input[0](self.embedded.take(ids, axis=0))
        for number, from_state in enumerate(self.from_state):
            if number:
                from_input = self.from_input[number](state[number - 1, 0])
            gates = self.cell(from_input, from_state(state[number, 0]), state[number])
            if log is not None:
                log.append(gates)
        return self.projection(state[-1, 0]) if self.projection else state[-1, 0]
