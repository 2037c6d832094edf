"""The Inside tab: follow a cell through a text, find and change its units, and look at its embedding."""

import asyncio
import random
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Hashable
from contextlib import aclosing
from functools import partial

import numpy as np
from numpy.typing import NDArray

from textgen.inference import inside
from textgen.inference.inside import Passage
from textgen.inference.interventions import Change, Outcome, outcome
from textgen.inference.step import Array
from textgen.inference.texts import span_for
from textgen.inference.units import WORK, Finding, find_marked, find_units
from textgen.inference.wires import wires_of
from textgen.models.checkpoint import Model
from textgen.service.records import Waiting
from textgen.service.workers import Tick, is_quick, quick_tokens
from textgen.ui import controls, inside_changes, inside_step, inside_units, inside_words, sets
from textgen.ui.controls import button, only_if, switch, unless
from textgen.ui.inside_cache import cache_of
from textgen.ui.inside_examples import EXAMPLES, Example, example_for, own_example
from textgen.ui.inside_scene import Scene, remarks_on
from textgen.ui.markup import Html, cell_name, join, note, tag
from textgen.ui.wiring import Effect, Form, Tab, slot, view

MOST_TOKENS, FEWEST_TOKENS = 200, 8  # of a visitor's text. A large model gets fewer than the most
MOST_VALUES = 120_000  # tokens × units
EXAMPLE_SPANS, SAMPLE_SPANS = 4, 8  # the lengths of what a model writes: see `span_for`
OPENS_WITHIN = 24  # tokens
_TEXT = ("models", "cell", "text", "example_of")
_READ = (*_TEXT, "layer")
_FOUND = ("unit", "pattern", "marks")  # which unit is in view


