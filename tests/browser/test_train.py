"""The Train tab: races, settings, the table of runs, and visitors beside one another."""

import csv
import re
import signal

from playwright.sync_api import expect

from tests.browser.driver import (
    box,
    choose,
    enter,
    file,
    points,
    press,
    ready,
    saved,
    settled,
    tab,
    train,
    unfold,
    upload,
    view,
)  # fmt: skip
from tests.helpers import PARAGRAPH, STORY
from tests.server import LAZY_APP, Server

HOSTILE = "<unk> <img src=x onerror=alert(1)> ${6*7} {{value}}"
LAYOUT = "document.querySelector('.track .plot')._fullLayout"
TINY = {"hidden": 16, "embedding": 8}
# As if Start were pressed in another browser tab, and then the table refreshed itself.
START_ELSEWHERE = """() => {
    const { train } = textgen.tabs, values = train.pick(train.methods.start.reads);
    textgen.call("train", "start", values, () => train.apply({ ask: ["runs"] }));
}"""
OWN_CELL = """
from torch import nn

class Mine(nn.GRUCell):
    pass
"""


def status(page):
    return page.locator(".status:visible")


def rows(page):
    return view(page, "runs").locator("table").first.locator("tbody tr")


def finished(page, text=None, **settings):
    train(page, text, **{"steps": 15, **TINY, **settings})
    expect(page.locator("#again")).to_be_visible()


def test_train_reload_stop_generate_and_delete(visit):
    page = visit()
    train(page, seconds=200, **TINY)
    points(page, points(page, 6))
    area = page.locator(".track .nsewdrag").bounding_box()
    page.mouse.move(area["x"] + 100, area["y"] + 30)
    page.mouse.down()
    page.mouse.move(area["x"] + 300, area["y"] + 200, steps=3)
    page.mouse.up()
    zoomed = page.evaluate(f"{LAYOUT}.xaxis.range")
    before = points(page, points(page))
    assert page.evaluate(f"{LAYOUT}.xaxis.range") == zoomed and zoomed[0] > 0

    page.reload()
    points(ready(page), before)
    choose(page, "axis", "Compute seconds")
    page.wait_for_function(f"{LAYOUT}.xaxis.range[1] < 500")
    page.click("#stop")
    expect(status(page)).to_contain_text("Stopped after")
    page.click("#use")
    expect(box(page, "models").locator(":checked")).to_have_text("python-docs 1")
    expect(page.locator("#generate .card header").first).not_to_contain_text("M parameters")
    tab(page, "Perplexity")
    expect(box(page, "models").locator(":checked")).to_have_text("python-docs 1")
    expect(view(page, "scores")).to_contain_text("Unknown: 0")

    tab(page, "Train")
    choose(page, "mode", "Runs")
    page.once("dialog", lambda dialog: dialog.accept())
    press(rows(page), "Delete")
    expect(view(page, "runs")).to_contain_text("Your runs will be listed here")
    choose(page, "mode", "Race")
    expect(status(page)).to_contain_text("Press Start")
    tab(page, "Generate")
    expect(box(page, "models")).to_have_value("ag-news")
    expect(settled(page).locator(".problem:visible")).to_have_count(0)


def test_a_student_changes_one_setting_and_compares(visit):
    page = visit()
    tab(page, "Train")
    choose(page, "mode", "Settings")
    expect(box(page, "setting.hidden")).to_have_value(re.compile(r"rnn=\d+, lstm=\d+"))
    assert all(each.input_value() for each in page.locator(".taught [name^=setting]").all())
    finished(page, steps=5)
    enter(page, "setting.seconds", 77)  # not a part of that run
    page.click("#again")
    expect(box(page, "setting.hidden")).to_have_value("16")
    expect(box(page, "setting.seconds")).to_have_value("")
    finished(page, steps=5, hidden=224)
    unfold(page, "Details")
    expect(view(page, "details").locator(".command")).to_contain_text("--hidden 224")
    whole = saved(page, page, "The whole run").read_bytes()
    parts = [
        file(n, saved(page, page, n).read_bytes())
        for n in ("rnn.safetensors", "gru.safetensors", "vocabulary.txt")
    ]

    choose(page, "mode", "Runs")
    header = view(page, "runs").locator("thead").first
    expect(header).to_have_text(re.compile("Tokens seenHidden size$"))  # though the usual rate depends on it
    expect(view(page, "runs").locator(".best")).to_have_count(3)
    name = rows(page).first.locator("input[type=text]")
    name.fill("=wide")
    name.press("Enter")
    expect(view(page, "runs").locator(".legendtext")).to_contain_text(["GRU", "=wide", "python-docs 1"])
    curves = list(csv.DictReader(saved(page, page, "CSV").read_text("utf-8-sig").splitlines()))
    assert {row["run"] for row in curves} == {"'=wide", "python-docs 1"}
    assert saved(page, page, "PNG").read_bytes().startswith(b"\x89PNG")
    press(page, "Add to report")
    expect(page.locator(".toasts")).to_contain_text("“=wide / python-docs 1” is in your report")
    assert "Hidden size" in page.evaluate("textgen.report.entries()")[0]["html"]

    choose(page, "mode", "Race")
    expect(page.locator('[name="axis"]:checked:visible')).to_have_count(1)
    choose(page, "mode", "Runs")
    for files, cells in (([file("run.zip", whole)], 3), (parts, 2)):
        upload(page, "Import models", *files)
        expect(page.locator(".cards .card")).to_have_count(cells)
        expect(status(page)).to_contain_text("Imported")
        points(page, 3)
        choose(page, "mode", "Runs")
    upload(page, "Import models", file("cut.safetensors", parts[0]["buffer"][:-9]))
    expect(page.locator(".toasts .problem")).to_contain_text("cut.safetensors is damaged")

    choose(page, "mode", "Settings")
    choose(page, "setting.tokens", "words")
    finished(page)
    choose(page, "mode", "Runs")
    expect(view(page, "runs")).to_contain_text("cannot be compared")
    expect(view(page, "runs").locator(".ytitle")).to_contain_text("bits per character")


