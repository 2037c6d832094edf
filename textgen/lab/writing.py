"""What the questions that run live share: choosing models for a text, writing, and scoring by id."""

import re

import numpy as np

from textgen.data.tokenizer import CJK
from textgen.data.vocabulary import UNK, Ids
from textgen.inference import inside, sampling
from textgen.inference.prompt import tokens_of
from textgen.inference.scoring import perplexity_of, token_losses
from textgen.lab.question import Asked
from textgen.messages import Message, TextgenError
from textgen.models.checkpoint import Model
from textgen.models.network import Network
from textgen.settings import Sampling

SENTENCE = Message("Oil prices fell on Tuesday, but shares in London rose.")
PASSAGE = Message(
    "Shares in the company fell on Monday after it warned that sales in Europe would be weaker than "
    "expected. The firm, which has about 4,000 workers, said it would close two plants next year "
    "and was in talks with unions about the job cuts."
)
OPENING = 3  # the tokens of a text that serve as its prompt


def read(asked: Asked, fewest: int = 1) -> tuple[list[Model], list[str], Ids]:
    """The verse models for Chinese and the news models for anything else, and the text's tokens."""
    models = asked.load("tang-poems" if re.search(f"[{CJK}]", asked.value) else "ag-news")
    tokens = tokens_of(models[0], asked.value.strip())
    if len(tokens) < fewest:
        raise TextgenError("Type a text of {count} tokens or more.", count=fewest)
    return models, tokens, models[0].vocabulary.encode(tokens)


def spell(model: Model, tokens: list[str]) -> str:
    return "".join(model.tokenizer.spaced(tokens))


def write(model: Model, tokens: list[str], temperature: float, length: int, seed: int = 0) -> Ids:
    """A text that opens as `tokens` do, and goes on in the model's own words."""
    prompt = spell(model, tokens[:OPENING])
    text = sampling.start(model, prompt, Sampling(temperature, length=length, seed=seed))
    text.advance()
    return np.append(model.vocabulary.encode(tokens[:OPENING]), text.ids).astype(np.int32)


def perplexity(network: Network, ids: Ids, skip: int = OPENING) -> float:
    return perplexity_of(float(token_losses(network, ids)[skip:].mean()))


def repeated_pairs(ids: Ids) -> float:
    return inside.repetition(ids[OPENING:].tolist(), span=2)


def unknown_warning(ids: Ids) -> list[Message]:
    count = int(np.count_nonzero(ids == UNK))
    warning = Message("Unknown tokens in your text: {count}. They distort its perplexity.", count=count)
    return [warning] if count else []
