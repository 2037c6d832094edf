"""One token through the network: the textbook equations, in NumPy.

For a single token, calling torch costs more than the arithmetic. Sampling and beam search both
use this step. The weights are views of the network's own.
"""

import numpy as np
import torch
from numpy.typing import NDArray

from textgen.models.network import Network

Array = NDArray[np.float32]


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
        with torch.no_grad():
            self.embedded = network.embed(torch.arange(network.embedding.num_embeddings)).numpy()
        self.layers = [[w.detach().numpy() for w in layer] for layer in network.layer_weights()]
        self.projection = network.projection.weight.detach().numpy() if network.shape.tie else None
        self.weight, self.bias = (w.detach().numpy() for w in network.output_layer())

    def step(self, ids: NDArray[np.int64] | list[int], state: Array, log: list[Array] | None = None) -> Array:
        """Advance `state`, [layers, parts, rows, hidden], by one token a row; return the features."""
        x = self.embedded[ids]
        for (w_ih, w_hh, b_ih, b_hh), layer in zip(self.layers, state, strict=True):
            gates = self.cell(x @ w_ih.T + b_ih, layer[0] @ w_hh.T + b_hh, layer)
            if log is not None:
                log.append(gates)
            x = layer[0]
        return x if self.projection is None else x @ self.projection.T

    def logits(self, features: Array) -> Array:
        return features @ self.weight.T + self.bias  # [rows, vocabulary]
