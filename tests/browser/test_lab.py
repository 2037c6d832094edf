"""The Lab tab and the report, in Chromium, with no corpora on the server."""

import re

import pytest
from playwright.sync_api import expect

from tests.browser.driver import (
    PHONE,
    box,
    choose,
    enter,
    press,
    ready,
    settled,
    slow,
    tab,
    train,
    unfold,
    view,
)
from tests.helpers import STORY
from textgen.data.named import NAMED
from textgen.lab import QUESTIONS
from textgen.ui.words import Words

# Words of a chart or a table that reach out of the window, or out of their plot.
OUTSIDE = """[...document.querySelectorAll('#lab :is(td, th, figure, svg, .plot text)')].filter((each) => {
    const own = each.getBoundingClientRect(), plot = each.closest('text-plot')?.getBoundingClientRect();
    const { left, right } = plot ?? { left: 0, right: innerWidth };
    return own.width && each.textContent && (own.left < left - 1 || own.right > right + 1);
}).map((each) => each.textContent)"""
# All the words of the open question, its method's included, but for data and commands.
WORDS = """(slot) => {
    const copy = slot.cloneNode(true);
    for (const data of copy.querySelectorAll('code, style, .token-map')) data.remove();
    return copy.textContent;
}"""
NAMES = "RNN|LSTM|GRU|ONNX|Runtime|CPU|Python|Dropout|torch|cpu|AVX|" + "|".join(NAMED)


def turn_to(page, question, part=None):
    page.locator(f'[name=question][value="{question}"]').check()
    if part and (option := page.locator(f'[name="view.{question}"][value="{part}"]')).count():
        option.check()
    return view(settled(page), f"runs {question}" if part == "own" else f"evidence {question}")


@pytest.mark.parametrize("language", ["en", "zh"])
def test_on_a_phone_every_view_is_whole_and_in_its_language(visit, language):
    page, t = visit(locale=language, **PHONE), Words(language)
    tab(page, t("Lab"))
    for n, question in QUESTIONS.items():
        for key, part in question.parts.items():
            shown = turn_to(page, n, key)
            expect(page.locator("#lab h2:visible")).to_contain_text(t(question.title))
            expect(shown.locator(".method")).to_contain_text(t(part.method))
            expect(shown.locator(".picture :is(code, td, figure, svg text)").first).to_be_visible()
            expect(shown.locator(".numbers td").first).to_be_visible()
            assert page.evaluate(OUTSIDE) == [], (n, key)
            words = re.sub(f"--[a-z-]+( last| all| decay)?|{NAMES}", "", shown.evaluate(WORDS))
            if language == "zh":
                assert re.findall("[A-Za-z]{3,}", words) == [], (n, key)


def test_evidence_dims_until_it_answers_the_text_and_a_reload_keeps_everything(visit, server):
    page = visit(server.url + "?question=2")
    shown = turn_to(page, 2, "renumbering")
    expect(shown).to_contain_text("Worked out just now with News")
    before = shown.locator(".caption").text_content()
    with slow(page, "evidence 2"):
        box(page, "text.2").fill("<img src=x> ${6*7} in 中")
        expect(shown).to_have_class(re.compile("stale"))
        box(page, "text.2").press("Enter")
        expect(shown.locator(".waiting")).to_be_visible()
    expect(shown.locator(".caption")).not_to_have_text(before)
    expect(shown).to_contain_text("Worked out just now with News")  # whatever the text's script
    box(page, "answer.2").press_sequentially("One\nTwo")
    with slow(page, "evidence 3"):
        page.locator('[name=question][value="3"]').check()
        expect(page.locator("#lab .caption:visible")).to_have_count(0)
    expect(box(page, "answer.3")).to_have_value("")
    assert page.url.endswith("?question=3")

    turn_to(page, 2)
    page.reload()
    expect(view(ready(page), "evidence 2")).to_contain_text("Rows moved")
    expect(box(page, "text.2")).to_have_value("<img src=x> ${6*7} in 中")
    expect(box(page, "answer.2")).to_have_value("One\nTwo")
    box(page, "text.2").fill("")
    box(page, "text.2").press("Enter")
    expect(view(page, "evidence 2").locator(".caption")).to_have_text(before)


def test_an_experiment_is_the_students_own_runs_and_can_be_stopped(visit, server):
    page = visit(server.url + "?question=8")
    own = turn_to(page, 8, "own")
    press(page, "Run the experiment")
    expect(own.locator(".going")).to_contain_text(re.compile(r"Runs done: \d of 3"))
    expect(turn_to(page, 8, "races")).to_contain_text("Recorded")
    press(turn_to(page, 8, "own").locator(".going"), "Stop")
    expect(own.locator(".going")).to_have_count(0)
    expect(own).to_contain_text("Q8: GRU 150: Stopped")
    expect(own).not_to_contain_text("The lowest")
    tab(page, "Train")
    choose(page, "mode", "Runs")
    expect(page.locator('#train [name^="name."]')).to_have_count(3)
    assert "question" not in page.url
    page.once("dialog", lambda dialog: dialog.accept())
    press(view(page, "runs"), "Delete")
    expect(page.locator('#train [name^="name."]')).to_have_count(2)
    tab(page, "Lab")
    press(own.locator(".problem", has_text="no longer on the server: 1"), "Clear")
    expect(own).not_to_contain_text("no longer")


