"""Tables as CSV, a piece at a time, safe to open in a spreadsheet."""

import csv
import io
import itertools
from collections.abc import Iterable, Iterator, Sequence

ROWS_AT_ONCE = 2_000


def as_csv(header: Sequence[str], rows: Iterable[Sequence[object]]) -> Iterator[bytes]:
    yield "\ufeff".encode()  # the mark tells Excel that this is UTF-8
    remaining = itertools.chain([header], rows)
    while some := list(itertools.islice(remaining, ROWS_AT_ONCE)):
        out = io.StringIO()
        csv.writer(out).writerows(map(_cell, row) for row in some)
        yield out.getvalue().encode(errors="replace")


def _cell(value: object) -> object:
    """A spreadsheet would run text that starts like a formula."""
    if isinstance(value, str):
        return "'" + value if value.lstrip().startswith(tuple("=+-@")) else value
    return f"{value:.6g}" if isinstance(value, float) else value
