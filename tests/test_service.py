"""Many browsers on one server: the queue, ownership, limits and faults, below the page."""

import asyncio
import os
import threading
import time

import pytest

from tests.helpers import STORY
from textgen import TextgenError
from textgen.service import limits, queue
from textgen.service.identity import HOST, Identities
from textgen.service.queue import Job
from textgen.service.studio import Studio
from textgen.settings import Sampling, Search
from textgen.training.learner import Learner


@pytest.fixture
def studio(tmp_path):
    yield (studio := Studio(tmp_path))
    studio.queue.close(20)


def request(text=STORY, **choices):
    return {"corpus": "text", "text": text, "choices": {"hidden": 8, "cells": ["gru"], "steps": 3} | choices}


def finish(studio, owner, asked):
    item = studio.start_run(owner, asked)
    job = studio.runs[item.id]
    assert job.done.wait(60)
    return item, job


def until(condition):
    for _ in range(3000):
        if condition():
            return
        time.sleep(0.01)
    raise AssertionError("it never happened")


def last(results):
    async def drain():
        return [each async for each in results][-1]

    return asyncio.run(drain())


class Held(Job):
    def run(self):
        self.stop.wait(60)


def test_only_tokens_that_the_server_made_are_accepted_and_they_outlive_it(tmp_path, monkeypatch):
    first = Identities(tmp_path)
    visitor, host = first.admit(None, "wrong"), first.admit(None, first.host_key)
    again = Identities(tmp_path)
    assert again.owner(host) == HOST != again.owner(visitor) and again.admit(visitor) == visitor
    monkeypatch.setenv("TEXTGEN_HOST_KEY", "a new key")
    for forged in (None, "", HOST, f"{HOST}.{visitor.split('.')[1]}", "x" + visitor, "猫.猫", host):
        with pytest.raises(TextgenError, match="Reload"):
            Identities(tmp_path).owner(forged)


def test_the_queue_is_bounded_takes_one_job_each_and_puts_the_host_first(studio, monkeypatch):
    monkeypatch.setattr(limits, "WAITING_RUNS", 2)
    jobs = [Held(owner, 600) for owner in ("a", "b", "c", HOST)]
    for job in jobs:
        studio.queue.submit(job)
        until(lambda: studio.queue.current)
    assert [job.owner for job in studio.queue.jobs()] == ["a", HOST, "b", "c"]
    assert studio.queue.place(jobs[3]) == (1, pytest.approx(22, abs=5))
    for owner, message in (("b", "already have"), ("d", "2 runs are waiting")):
        with pytest.raises(TextgenError, match=message):
            studio.queue.submit(Held(owner, 1))
    with pytest.raises(TextgenError, match="Only the host"):
        studio.stop_any_job("b", jobs[0].id)
    studio.queue.cancel(jobs[1])
    studio.stop_any_job(HOST, jobs[0].id)
    until(lambda: studio.queue.current is jobs[3])
    assert jobs[1].done.is_set() and jobs[1].started is None


def test_a_visitors_run_is_capped_and_the_hosts_is_not(studio, monkeypatch):
    assert (limits.visitor_seconds(0), limits.visitor_seconds(39)) == (600, 20)
    monkeypatch.setattr(limits, "visitor_seconds", lambda _: 0.5)
    item, job = finish(studio, "a", request(steps=None, seconds=500))
    assert job.capped and item.finished  # its schedule was brought forward
    monkeypatch.setattr(queue, "GRACE", 0)
    item, job = finish(studio, "a", request(steps=10**8))
    assert job.capped and not item.finished and studio.library.models("a", item.id)
    item, job = finish(studio, HOST, request(steps=None, seconds=1.5))
    assert item.finished and not job.capped


def test_work_is_private_until_the_host_publishes_it(studio, tmp_path):
    (path := tmp_path / "mine.txt").write_text(STORY)
    upload, (run, _) = studio.corpora.add_upload(HOST, [("mine.txt", path)]), finish(studio, HOST, request())
    changes = [studio.stop_run, studio.resume_run, studio.delete, lambda *a: studio.publish(*a, True)]
    for attempt in [studio.library.models, *changes]:
        with pytest.raises(TextgenError):
            attempt("b", run.id)
    for name in (upload.id, str(path), "hf:owner/name", "../secret"):
        with pytest.raises(TextgenError, match="no such"):
            studio.start_run("b", request() | {"corpus": name})
    with pytest.raises(TextgenError, match="no model"):
        studio.library.models("b", studio.shelf.folder(run))
    assert not studio.shelf.visible_to("b", "run", "upload")
    studio.publish(HOST, run.id, True)
    assert studio.library.models("b", run.id) and studio.shelf.visible_to("b", "run", "upload") == [run]
    for attempt in changes:
        with pytest.raises(TextgenError):
            attempt("b", run.id)


def test_runs_uploads_and_imports_survive_a_restart_and_a_stopped_run_resumes(studio, tmp_path, trained):
    (path := tmp_path / "a.txt").write_text(STORY)
    upload = studio.corpora.add_upload("a", [("../../a.txt", path)])
    imported = studio.library.add_import("a", [("x", trained / "rnn.safetensors")])
    run = studio.start_run("a", request(steps=900, batch=2) | {"corpus": upload.id, "text": ""})
    until(lambda: studio.runs[run.id].race and studio.runs[run.id].race.timetable.step)
    studio.queue.close(30)
    again = Studio(tmp_path)
    assert [item.id for item in again.shelf.visible_to("a", "run", "import", "upload")] == [
        run.id,
        imported.id,
        upload.id,
    ]
    assert again.library.models("a", imported.id)[0].cell == "rnn"
    assert again.runs[again.resume_run("a", run.id).id].done.wait(60)
    assert again.library.models("a", run.id)[0].record["results"]["steps"] == 900
    assert set(again.shelf.get("a", run.id).baselines) == {"1-gram", "5-gram"}
    again.queue.close(1)