def test_a_student_compares_two_runs_answers_reloads_and_hands_in_one_file(visit, server, tmp_path):
    page, sent = visit(), []
    page.on("request", lambda request: sent.append(request.url + (request.post_data or "")))
    press(settled(page), "Add to report")
    tab(page, "Perplexity")
    press(settled(page), "Add to report")
    for hidden in (2, 32):
        train(page, STORY, hidden=hidden, embedding=8, steps=40, seed=5)
        expect(page.locator("#train .status")).to_contain_text("Finished")
        press(page.locator("#train .status"), "Add to report")
        page.wait_for_function(f"textgen.report.entries().at(-1).html.includes('--hidden {hidden} ')")

    tab(page, "Lab")
    own = turn_to(page, 10, "own")
    box(page, "before").focus()
    box(page, "before").select_option(index=2)  # the newest run comes first
    expect(box(settled(page), "before")).to_be_focused()  # though the view has been redrawn round it
    box(page, "after").select_option(index=1)
    fell = re.compile(r"The RNN goes from (≈ )?[\d.]+ to (≈ )?[\d.]+: -\d")  # a busy server scores a part
    expect(own.locator(".caption")).to_contain_text(fell)
    expect(own.locator(".caption")).to_contain_text("Hidden size = 2 / 32")
    expect(own.locator("tr:has(.best)")).to_contain_text(
        box(page, "after").locator(":checked").text_content()
    )
    won = own.locator(".caption").text_content()
    turn_to(page, 6, "own")
    unfold(page, "Attach runs")
    box(page, "runs.6").check()
    expect(view(page, "runs 6").locator(".numbers tbody tr")).to_have_count(3)
    expect(box(page, "runs.6")).to_be_focused()  # so the fold is still open, for the next run
    turn_to(page, 7)
    box(page, "models.7").select_option(index=0)
    expect(view(page, "evidence 7")).to_contain_text("Own run")
    expect(box(page, "text.7")).to_have_value(re.compile("by the"))
    answers = {n: f"Secret {n}: the gradient <b>vanishes</b>.\n梯度消失。" for n in QUESTIONS}
    for n, answer in answers.items():
        page.locator(f'[name=question][value="{n}"]').check()
        box(page, f"answer.{n}").fill(answer)

    page.reload()
    turn_to(ready(page), "report")
    expect(page.locator("lab-report")).to_contain_text("You have answered 10 of the 10")
    page.click("#save-report")
    expect(page.locator("lab-report .problem")).to_contain_text("Type your name first")
    enter(page, "student", "Secret <i>Li</i> 李华")
    with page.expect_download(timeout=120_000) as saved:
        page.click("#save-report")
    saved.value.save_as(file := tmp_path / saved.value.suggested_filename)
    assert file.name == "lab-report-Secret-i-Li-i-李华.html" and file.stat().st_size < 3e6
    assert not any("Secret" in each for each in sent)

    expect(page.locator("lab-report .message")).to_contain_text("The report is saved.")
    page.once("dialog", lambda dialog: dialog.accept())
    page.click("#afresh")
    expect(page.locator("lab-report")).to_contain_text(re.compile("answered 0 of.*Nothing yet"))
    assert "Secret" not in page.evaluate("JSON.stringify([localStorage, sessionStorage])")

    page.context.set_offline(True)
    (report := page.context.new_page()).goto(file.as_uri())
    assert report.locator("#student").text_content() == "Secret <i>Li</i> 李华"
    assert report.locator("blockquote").all_text_contents() == list(answers.values())
    assert report.locator("script, img, link, text-plot, .problem").count() == 0
    for section, question in zip(report.locator(".question").all(), QUESTIONS.values(), strict=True):
        titles = [str(part.title) for part in question.parts.values()]
        assert section.locator("h3").all_text_contents() == titles + ["The student's runs"] * (
            question.number in (6, 10)
        )
        assert section.locator(".picture").count() >= len(titles)
        assert section.locator(".badge.own").count() == (question.number in (6, 7, 10))
    expect(report.locator(".question").last).to_contain_text(won)
    for part in ("--hidden 32", "Seed: 5", "Recorded on", "--orthogonal"):
        expect(report.locator("#methods")).to_contain_text(part)
    assert report.locator("nav tbody tr").nth(6).locator("td").all_text_contents()[1:] == ["✓", "✓", "–"]
    added = report.locator("#added .entry")
    assert [title.split(" · ")[0] for title in added.locator("h3").all_text_contents()] == [
        "Generated text",
        "Score",
        "Run",
        "Run",
    ]
    expect(added.first).to_contain_text("Seed: 0")
    expect(added.last.locator("svg")).to_be_visible()


def test_an_answer_typed_in_the_first_release_is_still_there(visit, server):
    page = visit(server.url + "?question=3")
    page.evaluate("localStorage.setItem('textgen-answer-3', 'It forgets.')")
    page.reload()
    expect(box(ready(page), "answer.3")).to_have_value("It forgets.")
