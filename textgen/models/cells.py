"""The three recurrent cells. These are the only equations: edit them, and everything follows.

A cell reads one token's vector x and its own earlier state, and returns its next state.
x is [batch, input_size]. h, c and every gate are [batch, hidden_size].

Each gate passes through an `nn.Identity` named after it, as in `f = self.f(...)`. That changes
nothing. It gives a forward hook a place to read the gate, or to replace it.
"""

import torch
from torch import Tensor, nn, sigmoid, tanh
from torch.nn.functional import linear


class Cell(nn.Module):
    """The weights, as `torch.nn` lays them out: one block of rows for each sum that the cell needs."""

    BLOCKS = 1  # how many sums: one for each gate, and one for the candidate

    def __init__(self, input_size: int, hidden_size: int) -> None:
        super().__init__()
        rows, bound = self.BLOCKS * hidden_size, hidden_size**-0.5
        self.hidden_size = hidden_size
        self.weight_ih = nn.Parameter(torch.empty(rows, input_size).uniform_(-bound, bound))
        self.weight_hh = nn.Parameter(torch.empty(rows, hidden_size).uniform_(-bound, bound))
        self.bias_ih = nn.Parameter(torch.empty(rows).uniform_(-bound, bound))
        self.bias_hh = nn.Parameter(torch.empty(rows).uniform_(-bound, bound))

    def from_input(self, x: Tensor) -> Tensor:
        return linear(x, self.weight_ih, self.bias_ih)  # W x + b

    def from_state(self, h: Tensor) -> Tensor:
        return linear(h, self.weight_hh, self.bias_hh)  # U h + b


class RNN(Cell):
    """Elman (1990), "Finding structure in time"."""

    def forward(self, x: Tensor, h: Tensor) -> Tensor:
        return tanh(self.from_input(x) + self.from_state(h))


class LSTM(Cell):
    """Hochreiter and Schmidhuber (1997), with the forget gate of Gers et al. (2000)."""

    BLOCKS = 4

    def __init__(self, input_size: int, hidden_size: int) -> None:
        super().__init__(input_size, hidden_size)
        self.i, self.f, self.g, self.o = nn.Identity(), nn.Identity(), nn.Identity(), nn.Identity()

    def zero_state(self, batch: int) -> tuple[Tensor, Tensor]:
        return torch.zeros(batch, self.hidden_size), torch.zeros(batch, self.hidden_size)

    def forward(self, x: Tensor, state: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        h, c = state
        sum_i, sum_f, sum_g, sum_o = (self.from_input(x) + self.from_state(h)).chunk(4, dim=-1)
        i = self.i(sigmoid(sum_i))  # input gate: how much of the candidate to write
        f = self.f(sigmoid(sum_f))  # forget gate: how much of the old memory to keep
        g = self.g(tanh(sum_g))  # candidate: what could be written
        o = self.o(sigmoid(sum_o))  # output gate: how much of the memory to show
        c = f * c + i * g
        h = o * tanh(c)
        return h, c


class GRU(Cell):
    """Cho et al. (2014). As in `torch.nn.GRU`, the reset gate acts after the product with h."""

    BLOCKS = 3

    def __init__(self, input_size: int, hidden_size: int) -> None:
        super().__init__(input_size, hidden_size)
        self.r, self.z, self.n = nn.Identity(), nn.Identity(), nn.Identity()

    def forward(self, x: Tensor, h: Tensor) -> Tensor:
        x_r, x_z, x_n = self.from_input(x).chunk(3, dim=-1)
        h_r, h_z, h_n = self.from_state(h).chunk(3, dim=-1)
        r = self.r(sigmoid(x_r + h_r))  # reset gate: how much of the old state the candidate sees
        z = self.z(sigmoid(x_z + h_z))  # update gate: how much of the old state to keep
        n = self.n(tanh(x_n + r * h_n))  # candidate: what the state could become
        return z * h + (1 - z) * n


BUILT_IN: dict[str, type[Cell]] = {"rnn": RNN, "lstm": LSTM, "gru": GRU}


def cell_name(cell: type[nn.Module]) -> str:
    return cell.__name__.lower()
