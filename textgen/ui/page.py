"""Assemble the page, once in each language, and the two HTTP endpoints."""

import secrets
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

import gradio as gr
from gradio.blocks import BlocksConfig

from textgen.messages import TextgenError
from textgen.service.studio import Studio, Waiting
from textgen.settings import Sampling
from textgen.ui.generate_tab import GenerateTab
from textgen.ui.lab_tab import LabTab
from textgen.ui.markup import tag
from textgen.ui.parts import Page, panel
from textgen.ui.perplexity_tab import PerplexityTab
from textgen.ui.train_tab import TrainTab
from textgen.ui.words import Words


class _LightSessions(BlocksConfig):
    """Gradio copies this for each browser, and describes every component again, with its last value.

    That takes 45 ms a browser, on the event loop, and serves only deep links, which the gate closes.
    """

    def __copy__(self) -> BlocksConfig:
        session = super().__copy__()
        session.config_for_block = lambda *_: {}
        return session


def build(studio: Studio, uploads: Path) -> gr.Blocks:
    with gr.Blocks(
        title="textgen", analytics_enabled=False, fill_width=True, delete_cache=(300, 600)
    ) as blocks:
        _page(blocks, studio, Words("en"), uploads)
        _endpoints(studio)
    with blocks.route("中文", "/zh"):
        _page(blocks, studio, Words("zh"), uploads)
    blocks.default_config.__class__ = _LightSessions
    return blocks.queue(api_open=False, default_concurrency_limit=None, max_size=2000)


def _page(blocks: gr.Blocks, studio: Studio, t: Words, uploads: Path) -> None:
    # The secret is public. It is fixed only so that the token outlives a restart.
    token = gr.BrowserState("", storage_key="textgen", secret="textgen")
    admitted = gr.Textbox(visible="hidden")
    other = ("中文", "zh") if t.language == "en" else ("English", "en")
    panel(tag("button.link", other[0], data_language=other[1]), clicks=True, elem_classes="corner")
    with gr.Tabs() as tabs:
        page = Page(studio, t, uploads, token, tabs)
        with gr.Tab(t("Generate"), id="generate"):
            generate = GenerateTab(page)
        with gr.Tab(t("Train"), id="train") as train_tab:
            train = TrainTab(page)
        with gr.Tab(t("Perplexity"), id="perplexity"):
            perplexity = PerplexityTab(page)
        with gr.Tab(t("Lab"), id="lab") as lab_tab:
            lab = LabTab(page)

    def admit(known: object, key: object) -> tuple[str, str]:
        return studio.identities.admit(known, str(key)), "yes"

    blocks.load(
        admit,
        [token, admitted],
        [token, admitted],
        js="(token) => [token, textgen.hostKey()]",
        api_visibility="private",
        show_progress="hidden",
    )
    admitted.change(None, js="() => { document.body.dataset.ready = 1 }")
    generate.wire()
    train.wire(admitted.change, train_tab.select)
    perplexity.wire()
    lab.wire(admitted.change, lab_tab.select)
    for lane, button in enumerate(generate.score_buttons):
        moved = button.click(
            None,
            [generate.models, generate.overrides[lane], generate.columns[lane]],
            [perplexity.models, perplexity.text, tabs],
            js="(set, own, card) => textgen.toScore(own || set, card)",
        )
        page.on([moved.then], perplexity.score, perplexity.inputs, perplexity.outputs, perplexity.result)


def _stranger() -> str:
    """An owner of nothing, who sees the shipped and the published models."""
    return secrets.token_hex(8)


def _endpoints(studio: Studio) -> None:
    async def generate(
        models: str = "ag-news", prompt: str = "", temperature: float = Sampling.temperature,
        length: int = Sampling.length, seed: int = Sampling.seed,
    ) -> AsyncIterator[dict[str, str]]:  # fmt: skip
        """Continue a prompt with a model set, or one of its cells. Streams {cell: text}."""
        try:
            settings = Sampling.pick({"temperature": temperature, "length": length, "seed": seed})
            async for texts in studio.generate(_stranger(), [(models, settings)], str(prompt or "")):
                yield {model.cell: text.text for model, _, text in texts}
        except TextgenError as error:
            raise gr.Error(str(error), print_exception=False) from None

    async def perplexity(models: str = "ag-news", text: str = "") -> list[dict[str, Any]]:
        """Score a text with a model set, or one of its cells."""
        try:
            async for result in studio.score(_stranger(), models, str(text or "")):
                if not isinstance(result, Waiting):
                    figures = [score.figures() for _, score in result]
        except TextgenError as error:
            raise gr.Error(str(error), print_exception=False) from None
        return figures

    gr.api(generate, api_name="generate")
    gr.api(perplexity, api_name="perplexity")
