"""What the Inside tab shows before anything is typed."""

import json
from typing import NamedTuple

import numpy as np

from textgen.data.vocabulary import EOS
from textgen.inference.embedding import FIRST
from textgen.inference.interventions import outcome
from textgen.models.checkpoint import Model
from textgen.ui.words import STATIC

# For each shipped set: a text for each view, in which "|" follows the token that the view opens on;
# the `pattern` whose unit is shown first; and some `words` to look up.
EXAMPLES: dict[str, dict[str, str]] = json.loads((STATIC / "inside-examples.json").read_bytes())


class Example(NamedTuple):
    text: str
    start: str  # as far as the token to open on


def example_for(models: str, view: str) -> Example | None:
    if text := EXAMPLES.get(models, {}).get(view):
        return Example(text.replace("|", ""), text.partition("|")[0] if "|" in text else "")
    return None


def own_example(model: Model, length: int) -> str:
    """A text that the model writes, the same each time."""
    ids = outcome(model, np.array([EOS], np.int32), length=length).sample
    text = "".join(model.tokenizer.spaced(map(model.vocabulary.spell, ids))).strip()
    return text or "".join(model.tokenizer.spaced(model.vocabulary.tokens[FIRST:][:length]))
