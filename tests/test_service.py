"""Many browsers' runs on one server: turns, ownership, sharing and faults, below the page."""

import contextlib
import itertools
import shlex
import shutil
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
from torch import nn

import textgen
from tests.helpers import STORY
from tests.studio import (
    ENDLESS,
    Held,
    ended,
    fetch,
    file,
    finish,
    hold,
    last,
    request,
    stopped,
    under_way,
    until,
)  # fmt: skip
from textgen import TextgenError
from textgen.cli import main
from textgen.service import limits, planning, queue
from textgen.service.identity import HOST, Identities
from textgen.service.runs import TrainingJob
from textgen.service.studio import Studio
from textgen.training.learner import Learner


def test_only_tokens_that_the_server_made_are_accepted_and_they_outlive_it(tmp_path, monkeypatch):
    first = Identities(tmp_path)
    visitor, host = first.admit(None, "wrong"), first.admit(None, first.host_key)
    again = Identities(tmp_path)
    assert again.owner(host) == HOST != again.owner(visitor) and again.admit(visitor) == visitor
    monkeypatch.setenv("TEXTGEN_HOST_KEY", "a new key")
    for forged in (None, "", HOST, f"{HOST}.{visitor.split('.')[1]}", "x" + visitor, "猫.猫", host):
        with pytest.raises(TextgenError, match="Reload"):
            Identities(tmp_path).owner(forged)


def test_the_queue_is_bounded_takes_visitors_in_turn_and_puts_the_host_first(studio, monkeypatch):
    monkeypatch.setattr(limits, "WAITING_RUNS", 5)
    monkeypatch.setattr(limits, "RUNS_EACH", 3)
    first, _, _, _, _, b, host = (hold(studio, owner) for owner in ("a", "a", "a", "c", "c", "b", HOST))
    assert [job.owner for job in studio.queue.jobs()] == ["a", HOST, "c", "b", "a", "c", "a"]
    assert studio.queue.place(host) == (1, pytest.approx(35, abs=5))
    for owner, message in (("a", "may have 3 runs"), ("d", "6 runs are waiting")):
        with pytest.raises(TextgenError, match=message):
            studio.queue.submit(Held(owner, 1))
    for attempt in (lambda: studio.stop_job("b", first.id), lambda: studio.jobs("b")):
        with pytest.raises(TextgenError, match="Only the host"):
            attempt()
    studio.queue.cancel(b)
    studio.stop_job(HOST, first.id)
    until(lambda: studio.queue.current is host)
    assert b.done.is_set() and b.started is None


def test_the_wait_adds_up_the_runs_ahead_as_far_as_their_turns_allow(studio):
    hold(studio, HOST, seconds=0)
    asked = {"a": 10, "b": 500, "c": 20, "d": 20}
    runs = {who: studio.start_run(who, request(steps=None, seconds=each)) for who, each in asked.items()}
    turn_of_b = 600 / 3**2 + queue.GRACE
    view = studio.view("d", runs["d"])
    assert (view.row.phase, view.place) == ("waiting", 4)
    assert view.wait == pytest.approx(1.1 * 10 + turn_of_b + 1.1 * 20 + 3 * planning.SETTING_UP)
    assert str(studio.jobs(HOST)[1].description) == "Visitor a: GRU on a text of their own"
    assert studio.preview("e", request(steps=None, seconds=900)).turn == 600 + queue.GRACE
    assert studio.preview(HOST, request(steps=None, seconds=900)).turn is None


def test_a_turns_cap_stops_a_run_counts_that_turn_alone_and_spares_the_host(studio, monkeypatch):
    assert (limits.visitor_seconds(0), limits.visitor_seconds(39)) == (600, 30)
    monkeypatch.setattr(limits, "visitor_seconds", lambda _: 0.5)
    monkeypatch.setattr(queue, "GRACE", 0)
    first = finish(studio, "a", request(steps=None, seconds=500))
    assert first.capped and first.row.phase == "stopped" and first.can_resume and first.can_use
    second = ended(studio, "a", studio.resume_run("a", first.row.id))
    assert second.can_resume and second.step > first.step and studio.runs[first.row.id].used > 0.5
    host = finish(studio, HOST, request(steps=None, seconds=1))
    assert host.row.phase == "finished" and not host.capped


