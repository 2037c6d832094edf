"""The counting baselines of runs, worked out one at a time, and once for a class."""

from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
from numpy.typing import NDArray

from textgen.data.corpus import Corpus
from textgen.models.ngram import baseline_losses
from textgen.training.race import Race

KEPT = 100


class Baselines:
    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, "baselines")
        self._known: dict[tuple[str, int, int], dict[str, float]] = {}

    def count(self, race: Race) -> Future[dict[str, float]]:
        """Each baseline's mean loss on the very tokens that the race's plotted checks use."""
        return self._thread.submit(self._count, race.corpus, race.positions.get("valid"))

    def close(self) -> None:
        self._thread.shutdown(wait=False, cancel_futures=True)

    def _count(self, corpus: Corpus, positions: NDArray[np.int64] | None) -> dict[str, float]:
        if positions is None:
            return {}
        key = (corpus.fingerprint, hash(corpus.held_out["valid"].tobytes()), hash(positions.tobytes()))
        if key not in self._known:
            losses = baseline_losses(corpus, "valid", positions)
            means = {name: float(each.mean()) for name, each in losses.items()}
            self._known = dict([*self._known.items(), (key, means)][-KEPT:])
        return self._known[key]
