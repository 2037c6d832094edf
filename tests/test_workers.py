"""Using models on a server: limits, turns and results."""

import asyncio
import contextlib
import csv
import gc
import io
import math
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers import STORY
from tests.studio import ENDLESS, fetch, file, finish, last, request, stopped, under_way, until
from textgen import TextgenError
from textgen.inference import scoring
from textgen.service import corpora, limits, workers
from textgen.service.records import Waiting
from textgen.service.results import Results, Scored
from textgen.service.sheets import as_csv
from textgen.settings import Sampling, Search

MODEL = "shakespeare/rnn"


@contextlib.contextmanager
def long_jobs(studio, *owners):
    """Jobs that go on, a slice at a time, until the block ends."""
    release, begun = threading.Event(), []

    def work(tick):
        begun.append(1)
        while not release.wait(0.005):
            tick(0.5)

    with ThreadPoolExecutor(len(owners)) as browsers:
        jobs = [browsers.submit(last, studio.perform(owner, work, quick=False)) for owner in owners]
        try:
            until(lambda: len(begun) == len(owners))
            yield jobs
        finally:
            release.set()


def rows_of(data):
    return list(csv.reader(io.StringIO(data.decode("utf-8-sig"), newline="")))


def test_each_limit_refuses_with_its_number(studio, trained, monkeypatch):
    monkeypatch.setattr(limits, "UPLOAD_MB", 0)
    monkeypatch.setattr(limits, "IMPORT_MB", 0)
    model, long = [("x", trained / "rnn.safetensors")], "a" * 2_000_001
    for attempt, number in [
        (lambda: last(studio.generate("a", [(MODEL, Sampling(length=2001))], "")), "2,000"),
        (lambda: last(studio.generate("a", [(MODEL, Sampling())], long)), "10,000"),
        (lambda: last(studio.score("a", MODEL, long)), "2,000,000"),
        (lambda: last(studio.score("a", [MODEL] * 12, long[:1_300_000])), "1,250,000"),
        (lambda: last(studio.score("a", [MODEL] * 13, "a")), "12"),
        (lambda: last(studio.score("a", MODEL, "a\n" * 20_001, each=True)), "20,000"),
        (lambda: last(studio.search("a", [], [""], Search(width=51))), "50"),
        (lambda: last(studio.search("a", [], [""], Search(length=201))), "200"),
        (lambda: last(studio.search("a", [], [""] * 201, Search())), "200"),
        (lambda: last(studio.search("a", [], [""] * 6, Search(50, 200))), "50,000"),
        (lambda: studio.start_run("a", request(text=long)), "2,000,000"),
        (lambda: studio.add_upload("a", model), "0"),
        (lambda: studio.add_import("a", model), "0"),
    ]:
        with pytest.raises(TextgenError, match=f"allows {number}. Use less"):
            attempt()


def test_limits_apply_to_the_text_as_it_is_read(studio, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "CORPUS_MB", 2)
    monkeypatch.setattr(limits, "SCORED_CHARACTERS", 250_000)
    pq.write_table(pa.table({"text": [STORY] * 200}), path := tmp_path / "small.parquet")
    assert path.stat().st_size < 100_000
    upload = studio.add_upload("a", [(path.name, path)])
    assert "2 MB" in str(studio.preview("a", request(upload)).refusal)
    with pytest.raises(TextgenError, match="1 MB"):
        last(studio.score("a", MODEL, "", (path.name, path)))


def test_a_slow_read_holds_up_neither_a_small_text_nor_the_run_whose_turn_it_is(
    studio, tmp_path, monkeypatch
):
    monkeypatch.setattr(corpora, "SMALL", len(STORY))
    load, reading, release = corpora.load_corpus, threading.Event(), threading.Event()

    def slowly(places, *arguments, **options):
        if getattr(places[0], "name", "") == "slow.txt":
            reading.set()
            release.wait(60)
        return load(places, *arguments, **options)

    monkeypatch.setattr(corpora, "load_corpus", slowly)
    slow, large = (
        studio.add_upload("a", [file(tmp_path, name, STORY * 2)]) for name in ("slow.txt", "b.txt")
    )
    with ThreadPoolExecutor(1) as browser:
        previewing = browser.submit(studio.preview, "a", request(slow))
        reading.wait(60)
        assert finish(studio, "b", request()).step == 3
        assert studio.corpora.reader("a", request(large), lambda *_: None)({}).characters == 2 * len(STORY)
        assert not previewing.done()
        release.set()


def test_a_corpus_is_read_once_for_its_preview_its_run_and_its_models(studio, monkeypatch):
    load, reads = corpora.load_corpus, []
    monkeypatch.setattr(corpora, "load_corpus", lambda *a, **k: reads.append(k["like"]) or load(*a, **k))
    studio.preview("a", request())
    [model] = studio.library.models("a", finish(studio, "a", request()).row.id)
    assert studio.corpora.training_text("a", model).characters == len(STORY) and reads == [None]
    [other] = studio.library.models("a", MODEL)
    assert studio.corpora.read_like("a", request(), other).vocabulary.tokens == other.vocabulary.tokens