@pytest.mark.parametrize(
    ("fault", "message"), [(MemoryError(), "out of memory"), (KeyError("x"), "unexpectedly")]
)
def test_a_failing_job_ends_alone(studio, monkeypatch, fault, message):
    def fail(*_):
        raise fault

    with monkeypatch.context() as broken:
        broken.setattr(Learner, "step", fail)
        assert message in str(finish(studio, "a", request())[1].error)
    assert finish(studio, "a", request())[0].finished


@pytest.mark.parametrize("reason", ["No space left on device", "Read-only file system"])
def test_without_a_disk_the_models_stay_usable_and_the_message_is_clear(studio, monkeypatch, reason):
    def refuse(_):
        raise OSError(28, reason)

    monkeypatch.setattr(os, "fsync", refuse)
    item, job = finish(studio, "a", request())
    assert reason in " ".join(map(str, job.notes)) and job.error is None
    assert last(studio.generate("a", [(item.id, Sampling(length=5))], ""))[0][2].tokens == 5
    assert studio.library.download(item, "gru.safetensors")


def test_a_full_quota_expires_visitors_oldest_items_and_never_the_hosts(studio, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "DISK_MB", 1)
    (path := tmp_path / "a.txt").write_bytes(b"a" * 400_000)
    items = [studio.corpora.add_upload(owner, [("a.txt", path)]) for owner in (HOST, "a", "b", "c")]
    assert [studio.shelf.folder(item).exists() for item in items] == [True, False, True, True]
    with pytest.raises(TextgenError, match="visitors share 1 MB"):
        studio.corpora.add_upload("d", [("a.txt", path)] * 3)
    assert studio.shelf.folder(items[2]).exists()


def test_loaded_models_are_bounded_and_come_back_from_disk(studio, trained, monkeypatch):
    monkeypatch.setattr(limits, "LOADED_MB", 0)
    first, second = (studio.library.add_import("a", [("x", trained / "rnn.safetensors")]) for _ in range(2))
    loaded = studio.library.models("a", first.id)
    assert studio.library.models("a", first.id) == loaded
    studio.library.models("a", second.id)
    assert studio.library.models("a", first.id) != loaded


def test_each_limit_refuses_with_its_number(studio, trained, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "UPLOAD_MB", 0)
    monkeypatch.setattr(limits, "IMPORT_MB", 0)
    monkeypatch.setattr(limits, "SCORED_CHARACTERS", 9)
    (file := tmp_path / "a.txt").write_text(STORY)
    model, long = [("x", trained / "rnn.safetensors")], "a" * 2_000_001
    for attempt, number in [
        (lambda: last(studio.generate("a", [("ag-news/rnn", Sampling(length=2001))], "")), "2,000"),
        (lambda: last(studio.generate("a", [("ag-news/rnn", Sampling())], long)), "10,000"),
        (lambda: last(studio.score("a", "ag-news/rnn", long)), "2,000,000"),
        (lambda: last(studio.score("a", "ag-news/rnn", "", file)), "9"),
        (lambda: last(studio.search("a", [], [""], Search(width=51))), "50"),
        (lambda: last(studio.search("a", [], [""], Search(length=201))), "200"),
        (lambda: last(studio.search("a", [], [""] * 201, Search())), "200"),
        (lambda: last(studio.search("a", [], [""] * 6, Search(50, 200))), "50,000"),
        (lambda: studio.start_run("a", request(long)), "2,000,000"),
        (lambda: studio.corpora.add_upload("a", model), "0"),
        (lambda: studio.library.add_import("a", model), "0"),
    ]:
        with pytest.raises(TextgenError, match=f"allows {number}. Use less"):
            attempt()
    assert "the limit is 4 GB" in str(finish(studio, "a", request(hidden=4096, layers=2))[1].error)


def test_long_jobs_queue_and_never_hold_up_short_ones(studio, monkeypatch):
    monkeypatch.setattr(limits, "LONG_JOBS", 2)
    release = threading.Event()
    jobs = [studio.workers.long(owner, lambda: release.wait(60)) for owner in "ab"]
    assert [studio.workers.ahead_of(job) for job in jobs] == [0, 1]
    assert last(studio.score("a", "ag-news/rnn", "a short one"))[0][1].tokens == 3
    for owner, message in (("a", "still going"), ("c", "2 long jobs")):
        with pytest.raises(TextgenError, match=message):
            last(studio.score(owner, "ag-news/rnn", STORY))
    assert not jobs[0].done()
    release.set()


def test_a_long_prompt_or_a_large_model_waits_with_the_long_jobs(studio, monkeypatch):
    release, column = threading.Event(), [("shakespeare", Sampling(length=5))]
    studio.workers.long("a", lambda: release.wait(60))
    assert last(studio.generate("a", column, "ROMEO:"))[0][2].tokens == 5
    with pytest.raises(TextgenError, match="still going"):
        last(studio.generate("a", column, STORY[:9000]))
    monkeypatch.setattr(limits, "QUICK_WORK", 1e6)
    with pytest.raises(TextgenError, match="still going"):
        last(studio.generate("a", column, "ROMEO:"))
    release.set()
    assert last(studio.generate("b", column, "ROMEO:"))[0][2].tokens == 5
