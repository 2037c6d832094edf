"""The Train tab: start a race, watch it, and compare it with others."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator
from itertools import count

from textgen import plots
from textgen.data.named import NAMED
from textgen.messages import TextgenError
from textgen.service.corpora import PASTED
from textgen.service.identity import HOST
from textgen.service.records import Preview, RunRequest, RunRow
from textgen.settings import RECIPES
from textgen.ui import board, controls, markup, sets, train_form
from textgen.ui.controls import button, field, only_if
from textgen.ui.markup import Html, cell_name, join, note, tag
from textgen.ui.terms import explained, setting_label
from textgen.ui.train_form import FILES, READS, setting_fields
from textgen.ui.train_runs import IDLE, RunsPart, axis_of
from textgen.ui.wiring import Effect, Form, action, slot, view

_QUICKEST = 0.25  # seconds between redraws
_REDRAWS_A_SECOND = 30  # over all who watch
_watching: dict[str, float] = {}  # when each visitor last looked at a live run


class TrainTab(RunsPart):
    name = "train"
    resets = {
        "corpus": (
            "setting.column",
            "setting.encoding",
            "setting.lines",
            "setting.running_text",
            "start_from",
            "like",
            *FILES,
        ),
        "recipe": ("cells", "setting.seconds", "like"),
    }

    def title(self) -> str:
        return self.t("Train")

    def about(self) -> str:
        return self.t("The cells learn from the same text, batch by batch, while you watch their loss fall.")

    def defaults(self) -> dict[str, object]:
        start = {
            "corpus": train_form.opening_corpus(self.t),
            "recipe": "fast",
            "mode": "race",
            "axis": "tokens",
        }
        return start | dict.fromkeys([*FILES, "start_from", "like"], "") | {"shipped": False}

    def layout(self) -> Html:
        t = self.t
        cells = tag(
            "div.row.cells", *(controls.tick("cells", cell_name(c), c) for c in self.studio.cell_names)
        )
        top = tag(
            "div.bar",
            slot("corpora", style="menu"),
            controls.upload(t("Upload"), "add_upload", several=True),
            tag("div.field", tag("span.label", explained("cells", t("Cells"), t)), cells),
            controls.changed(),
            field(
                t("Seconds"), controls.line("setting.seconds", inputmode="decimal", placeholder="—"), "narrow"
            ),
            button(t("Start"), "primary", id="start", do="start"),
        )
        pasted = controls.box("pasted", rows=2, placeholder=t("Paste your text here"), aria_label=t("Text"))
        modes = {"race": t("Race"), "settings": t("Settings"), "corpus": t("Corpus"), "runs": t("Runs")}
        recipe = field(
            setting_label("recipe", t), controls.menu("recipe", zip(RECIPES, RECIPES, strict=True))
        )
        further = sets.model_menu(self, "start_from", t("Train existing models further"), True, "—")
        like = sets.model_menu(self, "like", explained("like", t("Grey values as in"), t), blank="—")
        settings = join(
            [
                tag("div.grid.taught", recipe, *setting_fields(train_form.TAUGHT, t), like),
                note(t("Grey values are chosen for you. Type over one to change it.")),
                controls.fold(
                    t("More settings"), tag("div.grid", further, *setting_fields(train_form.FURTHER, t))
                ),
            ]
        )
        reading = tag("div.grid", *setting_fields(train_form.READING, t))
        return join(
            [
                top,
                only_if("corpus", [PASTED], pasted),
                tag(
                    "div.row.second",
                    slot("outlook"),
                    controls.switch("mode", modes.items()),
                ),
                slot("others", style="menu"),
                only_if("mode", ["race"], slot("race", style="main")),
                only_if("mode", ["settings"], settings, style="tucked"),
                only_if(
                    "mode",
                    ["corpus"],
                    slot("corpus"),
                    controls.fold(t("How the text is read"), reading, slot("files", style="menu")),
                ),
                only_if("mode", ["runs"], slot("runs", style="main")),
            ]
        )

    # Before Start

    @view("corpus", live=True)
    def corpora(self, form: Form) -> Effect:
        t, uploads = self.t, [(each.id, each.name) for each in self.studio.uploads(form.owner)]
        named = [(name, train_form.corpus_label(name, t)) for name in NAMED]
        options = [(PASTED, t("Paste my own text")), *uploads, *named]
        effect = Effect(html=field(explained("corpus", t("Corpus"), t), controls.menu("corpus", options)))
        return effect if form.text("corpus") in dict(options) else effect | {"set": {"corpus": None}}

    @view("corpus", *FILES, live=True)
    def files(self, form: Form) -> Html:
        t, options = self.t, [("", "—"), *((each.id, each.name) for each in self.studio.uploads(form.owner))]
        return tag(
            "div.grid", *(field(t(label), controls.menu(name, options)) for name, label in FILES.items())
        )

    def request(self, form: Form) -> RunRequest:
        like = self.studio.view(form.owner, form["like"]) if form["like"] else None
        return train_form.request_of(form, self.studio.cell_names, like)

    @view(*READS)
    async def outlook(self, form: Form) -> AsyncIterator[Effect]:
        """Read the corpus ahead of Start, and show every value that the run would use."""
        t, names = self.t, self.studio.cell_names
        request, found = await asyncio.to_thread(self.request, form), Preview()
        if request.corpus != PASTED or request.text:
            reading = asyncio.ensure_future(asyncio.to_thread(self.studio.preview, form.owner, request))
            if not (await asyncio.wait([reading], timeout=0.3))[0]:
                yield Effect(
                    html=note(t("Reading the corpus…")), automatic=train_form.automatic(request, found, names)
                )
            found = await reading
        yield Effect(
            html=train_form.outlook(request, found, t), automatic=train_form.automatic(request, found, names)
        )

    @view(*READS)
    def corpus(self, form: Form) -> Html:
        t, request = self.t, self.request(form)
        parts = [train_form.corpus_view(self.studio.preview(form.owner, request), t)]
        for upload in self.studio.uploads(form.owner):
            if upload.id == request.corpus and upload.needed_by:
                runs = ", ".join(upload.needed_by)
                parts.append(
                    note(
                        t(
                            "This upload cannot be deleted while these runs need it to resume: {runs}.",
                            runs=runs,
                        )
                    )
                )
            elif upload.id == request.corpus:
                sure = t("Delete “{name}” for good?", name=upload.name)
                delete = button(
                    t("Delete this upload"), "small", do="delete", given={"id": upload.id}, confirm=sure
                )
                parts.append(tag("div.chips", delete))
        return tag("div.stack", *parts)

    @action()
    def add_upload(self, form: Form) -> Effect:
        return Effect(set={"corpus": self.studio.add_upload(form.owner, form.files())})

    @action(*READS)
    def start(self, form: Form) -> Effect:
        request = self.request(form)
        title, taken = (
            self.studio.corpora.title(form.owner, request),
            {r.name for r in self.studio.rows(form.owner)},
        )
        name = next(name for n in count(1) if (name := f"{title[:60]} {n}") not in taken)
        return self.showing(self.studio.start_run(form.owner, request, name))

    # One run

    @view("run", live=True)
    def others(self, form: Form) -> Effect:
        """The runs that a visitor should not lose sight of: their own that are going, and the published."""
        t, rows = self.t, self.studio.rows(form.owner)
        rows.sort(key=lambda row: (not row.active, not row.own))
        if (rows or form["run"]) and not self.exists(form.owner, form.text("run"), rows):
            return Effect(html=Html(), set={"run": rows[0].id if rows else None}, again=IDLE)
        chips = []
        for row in (row for row in rows if row.id != form["run"]):
            show = {"run": row.id, "mode": "race"}
            if row.own and row.active:
                label = (
                    t("Waiting: {name}", name=row.name)
                    if row.phase == "waiting"
                    else t("Going: {name}", name=row.name)
                )
                chips.append(button(label, "chip chosen", set=show))
            elif row.published and not row.own:
                chips.append(
                    button("📣 " + t("Watch the host's run: {name}", name=row.name), "chip chosen", set=show)
                )
        # The run on show may have been resumed by the host, or in another browser tab.
        going = ["race"] if any(row.active and row.id == form["run"] for row in rows) else []
        return Effect(html=tag("div.chips", *chips) if chips else Html(), ask=going, again=IDLE)

    def exists(self, owner: str, run: str, rows: list[RunRow]) -> bool:
        """A run that failed has no row, and stays on show with its reason."""
        with contextlib.suppress(TextgenError):
            return any(row.id == run for row in rows) or bool(self.studio.view(owner, run))
        return False

    @view("run", "axis", live=True)
    def race(self, form: Form) -> Effect:
        t = self.t
        if not form["run"]:
            hint = tag("div.row.status", t("Press Start: the cells will race on the same batches."))
            waiting = (board.empty_card(cell, t) for cell in self.studio.cell_names)
            return Effect(html=join([hint, self.track(plots.losses([], say=t), tag("div.cards", *waiting))]))
        run = self.studio.view(form.owner, form["run"])
        figure = plots.losses([board.curves_of(run, t)], axis_of(form), say=t)
        details = controls.fold(
            t("Details: downloads, settings, gradients"),
            slot("details", id=run.row.id, active=run.row.active),
        )
        under = tag("div.row.under", self.plot_tools(), board.notes(run, t))
        parts = [
            board.headline(run, t, form.owner == HOST),
            self.track(figure, board.cards(run, t)),
            under,
            details if run.cells else "",
        ]
        return Effect(html=join(parts), again=_pause(form.owner) if run.row.active else 0)

    def track(self, figure: plots.Figure, cards: Html) -> Html:
        return tag("div.track", markup.plot(figure), cards)

    @view()
    def details(self, form: Form) -> Effect:
        run = self.studio.view(form.owner, form["id"])
        return Effect(html=board.details(run, self.t), again=IDLE if run.row.active else 0)

    @action()
    def stop(self, form: Form) -> Effect:
        self.studio.stop_run(form.owner, form["id"])
        return Effect(ask=["race", "runs", "others"])

    @action()
    def resume(self, form: Form) -> Effect:
        return self.showing(self.studio.resume_run(form.owner, form["id"]))

    @action()
    def again(self, form: Form) -> Effect:
        run = self.studio.view(form.owner, form["id"])
        if run.request is None:
            raise TextgenError("There is no such run or file of yours. It may have expired; choose another.")
        like = run.row.id if run.cells else None
        return Effect(set=train_form.fields_of(run.request) | {"like": like, "mode": "settings"})

    @action()
    async def use(self, form: Form) -> Effect:
        await self.studio.models(form.owner, form["id"])
        return Effect(tab="generate", everywhere={"models": form["id"]})

    @action()
    async def score_test(self, form: Form) -> AsyncIterator[Effect]:
        async for state in self.studio.score_test(form.owner, form["id"]):
            yield controls.waiting(state, self.t("Scoring…"), self.t)
        yield Effect(ask=["details"])


def _pause(owner: str) -> float:
    """Seconds until the next redraw: longer when many are watching."""
    now = _watching[owner] = time.monotonic()
    for other, seen in list(_watching.items()):
        if now - seen > 10:
            _watching.pop(other, None)
    return max(_QUICKEST, len(_watching) / _REDRAWS_A_SECOND)
