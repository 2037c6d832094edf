"""A cell with a single gate: Zhou et al. (2016), "Minimal gated unit for recurrent neural networks".

textgen train python-docs --out runs/mgu --cell examples/minimal_gated.py:MGU
"""

import torch
from torch import Tensor, nn


class MGU(nn.Module):
    """A GRU whose reset and update gates are one and the same."""

    def __init__(self, input_size: int, hidden_size: int) -> None:
        super().__init__()
        self.gate = nn.Linear(input_size + hidden_size, hidden_size)
        self.candidate = nn.Linear(input_size + hidden_size, hidden_size)
        self.f, self.n = nn.Identity(), nn.Identity()  # optional: `textgen.trace` shows what passes these

    def forward(self, x: Tensor, h: Tensor) -> Tensor:
        """x: [batch, input_size]. h: [batch, hidden_size]. Returns the next h."""
        f = self.f(torch.sigmoid(self.gate(torch.cat([x, h], dim=1))))  # how much to replace
        n = self.n(torch.tanh(self.candidate(torch.cat([x, f * h], dim=1))))  # and with what
        return (1 - f) * h + f * n
