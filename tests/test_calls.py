"""The page's mechanism and its drawing, without a browser."""

import asyncio
import html
import re
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from textgen.data.vocabulary import EOS
from textgen.service.identity import Identities
from textgen.settings import Sampling
from textgen.ui import calls, writing
from textgen.ui.markup import amount, note, percent
from textgen.ui.wiring import Effect, Tab, action, view
from textgen.ui.words import Words


class Counting(Tab):
    name = "count"

    def defaults(self):
        return {"text": "<b>"}

    @view("text")
    def echo(self, form):
        return note(form.text("text"))

    @view()
    async def endless(self, form):
        try:
            while True:
                yield Effect(wait="…")
                await asyncio.sleep(0.005)
        finally:
            self.ended.set()

    @action("top_k")
    def check(self, form):
        return Effect(message=str(Sampling(top_k=form["top_k"])))

    @action()
    def read(self, form):
        return Effect(message=str(form.files()))


@pytest.fixture
def page(tmp_path):
    studio = SimpleNamespace(identities=Identities(tmp_path))
    tab = Counting(studio, Words("zh"))
    tab.ended = asyncio.Event()
    running = calls.Calls(studio, {("zh", "count"): tab}, tmp_path / "uploads")
    request = {"token": studio.identities.admit(""), "language": "zh", "tab": "count"}

    def start(method, values=(), **other):
        return running.start(request | {"method": method, "values": dict(values)} | other)

    return SimpleNamespace(tab=tab, calls=running, start=start)


def test_only_marked_methods_answer_and_only_a_known_browser(page, tmp_path):
    assert asyncio.run(page.start("echo")) == {"html": '<p class="note">&lt;b&gt;</p>'}
    assert asyncio.run(page.start("defaults")) is asyncio.run(page.calls.start("junk")) is None
    assert asyncio.run(page.start("echo", token="host.0")).keys() == {"problem", "passing"}
    outside = [{"name": "x", "upload": str(tmp_path / "uploads" / ".." / "secret")}]
    assert asyncio.run(page.start("read", {"files": outside})).keys() == {"problem", "passing"}


def test_a_problem_names_a_setting_by_its_label_in_the_pages_language(page):
    assert asyncio.run(page.start("check", {"top_k": "x"}))["problem"].startswith("Top-k（0：全部）必须是")


@pytest.mark.parametrize("stopped", [True, False])
def test_a_call_ends_when_it_is_stopped_or_nobody_collects_it(page, monkeypatch, stopped):
    monkeypatch.setattr(calls, "_ABANDONED_SECONDS", 1000 if stopped else 0.2)

    async def scene():
        key = (await page.start("endless"))["more"]
        if stopped:
            assert (await page.calls.collect(key))["more"] == key
            await page.calls.stop(key)
        await asyncio.wait_for(page.tab.ended.wait(), 20)
        assert await page.calls.collect(key) is None

    asyncio.run(scene())


def laid_out(prompt, pieces):
    text = SimpleNamespace(
        ids=[EOS if piece == "\0" else EOS + 1 for piece in pieces], pieces=pieces, settings=Sampling()
    )
    return writing.laid_out(SimpleNamespace(record={}), prompt, text, Words("en"))


@settings(derandomize=True, max_examples=200, deadline=None)
@given(
    st.lists(st.sampled_from(["明月照江楼", "长江日夜流", "，", "。", "\n", "\0", "<i>", "山"]), max_size=20)
)
def test_laying_out_a_text_loses_none_of_it(pieces):
    shown = html.unescape(re.sub("<.*?>", "", laid_out("春", pieces)))
    assert shown.replace("\n", "") == "春" + re.sub("[\n\0]", "", "".join(pieces))


def test_poems_stand_apart_with_their_rhymes_marked():
    poem = "白日依山尽，黄河入海流。欲穷千里目，更上一层楼。"
    drawn = laid_out("", [poem, "\n", poem[:12], "\n", poem[12:], "\0", poem])
    assert (drawn.count("document verse"), drawn.count('"line"')) == (3, 12)
    assert re.findall('rhyme">(.*?)<', drawn) == ["流", "楼"] * 3


def test_small_numbers_stay_readable():
    assert [amount(n) for n in (950, 3_090, 999_800, 4_030_000)] == ["950", "3.09k", "1M", "4.03M"]
    assert [percent(p) for p in (1, 0.031, 1e-5, 3.9e-7)] == ["100%", "3.1%", "0.001%", "<0.001%"]
