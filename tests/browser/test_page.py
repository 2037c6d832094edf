"""The Generate and Perplexity tabs, and the rules that every tab keeps."""

import csv
import gzip
import re

from playwright.sync_api import expect

import textgen
from tests.browser.driver import (
    box,
    choose,
    enter,
    file,
    press,
    ready,
    saved,
    settled,
    slow,
    tab,
    unfold,
    upload,
    view,
)  # fmt: skip
from tests.helpers import STORY
from textgen.messages import number


def card(page, cell):
    return page.locator(f'.card[data-cell="{cell}"]:visible').first


def texts(page):
    return settled(page).locator("#generate .card:visible .document").all_text_contents()


def shown_perplexity(models, text):
    return number(textgen.perplexity(models, text)[0].perplexity)


def table_in(path):
    return list(csv.DictReader(path.read_text("utf-8-sig").splitlines()))


def test_the_page_opens_on_results_and_explains_its_terms(visit):
    page = settled(visit())
    expect(page.locator("h1")).to_have_text("textgen")
    expect(page.locator(".card:visible .prompt")).to_have_text([box(page, "prompt").input_value()] * 3)
    for seed, cell in enumerate(("rnn", "lstm", "gru")):
        expect(card(page, cell)).to_contain_text(f"Seed {seed}")
    page.locator(".term", has_text="Temperature").first.hover()
    expect(page.get_by_role("tooltip")).to_contain_text("likeliest token")
    tab(page, "Perplexity")
    expect(card(page, "gru").locator("strong")).to_be_visible()
    assert card(page, "gru").locator("strong").text_content() == shown_perplexity(
        "ag-news/gru", box(page, "text").input_value()
    )
    page.locator(".about").click()
    expect(page.get_by_role("tooltip")).to_contain_text("how surprised")


def test_temperatures_next_tokens_and_beams(visit):
    page = settled(visit())
    enter(page, "temperature", 0)
    expect(card(page, "gru").locator("input[type=text]")).to_have_value("0")
    press(page, "Microsoft said it would")
    greedy = textgen.generate("ag-news/lstm", "Microsoft said it would", temperature=0, length=8)[0]
    expect(card(page, "lstm").locator(".written").first).to_contain_text(greedy.text.split("\n")[0])
    before = texts(page)
    box(page, "linked").uncheck()
    enter(page, "temperature.2", 3)
    assert texts(page)[0] == before[0] and texts(page)[-1] != before[-1]
    enter(page, "temperature.2", "")
    assert texts(page) == before

    choose(page, "mode", "Next token")
    card(page, "lstm").locator(".chance").click()
    expect(box(page, "prompt")).to_have_value("Microsoft said it would" + greedy.pieces[0])
    choose(page, "mode", "Beam search")
    expect(view(page, "beams").locator("tbody tr")).to_have_count(15)
    upload(page, "file of prompts", file("p.txt", b"Oil prices\nThe team\n"))
    expect(view(page, "beams")).to_contain_text("first of 2 prompts")
    assert saved(page, card(page, "rnn"), "Save").read_text(encoding="utf-8").splitlines()[6] == "1\tThe team"
    press(page, "Use the typed prompt")
    with slow(page, "beams"):
        choose(page, "models", "Shakespeare")
        expect(view(page, "beams")).to_contain_class("stale")


def test_what_follows_from_a_result_uses_what_made_it(visit):
    page = settled(visit())
    unfold(page, "More settings")
    choose(page, "column.0", "Shakespeare / LSTM")
    expect(page.locator('.card[data-cell="lstm"] header:visible')).to_contain_text(["Shakespeare", "News"])
    before = texts(page)
    box(page, "copies").check()
    assert texts(page) == before
    written = card(page, "lstm").locator(".document").text_content().rstrip("\n")
    press(card(page, "lstm"), "Add to report")
    [entry] = page.evaluate("textgen.report.entries()")
    assert entry["title"] == "Shakespeare / LSTM" and ["Seed", "0"] in entry["settings"]
    press(card(page, "lstm"), "Score this")  # the Perplexity tab has not been opened yet
    expect(box(page, "text")).to_have_value(written)
    expect(box(page, "models")).to_have_value("shakespeare")
    expect(card(page, "lstm").locator("strong")).to_have_text(shown_perplexity("shakespeare/lstm", written))


def test_a_result_that_is_out_of_date_dims_and_a_late_answer_is_dropped(visit):
    page = settled(visit())
    box(page, "prompt").fill("The first")
    expect(view(page, "texts")).to_contain_class("stale")
    press(card(page, "rnn"), "Add to report")
    assert page.evaluate("textgen.report.entries()") == []
    with slow(page, "texts") as held:
        box(page, "prompt").press("Enter")
        press(view(page, "texts").locator(".waiting"), "Stop")
        expect(view(page, "texts")).to_contain_text("Stopped.")
        box(page, "prompt").fill("The second")
        box(page, "prompt").press("Enter")
        expect(view(page, "texts").locator(".waiting")).to_be_visible()
        assert len(held) == 2
    assert texts(page)[0].startswith("The second")
    expect(view(page, "texts")).not_to_contain_class("stale")