def test_the_final_scoring_is_off_the_clock_and_a_stop_there_leaves_the_run_finished(studio, monkeypatch):
    offer, seen = TrainingJob._offer, []

    def stop_on_offering(job, *arguments):
        seen.append((job.phase, job.on_the_clock))
        job.stop.set()
        offer(job, *arguments)

    monkeypatch.setattr(TrainingJob, "_offer", stop_on_offering)
    view = finish(studio, "a", request())
    assert seen[0] == ("scoring", False) and view.row.phase == "finished" and not view.can_resume


def test_a_sleeping_machine_spends_none_of_a_turn(studio, monkeypatch):
    job, clock = hold(studio), itertools.count(time.monotonic(), 3600)
    monkeypatch.setattr(queue, "time", SimpleNamespace(monotonic=lambda: next(clock)))
    until(lambda: job.used > queue.LONGEST_TICK)
    assert not job.capped and job.used < 600


def test_a_refused_start_says_why_beforehand_and_leaves_nothing(studio, tmp_path):
    table = "first,second\n" + "".join(f"{line},{line[::-1]}\n" for line in STORY.splitlines())
    upload = studio.add_upload("a", [file(tmp_path, "two.csv", table)])
    for asked, reason in [
        (request(hidden=4096, layers=2), "the limit is 4 GB"),
        (request(hidden="many"), "whole number"),
        (request(text=" "), "empty"),
        (request(steps=None, seconds=5, epoch_checkpoints=True), "budget in epochs"),
        (request(upload), "column"),
    ]:
        assert reason in str(studio.preview("a", asked).refusal)
        with pytest.raises(TextgenError, match=reason):
            studio.start_runs("a", [("fine", request()), ("refused", asked)])
    assert studio.preview("a", request(upload)).columns == ["first", "second"]
    assert studio.preview("a", request(hidden=4096, layers=2)).summary["characters"] == len(STORY)
    assert not studio.rows("a") and not studio.queue.jobs() and len(list(studio.shelf.root.iterdir())) == 1


def test_a_run_shows_its_settings_and_the_command_that_repeats_it(studio, tmp_path, monkeypatch):
    upload = studio.add_upload("a", [file(tmp_path, "story.txt", STORY)])
    asked = request(upload, cells=["rnn", "gru"], hidden={"rnn": 6, "gru": 8}, lower=True, tokens="word")
    plan, view = studio.preview("a", asked).plan, finish(studio, "a", asked)
    settings = view.row.cells["rnn"].settings
    assert (settings["hidden"], settings["tokens"], settings["rate"]) == (
        6,
        "word",
        plan.learning["rnn"].rate,
    )
    assert set(view.baselines) == {"1-gram", "5-gram"} and view.request == asked
    imported = studio.add_import("a", [file(tmp_path, "run.zip", fetch(studio, view.downloads[0]))])
    monkeypatch.chdir(tmp_path)
    for command in (view.command, studio.view("a", imported).command):
        assert main([*shlex.split(command)[1:], "--overwrite"]) == 0
        for again, first in zip(textgen.load("my-run"), studio.library.models("a", view.row.id), strict=True):
            assert torch.equal(again.network.embedding.weight, first.network.embedding.weight)


def test_runs_compare_by_perplexity_or_else_by_bits_per_character(studio, tmp_path):
    held_out = file(tmp_path, "valid.txt", "The cat saw a yak by the barn.\n" * 9)
    valid = studio.add_upload("a", [held_out])
    rows = [
        finish(studio, "a", replace(request(**choices), valid=valid)).row
        for choices in ({}, {"hidden": 4}, {"tokens": "word"})
    ]
    assert rows[0].tokens_key == rows[1].tokens_key != rows[2].tokens_key
    for row in rows[1:]:
        [score] = last(studio.score("a", row.id, "", held_out)).scores
        assert row.bits.of(row.cells["gru"].result["valid_loss"]) == pytest.approx(
            score.bits_per_char, rel=1e-3
        )