class InsideTab(Tab):
    name = "inside"
    resets = {
        "models": ("layer", "unit", "symbol", "pattern", "change", "place", "boxed", "marks", "token"),
        "cell": ("unit", "symbol", "change"),
        "layer": ("unit",),
        "text": ("place", "boxed", "marks", "example_of"),
        "part": ("boxed",),
        "token": ("exact",),
    }

    def title(self) -> str:
        return self.t("Inside")

    def about(self) -> str:
        return self.t("Follow a trained cell through a text. Every colour and number is the model's own.")

    def defaults(self) -> dict[str, object]:
        return {
            "models": sets.default_set(self.studio, self.t),
            "mode": "step",
            "part": "find",
            "scope": "all",
        }

    def layout(self) -> Html:
        t = self.t
        modes = [("step", t("Step")), ("units", t("Units")), ("words", t("Words"))]
        parts = [("find", t("Find")), ("change", t("Intervene")), ("memory", t("Memory"))]
        text = controls.box("text", "look", aria_label=t("Text"), placeholder=t("Type or paste a text"))
        look = button(
            t("Read"), "primary", id="look", ask=["remarks", "step", "sums", "units", "change", "memory"]
        )
        top = tag(
            "div.bar",
            switch("mode", modes),
            sets.model_menu(self, "models", t("Models")),
            slot("cells"),
            unless("mode", ["words"], text, look, style="grows"),
            unless("mode", ["words"], slot("remarks")),
        )
        return join([
            top,
            only_if("mode", ["step"], slot("step", style="main"), slot("sums"), style="stepping"),
            only_if(
                "mode", ["units"],
                switch("part", parts),
                only_if("part", ["find"], slot("units", style="main")),
                only_if("part", ["change"], slot("change", style="main")),
                only_if("part", ["memory"], slot("memory", style="main")),
                style="parted",
            ),
            only_if("mode", ["words"], slot("words", style="main")),
        ])  # fmt: skip

    # What is in view

    async def chosen(self, form: Form) -> tuple[list[Model], Model]:
        models = await self.studio.models(form.owner, form.text("models"))
        by_cell = {model.cell: model for model in models}
        return models, by_cell.get(form.text("cell")) or by_cell.get("lstm") or models[0]

    async def kept[T](self, model: Model, what: Hashable, work: Callable[[], T]) -> T:
        return await cache_of(self.studio).quick(model, what, work)

    async def example(self, form: Form, models: list[Model], kind: str) -> Example:
        """A written one, or else some held-out text if this visitor may see it, or else the model's own."""
        if written := example_for(form.text("models"), kind):
            return written
        model = next((each for each in models if each.cell == "lstm"), models[0])
        length = min(EXAMPLE_SPANS * span_for(model), _most(models))
        if corpus := await asyncio.to_thread(self.studio.corpora.training_text, form.owner, model):
            tokens = await asyncio.to_thread(sets.opening, corpus, length, random.Random(0))
            if text := "".join(corpus.tokenizer.spaced(tokens)).strip():
                return Example(text, "")
        return Example(await self.kept(model, ("example", length), lambda: own_example(model, length)), "")

    async def read(self, form: Form, kind: str) -> tuple[Scene, int]:
        """The model as it reads the user's text or an example, and the index of the token to open on."""
        models, model = await self.chosen(form)
        text, start = (form.text("text"), "") if _has_text(form) else await self.example(form, models, kind)
        most, layer = _most(models), _layer(form, model)
        text = text[: most * inside.LONGEST_TOKEN + 1]
        passage = await self.kept(model, ("passage", text, most), lambda: inside.passage(model, text, most))
        ids = passage.ids
        wires = await self.kept(model, (layer, ids.tobytes()), lambda: wires_of(model.network, ids, layer))
        opening = len(inside.passage(model, start, most).ids) - 1 if start else _opening(kind, len(ids))
        example_of = None if _has_text(form) and not form["example_of"] else form.text("models")
        return Scene(model, layer, text, example_of, passage, wires, form.text("unit").strip()[:20]), opening

    # The views

    @view("models", "cell", "layer")
    async def cells(self, form: Form) -> Effect:
        t, (models, model) = self.t, await self.chosen(form)
        parts = [switch("cell", [(each.cell, cell_name(each.cell)) for each in models])]
        if (layers := model.network.shape.layers) > 1:
            named = [(n, t("Layer {layer}", layer=n + 1)) for n in range(layers)]
            parts.append(controls.menu("layer", named, aria_label=t("Layer {layer}", layer="")))
        shown = {"cell": model.cell, "layer": str(_layer(form, model))}
        effect = Effect(html=tag("div.row", *parts), automatic=shown)
        if lacking := [name for name, value in shown.items() if form[name] not in (None, value)]:
            effect["set"] = dict.fromkeys(lacking)
        return effect

    @view(*_TEXT, "mode", "part")
    async def remarks(self, form: Form) -> Effect:
        """What every view has to say of the text. It also puts the example in the box."""
        t, kind = self.t, form.text("part") if form["mode"] == "units" else "step"
        scene, _ = await self.read(form, kind)
        parts, is_typed = remarks_on(scene, t), _has_text(form)
        if is_typed:
            parts.append(button(t("Example"), "link", set={"text": None}))
        effect = Effect(html=tag("div.row", *parts), automatic={"text": "" if is_typed else scene.text})
        if form["text"] is not None and not is_typed:
            effect["set"] = {"text": None}
        return effect

    @view(*_READ)
    async def step(self, form: Form) -> Html:
        scene, opening = await self.read(form, "step")
        what = "step", self.t.language, scene.layer, scene.text, len(scene.passage.ids)
        return await self.kept(scene.model, what, lambda: inside_step.stepper(scene, 1 + opening, self.t))

    @view(*_READ, "unit")
    async def sums(self, form: Form) -> Html:
        return inside_step.equations((await self.read(form, "step"))[0], self.t)

    async def search(self, form: Form, scene: Scene) -> AsyncGenerator[Waiting | list[Finding], None]:
        """This layer's findings, with the one to show first."""

        def work(tick: Tick) -> list[Finding]:
            return find_units(scene.model, tick=tick)

        quick = is_quick([scene.model], tokens=WORK)
        async with aclosing(
            cache_of(self.studio).perform(form.owner, scene.model, "units", work, quick)
        ) as steps:
            async for step in steps:
                if isinstance(step, Waiting):
                    yield step
                else:
                    found = [each for each in step if each.layer == scene.layer]
        if own := await asyncio.to_thread(find_marked, scene.wires, _marked(form, scene), scene.layer):
            found.append(own)
        yield sorted(found, key=lambda each: (each.pattern != _pattern(form), -abs(each.r or 0)))

    @view(*_READ, *_FOUND, "symbol")
    async def units(self, form: Form) -> AsyncIterator[Effect]:
        t, (scene, _) = self.t, await self.read(form, "find")
        async with aclosing(self.search(form, scene)) as steps:
            async for found in steps:
                if isinstance(found, Waiting):
                    yield controls.waiting(found, t("Searching the units…"), t)
                    continue
                asked = _pattern(form), form.text("symbol"), _marked(form, scene)
                draw = partial(inside_units.units, scene, found, *asked, t)
                yield Effect(html=await self.studio.work(form.owner, draw, quick=True))

    @view(*_READ, *_FOUND, "change", "scope", "boxed", "draw")
    async def change(self, form: Form) -> AsyncIterator[Effect]:
        scene, _ = await self.read(form, "find")
        if scene.unit is not None:
            yield Effect(html=await self.changed(form, scene.unit))
            return
        async with aclosing(self.search(form, scene)) as steps:  # for the unit that Find shows
            async for found in steps:
                if isinstance(found, Waiting):
                    yield controls.waiting(found, self.t("Searching the units…"), self.t)
                else:
                    yield Effect(html=await self.changed(form, found[0].unit))

    async def changed(self, form: Form, unit: int) -> Html:
        scene, opening = await self.read(form, "change")
        model, ids, place = scene.model, scene.passage.ids, _boxed(form, scene.passage, opening)
        changes = inside_changes.changes_for(scene, unit, form["scope"] == "one", place)
        name = form.text("change") if form.text("change") in changes else next(iter(changes))
        asked = place + 1, min(SAMPLE_SPANS * span_for(model), _most([model])), form.integer("draw") % 10**9

        async def under(change: Change | None) -> Outcome:
            return await self.kept(
                model, (change, ids.tobytes(), asked), lambda: outcome(model, ids, change, *asked)
            )

        pair = await under(None), await under(changes[name])
        return inside_changes.intervention(scene, changes, name, unit, place, pair, self.t)

    @view(*_TEXT, "boxed")
    async def memory(self, form: Form) -> Html:
        (models, _), (scene, opening) = await self.chosen(form), await self.read(form, "memory")
        if len(scene.passage.ids) < 2:
            return note(self.t("The memory view needs a text of two tokens or more."))
        place = max(1, _boxed(form, scene.passage, opening))

        async def gradients(model: Model) -> tuple[Model, Array]:
            ids = model.vocabulary.encode(scene.passage.tokens[: place + 1])
            return model, await self.kept(model, ("memory", ids.tobytes()), lambda: inside.memory(model, ids))

        alike = [await gradients(each) for each in models if each.tokenizer == scene.model.tokenizer]
        return inside_changes.memory(scene.passage, alike, place, self.t)

    @view("models", "cell", "token", "exact")
    async def words(self, form: Form) -> Html:
        t, (_, model) = self.t, await self.chosen(form)
        examples = tuple(EXAMPLES.get(form.text("models"), {}).get("words", "").split())
        asked = form.text("token")[:200], bool(form["exact"]), examples
        return await self.kept(model, (t.language, asked), lambda: inside_words.words(model, *asked, t))


