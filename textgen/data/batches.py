"""Cut a text into the batches that a race trains on and is checked on."""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from textgen.data.corpus import Corpus
from textgen.data.splits import FEWEST_TOKENS
from textgen.data.vocabulary import BOS, EOS, PAD, UNK, Ids
from textgen.settings import Course

RESTARTS = 0.02  # the share of windows that begin as a new text does, so that state is familiar
WARM_UP = 24  # tokens that a check reads before it starts to count


class Batch(NamedTuple):
    """`targets` answer the last `len(targets)` inputs; a target of PAD gives no loss."""

    inputs: Tensor  # [time, batch]
    targets: Tensor  # [time or fewer, batch]
    fresh: Tensor  # [batch], true where the row starts from a zero state


class Windows:
    """A corpus's training batches. Each follows from the seed and its step number alone.

    The text is a ring that begins with <bos>. With carried state, the rows are readers spaced
    evenly round it. Otherwise each epoch deals out the ring's windows, and state is not kept.
    """

    def __init__(self, corpus: Corpus, course: Course, device: torch.device) -> None:
        self.course, self.size = course, len(corpus.train)
        self.tiny = self.size < FEWEST_TOKENS
        # In a tiny text the readers must meet <bos> at the start of a window, to learn to recite.
        padding = -(self.size + 1) % course.window if self.tiny else 0
        ring = np.concatenate([[BOS], corpus.train, [PAD] * padding], dtype=np.int32, casting="unsafe")
        self.ring = torch.from_numpy(ring).to(device)
        self.windows = math.ceil(len(ring) / course.window)
        self.steps_per_epoch = math.ceil(self.windows / course.batch)
        self.restart_after = torch.from_numpy(_restart_chances(corpus)).to(device)
        self.hide = None if self.tiny else _hiding_chances(corpus).to(device)
        self.generator = torch.Generator(device)

    def __call__(self, first_step: int = 0) -> Iterator[Batch]:
        course, ring = self.course, self.ring
        rows = torch.arange(course.batch, device=ring.device)
        offsets = torch.arange(course.window + 1, device=ring.device)[:, None]
        unit = course.window if self.tiny else 1
        readers = rows * (len(ring) // unit) // course.batch * unit
        deal = None
        for step in itertools.count(first_step):
            epoch, turn = divmod(step, self.steps_per_epoch)
            if course.order == "carried":
                starts = readers + step * course.window
            else:
                deal = self._deal(epoch) if deal is None or turn == 0 else deal
                starts = deal[(turn * course.batch + rows) % self.windows]
            yield self._batch(ring[(starts + offsets) % len(ring)].long(), step)

    def _deal(self, epoch: int) -> Tensor:
        """Where each window of this epoch starts. The cuts move from one epoch to the next."""
        if self.course.order == "shuffled":
            order = torch.randperm(self.windows, generator=self._seeded(-1 - epoch), device=self.ring.device)
        else:
            order = torch.arange(self.windows, device=self.ring.device)
        return order * self.course.window + (0 if self.tiny else 7 * epoch % self.course.window)

    def _batch(self, ids: Tensor, step: int) -> Batch:  # ids: [time + 1, batch]
        chance = torch.rand(len(ids) + 1, ids.shape[1], generator=self._seeded(step), device=ids.device)
        restart = chance[0] < self.restart_after[ids[0]]
        if self.hide is not None:
            ids = ids.masked_fill(chance[1:] < self.hide[ids], UNK)
        targets = ids[1:].masked_fill(ids[1:] == BOS, PAD)  # nothing follows the end of the text
        ids[0].masked_fill_(restart, BOS)
        fresh = restart if self.course.order == "carried" else torch.ones_like(restart)
        return Batch(ids[:-1], targets[-1:] if self.course.targets == "last" else targets, fresh)

    def _seeded(self, number: int) -> torch.Generator:
        return self.generator.manual_seed((self.course.seed * 0x9E3779B1 + number) % 2**32)


def _restart_chances(corpus: Corpus) -> np.ndarray:
    """For each token, the chance that a window which opens on it becomes the start of a text.

    A text starts where a line or a document does, or anywhere if those are rare.
    """
    breaks = [EOS, *(i for i in corpus.vocabulary.encode(["\n"]) if i != UNK)]
    share = corpus.counts[breaks].sum() / len(corpus.train)
    chances = np.full(len(corpus.vocabulary), RESTARTS / 4 if share < 0.005 else 0, np.float32)
    chances[breaks] = RESTARTS / max(share, RESTARTS)
    chances[BOS] = 1
    return chances


def _hiding_chances(corpus: Corpus) -> Tensor:
    """For each token, the chance that it is shown as <unk>.

    If the vocabulary holds every training token, those seen only once stand in for the unknown
    ones half of the time. That is how <unk> gets a learnt probability.
    """
    seen_once = torch.from_numpy(corpus.counts == 1)
    return seen_once * (0.0 if corpus.counts[UNK] else 0.5)


def sample_positions(size: int, tokens: int) -> np.ndarray:
    """About `tokens` places in a held-out text, as evenly spread runs: [time, rows]."""
    rows = max(1, min(size, tokens) // 64)
    length = min(size, 64 if size > tokens else size // rows)
    return np.linspace(0, size - length, rows).astype(int) + np.arange(length)[:, None]


def sample_batch(ids: Ids, positions: np.ndarray, device: torch.device) -> Batch:
    """The batch that predicts `ids[positions]`, each run after a few tokens of warm-up."""
    read = positions[0] + np.arange(-WARM_UP - 1, len(positions) - 1)[:, None]
    inputs = torch.from_numpy(np.where(read < 0, BOS, ids[np.maximum(read, 0)])).long()
    targets = torch.from_numpy(ids[positions]).long()
    fresh = torch.ones(positions.shape[1], dtype=torch.bool)
    return Batch(inputs.to(device), targets.to(device), fresh.to(device))
