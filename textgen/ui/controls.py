"""Controls. Each is tied to a field by its name, and the browser keeps the two equal."""

from collections.abc import Iterable, Sequence
from typing import Unpack

from textgen.service.records import Waiting
from textgen.ui.markup import Html, as_json, problem, tag
from textgen.ui.wiring import Effect, Entry
from textgen.ui.words import Words

Options = Iterable[tuple[object, object]]  # values and labels


def button(label: object, style: str = "", id: str | None = None, **effect: Unpack[Effect]) -> Html:
    """Styles: `primary`, `chip`, `link`, `small`. In a result that is out of date, a button does nothing."""
    classes = ".".join(["button.button", *style.split()])
    return tag(classes, label, type="button", id=id, data_effect=as_json(effect))


def field(label: object, control: Html, style: str = "") -> Html:
    """A control under its label. Styles: `grows`, `narrow`, `inline`."""
    return tag(".".join(["label.field", *style.split()]), tag("span.label", label), control)


def line(name: str, **attributes: object) -> Html:
    """One line of text, or a number."""
    return tag("input", type="text", name=name, autocomplete="off", spellcheck="false", **attributes)


def box(name: str, enter: str | None = None, **attributes: object) -> Html:
    """Text that may run to several lines. Enter presses the button whose id is `enter`, if any."""
    return tag("textarea", name=name, data_enter=enter, **{"rows": 1} | attributes)


def menu(name: str, options: Options, **attributes: object) -> Html:
    listed = (tag("option", label, value=value) for value, label in options)
    return tag("select", *listed, name=name, **attributes)


def tick(name: str, label: object, value: str | None = None, **attributes: object) -> Html:
    """A yes or a no. Those with one name and each a `value` make a list of the values ticked."""
    control = tag("input", type="checkbox", name=name, value=value, **attributes)
    return tag("label.tick", control, tag("span.label", label), data_key=value)


def switch(name: str, options: Options) -> Html:
    """A row of options, of which one is chosen."""
    return tag(
        "div.switch",
        *(
            tag("label", tag("input", type="radio", name=name, value=value), tag("span", label))
            for value, label in options
        ),
    )


def slider(name: str, label: object, low: float, high: float, step: float) -> Html:
    dragged = tag("input", type="range", name=name, min=low, max=high, step=step)
    return tag("div.slider", tag("label", tag("span.label", label), dragged), line(name, inputmode="decimal"))


def upload(label: str, do: str, several: bool = False, style: str = "") -> Html:
    """A button that uploads files and runs an action, which finds them in `form.files()`."""
    chooser = tag("input", type="file", data_do=do, multiple=several)
    return tag(".".join(["label.button", *style.split()]), label, chooser)


def fold(summary: object, *content: object, id: str | None = None) -> Html:
    return tag("details.fold", tag("summary", summary), tag("div.folded.tucked", *content), id=id)


def changed() -> Html:
    """Names each field that is set inside a fold, or anything `.tucked` away, and offers to clear it."""
    return tag("div.changed")


def only_if(name: str, values: Sequence[object], *content: object, style: str = "") -> Html:
    """Content that is there only while a field has one of these values. A blank field is ""."""
    return tag(".".join(["div.optional", *style.split()]), *content, data_if=as_json([name, values, True]))


def unless(name: str, values: Sequence[object], *content: object, style: str = "") -> Html:
    return tag(".".join(["div.optional", *style.split()]), *content, data_if=as_json([name, values, False]))


def download(label: object, url: str, name: str, style: str = "small") -> Html:
    return tag(".".join(["a.button", *style.split()]), label, href=url, download=name)


def add_to_report(entry: Entry, t: Words) -> Html:
    return button(t("Add to report"), "small", keep=entry)


def waiting(state: Waiting, doing: str, t: Words) -> Effect:
    """The reply for work that is not done yet. `doing` says what it is."""
    if state.ahead:
        doing += " " + t("Taking turns with other long jobs: {count}.", count=state.ahead)
    return Effect(wait=doing, share=state.share)


def which_column(columns: list[str], name: str, t: Words) -> Html:
    """Asks which of a table's columns holds the text, and puts the answer in the field `name`."""
    chips = (button(column, "chip", set={name: column}) for column in columns[:30])
    return tag("div.chips", problem(t("Which column holds the text?")), *chips)
