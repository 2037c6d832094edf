"""Keep what has been worked out about a model, so that a class that opens one view waits for it once."""

import asyncio
import pickle
import weakref
from collections import OrderedDict
from collections.abc import AsyncIterator, Callable, Hashable
from contextlib import aclosing
from typing import Any, TypeVar

from textgen.models.checkpoint import Model
from textgen.service.records import Waiting
from textgen.service.studio import Studio
from textgen.service.workers import Tick

T = TypeVar("T")
MOST_BYTES = 60 * 10**6


class Cache:
    """For the event loop's use only. A value must not hold its model, which may be let go."""

    def __init__(self) -> None:
        self._kept: OrderedDict[Hashable, tuple[Any, int]] = OrderedDict()  # used longest ago first
        self._making: weakref.WeakValueDictionary[Hashable, asyncio.Lock] = weakref.WeakValueDictionary()

    async def steps(
        self, studio: Studio, owner: str, model: Model, what: Hashable, work: Callable[[Tick], T], quick: bool
    ) -> AsyncIterator[Waiting | T]:
        """As `Studio.perform`. Those who ask for the same thing meanwhile wait for the first."""

        def measured(tick: Tick) -> tuple[T, int]:
            value = work(tick)
            return value, len(pickle.dumps(value))

        key = weakref.ref(model.network), what
        async with self._making.setdefault(key, asyncio.Lock()):
            if key not in self._kept:
                async with aclosing(studio.perform(owner, measured, quick)) as steps:
                    async for step in steps:
                        if isinstance(step, Waiting):
                            yield step
                        else:
                            made = step
                self._kept[key] = made
            self._kept.move_to_end(key)
            value = self._kept[key][0]
            while sum(size for _, size in self._kept.values()) > MOST_BYTES:
                self._kept.popitem(last=False)
        yield value

    async def quickly(self, studio: Studio, model: Model, what: Hashable, work: Callable[[], T]) -> T:
        steps = self.steps(studio, "", model, what, lambda _: work(), quick=True)
        return [step async for step in steps if not isinstance(step, Waiting)][0]
