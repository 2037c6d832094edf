"""How large a network is, worked out without building it."""

import math
from dataclasses import dataclass

from torch import nn

from textgen.models.cells import BUILT_IN
from textgen.models.hardware import seeded
from textgen.settings import Shape

Shapes = dict[str, tuple[int, ...]]


@dataclass(frozen=True)
class Sizes:
    recurrent: int  # parameters
    total: int
    multiply_adds: int  # with the weights, to predict one token


def weight_shapes(cell: type[nn.Module], vocabulary: int, shape: Shape) -> Shapes:
    """The tensors of a checkpoint, by their stored names."""
    shapes: Shapes = {"embedding.weight": (vocabulary, shape.embedding), "output.bias": (vocabulary,)}
    for layer in range(shape.layers):
        own = _cell_shapes(cell, shape.hidden if layer else shape.embedding, shape.hidden)
        shapes |= {f"recurrent.{name}_l{layer}": size for name, size in own.items()}
    if shape.tie:
        return shapes | {"projection.weight": (shape.embedding, shape.hidden)}
    return shapes | {"output.weight": (vocabulary, shape.hidden)}


def sizes_of(cell: type[nn.Module], vocabulary: int, shape: Shape) -> Sizes:
    shapes = weight_shapes(cell, vocabulary, shape)
    recurrent = sum(math.prod(size) for name, size in shapes.items() if name.startswith("recurrent"))
    in_matrices = sum(math.prod(size) for size in shapes.values() if len(size) > 1)
    looked_up = 0 if shape.tie else vocabulary * shape.embedding
    return Sizes(recurrent, sum(map(math.prod, shapes.values())), in_matrices - looked_up)


def _cell_shapes(cell: type[nn.Module], inputs: int, hidden: int) -> Shapes:
    # A large built-in cell is not built just to be measured, and then perhaps refused.
    if cell in BUILT_IN.values() and (inputs > 3 or hidden > 2):
        small = _cell_shapes(cell, 3, 2)
        rows = small["bias_hh"][0] // 2 * hidden
        if len(small) == 4:  # nobody has given it more weights
            matrices = {"weight_ih": (rows, inputs), "weight_hh": (rows, hidden)}
            return {**matrices, "bias_ih": (rows,), "bias_hh": (rows,)}
    with seeded(0):
        return {name: tuple(tensor.shape) for name, tensor in cell(inputs, hidden).state_dict().items()}
