"""Two threads for everything but training: one for quick work, and one for long work."""

import asyncio
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

from textgen.messages import TextgenError
from textgen.models import hardware
from textgen.models.checkpoint import Model
from textgen.models.network import multiply_adds
from textgen.service import limits

T = TypeVar("T")
_PREPARING = 200  # tokens' worth of work, the first time that a model is used


def quick_tokens(models: Iterable[Model]) -> float:
    """How many tokens these models can all read without holding others up."""
    each = sum(multiply_adds(model.cell, len(model.vocabulary), model.network.shape) for model in models)
    return limits.QUICK_WORK / max(1, each)


def is_quick(models: Sequence[Model], text: str = "", tokens: int = 0) -> bool:
    """Whether reading `text`, and then so many more tokens, is quick work."""
    words = all(model.tokenizer.kind != "char" for model in models)
    return _PREPARING + len(text) / (4 if words else 1) + tokens <= quick_tokens(models)


class Workers:
    """Quick work takes turns in small slices, so forty browsers all see text at once."""

    def __init__(self) -> None:
        self._quick = ThreadPoolExecutor(1, "quick", hardware.prepare_thread, (1,))
        self._long = ThreadPoolExecutor(1, "long", hardware.prepare_thread, (hardware.cores(),))
        self._pending: set[Future[Any]] = set()
        self._long_jobs: dict[str, Future[Any]] = {}
        self._lock = threading.Lock()

    async def quick(self, work: Callable[[], T]) -> T:
        future: Future[T] = self._quick.submit(work)
        self._pending.add(future)
        future.add_done_callback(self._pending.discard)
        return await asyncio.wrap_future(future)

    def long(self, owner: str, work: Callable[[], T]) -> Future[T]:
        """Queue work that may take more than a moment. A browser may have one such job."""
        with self._lock:
            self._long_jobs = {name: job for name, job in self._long_jobs.items() if not job.done()}
            if owner in self._long_jobs:
                raise TextgenError("Your last long job is still going. Wait for it to finish.")
            if len(self._long_jobs) >= limits.LONG_JOBS:
                raise TextgenError(
                    "{limit} long jobs are waiting. Try again in a minute.", limit=limits.LONG_JOBS
                )
            future = self._long.submit(work)
            self._long_jobs[owner] = future
            return future

    def ahead_of(self, future: Future[T]) -> int:
        waiting: list[object] = [job for job in self._long_jobs.values() if not job.done()]
        return waiting.index(future) if future in waiting else 0

    def give_way(self) -> None:
        """Pause the caller, for a second at most, while a crowd is waiting for quick work."""
        deadline = time.monotonic() + 1
        while len(self._pending) > 2 and time.monotonic() < deadline:
            time.sleep(0.02)
