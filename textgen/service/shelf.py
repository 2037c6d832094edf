"""Everything that browsers have stored: runs, imported models and uploads, one folder each."""

import contextlib
import json
import secrets
import shutil
import threading
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from textgen.messages import TextgenError
from textgen.service import limits
from textgen.service.identity import HOST
from textgen.storage import remove_drafts, write_atomically


@dataclass
class Item:
    kind: str  # "run", "import" or "upload"
    owner: str
    title: str
    request: dict[str, Any] = field(default_factory=dict)  # a run's corpus and choices
    id: str = field(default_factory=lambda: secrets.token_hex(8))
    link: str = field(default_factory=lambda: secrets.token_hex(16))  # whoever has it may download
    created: float = field(default_factory=time.time)
    published: bool = False
    finished: bool = False
    baselines: dict[str, float] = field(default_factory=dict)


class Shelf:
    """`in_use` says which items must not expire; `forget` hears of each one that is removed."""

    def __init__(self, root: Path, in_use: Callable[[Item], bool], forget: Callable[[Item], None]) -> None:
        self.root, self._in_use, self._forget = root, in_use, forget
        self._lock = threading.RLock()
        self._items: dict[str, Item] = {}
        for path in root.glob("*/item.json"):
            with contextlib.suppress(OSError, ValueError, TypeError):
                self._items[path.parent.name] = Item(**json.loads(path.read_bytes()))
            for folder in path.parent.glob("**/"):
                remove_drafts(folder)

    def folder(self, item: Item) -> Path:
        return self.root / item.id

    def add(self, item: Item) -> None:
        """List the item. If it cannot be written it is still listed, until the server stops."""
        with self._lock:
            self._items[item.id] = item
        self.save(item)

    def save(self, item: Item) -> None:
        with self._lock:
            if item.id in self._items:
                write_atomically(self.folder(item) / "item.json", json.dumps(asdict(item)).encode())

    def visible_to(self, owner: str, *kinds: str) -> list[Item]:
        """Newest first."""
        with self._lock:
            items = [i for i in self._items.values() if i.kind in kinds and (i.owner == owner or i.published)]
        return sorted(items, key=lambda item: -item.created)

    def get(self, owner: str, item_id: object, *, to_change: bool = False) -> Item:
        item = self._items.get(str(item_id))
        if item is None or not (item.owner == owner or (item.published and not to_change)):
            raise TextgenError("There is no such run or file of yours. It may have expired; choose another.")
        return item

    def by_link(self, link: str) -> Item | None:
        with self._lock:
            return next(
                (i for i in self._items.values() if secrets.compare_digest(i.link.encode(), link.encode())),
                None,
            )

    def remove(self, item: Item) -> None:
        with self._lock:
            self._items.pop(item.id, None)
        self._forget(item)
        shutil.rmtree(self.folder(item), ignore_errors=True)

    def make_room(self, owner: str, size: int) -> None:
        """Expire visitors' oldest items until `size` more bytes fit. The host's are never counted."""
        if owner == HOST:
            return
        quota = limits.DISK_MB * 10**6
        with self._lock:
            items = sorted((i for i in self._items.values() if i.owner != HOST), key=lambda i: i.created)
            sizes = {item.id: self._size(item) for item in items}
            spare = [item for item in items if not self._in_use(item)]
            excess = sum(sizes.values()) + size - quota
            if excess > sum(sizes[item.id] for item in spare):
                raise TextgenError(
                    "This needs {size:,} MB of disk, and visitors share {limit:,} MB. Use a "
                    "smaller model or file.",
                    size=size // 10**6, limit=limits.DISK_MB,
                )  # fmt: skip
            for item in spare:
                if excess > 0:
                    excess -= sizes[item.id]
                    self.remove(item)

    def _size(self, item: Item) -> int:
        size = 0
        for path in self.folder(item).rglob("*"):
            with contextlib.suppress(OSError):  # a draft may go while we look
                size += path.stat().st_size
        return max(size, 250_000)  # so that the quota bounds the number of items too
