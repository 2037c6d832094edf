"""The language model: embedding, recurrent layers, output layer. One class serves all three cells."""

import math
from dataclasses import dataclass
from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from textgen.models.kernels import run_layer
from textgen.settings import Shape

GATES = {"rnn": 1, "gru": 3, "lstm": 4}  # blocks of weights per layer


@dataclass(frozen=True)
class Noise:
    """Dropout that draws from its own generator. Only training passes one, so only training drops."""

    generator: torch.Generator
    dropout: float
    weight_drop: float

    def drop(self, x: Tensor, share: float) -> Tensor:
        dropped = round(share * 256)
        if not dropped:
            return x
        # One random byte per element: several times cheaper than one random float.
        bits = torch.empty(math.ceil(x.numel() / 8), dtype=torch.int64, device=x.device)
        noise = bits.random_(-(2**63), None, generator=self.generator).view(torch.uint8)
        kept = noise[: x.numel()].view(x.shape).ge_(dropped).to(x.dtype)
        return x * kept * (256 / (256 - dropped))


class Network(nn.Module):
    """Predicts each next token. The state is one tensor: [layers, parts, batch, hidden].

    A tied network reads its outputs against the embedding, through a projection. Its embedding
    rows then grow with the work they do there, so they are normalised on the way in.
    """

    def __init__(self, cell: str, vocabulary: int, shape: Shape) -> None:
        super().__init__()
        self.cell, self.shape = cell, shape
        self.embedding = nn.Embedding.from_pretrained(torch.empty(vocabulary, shape.embedding), False)
        layers = {"rnn": nn.RNN, "lstm": nn.LSTM, "gru": nn.GRU}[cell]
        self.recurrent = layers(shape.embedding, shape.hidden, shape.layers)
        self.output = nn.ParameterDict({"bias": torch.empty(vocabulary)})
        if shape.tie:
            self.projection = nn.Linear(shape.hidden, shape.embedding, bias=False)
        else:
            self.output["weight"] = torch.empty(vocabulary, shape.hidden)

    def forward(self, ids: Tensor, state: Tensor, noise: Noise | None = None) -> tuple[Tensor, Tensor]:
        """ids: [time, batch]. Returns features, [time, batch, width], in the state's precision."""
        return self.read(self.embed(ids).to(state.dtype), state, noise)

    def embed(self, ids: Tensor) -> Tensor:
        x = self.embedding(ids)  # [time, batch, embedding]
        return F.layer_norm(x, x.shape[-1:]) if self.shape.tie else x

    def read(self, x: Tensor, state: Tensor, noise: Noise | None = None) -> tuple[Tensor, Tensor]:
        states = []
        for parameters, layer_state in zip(self.layer_weights(), state, strict=True):
            weights = [parameter.to(x.dtype) for parameter in parameters]
            if noise:
                x = noise.drop(x, noise.dropout)
                weights[1] = noise.drop(weights[1], noise.weight_drop)
            x, layer_state = run_layer(self.cell, x, layer_state, weights)  # [time, batch, hidden]
            states.append(layer_state)
        if noise:
            x = noise.drop(x, noise.dropout)
        if self.shape.tie:
            x = F.linear(x, self.projection.weight.to(x.dtype))  # [time, batch, embedding]
        return x, torch.stack(states)

    def layer_weights(self) -> list[list[Tensor]]:
        """Each layer's w_ih, w_hh, b_ih and b_hh."""
        return cast(list[list[Tensor]], self.recurrent.all_weights)

    def output_layer(self) -> tuple[Tensor, Tensor]:
        """The weight and bias that turn features into logits. Callers apply them in chunks."""
        weight = self.embedding.weight if self.shape.tie else self.output["weight"]
        return weight, self.output["bias"]

    def zero_state(self, batch: int, dtype: torch.dtype = torch.float32) -> Tensor:
        size = (self.shape.layers, 2 if self.cell == "lstm" else 1, batch, self.shape.hidden)
        return self.embedding.weight.new_zeros(size, dtype=dtype)

    @torch.no_grad()
    def initialise(self, counts: Tensor, orthogonal: bool, generator: torch.Generator) -> None:
        """Draw the starting weights. The output bias starts as the unigram model."""
        hidden = self.shape.hidden
        for parameter in self.parameters():
            parameter.uniform_(-(hidden**-0.5), hidden**-0.5, generator=generator)
        self.embedding.weight.normal_(0, 0.05 if self.shape.tie else 1, generator=generator)
        self.output["bias"].copy_(((counts + 0.1) / (counts + 0.1).sum()).log())
        for _, w_hh, _, _ in self.layer_weights() if orthogonal else ():
            for gate in w_hh.split(hidden):
                nn.init.orthogonal_(gate, generator=generator)


def weight_shapes(cell: str, vocabulary: int, shape: Shape) -> dict[str, tuple[int, ...]]:
    """The tensors of a network, worked out without building one."""
    rows, hidden = GATES[cell] * shape.hidden, shape.hidden
    shapes = {"embedding.weight": (vocabulary, shape.embedding), "output.bias": (vocabulary,)}
    for layer in range(shape.layers):
        shapes[f"recurrent.weight_ih_l{layer}"] = (rows, hidden if layer else shape.embedding)
        shapes[f"recurrent.weight_hh_l{layer}"] = (rows, hidden)
        shapes[f"recurrent.bias_ih_l{layer}"] = shapes[f"recurrent.bias_hh_l{layer}"] = (rows,)
    if shape.tie:
        return shapes | {"projection.weight": (shape.embedding, hidden)}
    return shapes | {"output.weight": (vocabulary, hidden)}


def count_parameters(cell: str, vocabulary: int, shape: Shape) -> tuple[int, int]:
    """The recurrent layers' parameters, and all of them."""
    sizes = {name: math.prod(size) for name, size in weight_shapes(cell, vocabulary, shape).items()}
    return sum(n for name, n in sizes.items() if name.startswith("recurrent")), sum(sizes.values())


def multiply_adds(cell: str, vocabulary: int, shape: Shape) -> int:
    """The work of predicting one token."""
    shapes = weight_shapes(cell, vocabulary, shape)
    if not shape.tie:
        del shapes["embedding.weight"]  # looked up, never multiplied
    return sum(math.prod(size) for size in shapes.values() if len(size) == 2)
