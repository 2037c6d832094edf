"""The Lab tab, in Chromium, with no corpora on the server."""

import pytest
from playwright.sync_api import expect

from tests.browser.driver import box, tab
from textgen.lab import QUESTIONS
from textgen.ui.words import Words


def turn_to(page, number):
    page.locator("#lab-heading button", has_text=str(number)).first.click()


@pytest.mark.parametrize(("locale", "t"), [("en-GB", Words("en")), ("zh-CN", Words("zh"))])
def test_every_question_has_a_picture_a_table_and_a_caption(visit, locale, t):
    page = visit(locale=locale)
    tab(page, t("Lab"))
    for number, question in QUESTIONS.items():
        turn_to(page, number)
        expect(page.locator("#lab-heading h2")).to_contain_text(t(question.title))
        for value in question.options or [t.label(question.example)]:
            if question.options:
                page.locator(f"#lab-options [data-text={value}]").click()
            expect(page.locator("#lab-caption")).to_contain_text(t(question.evidence(value).caption[0]))
            expect(page.locator("#lab-table tbody tr").nth(1)).to_be_visible()
            expect(page.locator("#lab-chips code, #lab-plot g.ytick text").first).to_be_visible()


def test_a_link_opens_a_question_and_the_answer_is_kept_and_exported(visit, server, tmp_path):
    page, answer = visit(server.url + "?question=6"), "The gradient <b>vanishes</b>.\n梯度消失。"
    expect(page.locator("#lab-caption")).to_contain_text("At a gap of")
    box(page, "lab-answer").fill(answer)
    turn_to(page, 10)
    expect(box(page, "lab-answer")).to_have_value("")
    assert page.url.endswith("?question=10")
    turn_to(page, 6)
    expect(box(page, "lab-answer")).to_have_value(answer)
    expect(page.locator("#lab-plot .legend")).to_contain_text("Guessing")
    with page.expect_download() as saved:
        page.click("#export")
    saved.value.save_as(file := tmp_path / saved.value.suggested_filename)
    exported = page.context.new_page()
    exported.goto(file.as_uri())
    assert exported.locator("blockquote").text_content() == answer
    assert exported.evaluate("[...document.images].map((i) => [i.src.slice(0, 5), i.naturalWidth])") == [
        ["data:", 880]
    ]
    for part in ("Why do the losses", "At a gap of", "Recorded on", "--hidden 64", "Seed 2"):
        expect(exported.locator("body")).to_contain_text(part)


def test_own_text_stays_text_and_an_experiment_runs_again(visit, server):
    page = visit(server.url + "?question=1")
    expect(page.locator("#lab-chips")).to_contain_text("market")
    box(page, "lab-text").fill("<img src=x> ${6*7}")
    box(page, "lab-text").press("Enter")
    expect(page.locator("#lab-chips")).to_contain_text("<imgsrc=x>${6*7}")
    turn_to(page, 2)
    expect(page.locator("#lab-plot g.ytick").first).to_contain_text("$ → ")
    turn_to(page, 3)
    expect(page.locator("#lab-caption")).to_contain_text("Recorded on")
    page.click("#again")
    expect(page.locator("#lab-caption")).to_contain_text("A short live run, one seed: python-docs")
