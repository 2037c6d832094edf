"""What the live questions share: reading the student's text, writing, and scoring by id."""

from collections.abc import Sequence

import numpy as np

from textgen.data.vocabulary import UNK, Ids
from textgen.inference import generation, texts
from textgen.inference.prompt import tokens_of
from textgen.inference.scoring import perplexity_of, token_losses
from textgen.inference.step import overflowed
from textgen.lab.question import Asked
from textgen.messages import Message, TextgenError
from textgen.models.checkpoint import Model
from textgen.models.network import Network
from textgen.settings import Sampling

STRETCH = 50  # tokens that are written between two ticks


def read(asked: Asked, fewest: int = 1) -> Ids:
    tokens = tokens_of(asked.lead, asked.text.strip())
    if len(tokens) < fewest:
        raise TextgenError("Type a text of {count} tokens or more.", count=fewest)
    return asked.lead.vocabulary.encode(tokens)


def write(asked: Asked, model: Model, settings: Sequence[Sampling]) -> list[Ids]:
    """One text for each of the settings, with no prompt. They are written as one batch."""
    steps, place = asked.steps(model), list(asked.models).index(model)
    written = [generation.start(model, "", each, steps) for each in settings]
    while not all(text.done for text in written):
        asked.tick((place + written[0].tokens / settings[0].length) / len(asked.models))
        generation.advance(written, STRETCH)
    return [np.array(text.ids, np.int32) for text in written]


def spell(model: Model, ids: Ids) -> str:
    return "".join(model.tokenizer.spaced(map(model.vocabulary.spell, ids.tolist())))


def perplexity(network: Network, ids: Ids) -> float:
    if not np.isfinite(loss := token_losses(network, ids).mean()):
        raise overflowed()
    return perplexity_of(float(loss))


def repeat_span(model: Model) -> int:
    """A pair of words or of Chinese characters, or about as many letters."""
    return max(2, texts.span_for(model) // 4)


def repeated(model: Model, ids: Ids) -> float:
    return texts.repetition(list(map(str, ids.tolist())), repeat_span(model))


def unknown_warning(ids: Ids) -> list[Message]:
    count = int(np.count_nonzero(ids == UNK))
    warning = Message("Unknown tokens in your text: {count}. They distort its perplexity.", count=count)
    return [warning] if count else []
