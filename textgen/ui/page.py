"""Assemble the page: a Gradio app with one custom component for each tab, in both languages."""

from pathlib import Path
from typing import Any

import gradio as gr

from textgen import plots
from textgen.service import limits
from textgen.service.studio import Studio
from textgen.ui import endpoints
from textgen.ui.calls import Calls
from textgen.ui.generate_tab import GenerateTab
from textgen.ui.inside_tab import InsideTab
from textgen.ui.lab_tab import LabTab
from textgen.ui.markup import Html, join, tag
from textgen.ui.perplexity_tab import PerplexityTab
from textgen.ui.train_tab import TrainTab
from textgen.ui.wiring import Tab
from textgen.ui.words import Words

TABS: list[type[Tab]] = [
    GenerateTab,
    TrainTab,
    PerplexityTab,
    InsideTab,
    LabTab,
]
LANGUAGES = ("en", "zh")


def theme() -> gr.Theme:
    sans, mono = ["system-ui", "sans-serif"], ["ui-monospace", "monospace"]
    return gr.themes.Default(
        primary_hue="indigo", text_size="lg", spacing_size="sm", font=sans, font_mono=mono
    )


def build(studio: Studio, uploads: Path) -> gr.Blocks:
    for cell in studio.cell_names:  # in order, so that a cell has the same colour after a restart
        plots.colour_of(cell)
    words = {language: Words(language) for language in LANGUAGES}
    tabs = {(language, kind.name): kind(studio, t) for language, t in words.items() for kind in TABS}
    frames = {
        language: _frame(t) | {"tabs": [_described(tabs[language, kind.name]) for kind in TABS]}
        for language, t in words.items()
    }
    calls = Calls(studio, tabs, uploads)

    # Gradio wants plain functions here.
    async def start(request: object) -> object:
        return await calls.start(request)

    async def collect(key: object) -> object:
        return await calls.collect(key)

    async def stop(key: object) -> None:
        await calls.stop(key)

    def admit(token: object, key: object) -> str:
        return studio.identities.admit(token, str(key))

    with gr.Blocks(
        title="textgen", analytics_enabled=False, fill_width=True, delete_cache=(300, 600)
    ) as page:
        on_load = "textgen.frame(element, JSON.parse(JSON.stringify(props.value)), server, upload)"
        _component(on_load, value=frames, elem_id="frame", server_functions=[start, collect, stop])
        with gr.Tabs(elem_id="tabs"):
            for kind in TABS:
                with gr.Tab(tabs["en", kind.name].title(), id=kind.name):
                    _component(f"textgen.mount(element, '{kind.name}')")
        # The secret is public. It is fixed only so that the token outlives a restart.
        token = gr.BrowserState("", storage_key="textgen", secret="textgen")
        page.load(
            admit, [token, gr.Textbox(visible=False)], token, js="(token) => [token, textgen.hostKey()]",
            api_visibility="private", show_progress="hidden",
        ).then(None, token, js="(token) => textgen.admitted(token)")  # fmt: skip
        endpoints.add_endpoints(studio)
    return page.queue(api_open=False, default_concurrency_limit=None, max_size=2000)


def _component(on_load: str, **options: Any) -> gr.HTML:
    return gr.HTML(html_template="", js_on_load=on_load, apply_default_css=False, **options)


def _described(tab: Tab) -> dict[str, object]:
    """All that the browser needs to run a tab."""
    return {
        "name": tab.name,
        "title": tab.title(),
        "about": tab.about(),
        "layout": tab.layout(),
        "defaults": tab.defaults(),
        "resets": tab.resets,
        "lasting": tab.lasting,
        "methods": {name: vars(vars(method)["wiring"]) for name, method in tab.methods.items()},
    }


def _frame(t: Words) -> dict[str, object]:
    """What stands round the tabs, and the words that the browser needs for itself."""
    label, other = ("中文", "zh") if t.language == "en" else ("English", "en")
    layout: Html = join(
        [
            tag("h1", "textgen"),
            tag("p", t("See how RNN, LSTM and GRU language models learn")),
            tag("button.about", "?", type="button", aria_label=t("About this tab"), data_help=""),
            tag("button.button.link", label, type="button", data_language=other, lang=other),
        ]
    )
    words = {
        "working": t("Working…"),
        "uploading": t("Uploading…"),
        "stop": t("Stop"),
        "stopped": t("Stopped."),
        "again": t("Try again"),
        "close": t("Close"),
        "clear": t("Clear"),
        "kept": t(
            "“{title}” is in your report, on the Lab tab. Results added: {count}.",
            title="$title",
            count="$count",
        ),
        "full": t("This browser has no room to keep that."),
        "lost": t("The server does not answer. Check the connection, and try again."),
        "large": t("The upload is over {size} MB. Use less, or use the command line.", size=limits.UPLOAD_MB),
        "long": t("The text is over {size:,} characters. Upload it as a file.", size=limits.TEXT_CHARACTERS),
    }
    most = {"bytes": limits.UPLOAD_MB * 10**6, "characters": limits.TEXT_CHARACTERS}
    return {"layout": layout, "words": words, "most": most}
