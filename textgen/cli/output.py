"""Printing: tables, JSON, notes and download progress."""

import json
import sys
from collections.abc import Sequence
from typing import Any

from tqdm import tqdm

# A model's text must not be able to move the cursor or retitle the terminal.
_CONTROLS = {code: f"\\x{code:02x}" for code in [*range(9), *range(11, 32), *range(127, 160)]}


def harmless(text: str) -> str:
    return text.translate(_CONTROLS)


def note(text: object) -> None:
    tqdm.write(harmless(str(text)), file=sys.stderr)


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=2, ensure_ascii=not sys.stdout.isatty()))


def print_table(rows: Sequence[dict[str, Any]], columns: Sequence[str] = ()) -> None:
    def shown(value: Any) -> str:
        if isinstance(value, float):
            return f"{value:.4g}" if abs(value) < 1000 or abs(value) > 1e9 else f"{value:,.0f}"
        return "-" if value is None else f"{value:,}" if isinstance(value, int) else harmless(str(value))

    columns = columns or list(rows[0])
    cells = [list(columns), *([shown(row[column]) for column in columns] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for line in cells:
        print("  ".join(map(str.ljust, line, widths)).rstrip())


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