def test_the_test_text_is_scored_on_request(studio, tmp_path):
    test = file(tmp_path, "test.txt", STORY[::-1][:900])
    view = finish(studio, "a", replace(request(), test=studio.add_upload("a", [test])))
    assert view.can_score_test and view.cells["gru"].result["test_loss"] is None

    async def scored():
        async for waiting in studio.score_test("a", view.row.id):
            yield waiting
        yield studio.view("a", view.row.id)

    after, [expected] = last(scored()), last(studio.score("a", view.row.id, "", test)).scores
    assert after.cells["gru"].result["test_loss"] == pytest.approx(expected.loss, abs=1e-4)
    assert after.row.cells["gru"].result == after.cells["gru"].result and not after.can_score_test


def test_work_is_private_until_the_host_publishes_it(studio, tmp_path):
    mine = file(tmp_path, "mine.txt", STORY)
    upload, run = studio.add_upload(HOST, [mine]), finish(studio, HOST, request()).row.id
    changes = [studio.stop_run, studio.resume_run, studio.delete]
    changes += [lambda *a: studio.publish(*a, True), lambda *a: studio.rename(*a, "mine")]
    for attempt in [studio.library.models, studio.view, *changes]:
        with pytest.raises(TextgenError):
            attempt("b", run)
    for name in (upload, str(mine[1]), "hf:owner/name", "../secret"):
        with pytest.raises(TextgenError, match="no such"):
            studio.start_run("b", request(name))
    with pytest.raises(TextgenError, match="no model"):
        studio.library.models("b", studio.shelf.root / run)
    assert not studio.rows("b") and not studio.uploads("b")
    studio.publish(HOST, run, True)
    assert studio.library.models("b", run) and [row.id for row in studio.rows("b")] == [run]
    assert studio.rows("b")[0].published and studio.view("b", run).request is None
    for attempt in changes:
        with pytest.raises(TextgenError):
            attempt("b", run)


@pytest.mark.parametrize(
    ("fail", "message"),
    [
        (lambda: torch.empty(10**17), "out of memory"),
        (lambda: bytearray(10**17), "out of memory"),
        (lambda: {}["memory"], "unexpectedly"),
        (lambda: torch.ones(1).expand(3).add_(1), "unexpectedly"),  # "...a single memory location"
    ],
)
def test_a_failing_job_ends_alone_and_is_logged(studio, monkeypatch, caplog, fail, message):
    with monkeypatch.context() as broken:
        broken.setattr(Learner, "learn", lambda *_: fail())
        view = finish(studio, "a", request())
    assert message in str(view.error) and view.row.phase == "failed" and not studio.rows("a")
    assert caplog.records[-1].exc_info
    assert finish(studio, "a", request()).row.phase == "finished"


def test_forty_identical_starts_share_one_race_and_each_keeps_its_own(studio):
    held, asked = hold(studio), request("python-docs", steps=20)
    with ThreadPoolExecutor(8) as browsers:
        runs = dict(browsers.map(lambda n: (f"v{n}", studio.start_run(f"v{n}", asked)), range(40)))
    other, host = studio.start_run("v0", request("python-docs", steps=21)), studio.start_run(HOST, asked)
    assert len(studio.queue.jobs()) == 4 and studio.view("v0", runs["v0"]).sharing == 40
    with pytest.raises(TextgenError, match="this very run"):
        studio.start_run("v1", asked)
    assert stopped(studio, "v0", runs.pop("v0")).can_resume
    studio.queue.cancel(held)
    views = [ended(studio, owner, run) for owner, run in runs.items()]
    assert {(view.row.phase, view.step) for view in views} == {("finished", 20)} and all(
        v.baselines for v in views
    )
    assert len({view.downloads[2].url for view in views}) == 39
    kept = fetch(studio, views[1].downloads[2])
    studio.delete("v1", runs["v1"])
    assert fetch(studio, views[1].downloads[2]) == kept
    assert (ended(studio, "v0", other).step, ended(studio, HOST, host).step) == (21, 20)
    assert not list((studio.shelf.root.parent / "shared").iterdir())


