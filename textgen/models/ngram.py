"""The counting baseline: an interpolated Kneser-Ney n-gram model (Chen and Goodman's modified form).

Training and held-out text are numbered together, one order at a time. An n-gram's number comes
from its first n-1 tokens' number and its last token, so everything is sorting and counting.
"""

import numpy as np
from numpy.typing import NDArray

from textgen.data.corpus import Corpus
from textgen.data.vocabulary import BOS, EOS, Ids

Floats = NDArray[np.float64]
ORDER = 5
MOST_TOKENS = 4_000_000  # counted from a larger corpus; each takes about 100 bytes while it is built


def unigram_losses(counts: NDArray[np.int64], text: Ids) -> Floats:
    """Each token's loss in nats under add-one counts."""
    return -np.log((counts[text] + 1) / (counts.sum() + len(counts)))


def kneser_ney_losses(train: Ids, text: Ids, vocabulary: int, order: int = ORDER) -> Floats:
    """Each token's loss in nats. Context does not reach back past the end of a document."""
    ids = np.concatenate([np.array([BOS]), train, np.array([BOS]), text])
    seen, asked = slice(1, len(train) + 1), slice(len(train) + 2, None)
    probability = np.full(len(text), 1 / vocabulary)
    opens = np.roll((ids == BOS) | (ids == EOS), 1)  # this token is the first of a document
    depth = _depths(opens)[asked]
    contexts, grams = np.zeros_like(ids), ids
    for n in range(1, order + 1):
        if n < order:
            # The context one token longer. At the start of a document there is only <bos>.
            longer_contexts = np.where(opens, 0, np.roll(grams, 1) + 1)
            longer = np.unique(longer_contexts * vocabulary + ids, return_inverse=True)[1]
            # Below the top order, an n-gram counts the different tokens that came before it.
            shorter = np.full(longer.max() + 1, -1)
            shorter[longer[seen]] = grams[seen]
            counts = np.bincount(shorter[shorter >= 0], minlength=grams.max() + 1)
        else:
            counts = np.bincount(grams[seen], minlength=grams.max() + 1)
        context_of = np.zeros(len(counts), int)
        context_of[grams] = contexts
        discounts = _discounts(counts)[np.minimum(counts, 3)]
        total = np.bincount(context_of, counts)[contexts[asked]]
        freed = np.bincount(context_of, discounts)[contexts[asked]]
        mixed = ((counts - discounts)[grams[asked]] + freed * probability) / np.maximum(total, 1)
        # A context cut short by the start of its document is used once, at the top order.
        usable = (total > 0) & (n == order or depth >= n - 1)
        probability = np.where(usable, mixed, probability)
        if n < order:
            contexts, grams = longer_contexts, longer
    return -np.log(probability)


def _depths(opens: NDArray[np.bool_]) -> NDArray[np.int64]:
    """How many tokens of its own document come before each token."""
    places = np.arange(len(opens))
    return places - np.maximum.accumulate(np.where(opens, places, 0))


def _discounts(counts: NDArray[np.int64]) -> Floats:
    """What to take from counts of 0, 1, 2 and 3 or more, estimated from the counts of counts."""
    n = np.bincount(np.minimum(counts, 5), minlength=6)[1:5]
    k = np.arange(1, 4)
    estimate = k - (k + 1) * n[0] / (n[0] + 2 * n[1]) * n[1:] / n[:3] if n.all() else k / 2
    return np.append(0, np.clip(estimate, 0.05, k))


def baseline_losses(
    corpus: Corpus, split: str, positions: NDArray[np.int64] | None = None
) -> dict[str, Floats]:
    """The per-token losses of both baselines on a held-out text, or on runs of it: [time, rows]."""
    text, vocabulary = corpus.held_out[split], len(corpus.vocabulary)
    wanted: NDArray[np.bool_] | slice = slice(None)
    if positions is not None:  # only those runs are read, each after the tokens that are its context
        places = (positions[0] + np.arange(1 - ORDER, len(positions))[:, None]).T
        text = np.where(places < 0, EOS, text[np.maximum(places, 0)]).ravel()
        wanted = (places >= positions[0][:, None]).ravel()
    name = "5-gram" if len(corpus.train) <= MOST_TOKENS else f"5-gram ({MOST_TOKENS // 10**6}M tokens)"
    return {
        "1-gram": unigram_losses(corpus.counts, text)[wanted],
        name: kneser_ney_losses(corpus.train[:MOST_TOKENS], text, vocabulary)[wanted],
    }
