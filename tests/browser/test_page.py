"""The page, in Chromium."""

import csv
import signal

from playwright.sync_api import expect

import textgen
from tests.browser.driver import box, choose, points, ready, tab, unfold, upload
from tests.helpers import PARAGRAPH, STORY

HOSTILE = "<unk> <img src=x onerror=alert(1)> ${6*7} {{value}}"
RANGE = "document.querySelector('#loss-plot .plot')._fullLayout.xaxis.range"


def file(name, content):
    return {"name": name, "mimeType": "application/octet-stream", "buffer": content}


def train(page, seconds, text=None):
    tab(page, "Train")
    if text:
        choose(page, "corpus", "Paste my own text")
        box(page, "pasted").fill(text)
    box(page, "seconds").fill(str(seconds))
    page.click("#start")


def generate(page):
    page.click("#generate")
    expect(page.locator("#text-gru footer")).to_contain_text("Seed")


def test_train_reload_stop_generate_and_score(visit):
    page = visit()
    train(page, 200)
    points(page, points(page, 6))
    area = page.locator("#loss-plot .nsewdrag").bounding_box()
    page.mouse.move(area["x"] + 100, area["y"] + 30)
    page.mouse.down()
    page.mouse.move(area["x"] + 300, area["y"] + 200, steps=3)
    page.mouse.up()
    zoomed = page.evaluate(RANGE)
    before = points(page, points(page))
    assert page.evaluate(RANGE) == zoomed and zoomed[0] > 0

    page.reload()
    generate(ready(page))  # while it trains
    tab(page, "Train")
    points(page, before)
    page.get_by_role("button", name="Compute seconds").click()
    page.wait_for_function(f"{RANGE}[1] < 500")
    page.click("#stop")
    expect(page.locator("#status")).to_contain_text("Stopped after")
    expect(page.locator("#train-cards")).to_contain_text("held-out perplexity")
    page.click("#use")
    expect(page.locator("#generate")).to_be_visible()
    assert box(page, "generate-models").input_value().startswith("python-docs")
    expect(page.locator("#text-gru .prompt")).to_have_text("")
    expect(page.locator("#text-gru footer")).to_contain_text("Seed")
    assert len(page.locator("#text-gru .continuation").text_content()) == 100
    page.click("#score-gru")
    expect(page.locator("#scores")).to_contain_text("Tokens: 100. Unknown: 0")
    expect(page.locator("#scores .figure strong")).to_have_count(3)


def test_the_generate_tabs_controls(visit):
    page = visit()
    page.locator("#temperature-rnn input[type=number]").fill("0")
    expect(page.locator("#temperature-gru input[type=number]")).to_have_value("0")
    page.get_by_role("button", name="Microsoft said it would").click()
    greedy = textgen.generate("ag-news/lstm", "Microsoft said it would", temperature=0)[0]
    expect(page.locator("#text-lstm .continuation")).to_have_text(greedy.text)
    unfold(page, "Next token")
    page.locator("#next-tokens .lstm .bar").click()
    expect(box(page, "prompt")).to_have_value("Microsoft said it would" + greedy.pieces[0])
    unfold(page, "Beam search")
    page.click("#search")
    expect(page.locator("#beams tbody tr")).to_have_count(15)
    upload(page, "prompt-file", file("p.txt", b"Oil prices\nThe team\n"))
    expect(page.locator("#beams")).to_contain_text("first of 2 prompts")
    with page.expect_download() as saved:
        page.locator("#beams .link").first.click()
    assert saved.value.path().read_text(encoding="utf-8").splitlines()[6] == "1\tThe team"
    box(page, "prompt").fill("oil 😀")
    page.click("#generate")
    expect(page.locator("#text-rnn .unknown")).to_contain_text("😀")