def _has_text(form: Form) -> bool:
    """A blank gives way to an example. So does another set's example, which a button has carried here."""
    return bool(form.text("text").strip()) and form["example_of"] in (None, form["models"])


def _pattern(form: Form) -> str:
    return form.text("pattern") or EXAMPLES.get(form.text("models"), {}).get("pattern", "")


def _marked(form: Form, scene: Scene) -> NDArray[np.bool_]:
    marks = set(form.texts("marks"))
    return np.array([str(place) in marks for place in range(len(scene.passage.ids))])


def _layer(form: Form, model: Model) -> int:
    return int(form["layer"]) if form["layer"] in map(str, range(model.network.shape.layers)) else 0


def _most(models: list[Model]) -> int:
    """So many tokens are quick work for a whole set, so that each of its cells shows the same ones."""
    widest = max(max(model.network.shape.hidden, model.network.shape.embedding) for model in models)
    return max(FEWEST_TOKENS, int(min(MOST_TOKENS, MOST_VALUES / widest, quick_tokens(models))))


def _opening(kind: str, tokens: int) -> int:
    """Step starts at the start. The others need some tokens before the boxed one, and in sight."""
    return {"change": min(tokens // 2, OPENS_WITHIN), "memory": min(tokens - 1, OPENS_WITHIN)}.get(kind, 0)


def _boxed(form: Form, passage: Passage, opening: int) -> int:
    return min(max(0, opening if form["boxed"] is None else form.integer("boxed")), len(passage.ids) - 1)
