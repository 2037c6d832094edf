"""The Inside tab: follow a cell through a text, find and change its units, and look at its embedding."""

import json
from collections.abc import AsyncIterator, Callable, Hashable
from contextlib import aclosing
from typing import TypeVar

import numpy as np

from textgen.data.vocabulary import EOS
from textgen.inference import embedding, inside, units
from textgen.inference.inside import Passage
from textgen.inference.interventions import Change, Outcome, outcome
from textgen.inference.texts import span_for
from textgen.inference.wires import wires_of
from textgen.messages import TextgenError
from textgen.models.checkpoint import Model
from textgen.service.records import Waiting
from textgen.service.workers import is_quick, quick_tokens
from textgen.ui import controls, inside_changes, inside_step, inside_units, inside_words, markup, sets
from textgen.ui.controls import button, field, line, only_if, switch, unless
from textgen.ui.inside_cache import Cache
from textgen.ui.inside_scene import Scene
from textgen.ui.markup import Html, cell_name, join, note, tag, term
from textgen.ui.terms import explained
from textgen.ui.wiring import Effect, Form, Tab, slot, view
from textgen.ui.words import STATIC

T = TypeVar("T")
MOST_TOKENS, FEWEST_TOKENS = 200, 8  # of a visitor's text. A large model gets fewer than the most
MOST_VALUES = 120_000  # tokens × units
NEIGHBOURS = 10
# For each shipped set and view, a text. "|" follows the token that the view opens on.
EXAMPLES: dict[str, dict[str, str]] = json.loads((STATIC / "inside-examples.json").read_bytes())
_READ = ("models", "cell", "layer", "text")
_cache = Cache()  # one for both languages


