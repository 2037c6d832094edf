"""A trained model, and the one file that holds all of it. The format is in docs/checkpoints.md."""

import json
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor, nn

from textgen.data.tokenizer import END, Tokenizer
from textgen.data.vocabulary import MARKERS, Vocabulary
from textgen.messages import TextgenError
from textgen.models.cells import BUILT_IN
from textgen.models.hardware import seeded
from textgen.models.network import Network
from textgen.models.own import Cells, known_cells
from textgen.models.sizes import weight_shapes
from textgen.settings import Reading, Shape
from textgen.storage import write_atomically

FORMAT = 2
_DAMAGE = (
    safetensors.SafetensorError, TextgenError,
    ValueError, LookupError, TypeError, AttributeError, RuntimeError,
)  # fmt: skip


@dataclass(eq=False)
class Model:
    """A network on the CPU, in fp32, with what is needed to use it and to account for it."""

    network: Network
    tokenizer: Tokenizer
    vocabulary: Vocabulary
    record: dict[str, Any] = field(default_factory=dict)  # settings, history, results, provenance
    name: str = ""

    @classmethod
    def of(
        cls, cell: type[nn.Module], shape: Shape, weights: dict[str, Tensor], tokenizer: Tokenizer,
        vocabulary: Vocabulary, record: dict[str, Any], name: str,
    ) -> "Model":  # fmt: skip
        """A model with a copy of these weights."""
        with seeded(0):  # so as not to disturb the draws of a network that is being made for training
            network = Network(cell, len(vocabulary), shape)
        network.load_state_dict(weights)
        return cls(network.requires_grad_(False).eval(), tokenizer, vocabulary, record, name)

    def with_cell(self, cell: type[nn.Module]) -> "Model":
        """These weights in another class, as when a notebook has defined it again."""
        shape, weights = self.network.shape, self.network.state_dict()
        if weight_shapes(cell, len(self.vocabulary), shape) != {
            k: tuple(w.shape) for k, w in weights.items()
        }:
            raise misfit(self.name, cell)
        return Model.of(cell, shape, weights, self.tokenizer, self.vocabulary, self.record, self.name)

    @property
    def cell(self) -> str:
        return self.network.name

    def __repr__(self) -> str:
        return f"<Model {self.name}: {self.network.cell.__name__}, {self.network.sizes.total:,} parameters>"

    def to_bytes(self, half: bool = False) -> bytes:
        header = {
            "format": FORMAT,
            "cell": self.cell,
            "class": self.network.cell.__name__,
            "shape": asdict(self.network.shape),
            "tokenizer": asdict(self.tokenizer),
            "vocabulary": self.vocabulary.tokens,
            "record": self.record,
        }
        weights = self.network.state_dict()
        return pack(
            {name: w.half() if half and w.is_floating_point() else w for name, w in weights.items()}, header
        )

    def save(self, path: str | Path, half: bool = False) -> None:
        write_atomically(Path(path), self.to_bytes(half))


def pack(tensors: dict[str, Tensor], header: dict[str, Any]) -> bytes:
    metadata = {"textgen": json.dumps(header, separators=(",", ":"), allow_nan=False)}
    return safetensors.torch.save({k: t.detach().cpu().contiguous() for k, t in tensors.items()}, metadata)


@contextmanager
def opened(path: Path) -> Iterator[tuple[Any, dict[str, Any]]]:
    """A safetensors file and its header. Whatever goes wrong in the block is blamed on the file."""
    try:
        with safetensors.safe_open(path, "pt", backend="pread") as file:
            header = json.loads(file.metadata()["textgen"], parse_constant=lambda _: None)
            if header["format"] <= FORMAT:
                yield file, header
                return
    except OSError as error:
        raise TextgenError("Could not read {name}: {reason}.", name=path.name, reason=error) from error
    except _DAMAGE as error:
        raise damaged(path) from error
    raise TextgenError("{name} was saved by a newer textgen. Upgrade to open it.", name=path.name)


def damaged(path: Path) -> TextgenError:
    return TextgenError(
        "{name} is damaged, or is not a textgen checkpoint. Download or train it again.", name=path.name
    )


def misfit(model: str, cell: type[nn.Module]) -> TextgenError:
    return TextgenError(
        "The weights in {file} do not fit the class {name} as it is now. Train it again, or undo "
        "the change to its parameters.", file=model, name=cell.__name__,
    )  # fmt: skip


def class_named(name: str, cells: Cells, path: Path) -> type[nn.Module]:
    """A file only names its cell. The class is never imported from it."""
    if found := known_cells(cells).get(name.lower()):
        return found
    raise TextgenError(
        "{file} needs the cell class {name:.60}. Supply it with --cell FILE.py:{name:.60}, or in Python "
        "with cells=[{name:.60}] in textgen.load or textgen.train.", file=path.name, name=name,
    )  # fmt: skip


def loaded_size(path: Path) -> int:
    """The bytes that a checkpoint's weights would take, found without loading them."""
    with opened(path) as (file, _):
        return 4 * sum(map(math.prod, _shapes_in(file).values()))


def load_model(path: Path, name: str = "", cells: Cells = ()) -> Model:
    """The header must describe exactly the tensors in the file, so it cannot ask for more memory."""
    with opened(path) as (file, header):
        shape, tokenizer, vocabulary = _read_header(header)
        class_name, shapes = header.get("class", header["cell"]), _shapes_in(file)
        last_layer = shapes["projection.weight" if shape.tie else "output.weight"]
        if not class_name.isidentifier() or last_layer[1] != shape.hidden:
            raise ValueError("the header does not match the tensors")
    cell = class_named(class_name, cells, path)
    if shapes != (expected := weight_shapes(cell, len(vocabulary), shape)):
        edited = cell not in BUILT_IN.values() or shapes.keys() != expected.keys()
        raise misfit(path.name, cell) if edited else damaged(path)
    with opened(path) as (file, _):
        weights = {key: file.get_tensor(key) for key in shapes}
        kinds_fit = cell not in BUILT_IN.values() or all(w.is_floating_point() for w in weights.values())
        if not (kinds_fit and all(w.sum(dtype=torch.float32).isfinite() for w in weights.values())):
            raise ValueError("a weight is not a number")
    return Model.of(cell, shape, weights, tokenizer, vocabulary, header["record"], name or str(path))


def _shapes_in(file: Any) -> dict[str, tuple[int, ...]]:
    return {name: tuple(file.get_slice(name).get_shape()) for name in file.offset_keys()}


def _read_header(header: dict[str, Any]) -> tuple[Shape, Tokenizer, Vocabulary]:
    tokens, tokenizer, shape = (
        header["vocabulary"],
        Tokenizer(**header["tokenizer"]),
        Shape(**header["shape"]),
    )
    reading = Reading(
        tokens=tokenizer.kind, lines=tokenizer.documents, lower=tokenizer.lower, clean=tokenizer.clean
    )
    words = tokens[len(MARKERS) :]
    if (
        None in (reading.tokens, *vars(shape).values())
        or tuple(tokens[: len(MARKERS)]) != MARKERS
        or not 0 < len(set(words)) == len(words)
        or not all(word.encode() and END not in word for word in words)
        or not isinstance(header["record"], dict)
    ):
        raise ValueError("the header is not well formed")
    return shape, tokenizer, Vocabulary(words)
