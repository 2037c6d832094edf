"""The Lab tab: one page of evidence for each of ten questions, and one report of them all.

Each question has fields of its own, such as `text.4`, so the report can show each as it was left.
"""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, suppress
from functools import partial

from textgen import lab
from textgen.lab.question import Evidence, Label, Part, Question
from textgen.messages import TextgenError
from textgen.service.lab import Lab
from textgen.service.records import RunRow, RunView, Waiting
from textgen.service.studio import Studio
from textgen.ui import controls, lab_runs, pictures, report, runs_table, sets
from textgen.ui.controls import button, field, only_if, unless
from textgen.ui.markup import NOTHING, Html, join, note, problem, tag
from textgen.ui.terms import explained
from textgen.ui.wiring import Effect, Form, Tab, action, slot, view
from textgen.ui.words import Words

OWN = "own"  # the view of a question that shows the student's runs
_EVIDENCE = ("models", "text", "runs", "before", "after")  # all that the report's evidence depends on
_POLL_SECONDS = 1.0


class LabTab(Tab):
    name = "lab"
    lasting = ("answer", "student", *_EVIDENCE)

    def __init__(self, studio: Studio, t: Words) -> None:
        super().__init__(studio, t)
        self.lab = Lab(studio)
        for n, question in lab.QUESTIONS.items():
            reads = (f"view.{n}", f"models.{n}", f"text.{n}")
            self.methods[f"evidence {n}"] = view(*reads)(partial(self.evidence, question))
            self.methods[f"runs {n}"] = view(*_attached(question), live=True)(partial(self.runs, question))

    def title(self) -> str:
        return self.t("Lab")

    def about(self) -> str:
        return self.t(
            "Ten questions, each with its evidence. You draw the conclusions, and hand in one report."
        )

    def defaults(self) -> dict[str, object]:
        fields: dict[str, object] = {"question": "1", "seed": "0"}
        for n, question in lab.QUESTIONS.items():
            fields[f"view.{n}"] = next(iter(question.parts))
            fields[f"models.{n}"] = sets.default_set(self.studio, self.t)
        return fields | {"models.1": "ag-news"}  # its text is in two languages, and subwords can spell both

    def layout(self) -> Html:
        t = self.t
        titles = {str(n): f"{n}. {t(question.title)}" for n, question in lab.QUESTIONS.items()}
        titles["report"] = t("Hand in one report")
        headings = (only_if("question", [key], tag("h2", title)) for key, title in titles.items())
        numbers = controls.switch(
            "question", ((key, t("Report") if key == "report" else key) for key in titles)
        )
        pages = (only_if("question", [str(n)], self.page(question)) for n, question in lab.QUESTIONS.items())
        heading = tag("div.row.heading", *headings, numbers)
        return join([heading, *pages, only_if("question", ["report"], report.form(self.lasting, t))])

    def page(self, question: Question) -> Html:
        t, n, parts = self.t, question.number, question.parts
        views = [(key, t.label(part.title)) for key, part in parts.items()]
        views += [(OWN, t("Your runs"))] * bool(question.homework)
        bar = [controls.switch(f"view.{n}", views) if len(views) > 1 else NOTHING]
        if live := [key for key, part in parts.items() if part.reads]:
            text = controls.box(
                f"text.{n}", f"show-{n}", aria_label=t("Your text"), placeholder=t("Your text")
            )
            show = button(t("Show"), id=f"show-{n}", ask=[f"evidence {n}"])
            menu = sets.model_menu(self, f"models.{n}", t("Models"))
            bar.append(only_if(f"view.{n}", live, menu, text, show, style="asking"))
        own = NOTHING
        if homework := question.homework:
            start = button(t("Run the experiment"), "primary", do="start", given={"number": n})
            seed = field(explained("seed", t("Seed"), t), controls.line("seed"), "inline")
            bar.append(only_if(f"view.{n}", [OWN], note(t(homework.about)), seed, start, style="asking"))
            own = only_if(f"view.{n}", [OWN], slot(f"runs {n}", style="main"))
        hint = t("Your answer. It is kept in this browser, and goes into your report.")
        return join([
            tag("div.row.parts", *bar),
            unless(f"view.{n}", [OWN], slot(f"evidence {n}", style="main")),
            own,
            controls.box(f"answer.{n}", aria_label=t("Your answer"), placeholder=hint, rows=2),
        ])  # fmt: skip

    # Shipped or recorded evidence, and live evidence from any models

    async def evidence(self, question: Question, form: Form) -> AsyncIterator[Effect]:
        n = question.number
        part = question.parts.get(form.text(f"view.{n}")) or next(iter(question.parts.values()))
        if form[f"text.{n}"] is not None and not form.text(f"text.{n}").strip():
            yield Effect(set={f"text.{n}": None})  # an emptied box shows the example again
            return
        async with aclosing(self.drawn(question, part, form)) as steps:
            async for step in steps:
                yield step

    async def drawn(
        self, question: Question, part: Part, form: Form, quoted: bool = False
    ) -> AsyncGenerator[Effect, None]:
        """The last reply has the markup. If `quoted`, that begins with the text that was used."""
        t, n, text = self.t, question.number, ""
        name, typed = form.text(f"models.{n}"), bool(form.text(f"text.{n}").strip())
        if part.reads and not (text := form.text(f"text.{n}")).strip():
            text = await self.lab.example(form.owner, part, name)
            yield Effect(automatic={f"text.{n}": text}, wait=t("Working…"))
        async with aclosing(self.lab.evidence(form.owner, part, name, text)) as steps:
            async for step in steps:
                if isinstance(step, Waiting):
                    yield controls.waiting(step, t("Working…"), t)
                else:
                    html = await asyncio.to_thread(self.markup, form.owner, step, part)
                    yield Effect(
                        html=join([report.quotation(text, typed, t) if quoted and text else "", html])
                    )

    def markup(self, owner: str, found: Evidence, part: Part) -> Html:
        t, live, trained = self.t, NOTHING, NOTHING
        if found.models:
            run = self.studio.view(owner, sets.set_of(found.models[0]))
            row, trained = run.row, lab_runs.how_trained(run, t) if run.row.kind != "shipped" else NOTHING
            cells = ", ".join(model.cell.upper() for model in found.models)
            made = t("Worked out just now with {models}.", models=f"{sets.row_title(row, t)} ({cells})")
            live = pictures.source(*lab_runs.whose(row, t), made)
        return pictures.evidence(found, part.method, t, live, trained)

    # The student's own runs

    async def runs(self, question: Question, form: Form) -> Effect:
        assert question.homework
        t, rows = self.t, self.studio.rows(form.owner)
        runs, html = await self.own_evidence(question, form, rows)
        chooser = lab_runs.chooser(question.number, question.homework, rows, t)
        empty = tag("p.empty", t("Run the experiment, or attach runs that you have made on the Train tab."))
        effect = Effect(html=tag("div.stack", chooser, lab_runs.progress(runs, t), html or empty))
        if any(run.row.active for run in runs):
            effect["again"] = _POLL_SECONDS
        return effect

    async def own_evidence(
        self, question: Question, form: Form, rows: list[RunRow]
    ) -> tuple[list[RunView], Html]:
        assert question.homework
        t, most = self.t, runs_table.MOST_TICKED
        fields = _attached(question)
        named = map(form.text, fields) if len(fields) > 1 else form.texts(fields[0])
        ids = list(dict.fromkeys(filter(None, named)))
        runs = await asyncio.to_thread(self.views, form.owner, ids[: 10 * most])
        if question.homework.shows != "before and after":
            runs.sort(key=lambda run: run.row.created)
        remarks = []
        if gone := len(ids) - len(left := [run.row.id for run in runs]):
            kept = {
                name: left if len(fields) == 1 else form[name] if form[name] in left else None
                for name in fields
            }
            lost = t("Attached runs that are no longer on the server: {count}.", count=gone)
            remarks.append(tag("p.problem", lost, " ", button(t("Clear"), "link", set=kept)))
        if len(runs) > most:
            remarks.append(note(t("Only the {count} oldest attached runs are shown.", count=most)))
        runs, times = runs[:most], {}
        if question.homework.shows == "costs" and not any(run.row.active for run in runs):
            times = {r.row.id: await self.lab.step_times(form.owner, r.row.id) for r in runs if r.can_use}
        names = runs_table.names_of([*rows, *(run.row for run in runs)], t)
        return runs, join([*remarks, lab_runs.evidence(runs, names, question.homework, times, t)])

    def views(self, owner: str, ids: list[str]) -> list[RunView]:
        found = []
        for run in ids:
            with suppress(TextgenError):
                found.append(self.studio.view(owner, run))
        return found

    @action("seed")
    def start(self, form: Form) -> Effect:
        t, question = self.t, lab.question(form["number"])
        if not question.homework:
            raise TextgenError("Question {number} has no experiment to run.", number=question.number)

        def named(name: Label) -> str:
            return t("Q{number}: {name}", number=question.number, name=t.label(name))

        ids = self.lab.start(form.owner, question.homework, form.text("seed") or 0, named)
        fields = _attached(question)
        attached = dict(zip(fields, ids, strict=True)) if len(fields) > 1 else {fields[0]: ids}
        return Effect(set=attached, ask=[f"runs {n}" for n in lab.QUESTIONS])

    @action()
    def stop(self, form: Form) -> Effect:
        for run in form.texts("ids"):
            self.studio.stop_run(form.owner, run)
        return Effect()

    # The report

    @action(*_EVIDENCE)
    async def report(self, form: Form) -> AsyncIterator[Effect]:
        """Every view of every question. The browser adds the name, the answers and the added results."""
        t, sections, rows = self.t, [], self.studio.rows(form.owner)
        for n, question in lab.QUESTIONS.items():
            working = t("Writing the report: question {number} of 10…", number=n)
            views: list[tuple[str, Html]] = []
            for part in question.parts.values():
                html = NOTHING
                try:
                    async with aclosing(self.drawn(question, part, form, quoted=True)) as steps:
                        async for step in steps:
                            html = step.get("html", html)
                            yield Effect(wait=working, share=(n - 1) / len(lab.QUESTIONS))
                except TextgenError as error:
                    html = problem(t(error.message))
                views.append((t.label(part.title), html))
            if question.homework:
                runs, html = await self.own_evidence(question, form, rows)
                unfinished = [problem(t("These runs had not finished."))] * any(r.row.active for r in runs)
                if html:
                    views.append((t("The student's runs"), join([*unfinished, html])))
            sections.append(report.section(question, views, t))
        yield Effect(html=report.document(sections, t))


def _attached(question: Question) -> tuple[str, ...]:
    """The fields that name the runs attached to a question."""
    paired = question.homework and question.homework.shows == "before and after"
    return ("before", "after") if paired else (f"runs.{question.number}",)
