"""Cut a text into the batches that a race trains on and is checked on."""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from textgen.data.corpus import Corpus
from textgen.data.splits import FEWEST_TOKENS, shuffle_documents
from textgen.data.vocabulary import BOS, EOS, PAD, UNK, Ids
from textgen.settings import Course

RESTARTS = 0.02  # the share of a running text's windows that begin as a new text does
RARE_BREAKS = 0.005  # with fewer line ends per token than this, a text may start anywhere
CUT_SHIFT = 7  # tokens by which the cuts between windows move from one epoch to the next
CHECK_RUN, CHECK_WARM_UP = 256, 64  # a check scores runs of tokens, each after reading some more


class Batch(NamedTuple):
    """`targets` answer the last `len(targets)` inputs; a target of PAD gives no loss."""

    inputs: Tensor  # [time, batch]
    targets: Tensor  # [time or fewer, batch]
    fresh: Tensor  # [batch], true where the row starts from a zero state


class Windows:
    """A corpus's training batches. Each follows from the seed and its step number alone.

    With carried state this is truncated backpropagation through time: the text is cut into one
    stretch for each row, and each step takes the next window of every stretch. Otherwise each epoch
    deals out all the windows, and no state is kept. Documents get a new order in each epoch.
    """

    def __init__(self, corpus: Corpus, course: Course, device: torch.device) -> None:
        self.corpus, self.course, self.device = corpus, course, device
        self.batch, self.window, self.carried = course.batch, course.window, course.order == "carried"
        tiny = len(corpus.train) < FEWEST_TOKENS
        # To learn to recite a tiny running text, the rows must meet <bos> at the start of a window.
        self.unit = self.window if tiny and not corpus.shuffled else 1
        self.text = self._text(corpus.train)
        self.windows = math.ceil(len(self.text) / self.window)
        # A row that goes back to the start of its document needs one more step to cover its stretch.
        self.steps_per_epoch = math.ceil(self.windows / self.batch) + (corpus.shuffled and self.carried)
        self.restart_after = torch.from_numpy(_restart_chances(corpus)).to(device)
        self.hide = None if tiny else _hiding_chances(corpus).to(device)
        self.generator = torch.Generator(device)

    def __call__(self, first_step: int = 0) -> Iterator[Batch]:
        offsets = torch.arange(self.window + 1, device=self.device)[:, None]
        for step in itertools.count(first_step):
            epoch, turn = divmod(step, self.steps_per_epoch)
            if turn == 0 or step == first_step:
                text = self._reshuffled(epoch) if self.corpus.shuffled and epoch else self.text
                starts = self._stretches(text, epoch) if self.carried else self._deal(epoch)
            ids = text[(starts[turn] + offsets) % len(text)].long()  # past its end, the text begins again
            yield self._batch(ids, step, fresh=not self.carried or (self.corpus.shuffled and turn == 0))

    def _text(self, ids: Ids) -> Tensor:
        if self.corpus.shuffled:  # the last document's end marker opens the first
            text = np.roll(ids, 1)
        else:
            padding = [PAD] * (-(len(ids) + 1) % self.unit)
            text = np.concatenate([[BOS], ids, padding], dtype=np.int32, casting="unsafe")
        return torch.from_numpy(text).to(self.device)

    def _reshuffled(self, epoch: int) -> Tensor:
        return self._text(shuffle_documents(self.corpus.train, self._seed(-1 - epoch)))

    def _stretches(self, text: Tensor, epoch: int) -> Tensor:
        """Where each window of this epoch starts: [steps, batch]."""
        rows = torch.arange(self.batch, device=self.device)
        starts = rows * (len(text) // self.unit) // self.batch * self.unit
        if self.corpus.shuffled:  # go back to the start of the document, if that is within a window
            behind = text[starts - torch.arange(min(self.window, len(text)), device=self.device)[:, None]]
            starts = starts - (behind == EOS).int().argmax(0)
        else:
            starts = starts + epoch * self.steps_per_epoch * self.window
        return starts + self.window * torch.arange(self.steps_per_epoch, device=self.device)[:, None]

    def _deal(self, epoch: int) -> Tensor:
        """The same without carried state: every window once, and a few twice to fill the last batch."""
        places = torch.arange(self.steps_per_epoch * self.batch, device=self.device) % self.windows
        if self.course.order == "shuffled":
            places = torch.randperm(self.windows, generator=self._seeded(-1 - epoch), device=self.device)[
                places
            ]
        shift = CUT_SHIFT * epoch % self.window if self.unit == 1 else 0
        return (places * self.window + shift).view(-1, self.batch)

    def _batch(self, ids: Tensor, step: int, fresh: bool) -> Batch:  # ids: [time + 1, batch]
        chance = torch.rand(len(ids) + 1, ids.shape[1], generator=self._seeded(step), device=ids.device)
        restart = chance[0] < self.restart_after[ids[0]]
        if self.hide is not None:
            ids = ids.masked_fill(chance[1:] < self.hide[ids], UNK)
        targets = ids[1:].masked_fill(ids[1:] == BOS, PAD)  # nothing follows the end of the text
        ids[0].masked_fill_(restart, BOS)
        return Batch(ids[:-1], targets[-1:] if self.course.targets == "last" else targets, restart | fresh)

    def _seeded(self, number: int) -> torch.Generator:
        return self.generator.manual_seed(self._seed(number))

    def _seed(self, number: int) -> int:
        return (self.course.seed * 0x9E3779B1 + number) % 2**32


def _restart_chances(corpus: Corpus) -> NDArray[np.float32]:
    """For each token, the chance that a window which opens on it becomes the start of a text.

    Prompts and scored texts begin with <bos> and a zero state, so training must make that familiar.
    A text starts where a line or a document does, or anywhere if those are rare.
    """
    breaks = [EOS, *(i for i, token in enumerate(corpus.vocabulary.tokens) if token.endswith("\n"))]
    share = corpus.counts[breaks].sum() / len(corpus.train)
    chances = np.full(len(corpus.vocabulary), RESTARTS / 4 if share < RARE_BREAKS else 0, np.float32)
    chances[breaks] = RESTARTS / max(share, RESTARTS)
    if corpus.shuffled and corpus.counts[EOS] > RARE_BREAKS * len(corpus.train):
        chances[:], chances[EOS] = 0, 1  # short documents: start only where one does, and always there
    chances[BOS] = 1
    return chances


def _hiding_chances(corpus: Corpus) -> Tensor:
    """For each token, the chance that it is shown as <unk>.

    If the vocabulary holds every training token, those seen only once stand in for the unknown
    ones half of the time. That is how <unk> gets a learnt probability.
    """
    has_stand_ins = not corpus.counts[UNK] and corpus.tokenizer.kind != "subword"
    return torch.from_numpy(corpus.counts == 1) * (0.5 if has_stand_ins else 0.0)


def sample_positions(corpus: Corpus, split: str, tokens: int) -> NDArray[np.int64]:
    """About `tokens` places in a held-out text, as evenly spread runs: [time, rows].

    Each run's warm-up begins where training restarts. From a zero state in the middle of a
    document, a plain RNN may never find its way back.
    """
    ids, span = corpus.held_out[split], CHECK_WARM_UP + CHECK_RUN
    rows = min(tokens // CHECK_RUN, len(ids) // span)
    if rows < 2:
        return np.arange(min(len(ids), 2 * span))[:, None]
    chances = _restart_chances(corpus)[ids[: len(ids) - span]]
    openings = np.append(0, np.flatnonzero(chances) + 1)
    spread = np.linspace(0, len(ids) - span, rows)
    starts = np.unique(openings[openings.searchsorted(spread, "right") - 1])
    return starts + np.arange(CHECK_WARM_UP, span)[:, None]


def sample_batch(ids: Ids, positions: NDArray[np.int64], device: torch.device) -> Batch:
    """The batch that predicts `ids[positions]`."""
    warm_up = min(CHECK_WARM_UP, positions[0, 0])
    text = torch.from_numpy(ids[positions[0] + np.arange(-warm_up, len(positions))[:, None]]).long()
    inputs = torch.cat([torch.full_like(text[:1], BOS), text[:-1]])
    fresh = torch.ones(positions.shape[1], dtype=torch.bool)
    return Batch(inputs.to(device), text[warm_up:].to(device), fresh.to(device))
