"""How a tab is written: fields in, views out. docs/page.md explains it; static/page.js runs it.

The browser holds a tab's fields, as plain data. A *view* is a method that draws one part of the tab
from the fields that it names, and is sent no others. So the browser always knows what made a result,
and whether it still answers the controls. An *action* is a method that changes something.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Literal, TypedDict

from textgen.messages import TextgenError
from textgen.service.studio import Studio
from textgen.ui.markup import NOTHING, Html, as_json, tag
from textgen.ui.words import Words

When = Literal["typing", "chosen", "asked"]


class Entry(TypedDict):
    """A result that the user has added to their report. It stays in their browser."""

    kind: str
    title: str
    html: str
    settings: list[tuple[str, str]]  # labels and values, with the seed among them


class Effect(TypedDict, total=False):
    """What the browser should do, when a method replies or a button is pressed."""

    html: Html  # a view's new content
    wait: str  # what is being waited for; shown with a Stop button until the next reply
    share: float  # of the wait that is over
    again: float  # ask for this view again in so many seconds, if it is still in sight
    automatic: Mapping[str, object]  # what fields show for as long as the user has not set them
    tab: str  # turn to this tab; `set` then applies to it
    set: Mapping[str, object]  # give fields new values; None unsets one, or a whole family
    everywhere: Mapping[str, object]  # the same, in every tab that has defaults for these fields
    roll: str  # give this field a new random number
    ask: Sequence[str]  # draw these views afresh
    confirm: str  # do none of this unless the user agrees
    do: str  # run this action...
    given: Mapping[str, object]  # ...with these values beside the fields that it reads
    save: tuple[str, str]  # download a file of this name and text
    keep: Entry  # add to the report
    message: str
    problem: str


@dataclass(frozen=True)
class Wiring:
    reads: tuple[str, ...]
    when: When | None  # None for an action
    live: bool = False


def view[Method: Callable[..., Any]](
    *reads: str, when: When = "chosen", live: bool = False
) -> Callable[[Method], Method]:
    """Mark a method that draws the slot of its name. It returns or yields `Html` or an `Effect`.

    It runs while its slot is in sight: at each keystroke (`typing`), once a choice is made (`chosen`),
    or only when a button asks (`asked`). A `live` view also runs each time that it comes into sight.
    Reading `rate` reads its family too: `rate.0`, `rate.1` and so on.
    """
    return _marking(Wiring(reads, when, live))


def action[Method: Callable[..., Any]](*reads: str) -> Callable[[Method], Method]:
    """Mark a method that a button runs with `do=`. It returns or yields an `Effect`."""
    return _marking(Wiring(reads, None))


def _marking[Method: Callable[..., Any]](wiring: Wiring) -> Callable[[Method], Method]:
    def mark(method: Method) -> Method:
        vars(method)["wiring"] = wiring
        return method

    return mark


@dataclass(frozen=True)
class Form:
    """The fields that a browser sent, over the tab's defaults. None of it can be trusted."""

    owner: str
    values: Mapping[str, Any]
    uploads: Path

    def __getitem__(self, name: str) -> Any:
        return self.values.get(name)

    def text(self, name: str) -> str:
        return "" if self[name] is None else str(self[name])

    def texts(self, name: str) -> list[str]:
        return [str(each) for each in self[name]] if isinstance(self[name], list) else []

    def integer(self, name: str) -> int:
        """A whole number that the page itself has set, or else 0."""
        return self[name] if isinstance(self[name], int) else 0

    def family(self, name: str) -> dict[str, Any]:
        """The fields `name.a`, `name.b` and so on that are not blank, as {"a": ..., "b": ...}."""
        members = ((key.partition("."), value) for key, value in self.values.items())
        return {
            member: value
            for (family, _, member), value in members
            if family == name and member and value is not None and str(value).strip()
        }

    def files(self, name: str = "files") -> list[tuple[str, Path]]:
        """The original names and the paths of uploaded files."""
        files = []
        for each in self[name] if isinstance(self[name], list) else []:
            path = Path(str(each.get("upload"))).resolve() if isinstance(each, dict) else None
            if path is None or not path.is_relative_to(self.uploads) or not path.is_file():
                raise TextgenError("The file is no longer on the server. Upload it again.")
            files.append((str(each.get("name") or path.name), path))
        return files


class Tab:
    """One tab, in one language. Its methods serve every visitor, so they keep nothing in `self`."""

    name: ClassVar[str]
    resets: ClassVar[Mapping[str, Sequence[str]]] = {}  # a change of each key unsets these fields
    lasting: ClassVar[Sequence[str]] = ()  # fields that outlive the browser tab, such as answers

    def __init__(self, studio: Studio, t: Words) -> None:
        self.studio, self.t = studio, t
        marked = (name for name in dir(type(self)) if hasattr(getattr(type(self), name), "wiring"))
        self.methods: dict[str, Callable[..., Any]] = {name: getattr(self, name) for name in marked}

    def title(self) -> str:
        raise NotImplementedError

    def about(self) -> str:
        """What the tab is for, in one plain sentence."""
        raise NotImplementedError

    def defaults(self) -> dict[str, object]:
        """The fields' values until the user sets them. A field that is not named starts blank."""
        return {}

    def layout(self) -> Html:
        """The controls, and a slot for each view."""
        raise NotImplementedError


def slot(name: str, content: Html = NOTHING, style: str = "", **given: object) -> Html:
    """The place that the view of this name draws. A slot inside a result is `given` what it is about."""
    parts = tag("div.content", content), tag("div.notice", role="status")
    return tag(".".join(["div.view", *style.split()]), *parts, data_view=name, data_given=as_json(given))
