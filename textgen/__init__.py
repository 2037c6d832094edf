"""Train, sample and score RNN, LSTM and GRU language models. See docs/python.md."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from textgen.api import beam, export, generate, perplexity, stream, trace, train
    from textgen.data.corpus import Text, load_corpus
    from textgen.messages import TextgenError
    from textgen.models.catalog import load
    from textgen.plots import plot
    from textgen.ui.server import launch

__all__ = [
    "Text", "TextgenError", "beam", "export", "generate", "launch", "load", "load_corpus", "perplexity",
    "plot", "stream", "trace", "train",
]  # fmt: skip
_HOMES = {
    "Text": "data.corpus",
    "load_corpus": "data.corpus",
    "TextgenError": "messages",
    "load": "models.catalog",
    "plot": "plots",
    "launch": "ui.server",
}


def __getattr__(name: str) -> Any:
    """Import on first use, so that `textgen --help` and `textgen corpus` do not wait for torch."""
    if name not in __all__:
        raise AttributeError(f"module 'textgen' has no attribute {name!r}")
    return getattr(importlib.import_module(f"textgen.{_HOMES.get(name, 'api')}"), name)
