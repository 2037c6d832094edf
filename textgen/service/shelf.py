"""Everything that browsers have stored: runs, imported models and uploads, one folder each."""

import contextlib
import json
import logging
import secrets
import shutil
import threading
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from textgen.messages import TextgenError
from textgen.service.identity import HOST
from textgen.service.records import RunRequest
from textgen.storage import remove_drafts, write_atomically

_CARDS = ("item.json", "item.copy.json")  # the same twice, so that one may be damaged


@dataclass(eq=False)
class Item:
    kind: str  # "run", "import" or "upload"
    owner: str
    title: str  # of its corpus or its files
    request: RunRequest | None = None  # a run's. Pasted text stays in it only until the disk has it
    id: str = field(default_factory=lambda: secrets.token_hex(8))
    link: str = field(default_factory=lambda: secrets.token_hex(16))  # whoever has it may download
    created: float = field(default_factory=time.time)
    published: bool = False
    finished: bool = False
    baselines: dict[str, float] = field(default_factory=dict)
    name: str = ""  # given by its owner
    seconds_left: float = 30.0  # of training, roughly, when it was last stopped
    has_test: bool = False
    test_losses: dict[str, float] = field(default_factory=dict)
    figures: dict[str, Any] | None = None  # a `figures.Figures`, so that a list of runs loads no weights

    @property
    def label(self) -> str:
        return self.name or self.title


class Shelf:
    """`forget` hears of each item that is removed."""

    def __init__(self, root: Path, forget: Callable[[Item], None]) -> None:
        self.root, self._forget = root, forget
        self._lock, self._writing = threading.Lock(), threading.Lock()
        self._items: dict[str, Item] = {}
        for folder in root.glob("*/"):
            if item := _read(folder) or _recovered(folder):
                self._items[item.id] = item
            for inner in folder.glob("**/"):
                remove_drafts(inner)

    def folder(self, item: Item) -> Path:
        return self.root / item.id

    def add(self, item: Item) -> None:
        """List the item. If it cannot be written it is still listed, until the server stops."""
        with self._lock:
            self._items[item.id] = item
        self.save(item)

    def save(self, item: Item) -> None:
        with self._writing:
            if item.id not in self._items:
                return
            if item.request and item.request.text:
                write_atomically(self.folder(item) / "text.txt", item.request.text.encode(errors="replace"))
                item.request = replace(item.request, text="")
            for card in _CARDS:
                write_atomically(self.folder(item) / card, json.dumps(asdict(item)).encode())

    def request_of(self, item: Item) -> RunRequest | None:
        """A run's request, with its pasted text."""
        request, path = item.request, self.folder(item) / "text.txt"
        if request and not request.text and path.is_file():
            return replace(request, text=path.read_bytes().decode(errors="replace"))
        return request

    def items(self) -> list[Item]:
        """Newest first."""
        with self._lock:
            return sorted(self._items.values(), key=lambda item: -item.created)

    def visible_to(self, owner: str, *kinds: str) -> list[Item]:
        return [i for i in self.items() if i.kind in kinds and (i.owner == owner or i.published)]

    def get(self, owner: str, item_id: object, *, to_change: bool = False) -> Item:
        item = self._items.get(str(item_id))
        if item is None or not (item.owner == owner or (item.published and not to_change)):
            raise TextgenError("There is no such run or file of yours. It may have expired; choose another.")
        return item

    def by_link(self, link: str) -> Item | None:
        given = link.encode(errors="replace")
        return next((i for i in self.items() if secrets.compare_digest(i.link.encode(), given)), None)

    def needing(self, upload: Item) -> list[Item]:
        """The unfinished runs that could not go on without an upload."""
        runs = self.visible_to(upload.owner, "run") if upload.kind == "upload" else []
        return [run for run in runs if not run.finished and run.request and run.request.uses(upload.id)]

    def remove(self, item: Item) -> None:
        with self._writing, self._lock:
            self._items.pop(item.id, None)
        self._forget(item)
        shutil.rmtree(self.folder(item), ignore_errors=True)


def _read(folder: Path) -> Item | None:
    for card in _CARDS:
        with contextlib.suppress(OSError, ValueError, TypeError, KeyError):
            stored = json.loads((folder / card).read_bytes())
            item = Item(
                **{**stored, "request": RunRequest(**stored["request"]) if stored["request"] else None}
            )
            texts = (item.kind, item.owner, item.title, item.link)
            if item.id == folder.name and item.created > 0 and all(isinstance(text, str) for text in texts):
                return item
    return None


def _recovered(folder: Path) -> Item | None:
    """A folder whose owner is no longer known goes to the host, who can hand it back."""
    kind = "import" if any(folder.glob("*.safetensors")) else "upload" if any(folder.glob("0*/*")) else ""
    if not kind:
        return None
    logging.getLogger("textgen").warning("%s has no readable item.json, so the host now owns it", folder)
    return Item(kind, HOST, f"? {folder.name}", id=folder.name, created=folder.stat().st_mtime, finished=True)