def test_the_perplexity_tab_shows_a_typo_and_scores_a_file(visit):
    page = visit()
    tab(page, "Perplexity")
    box(page, "score-text").fill("The company said on Tuesday that its quartrly profit rose.")
    page.click("#score")
    for fold in ("Least likely", "worked formula", "Inside the models", "Score a file"):
        unfold(page, fold)
    expect(page.locator("#surprises tbody tr").first).to_contain_text("quartrly")
    expect(page.locator("#formula")).to_contain_text(page.locator(".figure.lstm strong").text_content())
    expect(page.locator("#gates .trace.scatter")).to_have_count(5)
    upload(page, "score-file", file("s.txt", STORY.encode("utf-16")))
    expect(page.locator("#scores")).to_contain_text("Tokens: 7,000.")
    box(page, "score-text").fill(" ")
    page.click("#score")
    expect(page.locator("#scores .problem")).to_contain_text("nothing to score")


def test_an_upload_shows_its_encoding_and_offers_its_columns(visit):
    page = visit()
    tab(page, "Train")
    upload(
        page,
        "upload",
        file("表.csv", ("上句,下句\n" + f"{PARAGRAPH[:30]},{PARAGRAPH[30:60]}\n" * 9).encode("gbk")),
    )
    page.locator("#train-message").get_by_role("button", name="下句").click()
    expect(page.locator("#train-message")).to_contain_text(f"gb18030: “{PARAGRAPH[30:40]}")
    unfold(page, "Recipe and settings")
    choose(page, "recipe", "one-paragraph")
    expect(page.locator("#train-message")).to_contain_text("The full run would take about")
    train(page, 1)
    expect(page.locator("#status")).to_contain_text("Finished")
    expect(page.locator("#train-cards .card")).to_have_count(1)
    expect(page.locator("#train-notes")).to_contain_text("no held-out figure")
    unfold(page, "Corpus:")
    page.once("dialog", lambda dialog: dialog.accept())
    page.click("#delete-upload")
    expect(box(page, "corpus")).to_have_value("Paste my own text")
    box(page, "corpus").click()
    expect(page.get_by_role("option", name="python-docs")).to_be_visible()
    expect(page.get_by_role("option", name="表.csv")).to_have_count(0)


def test_markup_stays_text_everywhere(visit):
    page = visit()
    tab(page, "Train")
    upload(page, "upload", file(HOSTILE + ".txt", f"{HOSTILE} =1+1\n".encode() * 30))
    expect(box(page, "corpus")).to_have_value(HOSTILE + ".txt")
    unfold(page, "Corpus: preview")
    choose(page, "tokens", "whitespace")
    expect(page.locator("#corpus-view")).to_contain_text("whitespace tokens")
    expect(page.locator("#corpus-view")).to_contain_text(HOSTILE)
    train(page, 1)
    expect(page.locator("#status")).to_contain_text(f"{HOSTILE}.txt Finished")
    expect(page.locator("#train-cards")).to_contain_text("${6*7}")
    page.click("#use")
    expect(page.locator("#text-gru footer")).to_contain_text("Seed")
    box(page, "prompt").fill(HOSTILE + " =1+1")
    page.click("#generate")
    expect(page.locator("#text-rnn .prompt")).to_have_text(HOSTILE + " =1+1")
    page.click("#score-rnn")
    expect(page.locator("#scores .tokens")).to_contain_text("onerror=alert(1)>")
    unfold(page, "Inside the models")
    expect(page.locator("#gates .xtick").first).to_have_text("<unk>")
    unfold(page, "Score a file")
    with page.expect_download() as saved:
        page.click("#save-csv")
    tokens = {row["token"] for row in csv.DictReader(saved.value.path().read_text("utf-8-sig").splitlines())}
    assert {"'=1+1", "${6*7}", "<unk>"} <= tokens and "=1+1" not in tokens
    expect(page.locator("img[src=x]")).to_have_count(0)


