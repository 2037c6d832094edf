"""A cell of one's own: load it from a file, and say plainly what is wrong with it."""

import importlib.util
import inspect
import sys
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from textgen.messages import Message, TextgenError
from textgen.models.cells import BUILT_IN, cell_name
from textgen.models.hardware import seeded

Cells = Iterable[type[nn.Module]]
# All different, so that a shape shows which size went where.
BATCH, INPUT_SIZE, HIDDEN_SIZE = 3, 16, 24


def known_cells(own: Cells = ()) -> dict[str, type[nn.Module]]:
    """The built-in cells and the user's, by name."""
    known: dict[str, type[nn.Module]] = dict(BUILT_IN)
    for cell in own:
        if not (inspect.isclass(cell) and issubclass(cell, nn.Module)):
            raise TextgenError(
                "A cell must be a subclass of nn.Module, not {cell!r:.60}. Pass the class itself, "
                "without calling it.", cell=cell,
            )  # fmt: skip
        if issubclass(cell, nn.RNNBase):
            raise TextgenError(
                "nn.{name} runs over a whole sequence, and a cell takes one step. Use nn.{name}Cell.",
                name=cell.__name__,
            )
        if known.setdefault(cell_name(cell), cell) is not cell:
            raise TextgenError(
                "There is already a cell called {name}. Rename your class.", name=cell.__name__
            )
    return known


def from_file(place: str) -> type[nn.Module]:
    """Run FILE.py, and take the class from `FILE.py:Class`."""
    file, _, name = place.rpartition(":")
    path = Path(file).expanduser()
    spec = importlib.util.spec_from_file_location(f"own_cell_{path.stem}", path)
    if not (spec and spec.loader and path.is_file()):
        raise TextgenError("Give a cell as FILE.py:Class, with a file that exists, not {place}.", place=place)
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except Exception as error:
        raise TextgenError("{name} could not be run: {error}", name=path.name, error=_cause(error)) from error
    if not hasattr(module, name):
        found = [key for key, value in vars(module).items() if inspect.isclass(value)]
        raise TextgenError(
            "{file} has no class {name}. It has: {found}.", file=path.name, name=name, found=", ".join(found)
        )
    check_cell(cell := getattr(module, name))
    return cell


def check_cell(cell: type[nn.Module]) -> None:
    """Try the cell on a few steps of made-up input, forward and backward."""
    known_cells([cell])
    name = cell.__name__
    if cell.forward is nn.Module.forward:
        raise TextgenError("{name} has no method forward(self, x, h). It must return the next h.", name=name)
    with _trying(Message("{name}(input_size, hidden_size) failed", name=name)), seeded(0):
        built = cell(INPUT_SIZE, HIDDEN_SIZE)
    if own := getattr(built, "zero_state", None):
        with _trying(Message("{name}.zero_state(batch) failed", name=name)):
            state = own(BATCH)
        parts = state if isinstance(state, tuple) else (state,)
        in_rows = all(isinstance(part, Tensor) and part.shape[:1] == (BATCH,) for part in parts)
        if not (parts and in_rows and parts[0].shape == (BATCH, HIDDEN_SIZE)):
            raise TextgenError(
                "{name}.zero_state({batch}) gave {got}. It must give a tuple of tensors with the batch as "
                "their first dimension, and the first must be {wanted}, which is [batch, hidden_size].",
                name=name, batch=BATCH, got=_shape(state), wanted=[BATCH, HIDDEN_SIZE],
            )  # fmt: skip
    if any(
        isinstance(value, list | dict) and _holds_weights(value)
        for key, value in vars(built).items()
        if not key.startswith("_")
    ):
        raise TextgenError(
            "{name} keeps layers in a plain list or dict, where they would be neither trained nor saved. "
            "Use nn.ModuleList or nn.ParameterList.", name=name,
        )  # fmt: skip
    x = torch.linspace(-1, 1, BATCH * INPUT_SIZE).view(BATCH, -1).requires_grad_()
    with seeded(0):
        _three_steps(built.train(), x)
        first, again, alone = (_three_steps(built.eval(), rows) for rows in (x, x, x[:1]))
    if not torch.allclose(first, again, atol=1e-5):
        raise TextgenError(
            "{name} gives two results for one input. Keep its memory in the state, not in self, and use "
            "nn.Dropout, which acts in training only.", name=name,
        )  # fmt: skip
    if not torch.allclose(first[:1], alone, atol=1e-4):
        raise TextgenError(
            "{name} mixes the rows of a batch, which are different texts. Give each mean, norm or softmax "
            "dim=-1.", name=name,
        )  # fmt: skip


def _holds_weights(values: list[object] | dict[object, object]) -> bool:
    return any(
        isinstance(each, nn.Module | nn.Parameter)
        for each in (values.values() if isinstance(values, dict) else values)
    )


@torch.enable_grad()
def _three_steps(cell: Any, x: Tensor) -> Tensor:
    """The last h. Each state must have the shapes of the first."""
    state = cell.zero_state(len(x)) if hasattr(cell, "zero_state") else torch.zeros(len(x), HIDDEN_SIZE)
    name, wanted = type(cell).__name__, _shape(state)
    stepping = Message(
        "{name}.forward failed on an x of {x} and a state of {state}", name=name, x=_shape(x), state=wanted
    )
    if not hasattr(cell, "zero_state"):
        stepping = Message("{failure} (for a tuple, add a method zero_state)", failure=stepping)
    with _trying(stepping):
        for _ in range(3):
            state = cell(x, state)
            if _shape(state) != wanted:
                raise TextgenError(
                    "{name}.forward returned {got}, but must return a state like the one it was given: "
                    "{wanted}. To keep more than h, add a method zero_state(self, batch) that returns "
                    "a tuple.", name=name, got=_shape(state), wanted=wanted,
                )  # fmt: skip
        h = state[0] if isinstance(state, tuple) else state
        if cell.training:
            h.sum().backward()
    return h.detach()


@contextmanager
def _trying(what: Message) -> Iterator[None]:
    try:
        yield
    except TextgenError:
        raise
    except Exception as error:
        raise TextgenError("{what}: {error}", what=what, error=_cause(error)) from error


def _cause(error: Exception) -> str:
    """An error, with the last line of the user's own code that led to it."""
    libraries = (str(Path(torch.__file__).parent), __file__, "<frozen")
    frames = [f for f in traceback.extract_tb(error.__traceback__) if not f.filename.startswith(libraries)]
    where = f" [{Path(frames[-1].filename).name}:{frames[-1].lineno}: {frames[-1].line}]" if frames else ""
    return f"{type(error).__name__}: {error}{where}"


def _shape(value: object) -> str:
    if isinstance(value, tuple):
        return f"({', '.join(map(_shape, value))})"
    return str(list(value.shape)) if isinstance(value, Tensor) else type(value).__name__