def test_a_name_being_typed_stays_with_its_run_when_a_row_appears_above_it(visit):
    page = visit()
    finished(page, STORY, steps=1)
    choose(page, "mode", "Runs")
    names = rows(page).locator("input[type=text]")
    names.fill("base")
    page.evaluate(START_ELSEWHERE)
    expect(names).to_have_count(2)
    page.keyboard.type("line\n")
    page.wait_for_function("!Object.keys(textgen.tabs.train.pick(['name'])).length")  # the server has it
    page.reload()
    expect(names.last).to_have_value("baseline")
    expect(names.first).to_have_value(re.compile("^The owl"))


def test_a_choice_ends_with_its_file_and_a_refusal_comes_before_start(visit):
    page = visit()
    tab(page, "Train")
    table = "上句,下句\n" + f"{PARAGRAPH[:30]},{PARAGRAPH[30:60]}\n" * 9
    upload(page, "Upload", file("表.csv", table.encode("gbk")))
    press(view(page, "outlook"), "下句")
    expect(view(page, "outlook")).to_contain_text(f"“{PARAGRAPH[30:40]}")
    choose(page, "mode", "Settings")
    unfold(page, "More settings")
    choose(page, "start_from", "Tang poems / GRU")
    expect(page.locator(".changed:visible .button")).to_have_count(2)
    upload(
        page,
        "Upload",
        file("stray.txt", PARAGRAPH.encode("gbk") * 20 + b"\xff" + PARAGRAPH.encode("gbk") * 20),
    )
    press(view(page, "outlook"), "gbk")
    expect(view(page, "outlook")).to_contain_text(PARAGRAPH[:10])
    upload(page, "Upload", file("story.txt", STORY.encode()))
    expect(view(page, "outlook")).to_contain_text(STORY[:20])
    expect(page.locator(".changed:visible")).to_have_count(0)

    enter(page, "setting.hidden", 4096)
    enter(page, "setting.layers", 8)
    expect(view(page, "outlook")).to_contain_text("Cannot start")
    page.click("#start")
    expect(page.locator(".toasts .problem")).to_contain_text("GB")
    enter(page, "setting.layers", "two")
    expect(view(page, "outlook")).to_contain_text("Recurrent layers must be a whole number")
    choose(page, "mode", "Runs")
    expect(view(page, "runs")).to_contain_text("Your runs will be listed here")

    train(page, seconds=200, layers="", **TINY)
    points(page)
    page.click("#stop")
    expect(status(page)).to_contain_text("Stopped after")
    choose(page, "mode", "Corpus")
    expect(view(page, "corpus")).to_contain_text("cannot be deleted while these runs need it")
    choose(page, "corpus", "表.csv")
    page.once("dialog", lambda dialog: dialog.accept())
    press(page, "Delete this upload")
    expect(box(page, "corpus")).not_to_contain_text("表.csv")


def test_the_test_text_is_scored_on_request(visit):
    page = visit()
    tab(page, "Train")
    upload(page, "Upload", file("later.txt", STORY[:500].encode()))
    expect(box(page, "corpus").locator(":checked")).to_have_text("later.txt")
    choose(page, "corpus", "python-docs")
    choose(page, "mode", "Corpus")
    unfold(page, "How the text is read")
    choose(page, "test", "later.txt")
    finished(page)
    unfold(page, "Details")
    figure = view(page, "details").locator("tbody td:nth-child(6)").first
    expect(figure).to_have_text("—")
    page.click("#score-test")
    expect(figure).to_have_text(re.compile(r"\d"))


def test_a_run_that_fails_stays_on_show_with_its_reason(visit):
    page = visit()
    tab(page, "Train")
    choose(page, "corpus", "quatrains")  # it is not at hand, and has no address to download from
    page.click("#start")
    expect(status(page).locator(".problem")).to_contain_text("quatrains")
    with page.expect_response(lambda reply: '"method":"others"' in (reply.request.post_data or "")):
        pass
    expect(status(settled(page)).locator(".problem")).to_be_visible()


