"""Printing: tables, JSON, notes and download progress."""

import json
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from tqdm import tqdm

from textgen.messages import as_table, harmless


def note(text: object) -> None:
    tqdm.write(harmless(str(text)), file=sys.stderr)


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=2, ensure_ascii=not sys.stdout.isatty()))


def print_table(rows: Sequence[Mapping[str, object]], columns: Sequence[str] = ()) -> None:
    print(as_table(rows, columns))


class DownloadBar:
    """Appears only if something is downloaded."""

    def __init__(self) -> None:
        self.bar: tqdm[Any] | None = None

    def __call__(self, done: int, size: int) -> None:
        if self.bar is None:
            self.bar = tqdm(total=size or None, desc="Downloading", unit="B", unit_scale=True)
        self.bar.update(done - self.bar.n)
        if done == size:
            self.bar.close()
            self.bar = None
