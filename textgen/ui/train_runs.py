"""The part of the Train tab that lists runs, compares them and looks after them."""

from textgen import plots
from textgen.service.identity import HOST
from textgen.service.records import RunRow, RunView
from textgen.ui import board, controls, markup, runs_table
from textgen.ui.controls import button
from textgen.ui.markup import Html, note, tag
from textgen.ui.train_form import FILES
from textgen.ui.wiring import Effect, Form, Tab, action, view

IDLE = 2.0  # seconds between looks at what changes slowly


class RunsPart(Tab):
    def showing(self, run: str) -> Effect:
        return Effect(set={"run": run, "mode": "race", "ticked": None}, ask=["race", "others"])

    def plot_tools(self) -> Html:
        axis = controls.switch(
            "axis", [("tokens", self.t("Tokens seen")), ("seconds", self.t("Compute seconds"))]
        )
        return tag(
            "div.chips", axis, tag("button.button.small", "PNG", type="button", data_picture="curves.png")
        )

    @view("ticked", "shipped", "axis", live=True)
    def runs(self, form: Form) -> Effect:
        t, is_host = self.t, form.owner == HOST
        rows = self.studio.rows(form.owner, shipped=bool(form["shipped"]))
        ticked = _ticked(form, rows)
        compared, given = ticked[: runs_table.MOST_TICKED], {"ids": [row.id for row in ticked]}
        tools = [
            controls.upload(t("Import models"), "add_import", several=True, style="small"),
            controls.tick("shipped", t("Show the shipped models")),
        ]
        parts = [runs_table.table(rows, compared, t, is_host), runs_table.legend(compared, t)]
        if not rows:
            parts = [note(t("Your runs will be listed here, to compare."))]
        if compared:
            parts.append(
                markup.plot(runs_table.overlay(self.views(form.owner, given["ids"]), axis_of(form), t))
            )
            saving = (
                button("CSV", "small", do="save_curves", given=given),
                button(t("Add to report"), "small", do="report", given=given),
            )
            tools.insert(0, tag("div.chips.grows", self.plot_tools(), *saving))
        parts.append(tag("div.row", *tools))
        if len(ticked) > len(compared):
            parts.append(note(t("The first {count} ticked runs are compared.", count=len(compared))))
        expiry = t(
            "When the server's disk is full, old runs and uploads expire: download what you want to keep."
        )
        parts.append(runs_table.jobs(self.studio.jobs(form.owner), t) if is_host else note(expiry))
        automatic = {"ticked": given["ids"], **{f"name.{row.id}": row.name for row in rows}}
        busy = is_host or any(row.active for row in rows)
        return Effect(html=tag("div.stack", *parts), automatic=automatic, again=IDLE if busy else 0)

    def views(self, owner: str, ids: list[str]) -> list[RunView]:
        return [self.studio.view(owner, run) for run in ids[: runs_table.MOST_TICKED]]

    @action()
    def report(self, form: Form) -> Effect:
        runs = self.views(form.owner, form.texts("ids"))
        return Effect(keep=runs_table.entry(runs, self.t) if len(runs) > 1 else board.entry(runs[0], self.t))

    @action()
    def save_curves(self, form: Form) -> Effect:
        return Effect(
            save=("curves.csv", runs_table.curves_csv(self.views(form.owner, form.texts("ids")), self.t))
        )

    @action("name")
    def rename(self, form: Form) -> Effect:
        names = form.family("name")
        for row in self.studio.rows(form.owner):
            if row.id in names:
                self.studio.rename(form.owner, row.id, str(names[row.id]))
        shown = {f"name.{run}": name for run, name in names.items()}
        return Effect(automatic=shown, set=dict.fromkeys(shown), ask=["runs", "race"])

    @action("run", "corpus", "like", "start_from", *FILES)
    def delete(self, form: Form) -> Effect:
        self.studio.delete(form.owner, form["id"])
        gone = {
            name: None for name in form.values if name != "id" and form.text(name).split("/")[0] == form["id"]
        }
        return Effect(set=gone, ask=["runs", "others", "corpora", "files", "corpus", "menu of start_from"])

    @action()
    def add_import(self, form: Form) -> Effect:
        return self.showing(self.studio.add_import(form.owner, form.files()))

    @action()
    def publish(self, form: Form) -> Effect:
        self.studio.publish(form.owner, form["id"], bool(form["published"]))
        return Effect(ask=["runs", "race"])

    @action()
    def stop_job(self, form: Form) -> Effect:
        self.studio.stop_job(form.owner, form["id"])
        return Effect(ask=["runs"])


def axis_of(form: Form) -> plots.Axis:
    return "seconds" if form["axis"] == "seconds" else "tokens"


def _ticked(form: Form, rows: list[RunRow]) -> list[RunRow]:
    """Until the user ticks some, their two newest, or else the first shipped set."""
    trained = [row for row in rows if row.cells]
    if form["ticked"] is None:
        return [row for row in trained if row.kind != "shipped"][:2] or trained[:1]
    return [row for row in trained if row.id in form.texts("ticked")]