def test_a_diverged_run_says_so_and_leaves_the_others_readable(visit):
    page = visit()
    finished(page, rate="rnn=1000", steps=60)
    expect(status(page)).to_contain_text("RNN diverged")
    expect(status(page)).not_to_contain_text("Finished")
    expect(page.locator('.cards [data-cell="rnn"]')).to_contain_text("Its figures are of the")
    points(page, 6)
    assert page.evaluate(f"{LAYOUT}.yaxis.range[1]") < 6
    expect(page.locator(".track")).to_be_in_viewport(ratio=1)  # beneath four changed settings


def test_markup_stays_text_everywhere(visit):
    page = visit()
    tab(page, "Train")
    upload(page, "Upload", file(HOSTILE + ".txt", f"{HOSTILE} =1+1\n".encode() * 300))
    expect(box(page, "corpus").locator(":checked")).to_have_text(HOSTILE + ".txt")
    choose(page, "mode", "Settings")
    choose(page, "setting.tokens", "split at spaces")
    choose(page, "mode", "Corpus")
    expect(view(page, "corpus")).to_contain_text(HOSTILE)
    finished(page)
    expect(status(page)).to_contain_text(HOSTILE)
    page.click("#use")
    box(page, "prompt").fill(HOSTILE + " =1+1")
    page.click("#go")
    expect(page.locator(".card .prompt").last).to_have_text(HOSTILE + " =1+1")
    press(settled(page).locator('#generate [data-cell="gru"]'), "Score this")
    expect(page.locator(".tokens")).to_contain_text("onerror=alert(1)>")
    tokens = {
        row["token"] for row in csv.DictReader(saved(page, page, "CSV").read_text("utf-8-sig").splitlines())
    }
    assert {"'=1+1", "${6*7}", "<unk>"} <= tokens
    expect(page.locator("img[src=x]")).to_have_count(0)


def test_a_list_is_shown_as_one_with_its_new_entries_marked(visit):
    page = visit()
    tab(page, "Train")
    choose(page, "mode", "Corpus")
    names = [first + last for first in ("an", "bel", "cor", "dan", "el") for last in ("a", "ia", "ine", "o")]
    choose(page, "corpus", "Paste my own text")
    unfold(page, "How the text is read")
    box(page, "setting.lines").check()
    finished(page, "\n".join(names * 5), steps=40)
    page.click("#use")
    expect(page.locator('#generate [data-cell="gru"]')).to_contain_text("are new")
    for entry in page.locator(".entries li").all():
        assert entry.locator(".new").count() == (entry.locator(".written").text_content() not in names)


def test_visitors_are_kept_apart_queue_and_watch_a_published_run(visit, server):
    host, visitor = visit(server.host_url), visit()
    assert "key" not in host.url
    tab(visitor, "Train")
    expect(status(visitor)).to_contain_text("Press Start")
    train(host, seconds=200, **TINY)
    press(status(host), "Publish")
    choose(host, "mode", "Runs")
    points(visitor, points(visitor))  # with no reload
    expect(visitor.locator("#stop")).to_have_count(0)
    expect(status(visitor)).to_contain_text("The host's run")

    train(visitor, "my secret diary. " * 20, seconds=200)
    expect(status(visitor)).to_contain_text("Number 1 in the queue")
    press(visitor, "Watch the host's run")
    expect(status(visitor)).to_contain_text("Step")
    expect(host.locator(".jobs tbody tr")).to_have_count(2)
    assert "secret diary" not in host.content()
    press(visitor, "Waiting:")
    press(status(visitor), "Cancel")
    expect(status(visitor)).to_contain_text("Stopped before it began")
    press(host.locator(".jobs"), "Stop")
    expect(host.locator(".jobs")).to_have_count(0)
    press(rows(host), "Withdraw")
    expect(visitor.get_by_text("Watch the host's run")).to_have_count(0)


def test_a_cell_of_ones_own_races_survives_a_restart_and_is_used(visit, tmp_path):
    (tmp_path / "mine.py").write_text(OWN_CELL)
    command = (*LAZY_APP, "--cell", f"{tmp_path / 'mine.py'}:Mine")
    with Server(tmp_path / "home", command) as server:
        page = visit(server.url)
        train(page, STORY, seconds=200, **TINY)
        expect(page.locator(".cards .cell")).to_have_text(["RNN", "LSTM", "GRU", "MINE"])
        points(page, 8)
        assert server.stop(signal.SIGINT) == 0
        server.start()
        expect(status(page)).to_contain_text("Stopped after")  # with no reload
        page.click("#resume")
        points(page, points(page))
        page.click("#stop")
        page.click("#use")
        expect(page.locator("#generate .card .cell")).to_have_text(["RNN", "LSTM", "GRU", "MINE"])
        press(settled(page).locator('#generate [data-cell="mine"]'), "Score this")
        expect(page.locator(".figure strong")).to_have_count(4)
        colours = page.locator(".figure strong").evaluate_all(
            "all => all.map((e) => getComputedStyle(e).color)"
        )
        assert len(set(colours)) == 4