class InsideTab(Tab):
    name = "inside"
    resets = {
        "models": ("layer", "unit", "symbol", "pattern", "change", "place", "boxed", "marks", "token"),
        "cell": ("layer", "unit", "symbol", "change"),
        "layer": ("unit",),
        "text": ("place", "boxed", "marks"),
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
        look = button(t("Read"), "primary", id="look", ask=["step", "sums", "units", "change", "memory"])
        top = tag(
            "div.bar",
            switch("mode", modes),
            sets.model_menu(self, "models", t("Models")),
            slot("cells"),
            unless("mode", ["words"], text, look, style="grows"),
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

    async def kept(self, model: Model, what: Hashable, work: Callable[[], T]) -> T:
        return await _cache.quickly(self.studio, model, what, work)

    async def text_for(self, form: Form, models: list[Model], kind: str) -> tuple[str, str]:
        """The user's text, or else an example. And its start, as far as the token to open on."""
        written = EXAMPLES.get(form.text("models"), {})
        examples = {text.replace("|", ""): text.partition("|")[0] for text in written.values()}
        if form["text"] is not None:
            return form.text("text"), examples.get(form.text("text"), "")
        if kind in written:
            return written[kind].replace("|", ""), written[kind].partition("|")[0]
        model = next((each for each in models if each.cell == "lstm"), models[0])
        return await self.kept(model, "example", lambda: _own_example(model, models)), ""

    async def read(self, form: Form, kind: str) -> tuple[Scene, int]:
        """The model as it reads the text, and the index of the token to open on."""
        models, model = await self.chosen(form)
        (text, start), shape, most = (
            await self.text_for(form, models, kind),
            model.network.shape,
            _most(models),
        )
        text = text[: most * inside.LONGEST_TOKEN + 1]
        layer = int(form["layer"]) if form["layer"] in map(str, range(shape.layers)) else 0
        passage = await self.kept(model, ("passage", text, most), lambda: inside.passage(model, text, most))
        wires = await self.kept(
            model, (layer, passage.ids.tobytes()), lambda: wires_of(model.network, passage.ids, layer)
        )
        opening = len(inside.passage(model, start, most).ids) - 1 if start else len(passage.ids) // 2
        return Scene(model, layer, text, passage, wires, form.text("unit").strip()[:20]), opening

    # The views

    @view("models", "cell", "mode", "part")
    async def cells(self, form: Form) -> Effect:
        t, (models, model) = self.t, await self.chosen(form)
        parts = [switch("cell", [(each.cell, cell_name(each.cell)) for each in models])]
        if (layers := model.network.shape.layers) > 1:
            named = [(n, t("Layer {layer}", layer=n + 1)) for n in range(layers)]
            parts.append(controls.menu("layer", named, aria_label=t("Layer {layer}", layer="")))
        kind = form.text("part") if form["mode"] == "units" else "step"
        automatic = {"cell": model.cell, "layer": "0", "text": (await self.text_for(form, models, kind))[0]}
        effect = Effect(html=tag("div.row", *parts), automatic=automatic)
        if form["cell"] not in (None, model.cell):
            effect["set"] = {"cell": None}
        return effect

    @view(*_READ)
    async def step(self, form: Form) -> Html:
        scene, opening = await self.read(form, "step")
        what = "step", self.t.language, scene.layer, scene.text, len(scene.passage.ids)
        return await self.kept(scene.model, what, lambda: inside_step.stepper(scene, 1 + opening, self.t))

    @view(*_READ, "unit")
    async def sums(self, form: Form) -> Html:
        return inside_step.equations((await self.read(form, "step"))[0], self.t)

    @view(*_READ, "unit", "symbol", "pattern", "marks")
    async def units(self, form: Form) -> AsyncIterator[Effect]:
        t, (scene, _) = self.t, await self.read(form, "find")
        model, quick = scene.model, is_quick([scene.model], tokens=units.WORK)
        search = _cache.steps(
            self.studio, form.owner, model, "units", lambda tick: units.find_units(model, tick=tick), quick
        )
        async with aclosing(search) as steps:
            async for step in steps:
                if isinstance(step, Waiting):
                    yield controls.waiting(step, t("Searching the units…"), t)
                else:
                    found = step
        marks = set(form.texts("marks"))
        marked = np.array([str(place) in marks for place in range(len(scene.passage.ids))])
        pattern = form.text("pattern") or EXAMPLES.get(form.text("models"), {}).get("pattern", "")

        def drawn() -> Html:
            own = units.find_marked(scene.wires, marked, scene.layer)
            return inside_units.units(
                scene, [*found, *filter(None, [own])], pattern, form.text("symbol"), marked, t
            )

        yield Effect(html=await self.studio.work(form.owner, drawn, quick=True))

    @view(*_READ, "unit", "change", "scope", "boxed", "draw")
    async def change(self, form: Form) -> Html:
        scene, opening = await self.read(form, "change")
        model, ids, place = scene.model, scene.passage.ids, _boxed(form, scene.passage, opening)
        unit = scene.wires.liveliest() if scene.unit is None else scene.unit
        changes = inside_changes.changes_for(scene, unit, form["scope"] == "one", place)
        name = form.text("change") if form.text("change") in changes else next(iter(changes))
        asked = place + 1, min(8 * span_for(model), _most([model])), form.integer("draw") % 10**9

        async def under(change: Change | None) -> Outcome:
            return await self.kept(
                model, (change, ids.tobytes(), asked), lambda: outcome(model, ids, change, *asked)
            )

        pair = await under(None), await under(changes[name])
        return inside_changes.intervention(scene, changes, name, unit, place, pair, self.t)

    @view("models", "cell", "text", "boxed")
    async def memory(self, form: Form) -> Html:
        (models, _), (scene, opening) = await self.chosen(form), await self.read(form, "memory")
        if len(scene.passage.ids) < 2:
            raise TextgenError("The memory view needs a text of two tokens or more.")
        place = max(1, _boxed(form, scene.passage, opening))

        async def gradients(model: Model) -> tuple[Model, inside.Array]:
            ids = model.vocabulary.encode(scene.passage.tokens[: place + 1])
            return model, await self.kept(model, ("memory", ids.tobytes()), lambda: inside.memory(model, ids))

        alike = [await gradients(each) for each in models if each.tokenizer == scene.model.tokenizer]
        return inside_changes.memory(scene.passage, alike, place, self.t)

    @view("models", "cell", "token")
    async def words(self, form: Form) -> Effect:
        t, (_, model) = self.t, await self.chosen(form)
        examples = EXAMPLES.get(form.text("models"), {}).get("words", "").split()
        typed = form.text("token")[:200] or next(iter(examples), "")

        def click(token: str) -> Effect:
            return Effect(set={"token": token})

        def drawn() -> Html:
            chosen, near = 0, []
            try:
                chosen = embedding.token_id(model, typed) if typed else _telling_token(model)
                listed = inside_words.neighbour_bars(
                    near := embedding.neighbours(model, chosen, NEIGHBOURS), model.cell, click
                )
            except TextgenError as error:  # the box must stay, to type another
                listed = markup.problem(t(error.message))
            shown = inside_words.label_of(model.vocabulary.tokens[chosen]) if near else ""
            cosine = t(
                "The cosine of the angle between two tokens' embeddings: 1 if they point the same way."
            )
            side = tag(
                "div.choices",
                field(explained("token", t("Token"), t), line("token", placeholder=shown), "inline"),
                tag("div.chips", *(button(each, "chip", **click(each)) for each in examples)),
                note(term(t("Nearest in the embedding"), cosine)),
                listed,
            )
            about = t(
                "The commonest tokens, placed by their embeddings alone. "
                "Near means alike; long distances mean little."
            )
            return tag(
                "div.sided",
                side,
                tag("div.stack", inside_words.map_picture(model, chosen, near, click), note(about)),
            )

        return Effect(html=await self.kept(model, ("words", t.language, typed), drawn))


def _most(models: list[Model]) -> int:
    """So many tokens are quick work for a whole set, so that each of its cells shows the same ones."""
    widest = max(max(model.network.shape.hidden, model.network.shape.embedding) for model in models)
    return max(FEWEST_TOKENS, int(min(MOST_TOKENS, MOST_VALUES / widest, quick_tokens(models))))


def _own_example(model: Model, models: list[Model]) -> str:
    """A model that the user has trained writes its own."""
    ids = outcome(model, np.array([EOS], np.int32), length=min(4 * span_for(model), _most(models))).sample
    text = "".join(model.tokenizer.spaced(map(model.vocabulary.spell, ids))).strip()
    return text or "".join(model.vocabulary.tokens[embedding.FIRST :][:FEWEST_TOKENS])


def _telling_token(model: Model) -> int:
    """Of the commonest tokens, the one with the closest neighbour."""
    rows = embedding.directions(model, embedding.MAP_TOKENS)
    return embedding.FIRST + int((rows @ rows.T - 2 * np.eye(len(rows))).max(1).argmax())


def _boxed(form: Form, passage: Passage, opening: int) -> int:
    return min(max(0, opening if form["boxed"] is None else form.integer("boxed")), len(passage.ids) - 1)
