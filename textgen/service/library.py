"""The models that a browser may name, loaded once and shared."""

import contextlib
import itertools
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from textgen.messages import Message, TextgenError
from textgen.models import catalog
from textgen.models.checkpoint import Model, load_model
from textgen.service import limits
from textgen.service.shelf import Item, Shelf

MOST_LOADED = 48  # sets, however small: one for each of a class. The smallest holds about 4 MB


@dataclass(frozen=True)
class Unsaved:
    """A run that the disk refused. This is its only copy, so it is never dropped."""

    models: list[Model]
    save: Callable[[], None]
    size: int  # bytes of memory
    why: Message


class Library:
    """A name is a shipped set or an item's id, and may end in `/<cell>`. It is never a path."""

    def __init__(self, shelf: Shelf, cells: Sequence[type]) -> None:
        self.shelf, self.own_cells, self.shipped_sets = shelf, list(cells), list(catalog.shipped_sets())
        self.unsaved: dict[Item, Unsaved] = {}
        self._shipped: dict[str, list[Model]] = {}
        self._recent: OrderedDict[Item, list[Model]] = OrderedDict()
        self._lock, self._shipped_lock = threading.RLock(), threading.Lock()

    def models(self, owner: str, name: object) -> list[Model]:
        group, _, cell = str(name).partition("/")
        item = None
        with contextlib.suppress(TextgenError):
            item = self.shelf.get(owner, group)
        found = self.of(item) if item else self._shipped_set(group)
        if not (found := [model for model in found if cell in ("", model.cell)]):
            raise TextgenError(
                "There is no model {name!r:.40}. Choose one of your runs, or one of: {sets}.",
                name=name, sets=", ".join(self.shipped_sets),
            )  # fmt: skip
        return found

    def of(self, item: Item) -> list[Model]:
        if unsaved := self.unsaved.get(item):
            return unsaved.models
        with self._lock:
            if not (found := self._recent.get(item)):
                paths = catalog.checkpoints_in(self.shelf.folder(item))
                found = [load_model(path, f"{item.id}/{path.stem}", self.own_cells) for path in paths]
                self.keep(item, found)
            else:
                self._recent.move_to_end(item)
            return found

    def keep(self, item: Item, models: list[Model]) -> None:
        with self._lock:
            self.forget(item)
            if models:
                self._recent[item] = models
            while len(self._recent) > 1 and (
                len(self._recent) > MOST_LOADED
                or memory_of(itertools.chain(*self._recent.values())) > limits.LOADED_MB * 10**6
            ):
                self._recent.popitem(last=False)

    def forget(self, item: Item) -> None:
        with self._lock:
            self._recent.pop(item, None)
            self.unsaved.pop(item, None)

    def save_now(self, item: Item) -> None:
        """Write a run that the disk had refused, or say why it still cannot be written."""
        if unsaved := self.unsaved.get(item):
            unsaved.save()
            self.shelf.save(item)
            self.forget(item)

    def save_all(self) -> int:
        """Try the disk again. Returns the bytes of memory that unsaved runs still take."""
        for item in list(self.unsaved):
            with contextlib.suppress(TextgenError):
                self.save_now(item)
        return sum(each.size for each in list(self.unsaved.values()))

    def _shipped_set(self, name: str) -> list[Model]:
        if name in self.shipped_sets and name not in self._shipped:
            with self._shipped_lock:
                if name not in self._shipped:
                    self._shipped[name] = catalog.load(name)
        return self._shipped.get(name, [])


def memory_of(models: Iterable[Model]) -> int:
    """Bytes: the weights, and about twice as much for the fast step's tables and copies."""
    networks = {model.network for model in models}  # those who shared a run share its networks
    return sum(12 * weight.numel() for network in networks for weight in network.parameters())