def test_long_jobs_take_turns_are_bounded_and_never_hold_up_small_ones(studio, tmp_path, monkeypatch):
    monkeypatch.setattr(workers, "TURN", 0.01)
    monkeypatch.setattr(limits, "LONG_JOBS", 3)
    with long_jobs(studio, "a", "a") as jobs:
        assert last(studio.perform("b", lambda _: "done", quick=False)) == "done"
        assert last(studio.score("a", MODEL, "", file(tmp_path, "a.txt", "short"))).scores[0].tokens == 5
        assert last(studio.generate("a", [(MODEL, Sampling(length=5))], "ROMEO:"))[0].generation.tokens == 5
        with long_jobs(studio, "b"):
            for owner, message in (("a", "still going"), ("c", "3 long jobs")):
                with pytest.raises(TextgenError, match=message):
                    last(studio.score(owner, MODEL, STORY * 9))
        assert not any(job.done() for job in jobs)


def test_a_long_prompt_or_a_large_model_is_read_with_the_long_jobs(studio, monkeypatch):
    column = [(MODEL, Sampling(length=5))]
    monkeypatch.setattr(limits, "QUICK_WORK", 1e6)
    with long_jobs(studio, "a", "a"):
        with pytest.raises(TextgenError, match="still going"):
            last(studio.generate("a", column, "ROMEO:"))
        assert last(studio.generate("b", column, "ROMEO:"))[0].generation.tokens == 5


def test_long_work_reports_its_progress_and_ends_when_its_caller_goes_away(studio):
    ended = threading.Event()

    def endless(tick):
        try:
            while not ended.wait(0.005):
                tick(0.25)
        finally:
            ended.set()

    async def watch_once():
        async with contextlib.aclosing(studio.perform("a", endless, quick=False)) as steps:
            async for step in steps:
                if step.share:
                    break
        return step

    assert asyncio.run(watch_once()) == Waiting(0, 0.25) and ended.wait(60)


def test_a_random_seed_is_each_models_own(studio):
    texts = last(studio.generate("a", [("shakespeare", Sampling(length=3))], ""))
    assert len({each.settings.seed for each in texts}) > 1


def test_each_result_is_its_own_and_downloads_as_a_table(studio):
    first, second = (last(studio.score("a", MODEL, text)) for text in ("=1+1", "other"))
    assert studio.results.get("a", first.id, Scored).pairs == first.pairs and first.id != second.id
    for owner, kind in (("b", Scored), ("a", str)):
        with pytest.raises(TextgenError, match="no longer holds"):
            studio.results.get(owner, first.id, kind)
    header, *rows = rows_of(fetch(studio, first.csv))
    assert header[2] == "token" and [row[2] for row in rows] == ["'=", "1", "'+", "1"]
    assert [float(row[5]) for row in rows] == pytest.approx(first.scores[0].losses, rel=1e-5)
    assert [-math.log(float(row[4])) for row in rows] == pytest.approx(first.scores[0].losses, abs=1e-4)
    lines = last(studio.score("a", [MODEL, "tang-poems/rnn"], "other\n\n@home", each=True))
    assert [row[:3] for row in rows_of(fetch(studio, lines.csv))[1:3]] == [
        [MODEL, "1", "other"],
        [MODEL, "2", "'@home"],
    ]


def test_a_result_holds_no_weights_and_ends_when_its_models_change(studio):
    run = stopped(studio, "a", under_way(studio, "a", studio.start_run("a", request(steps=ENDLESS)))).row.id
    scored = last(studio.score("a", run, "The cat"))
    key, network = scored.id, weakref.ref(scored.models[0].network)
    del scored
    studio.library.forget(studio.shelf.get("a", run))
    until(lambda: gc.collect() >= 0 and network() is None)
    before = studio.results.get("a", key, Scored).models[0].record["results"]["steps"]
    stopped(studio, "a", under_way(studio, "a", studio.resume_run("a", run), past=before))
    with pytest.raises(TextgenError, match="no longer holds"):
        studio.results.get("a", key, Scored)


@pytest.mark.parametrize("tokens", ["word", "subword"])
def test_a_long_table_is_spelt_in_stretches_as_it_would_be_whole(studio, monkeypatch, tokens):
    run = finish(studio, "a", request(tokens=tokens)).row.id
    scored = last(studio.score("a", run, "The yak 看见🙂 a cat by the gnu. " * 5))
    monkeypatch.setattr("textgen.service.results.STRETCH", 3)
    assert [row[2] for row in rows_of(fetch(studio, scored.csv))[1:]] == scoring.spelling(*scored.pairs[0])


@given(st.lists(st.lists(st.text(st.sampled_from('=+-@\t\r\n ,"a猫')), min_size=2, max_size=2)))
def test_any_text_stays_text_in_a_spreadsheet(rows):
    read = rows_of(b"".join(as_csv(["a", "b"], rows)))[1:]
    assert [[cell.removeprefix("'") for cell in row] for row in read] == rows
    assert not any(cell.strip().startswith(tuple("=+-@")) for row in read for cell in row)


@given(st.lists(st.tuples(st.sampled_from("abc"), st.integers(0, 120)), max_size=100))
def test_results_stay_within_their_bound_and_a_modest_visitor_keeps_theirs(puts):
    results = Results(load=None)
    modest, keys = results.put("modest", "mine"), []
    for owner, megabytes in puts:
        keys.append((owner, results.put(owner, megabytes, megabytes * 10**6)))
    kept = []
    for owner, key in keys:
        with contextlib.suppress(TextgenError):
            kept.append(results.get(owner, key, int))
    assert sum(kept) <= limits.RESULTS_MB and results.get("modest", modest, str) == "mine"
    assert not puts or results.get(*keys[-1], int) == puts[-1][1]
