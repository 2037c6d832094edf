"""What the tabs share: the page's context, the plot, form fields, and how events are wired."""

import inspect
import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import aclosing
from dataclasses import Field, dataclass, field, fields
from functools import partial
from pathlib import Path
from typing import Any

import gradio as gr
from gradio.components import Component

from textgen.messages import TextgenError
from textgen.service.queue import explain
from textgen.service.shelf import Item
from textgen.service.studio import Studio
from textgen.settings import Group
from textgen.ui.markup import problem
from textgen.ui.words import Words

Updates = dict[Any, Any]  # component -> its new value


class Form(dict[Any, Any]):
    """The values that a browser sent, by component, and who sent them."""

    owner: str

    def text(self, component: Component) -> str:
        return "" if self[component] is None else str(self[component])


@dataclass
class Page:
    """One language's page."""

    studio: Studio
    t: Words
    uploads: Path
    token: gr.BrowserState
    tabs: gr.Tabs
    model_menus: list[gr.Dropdown] = field(default_factory=list)

    def on(
        self,
        triggers: Sequence[Callable[..., Any]],
        handler: Callable[[Form], Any],
        inputs: Sequence[Any],
        outputs: Sequence[Any],
        errors: gr.HTML,
        **options: Any,
    ) -> Any:
        """Wire a handler: a function, or an async generator, from a `Form` to `Updates`.

        The caller is identified first, and any failure is shown in `errors`.
        """
        components = [self.token, *inputs]

        def form_from(values: Sequence[Any]) -> Form:
            form = Form(zip(components, values, strict=True))
            form.owner = self.studio.identities.owner(values[0])
            return form

        def call(*values: Any) -> Updates:
            try:
                return {errors: gr.skip()} | handler(form_from(values))
            except Exception as error:
                return {errors: problem(self.t(explain(error)))}

        async def stream(*values: Any) -> AsyncIterator[Updates]:
            try:
                async with aclosing(handler(form_from(values))) as results:
                    async for updates in results:
                        yield {errors: gr.skip()} | updates
            except Exception as error:
                yield {errors: problem(self.t(explain(error)))}

        listen = triggers[0] if len(triggers) == 1 else partial(gr.on, list(triggers))
        defaults = {"show_progress": "hidden", "api_visibility": "private", "trigger_mode": "always_last"}
        return listen(
            stream if inspect.isasyncgenfunction(handler) else call,
            components, list(dict.fromkeys([*outputs, errors])),
            api_name=f"page_{handler.__name__}", **defaults | options,
        )  # fmt: skip

    def default_set(self) -> str | None:
        sets = self.studio.library.shipped_sets
        preferred = "tang-poems" if self.t.language == "zh" else "ag-news"
        return preferred if preferred in sets else next(iter(sets), None)

    def model_menu(self, label: str, blank: bool = False, **options: Any) -> gr.Dropdown:
        """A menu of model sets. A `blank` one also lists single cells, and may be left empty."""
        value = "" if blank else self.default_set()
        dropdown = menu(self.model_choices("", blank), value, label=label, **options)
        dropdown.elem_classes = ["blank"] if blank else []
        self.model_menus.append(dropdown)
        return dropdown

    def model_choices(self, owner: str, blank: bool) -> list[tuple[str, str]]:
        library = self.studio.library
        sets = [(name, name, ["rnn", "lstm", "gru"]) for name in library.shipped_sets]
        items = self.studio.shelf.visible_to(owner, "run", "import") if owner else []
        sets += [(self.title(item), item.id, cells) for item in items if (cells := library.cells(item))]
        if not blank:
            return [(title, name) for title, name, _ in sets]
        singles = [(f"{title} / {cell}", f"{name}/{cell}") for title, name, cells in sets for cell in cells]
        return [("—", ""), *((title, name) for title, name, _ in sets), *singles]

    def refreshed_menus(self, owner: str, choose: str = "") -> Updates:
        updates = {}
        for each in self.model_menus:
            blank = bool(each.elem_classes)
            chosen: dict[str, Any] = {"value": "" if blank else choose} if choose else {}
            updates[each] = gr.update(choices=self.model_choices(owner, blank), **chosen)
        return updates

    def title(self, item: Item) -> str:
        when = time.strftime("%m-%d %H:%M:%S", time.localtime(item.created))
        return f"{'📣 ' * item.published}{item.title} · {when}"

    def uploaded(self, payload: Any) -> list[tuple[str, Path]]:
        """The original names and the paths of what an upload button sent, unprocessed."""
        files = []
        for each in payload if isinstance(payload, list) else [payload]:
            path = Path(each["path"]).resolve() if isinstance(each, dict) else None
            if path is None or not path.is_relative_to(self.uploads) or not path.is_file():
                raise TextgenError("The upload did not arrive. Try again.")
            files.append((str(each.get("orig_name") or path.name), path))
        return files


def menu(choices: Sequence[Any], value: Any, **options: Any) -> gr.Dropdown:
    """Choices differ between browsers, so the service checks the value, not Gradio."""
    return gr.Dropdown(choices, value=value, allow_custom_value=True, interactive=True, **options)


def panel(value: str = "", clicks: bool = False, **options: Any) -> gr.HTML:
    """A place for escaped markup."""
    return gr.HTML(value, js_on_load=script("clicks") if clicks else None, apply_default_css=False, **options)


def plot(height: int, value: dict[str, Any] | None = None, **options: Any) -> gr.HTML:
    """Draws a plotly figure, given as a dict, and redraws it in place. See static/plot.js."""
    template = f'<div class="plot" style="height:{height}px"></div><div class="axes"></div>'
    return gr.HTML(
        value, html_template=template, js_on_load=script("plot"), apply_default_css=False, **options
    )


def script(name: str) -> str:
    return f"textgen.{name}({{element, props, watch, trigger}})"


def setting_of(group: type[Group], name: str) -> Field[Any]:
    return next(each for each in fields(group) if each.name == name)


def setting_field(declared: Field[Any], t: Words, blank: bool = False, **options: Any) -> Any:
    """A form field for a setting. A `blank` one starts empty, which leaves the choice to the recipe."""
    label, allowed = t(declared.metadata["help"]), declared.metadata["allowed"]
    options |= {"label": label, "min_width": 300 if blank else 190, "interactive": True}
    if not blank:
        default: Any = declared.default
        return (gr.Checkbox if declared.type is bool else gr.Number)(default, **options)
    if declared.type is bool:
        return gr.Dropdown([("—", ""), (t("yes"), "yes"), (t("no"), "no")], value="", **options)
    if declared.type is str and allowed:
        return gr.Dropdown([("—", ""), *allowed], value="", **options)
    hint = "— / rnn=…,gru=…" if declared.metadata.get("per_cell") else "—"
    return gr.Textbox(placeholder=hint, max_lines=1, **options)
