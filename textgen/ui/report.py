"""The report's page on the Lab tab, and the file itself.

The server writes the evidence, and leaves blanks for the name, the answers and the added results.
static/lab.js fills those in, so they never leave the browser.
"""

from collections.abc import Sequence

from textgen.lab import QUESTIONS
from textgen.lab.question import Question
from textgen.ui import controls, markup, pictures
from textgen.ui.markup import Html, as_json, join, note, tag
from textgen.ui.words import STATIC, Words

MOST_BYTES = 3_000_000
_STYLE = Html((STATIC / "report" / "report.css").read_text("utf-8"))
_HEAD = Html(
    '<meta charset="utf-8"><meta name="viewport" content="width=device-width">'
    """<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">"""
)


def form(kept: Sequence[str], t: Words) -> Html:
    """`kept` are the fields that hold the student's work."""
    words = {
        "answered": t("You have answered {count} of the 10 questions.", count="#"),
        "missing": t("Still to answer:"),
        "added": t("Added to the report"),
        "none": t("Nothing yet. Press “Add to report” under a run, a generated text or a score."),
        "remove": t("Remove"),
        "kinds": {"run": t("Run"), "text": t("Generated text"), "score": t("Score")},
        "nameless": t("Type your name first."),
        "large": t(
            "The report would be over {size:.0f} MB. Remove some of the added results.", size=MOST_BYTES / 1e6
        ),
        "flawed": t("The report is saved, but some evidence is missing or unfinished. See questions:"),
        "saved": t("The report is saved. It is one file, which opens in any browser and prints from there."),
    }
    about = t(
        "The report has every view of the ten questions, with the models, texts and runs that you chose for "
        "each, and your answers. Your name and your answers never leave this browser."
    )
    save = tag("button.button.primary", t("Save the report"), type="button", id="save-report")
    sure = t("Delete your name, answers, texts and added results from this browser?")
    afresh = controls.button(t("Start afresh"), "link", id="afresh", set=dict.fromkeys(kept), confirm=sure)
    return join([
        tag("p", about),
        tag("div.bar", controls.field(t("Your name"), controls.line("student", maxlength=80), "grows"), save),
        tag("lab-report", words=as_json(words), most=MOST_BYTES),
        tag("p", afresh),
    ])  # fmt: skip


def quotation(text: str, typed: bool, t: Words) -> Html:
    whose = tag("b.typed", t("The student's text:")) if typed else tag("b", t("The example text:"))
    return tag("p.quoted", whose, " ", text.replace("\n", " ↵ "))


def _summary(t: Words) -> Html:
    """What a marker looks for first. The browser puts in the ticks, and the number of added results."""
    header = [t("Question"), t("Answered"), t("Own models or runs"), t("Own text")]
    rows = (
        [tag("a", f"{n}. {t(question.title)}", href=f"#question-{n}"), "", "", ""]
        for n, question in QUESTIONS.items()
    )
    added = tag("a", t("Results that the student added"), href="#added")
    return tag("nav", markup.table(header, rows), tag("p", added, " ", tag("b", id="count")))


def section(question: Question, views: Sequence[tuple[str, Html]], t: Words) -> Html:
    answer = tag("blockquote", tag("i", t("No answer.")), data_answer=question.number)
    return tag(
        "section.question",
        tag("div.whole", tag("h2", f"{question.number}. {t(question.title)}"), answer),
        *(tag("div.part", tag("h3", title), html) for title, html in views),
        id=f"question-{question.number}",
    )


def document(sections: Sequence[Html], t: Words) -> Html:
    key = (
        pictures.source("own", t("Own run"), t("Trained by the student.")),
        pictures.source(
            "shipped", t("Shipped models"), t("Came with textgen, and were run for this report.")
        ),
        pictures.source("recorded", t("Recorded"), t("Came with textgen, and is the same for everyone.")),
    )
    title = t("Lab report: recurrent language models")
    added = tag(
        "section",
        tag("h2", t("Results that the student added")),
        note(t("The student chose and made these on the other tabs. Each names its models and settings.")),
        id="added",
    )
    heading = tag(
        "header", tag("h1", title), tag("p.author", tag("b", id="student"), " ", tag("span", id="date")), *key
    )
    methods = tag("section.method", tag("h2", t("Appendix: methods and settings")), id="methods")
    head = tag("head", _HEAD, tag("title", title), tag("style", _STYLE))
    return tag("html", head, tag("body", heading, _summary(t), added, *sections, methods), lang=t.language)
