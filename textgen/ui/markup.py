"""Small pieces of HTML. Every plain string is escaped; only `Html` passes through as it is."""

import html
import itertools
import json
from collections.abc import Iterable, Mapping, Sequence

from textgen.data.tokenizer import visible
from textgen.plots import colour_of
from textgen.ui.words import Words


class Html(str):
    """Text that is already markup."""


NOTHING = Html()


def join(parts: Iterable[object]) -> Html:
    return Html("".join(part if isinstance(part, Html) else html.escape(str(part)) for part in parts))


def tag(name: str, /, *children: object, **attributes: object) -> Html:
    """`tag("p.note", "text", data_id=3)` is `<p class="note" data-id="3">text</p>`.

    An attribute that is None or False is left out.
    """
    name, *classes = name.split(".")
    named = {"class": " ".join(classes)} | attributes if classes else attributes
    listed = "".join(
        f' {key.replace("_", "-")}="{html.escape(str(value))}"'
        for key, value in named.items()
        if value is not None and value is not False
    )
    return Html(f"<{name}{listed}>" if name == "input" else f"<{name}{listed}>{join(children)}</{name}>")


def as_json(value: object) -> str:
    """Data for an attribute."""
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def plot(figure: Mapping[str, object], height: int = 320) -> Html:
    """A plotly figure, given as a dict, that is redrawn in place. See static/plot.js."""
    return tag("text-plot", figure=as_json(figure), style=f"--height:{height}px")


def term(label: object, explanation: str) -> Html:
    """A word that explains itself when it is pointed at, tapped or tabbed to."""
    return tag("span.term", label, tabindex=0, data_help=explanation)


def table(header: Sequence[object], rows: Iterable[Sequence[object]], keys: Iterable[str] = ()) -> Html:
    """Rows with controls need `keys`, so that each control stays with its row as others come and go."""
    head = tag("thead", tag("tr", *(tag("th", cell) for cell in header)))
    keyed = itertools.zip_longest(rows, keys)
    body = tag("tbody", *(tag("tr", *(tag("td", cell) for cell in row), data_key=key) for row, key in keyed))
    return tag("div.scrolls", tag("table.plain", head, body))


def problem(text: str) -> Html:
    return tag("p.problem", text, role="alert")


def note(*parts: object) -> Html:
    return tag("p.note", *parts)


def tint(cell: str) -> str:
    """A `style` that gives an element, and all inside it, a cell's colour as `var(--cell)`."""
    return f"--tint:{colour_of(cell)}"


def cell_name(cell: str) -> Html:
    return tag("b.cell", cell.upper(), style=tint(cell))


def percent(share: float) -> str:
    if share >= 0.095 or share == 0:
        return f"{share:.0%}"
    return f"{100 * share:.2g}%" if share >= 1e-5 else "<0.001%"


def amount(count: float) -> str:
    """A number of parameters or tokens, to three digits: 950, 12.4k, 3.05M."""
    for unit, size in (("G", 1e9), ("M", 1e6), ("k", 1e3)):
        if count >= 0.9995 * size:
            return f"{count / size:.3g}{unit}"
    return f"{count:.0f}"


def duration(seconds: float, t: Words) -> str:
    if seconds < 100:
        return t("{count:.0f} s", count=seconds)
    return (
        t("{count:.0f} min", count=seconds / 60)
        if seconds < 6000
        else t("{count:.1f} h", count=seconds / 3600)
    )


def unknown_note(tokens: Sequence[str], t: Words) -> Html:
    distinct = list(dict.fromkeys(tokens))
    chips = [tag("code", visible(token)[:30]) for token in distinct[:12]]
    return (
        tag("span.unknown", t("Unknown to the model:"), *chips, "…" * (len(distinct) > 12))
        if chips
        else NOTHING
    )