def test_a_hidden_setting_is_named_its_error_is_in_sight_and_a_reload_loses_nothing(visit):
    page = settled(visit())
    choose(page, "models", "Shakespeare")
    box(page, "prompt").fill("My own words")
    page.click("#go")
    unfold(page, "More settings")
    enter(page, "sampling.top_k", "many")
    expect(page.locator(".problem:visible").last).to_contain_text("Top-k (0: all) must be a whole number")
    expect(page.locator(".problem:visible").last).to_be_in_viewport()
    enter(page, "sampling.top_k", 5)
    before = texts(page)
    page.reload()
    assert texts(ready(page)) == before and before[0].startswith("My own words")
    press(page.locator(".changed:visible"), "Top-k: 5")
    assert texts(page) != before
    choose(page, "models", "News")
    assert texts(page)[0].startswith("My own words")
    box(page, "prompt").fill("long " * 3000)
    page.click("#go")
    expect(view(page, "texts").locator(".problem")).to_be_in_viewport()


def test_two_browser_tabs_keep_their_own_results(visit):
    first = visit()
    pages = {"Oil fell": first, "The team won": visit(context=first.context)}
    for text, page in pages.items():
        page.bring_to_front()
        tab(page, "Perplexity")
        box(page, "text").fill(text)
        page.click("#score")
        settled(page)
    for text, page in pages.items():
        page.bring_to_front()
        tokens = [row["token"] for row in table_in(saved(page, page, "CSV")) if row["model"] == "rnn"]
        assert "".join(tokens).replace("␣", "").lower() == text.replace(" ", "").lower()


def test_an_unknown_token_puts_bits_first_and_is_shaded_darkest(visit):
    page = visit()
    tab(page, "Perplexity")
    choose(page, "models", "Shakespeare")
    text = "My lord, the queen is come. " * 20 + "😀"
    box(page, "text").fill("My 😀 lord")
    page.click("#score")
    bits = textgen.perplexity("shakespeare/gru", "My 😀 lord")[0].bits_per_char
    expect(card(page, "gru").locator("strong")).to_have_text(f"{bits:.2f}")
    expect(page.locator(".outlined i").first).to_have_attribute("style", "--shade:1.00")
    box(page, "text").fill(text)
    page.click("#score")
    expect(view(page, "scores")).to_contain_text("The first 400 of 561 tokens")
    unfold(page, "Least likely")
    expect(view(page, "surprises").locator("tbody td").first).to_have_text("561")
    assert "e-0" not in view(page, "scores").inner_text()
    box(page, "text").fill(" ")
    page.click("#score")
    expect(view(page, "scores").locator(".problem")).to_contain_text("nothing to score")


def test_typing_replaces_a_selected_example_even_if_another_arrives_first(visit):
    page = visit()
    tab(page, "Perplexity")
    settled(page)
    with slow(page, "examples"):
        choose(page, "models", "Shakespeare")
        box(page, "text").select_text()
    expect(box(page, "text")).to_have_value(re.compile("^My lord"))
    page.keyboard.type("Mine")
    assert box(page, "text").input_value() == "Mine"


def test_a_file_outlives_a_change_of_models_and_its_choices_end_with_it(visit):
    page = visit()
    tab(page, "Perplexity")
    rows = "ask,answer\n" + "Where is the old king?,He is gone to France.\n" * 3
    upload(page, "Score a file", file("talk.csv.gz", gzip.compress(rows.encode())))
    press(view(page, "scores"), "answer")
    choose(page, "each", "Each line")
    choose(page, "models", "Shakespeare")
    page.reload()
    alone = textgen.perplexity("shakespeare/rnn", "He is gone to France.")[0]
    expect(view(ready(page), "scores").locator("tbody td:nth-child(3) b")).to_have_text(
        [f"{alone.bits_per_char:.2f}"] * 3
    )
    assert len(table_in(saved(page, page, "CSV"))) == 9
    choose(page, "each", "As one text")
    upload(page, "Score a file", file("story.txt", STORY.encode("utf-16")))
    expect(view(page, "scores")).to_contain_text(f"Tokens: {len(STORY):,}.")
    expect(box(page, "column")).to_have_value("")


def test_a_chinese_browser_opens_on_verse_writes_an_acrostic_and_can_switch(visit, server):
    page = settled(visit(server.url, locale="zh-CN"))
    expect(page.get_by_role("tab").first).to_have_text("生成")
    expect(card(page, "lstm").locator(".line").first).to_have_text(box(page, "prompt").input_value())
    box(page, "prompt").fill("山")
    box(page, "prompt").dispatch_event("keydown", {"key": "Enter", "isComposing": True})
    expect(view(page, "texts")).to_contain_class("stale")
    enter(page, "acrostic", "春夏秋冬")
    lines = settled(page).locator('.card[data-cell="lstm"] .line').all_text_contents()
    assert [line[0] for line in lines[:4]] == list("春夏秋冬")
    expect(card(page, "lstm").locator(".prompt")).to_have_text(list("春夏秋冬"))
    press(page, "English")
    expect(page.get_by_role("tab").first).to_have_text("Generate")
    expect(visit(server.url + "zh").get_by_role("tab").first).to_have_text("生成")
