"""Keep what has been worked out about a model, so that a class that opens one view waits for it once."""

import asyncio
import pickle
import weakref
from collections import OrderedDict
from collections.abc import AsyncGenerator, Callable, Hashable
from contextlib import aclosing
from typing import Any

from textgen.models.checkpoint import Model
from textgen.service.records import Waiting
from textgen.service.studio import Studio
from textgen.service.workers import Tick

MOST_BYTES, BYTES_PER_ENTRY = 60 * 10**6, 2_000


class Cache:
    """For the event loop's use only. A value must not hold its model, which may be let go."""

    def __init__(self, studio: Studio) -> None:
        self._studio, self.size = weakref.proxy(studio), 0
        self._kept: OrderedDict[Hashable, tuple[Any, int]] = OrderedDict()  # used longest ago first
        self._making: weakref.WeakValueDictionary[Hashable, asyncio.Lock] = weakref.WeakValueDictionary()

    async def perform[T](
        self, owner: str, model: Model, what: Hashable, work: Callable[[Tick], T], quick: bool
    ) -> AsyncGenerator[Waiting | T, None]:
        """As `Studio.perform`. Those who ask for the same thing meanwhile wait for the first."""

        def measured(tick: Tick) -> tuple[T, int]:
            value = work(tick)
            return value, BYTES_PER_ENTRY + len(pickle.dumps((what, value)))

        key = weakref.ref(model.network), what
        async with self._making.setdefault(key, asyncio.Lock()):
            if (entry := self._kept.get(key)) is None:
                async with aclosing(self._studio.perform(owner, measured, quick)) as steps:
                    async for entry in steps:
                        if isinstance(entry, Waiting):
                            yield entry
                assert entry
                self._kept[key] = entry
                self.size += entry[1]
            self._kept.move_to_end(key)
            while self.size > MOST_BYTES:
                self.size -= self._kept.popitem(last=False)[1][1]
        yield entry[0]

    async def quick[T](self, model: Model, what: Hashable, work: Callable[[], T]) -> T:
        steps = self.perform("", model, what, lambda _: work(), quick=True)
        return [step async for step in steps if not isinstance(step, Waiting)][0]


_caches: weakref.WeakKeyDictionary[Studio, Cache] = weakref.WeakKeyDictionary()


def cache_of(studio: Studio) -> Cache:
    """One serves both languages."""
    return _caches.setdefault(studio, Cache(studio))
