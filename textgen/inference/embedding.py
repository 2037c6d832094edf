"""What the embedding has learnt: which tokens lie near one another, and a flat map of them."""

from typing import NamedTuple

import numpy as np

from textgen.data.vocabulary import MARKERS, UNK
from textgen.inference.prompt import tokens_of
from textgen.inference.step import Array, overflowed
from textgen.messages import TextgenError
from textgen.models.checkpoint import Model

FIRST = len(MARKERS)  # the id of the commonest token
MAP_TOKENS = 300
MAP_PERPLEXITY = 12  # about how many neighbours of each token the map tries to keep near it
MAP_STEPS, EARLY_STEPS = 300, 80


class Neighbour(NamedTuple):
    id: int
    token: str
    cosine: float  # of the angle between the two rows: 1 if they point the same way


def token_id(model: Model, typed: str) -> int:
    """The id of one token as it is typed or shown. To a subword model "Monday" means " Monday"."""
    spelt = typed.translate({ord("␣"): " ", ord("↵"): "\n", ord("⇥"): "\t"})
    word = spelt.strip() or spelt
    forms = [spelt, word, word.capitalize(), word.lower()]
    if model.tokenizer.kind == "subword" and "␣" not in typed:
        forms = [each for form in forms for each in (" " + form, form)]
    if len(tokens := tokens_of(model, word)) == 1:
        forms += tokens
    for found in model.vocabulary.encode(forms).tolist():
        if found != UNK:
            return int(found)
    raise TextgenError(
        "{text!r:.40} is not one of this model's tokens. Try a commoner or shorter one.", text=word
    )


def directions(model: Model, count: int | None = None) -> Array:
    """The embedding's rows for the commonest tokens, without the markers, each scaled to length 1."""
    rows = model.network.embedding.weight.detach().numpy()[FIRST:][:count]
    if not np.isfinite(rows).all():
        raise overflowed()
    return rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(1e-12)


def neighbours(model: Model, token: str | int, count: int = 10) -> list[Neighbour]:
    """The tokens whose rows point most nearly the same way as this one's, nearest first."""
    own = token_id(model, token) if isinstance(token, str) else token
    row = model.network.embedding.weight[own].detach().numpy()
    cosines = directions(model) @ row / max(float(np.linalg.norm(row)), 1e-12)
    ranked = (FIRST + np.argsort(-cosines, kind="stable")[: count + 1]).tolist()
    return [Neighbour(i, model.vocabulary.tokens[i], float(cosines[i - FIRST])) for i in ranked if i != own][
        :count
    ]


def token_map(model: Model, count: int = MAP_TOKENS) -> Array:
    """A place from 0 to 1 for each of the commonest tokens: [tokens, 2]. Row 0 is the token `FIRST`.

    This is t-SNE (van der Maaten and Hinton, 2008). Near tokens are alike; long distances mean little.
    """
    rows = directions(model, count)
    if min(rows.shape) < 3:
        return np.linspace([0, 0], [1, 1], len(rows), dtype=np.float32)
    wanted = _affinities(1 - rows @ rows.T)
    # Start from the two principal components, so that the map is the same each time.
    places = 1e-3 * np.linalg.svd(rows - rows.mean(0), full_matrices=False)[0][:, :2]
    velocity = np.zeros_like(places)
    for step in range(MAP_STEPS):
        x, y = places.T
        nearness = 1 / (1 + (x[:, None] - x) ** 2 + (y[:, None] - y) ** 2)
        np.fill_diagonal(nearness, 0)
        exaggeration = 4 if step < EARLY_STEPS else 1  # lets clusters form first
        pull = (exaggeration * wanted - nearness / nearness.sum()) * nearness
        gradient = 4 * (pull.sum(1, keepdims=True) * places - pull @ places)
        velocity = 0.8 * velocity - len(rows) / 4 * gradient
        places += velocity
    return (places - places.min(0)) / np.ptp(places, axis=0).clip(1e-12)


def _affinities(distances: Array) -> Array:
    """How likely each pair is to be picked as neighbours. Each row's spread is found by bisection."""
    np.fill_diagonal(distances, np.inf)
    distances -= distances.min(1, keepdims=True)
    entropy = np.log(min(MAP_PERPLEXITY, len(distances) / 3))
    low, high = np.full((2, len(distances), 1), [[[-5]], [[12]]], np.float32)  # ln of the sharpness
    for _ in range(20):
        middle = (low + high) / 2
        chances = np.exp(-np.exp(middle) * distances) + 1e-12
        chances /= chances.sum(1, keepdims=True)
        too_wide = -(chances * np.log(chances)).sum(1, keepdims=True) > entropy
        low, high = np.where(too_wide, middle, low), np.where(too_wide, high, middle)
    return ((chances + chances.T) / (2 * len(chances))).astype(np.float32)
