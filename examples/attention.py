"""What came after the LSTM: do not squeeze the past into one vector, but keep it and look it up.

This is one Transformer block (Vaswani et al., 2017, "Attention is all you need") that sees its last
32 inputs. Its h never feeds back into it, so it has no recurrence at all.

    textgen train python-docs --out runs/attention --cell examples/attention.py:Attention
"""

import torch
from torch import Tensor, nn

SPAN, HEADS, HEAD_SIZE = 32, 4, 32
State = tuple[Tensor, Tensor, Tensor]


class Attention(nn.Module):
    def __init__(self, input_size: int, hidden_size: int) -> None:
        super().__init__()
        self.hidden_size = hidden_size
        self.query_key_value = nn.Linear(input_size, 3 * HEADS * HEAD_SIZE)
        # Attention is blind to order, so each head learns how much it likes each distance.
        slopes = 2.0 ** -torch.arange(-1.0, HEADS - 1)
        self.distance = nn.Parameter(-slopes[:, None] * torch.arange(SPAN))  # [heads, span]
        self.mix = nn.Linear(input_size + HEADS * HEAD_SIZE, hidden_size)
        self.think = nn.Sequential(
            nn.LayerNorm(hidden_size), nn.Linear(hidden_size, hidden_size), nn.GELU(),
            nn.Linear(hidden_size, hidden_size),
        )  # fmt: skip
        self.norm = nn.LayerNorm(hidden_size)

    def zero_state(self, batch: int) -> State:
        """The output h, and then the keys and the values of the last inputs, newest first."""
        size = (batch, HEADS, SPAN, HEAD_SIZE)
        return torch.zeros(batch, self.hidden_size), torch.zeros(size), torch.zeros(size)

    def forward(self, x: Tensor, state: State) -> State:
        _, keys, values = state
        query, key, value = self.query_key_value(x).view(-1, HEADS, 3, HEAD_SIZE).chunk(3, dim=2)
        keys = torch.cat([key, keys[:, :, :-1]], dim=2)  # [batch, heads, span, head size]
        values = torch.cat([value, values[:, :, :-1]], dim=2)

        scores = (query * keys).sum(dim=-1) / HEAD_SIZE**0.5 + self.distance  # [batch, heads, span]
        weights = scores.softmax(dim=-1)  # where each head looks
        found = (weights[..., None] * values).sum(dim=2).flatten(1)  # [batch, heads * head size]

        h = self.mix(torch.cat([x, found], dim=1))
        return self.norm(h + self.think(h)) / 4, keys, values  # about the size of an LSTM's h
