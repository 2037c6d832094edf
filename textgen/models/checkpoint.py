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
from torch import Tensor

from textgen.data.tokenizer import END, Tokenizer
from textgen.data.vocabulary import MARKERS, Vocabulary
from textgen.messages import TextgenError
from textgen.models.network import Network, weight_shapes
from textgen.settings import CELLS, Reading, Shape, one_of
from textgen.storage import write_atomically

FORMAT = 1
_DAMAGE = (
    safetensors.SafetensorError, TextgenError,
    ValueError, KeyError, TypeError, AttributeError, RuntimeError,
)  # fmt: skip


@dataclass(eq=False)
class Model:
    """A network on the CPU, in fp32, with what is needed to use it and to account for it."""

    network: Network
    tokenizer: Tokenizer
    vocabulary: Vocabulary
    record: dict[str, Any] = field(default_factory=dict)  # settings, history, results, provenance
    name: str = ""

    @property
    def cell(self) -> str:
        return self.network.cell

    def to_bytes(self, half: bool = False) -> bytes:
        header = {
            "format": FORMAT,
            "cell": self.cell,
            "shape": asdict(self.network.shape),
            "tokenizer": asdict(self.tokenizer),
            "vocabulary": self.vocabulary.tokens,
            "record": self.record,
        }
        weights = self.network.state_dict()
        return pack({name: w.half() if half else w for name, w in weights.items()}, header)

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


def loaded_size(path: Path) -> int:
    """The bytes that a checkpoint's weights would take, found without loading them."""
    with opened(path) as (file, header):
        return 4 * sum(map(math.prod, _checked_shapes(file, header).values()))


def load_model(path: Path, name: str = "") -> Model:
    with opened(path) as (file, header):
        weights = {key: file.get_tensor(key) for key in _checked_shapes(file, header)}
    if not all(w.dtype in (torch.float16, torch.float32) and w.isfinite().all() for w in weights.values()):
        raise damaged(path)
    vocabulary = Vocabulary(header["vocabulary"][len(MARKERS) :])
    network = Network(header["cell"], len(vocabulary), Shape(**header["shape"]))
    network.load_state_dict(weights)
    tokenizer = Tokenizer(**header["tokenizer"])
    return Model(network.requires_grad_(False), tokenizer, vocabulary, header["record"], name or str(path))


def _checked_shapes(file: Any, header: dict[str, Any]) -> dict[str, tuple[int, ...]]:
    """The header must describe exactly the tensors in the file, so it cannot ask for more memory."""
    shapes = {name: tuple(file.get_slice(name).get_shape()) for name in file.offset_keys()}
    tokens, tokenizer = header["vocabulary"], Tokenizer(**header["tokenizer"])
    Reading(tokenizer.kind, tokenizer.documents, tokenizer.lower, tokenizer.clean)
    words = tokens[len(MARKERS) :]
    if (
        tuple(tokens[: len(MARKERS)]) != MARKERS
        or not 0 < len(set(words)) == len(words)
        or not all(word.encode() and END not in word for word in words)
        or not isinstance(header["record"], dict)
        or shapes
        != weight_shapes(one_of("cell", header["cell"], CELLS), len(tokens), Shape(**header["shape"]))
    ):
        raise ValueError("the header does not match the tensors")
    return shapes
