"""Small pieces of HTML. Every plain string is escaped; only `Html` passes through as it is."""

import html
from collections.abc import Iterable, Sequence

from textgen.data.tokenizer import visible
from textgen.service.studio import Waiting
from textgen.ui.words import Words


class Html(str):
    """Text that is already markup."""


NOTHING = Html()


def join(parts: Iterable[object]) -> Html:
    return Html("".join(part if isinstance(part, Html) else html.escape(str(part)) for part in parts))


def tag(name: str, *children: object, **attributes: object) -> Html:
    """`tag("p.note", "text", data_id=3)` is `<p class="note" data-id="3">text</p>`."""
    name, *classes = name.split(".")
    named = {"class": " ".join(classes)} | attributes if classes else attributes
    listed = "".join(f' {key.replace("_", "-")}="{html.escape(str(value))}"' for key, value in named.items())
    return Html(f"<{name}{listed}>{join(children)}</{name}>")


def table(header: Sequence[object], rows: Iterable[Sequence[object]]) -> Html:
    head = tag("thead", tag("tr", *(tag("th", cell) for cell in header)))
    body = tag("tbody", *(tag("tr", *(tag("td", cell) for cell in row)) for row in rows))
    return tag("div.scrolls", tag("table.plain", head, body))


def problem(text: str) -> Html:
    return tag("p.problem", text, role="alert")


def note(text: str) -> Html:
    return tag("p.note", text)


def cell_name(cell: str) -> Html:
    return tag(f"b.cell.{cell}", cell.upper())


def percent(share: float) -> str:
    return f"{share:.0%}" if share >= 0.095 else f"{100 * share:.2g}%"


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


def waiting_note(waiting: Waiting, t: Words) -> Html:
    if waiting.ahead:
        return note(t("Waiting behind {count} long jobs…", count=waiting.ahead))
    return note(t("Working… {share:.0%}", share=waiting.share))