@pytest.mark.parametrize("links", [True, False])
def test_a_latecomer_joins_a_run_under_way_and_one_stop_leaves_the_others_going(studio, monkeypatch, links):
    def no_links(*_):
        raise OSError(1, "Operation not permitted")

    if not links:
        monkeypatch.setattr("textgen.service.runs.os.link", no_links)
    asked = request("python-docs", steps=ENDLESS)
    first = under_way(studio, "a", studio.start_run("a", asked))
    second = studio.start_run("b", asked)
    assert studio.view("b", second).step > 0 and len(studio.queue.jobs()) == 1
    left = stopped(studio, "a", first)
    assert left.can_use and left.can_resume
    under_way(studio, "b", second, past=left.step)
    assert stopped(studio, "b", second).step > left.step == studio.view("a", first).step
    held = hold(studio)
    studio.resume_run("a", first)
    studio.queue.cancel(held)
    until(lambda: studio.view("a", first).row.phase == "training")
    assert studio.view("a", first).step >= left.step


def test_those_who_share_a_run_add_their_turns_together(studio):
    hold(studio, HOST, seconds=0)
    for who in "abc":
        studio.start_run(who, request("python-docs", steps=None, seconds=500))
    behind = [hold(studio, who) for who in "defgh"]
    assert studio.queue.place(behind[0]) == (2, pytest.approx(3 * 30 + queue.GRACE + planning.SETTING_UP))


def test_each_sharer_can_resume_if_the_server_is_killed(studio, tmp_path, monkeypatch):
    monkeypatch.setattr("textgen.training.folder.FIRST_SAVE", 0)
    runs = {who: studio.start_run(who, request("python-docs", steps=ENDLESS)) for who in "ab"}
    until(
        lambda: all((studio.shelf.root / run / "resume/state.safetensors").exists() for run in runs.values())
    )
    shutil.copytree(studio.shelf.root, tmp_path / "killed" / "runs")
    with contextlib.closing(Studio(tmp_path / "killed")) as again:
        for who, run in runs.items():
            assert again.view(who, run).can_resume and again.rows(who)[0].cells["gru"].result["steps"]


def test_private_texts_are_never_shared(studio):
    hold(studio)
    assert {studio.view(who, studio.start_run(who, request())).sharing for who in "ab"} == {1}


def test_a_cell_of_ones_own_trains_and_is_named_when_it_is_missing(tmp_path):
    class Mine(nn.GRUCell):
        pass

    studio = Studio(tmp_path, [Mine])
    view = finish(studio, "a", request(cells=["gru", "mine"]))
    assert studio.cell_names[-1] == "mine" and list(view.cells) == ["gru", "mine"]
    studio.close()
    studio = Studio(tmp_path)
    assert "mine" in str(studio.view("a", view.row.id).error).lower() and len(studio.rows("a")) == 1
    studio.close()


def test_threads_take_shorter_turns_only_while_a_corpus_is_read(studio, monkeypatch):
    usual, seen = sys.getswitchinterval(), []

    def load_corpus(*places, **options):
        seen.append(sys.getswitchinterval())
        return textgen.load_corpus(*places, **options)

    monkeypatch.setattr("textgen.service.corpora.load_corpus", load_corpus)
    finish(studio, "a", request())
    assert max(seen) < usual / 10 and sys.getswitchinterval() == usual


def test_one_server_has_a_home_at_a_time_and_closing_ends_its_threads(tmp_path):
    before, studio = set(threading.enumerate()), Studio(tmp_path)
    run = finish(studio, "a", request()).row.id
    last(studio.score("a", run, "The cat"))
    with pytest.raises(TextgenError, match=r"in use by a textgen server \(process \d+"):
        Studio(tmp_path)
    studio.close()
    until(lambda: set(threading.enumerate()) <= before)
    Studio(tmp_path).close()
