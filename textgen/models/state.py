"""A network's state: for each layer h, or a tuple that starts with h. Every part is [batch, ...]."""

from collections.abc import Callable, Iterable

from torch import Tensor

LayerState = Tensor | tuple[Tensor, ...]
State = list[LayerState]


def parts_of(state: State) -> list[Tensor]:
    """All the tensors of a state, in one flat list."""
    return [part for layer in state for part in (layer if isinstance(layer, tuple) else (layer,))]


def from_parts(parts: Iterable[Tensor], like: State) -> State:
    """The reverse of `parts_of`."""
    parts = iter(parts)
    return [tuple(next(parts) for _ in layer) if isinstance(layer, tuple) else next(parts) for layer in like]


def map_state(function: Callable[..., Tensor], *states: State) -> State:
    """Apply a function to each part of a state, or to the matching parts of several."""
    return from_parts(map(function, *map(parts_of, states)), states[0])