def test_visitors_are_kept_apart_queue_and_watch_a_published_run(visit, server):
    host, first, second = visit(server.host_url), visit(), visit()
    assert "key" not in host.url
    train(first, 200, "my secret diary. " * 20)
    points(first)
    train(second, 200, STORY)
    expect(second.locator("#status")).to_contain_text("Number 1 in the queue")
    second.get_by_role("button", name="Cancel").click()
    expect(second.locator("#status")).to_contain_text("Stopped before it began")
    unfold(second, "Runs:")
    box(second, "run").click()
    expect(second.get_by_role("option")).to_have_count(1)
    assert "secret diary" not in second.content() and not second.locator("#publish").is_visible()

    train(host, 200)
    unfold(host, "Runs:")
    expect(box(host, "jobs")).not_to_have_value("")
    host.click("#stop-job")
    expect(first.locator("#status")).to_contain_text("Stopped after")
    host.click("#publish")
    second.reload()
    tab(ready(second), "Train")
    points(second, points(second))
    expect(second.locator("#stop")).to_be_disabled()
    host.click("#stop")
    second.click("#use")
    generate(second)
    host.click("#publish")
    expect(box(host, "run")).not_to_have_value(box(second, "generate-models").input_value())


def test_download_restart_resume_import_and_train_further(visit, server):
    page = visit()
    train(page, 200, STORY)
    points(page, 6)
    assert server.stop(signal.SIGINT) == 0
    server.start()
    page.reload()
    tab(ready(page), "Train")
    expect(page.locator("#status")).to_contain_text("Stopped after")
    unfold(page, "Runs:")
    page.click("#resume")
    points(page, points(page))
    page.click("#stop")
    with page.expect_download() as saved:
        page.get_by_role("link", name="gru.safetensors").click()
    [model] = textgen.load(saved.value.path())
    model.record = {"history": HOSTILE, "provenance": {"corpus": HOSTILE}}
    upload(page, "import", file("cut.safetensors", model.to_bytes()[:-9]))
    expect(page.locator("#train-message")).to_contain_text("cut.safetensors is damaged")
    upload(page, "import", file("mine.safetensors", model.to_bytes()))
    expect(page.locator("#status")).to_contain_text("mine.safetensors Imported")
    unfold(page, "Recipe and settings")
    choose(page, "start-from", "mine.safetensors")
    train(page, 1, STORY[::-1])
    expect(page.locator("#status")).to_contain_text("Finished")
    expect(page.locator("#train-cards .card")).to_have_count(1)


def test_a_diverging_cell_leaves_the_others_readable_and_the_models_get_their_own_examples(visit):
    page = visit()
    tab(page, "Train")
    unfold(page, "Recipe and settings")
    box(page, "setting-rate").fill("rnn=100")
    train(page, 3, STORY)
    expect(page.locator("#train-cards .card.rnn")).to_contain_text("Diverged at step")
    expect(page.locator("#status")).to_contain_text("Finished")
    low, high = page.evaluate(RANGE.replace("xaxis", "yaxis"))
    assert -0.5 < low < 1 < high < 5
    page.click("#use")
    tab(page, "Perplexity")
    expect(page.locator("#scores")).to_contain_text("Unknown: 0")
    assert box(page, "score-text").input_value() in STORY
    unfold(page, "Inside the models")
    page.locator("#memory .tokens span").nth(4).click()
    expect(page.locator("#memory .note")).to_contain_text("token 5,")


def test_a_chinese_browser_opens_on_verse_and_can_switch(visit, server):
    page = visit(server.host_url, locale="zh-CN")
    expect(box(page, "generate-models")).to_have_value("tang-poems")
    box(page, "prompt").dispatch_event("keypress", {"key": "Enter", "isComposing": True})
    page.wait_for_timeout(700)
    expect(page.locator("#text-gru")).to_contain_text("请点击")
    box(page, "prompt").press("Enter")
    expect(page.locator("#text-gru footer")).to_contain_text("种子")
    page.get_by_role("button", name="English").click()
    page.wait_for_url(server.url)
    tab(ready(page), "Train")
    unfold(page, "Runs:")
    expect(page.locator("#publish")).to_be_visible()  # still the host
