"""Visitors' disk. Each has a share, and only space that is really used makes anything expire."""

import contextlib
import threading
from collections import Counter
from collections.abc import Callable, Collection

from textgen.messages import TextgenError
from textgen.service import limits
from textgen.service.identity import HOST
from textgen.service.shelf import Item, Shelf

CLASS_SIZE = 40
SMALLEST = 250_000  # bytes that any item counts for, so that the quota bounds their number too


def check_fits(owner: str, size: float) -> None:
    if owner != HOST and size > limits.DISK_MB_EACH * 10**6:
        raise TextgenError(
            "This needs {size:,.0f} MB of disk, and a visitor has {limit:,} MB. Use a smaller model or file.",
            size=size / 10**6, limit=limits.DISK_MB_EACH,
        )  # fmt: skip


class Quota:
    """`in_use` says which items must not expire. The host's never do, and are not counted."""

    def __init__(self, shelf: Shelf, in_use: Callable[[Item], bool]) -> None:
        self.shelf, self._in_use = shelf, in_use
        self._lock = threading.Lock()

    def size(self, item: Item) -> float:
        size = 0.0
        for path in self.shelf.folder(item).rglob("*"):
            with contextlib.suppress(OSError):  # a draft may go while we look
                facts = path.stat()
                size += facts.st_size / max(1, facts.st_nlink)  # those who shared a run share its files
        return max(size, SMALLEST)

    def settle(self, new: Collection[Item]) -> None:
        """Expire older items until the `new` ones, which are on the disk already, fit."""
        newcomers = {item.owner for item in new} - {HOST}
        if not newcomers:
            return
        with self._lock:
            sizes = {item: self.size(item) for item in reversed(self.shelf.items()) if item.owner != HOST}
            while victim := self._next_to_go(sizes, newcomers, new):
                del sizes[victim]
                self.shelf.remove(victim)

    def _next_to_go(
        self, sizes: dict[Item, float], newcomers: set[str], new: Collection[Item]
    ) -> Item | None:
        used = Counter[str]()
        for item, size in sizes.items():
            used[item.owner] += int(size)
        owners: list[str | None] = [each for each in newcomers if used[each] > limits.DISK_MB_EACH * 10**6]
        if used.total() > limits.DISK_MB * 10**6:
            # First those who hold more than one of a class would, the newcomer before others. Then anyone.
            heavy = [each for each, size in used.most_common() if size > limits.DISK_MB * 10**6 / CLASS_SIZE]
            owners += [*sorted(heavy, key=lambda each: each not in newcomers), None]
        oldest_first = (item for owner in owners for item in sizes if owner in (item.owner, None))
        return next(
            (i for i in oldest_first if not (i in new or self._in_use(i) or self.shelf.needing(i))), None
        )
