"""The Perplexity tab: how surprised is each model by a text, and where?"""

import asyncio
from collections.abc import AsyncIterator, Callable

from textgen.data.tables import AmbiguousColumn
from textgen.service.records import Waiting
from textgen.service.results import Scored, ScoredLines
from textgen.service.workers import is_quick
from textgen.ui import controls, scores, sets
from textgen.ui.controls import button, field, fold, line, only_if, unless
from textgen.ui.markup import Html, join, note, tag
from textgen.ui.scores import Scores
from textgen.ui.terms import explained
from textgen.ui.wiring import Effect, Entry, Form, Tab, action, slot, view
from textgen.ui.words import Words

_REPORTED_CHARACTERS = 2_000


class PerplexityTab(Tab):
    name = "perplexity"
    resets = {"models": ("example",), "file": ("column", "encoding")}

    def title(self) -> str:
        return self.t("Perplexity")

    def about(self) -> str:
        return self.t("Each model reads your text, and we measure how surprised it is by each token.")

    def defaults(self) -> dict[str, object]:
        return {"models": sets.default_set(self.studio, self.t), "each": "whole"}

    def layout(self) -> Html:
        t = self.t
        typed = field(t("Text"), controls.box("text", "score", placeholder=t("Type or paste a text")))
        top = tag(
            "div.bar",
            sets.model_menu(self, "models", t("Models")),
            only_if("file", [""], typed, style="grows"),
            unless("file", [""], slot("file"), style="grows"),
            button(t("Score"), "primary", id="score", ask=["scores"]),
        )
        reading = tag(
            "div.row",
            controls.switch("each", [("whole", t("As one text")), ("lines", t("Each line or row"))]),
            field(t("Column"), line("column", placeholder=t("automatic")), "inline wide"),
            field(t("Encoding"), line("encoding", placeholder=t("automatic")), "inline wide"),
        )
        choose = controls.upload(t("Score a file"), "take_file", style="small right")
        second = tag(
            "div.row", only_if("file", [""], slot("examples")), unless("file", [""], reading), choose
        )
        return join([top, second, slot("scores", style="main")])

    @view("models", "example")
    def examples(self, form: Form) -> Effect:
        t, texts = self.t, sets.example_texts(self.studio, form.owner, form.text("models"))
        labels = (t("A real sentence"), t("Scrambled"), t("Repeated"), t("With a typo"))[: len(texts)]
        chips = (button(label, "chip", set={"example": n, "text": None}) for n, label in enumerate(labels))
        return Effect(
            html=tag("div.chips", *chips), automatic={"text": sets.own_or_example(form, "text", texts)}
        )

    @action()
    def take_file(self, form: Form) -> Effect:
        return Effect(set={"file": form["files"] if form.files() else None})

    @view("file")
    async def file(self, form: Form) -> Html:
        name = form["file"][0]["name"] if form["file"] else ""
        back = button(self.t("Go back to typed text"), "link", set={"file": None})
        return tag("div.field", tag("span.label", self.t("File")), tag("div.row.filed", tag("b", name), back))

    @view("models", "text", "example", "file", "column", "encoding", "each")
    async def scores(self, form: Form) -> AsyncIterator[Effect]:
        t, studio, files, text = self.t, self.studio, form.files("file"), form.text("text")
        if not files and form["text"] is None:
            examples = await asyncio.to_thread(sets.example_texts, studio, form.owner, form.text("models"))
            if not (text := sets.own_or_example(form, "text", examples)):
                yield Effect(html=note(t("Type or paste a text")))
                return
        steps = studio.score(
            form.owner, form.text("models"), "" if files else text, files[0] if files else None,
            form.text("column").strip(), form.text("encoding").strip(),
            bool(files) and form["each"] == "lines",
        )  # fmt: skip
        try:
            async for step in steps:
                if isinstance(step, Waiting):
                    yield controls.waiting(step, t("Scoring…"), t)
                else:
                    yield Effect(html=await asyncio.to_thread(self.drawn, form.owner, step))
        except AmbiguousColumn as error:
            yield Effect(html=controls.which_column(error.columns, "column", t))

    def drawn(self, owner: str, result: Scored | ScoredLines) -> Html:
        t, group = self.t, sets.set_of(result.models[0])
        remarks = note(" ".join(map(t, result.notes)))
        settings = [(t("Models"), sets.title_of(self.studio, owner, group, t))]
        if result.source:
            settings.append((t("File"), result.source))
        if isinstance(result, ScoredLines):
            table = scores.by_line(result, t)
            save = controls.download(t("Save every line as CSV"), result.csv.url, result.csv.name)
            entry = Entry(kind="score", title=t("Each line or row"), html=table, settings=settings)
            return tag("div.stack", remarks, table, tag("div.chips", save, controls.add_to_report(entry, t)))
        figures, text = scores.figures(result.pairs, t), result.text or scores.opening(*result.pairs[0])
        settings.append((t("Text"), text[:_REPORTED_CHARACTERS] + "…" * (len(text) > _REPORTED_CHARACTERS)))
        entry = Entry(kind="score", title=t("Perplexity"), html=figures, settings=settings)
        buttons = tag(
            "div.chips.right",
            button(t("Look inside"), "small", tab="inside", set={"models": group, "text": text}),
            controls.download(t("Save every token as CSV"), result.csv.url, result.csv.name),
            controls.add_to_report(entry, t),
        )
        return tag(
            "div.stack",
            figures,
            remarks if result.notes else "",
            scores.coloured(result.pairs, t),
            tag("div.row", scores.key(result.pairs, t), buttons),
            tag(
                "div",
                fold(t("Least likely tokens"), slot("surprises", result=result.id)),
                fold(explained("token", t("Every token"), t), slot("every_token", result=result.id)),
                fold(t("The worked formula"), scores.formula(result.pairs, t)),
            ),
        )

    @view()
    async def surprises(self, form: Form) -> Html:
        return await self.detail(form, scores.least_likely)

    @view()
    async def every_token(self, form: Form) -> Html:
        return await self.detail(form, scores.every_token)

    async def detail(self, form: Form, draw: Callable[[Scores, Words], Html]) -> Html:
        result = self.studio.results.get(form.owner, form["result"], Scored)
        tokens = result.scores[0].tokens
        quick = is_quick(result.models, tokens=min(scores.SHOWN, tokens) + tokens // 1000)
        return await self.studio.work(form.owner, lambda: draw(result.pairs, self.t), quick)
