"""What the tests of the service share."""

import asyncio
import time

from tests.helpers import STORY
from textgen.service.queue import Job
from textgen.service.records import RunRequest

ENDLESS = 10**8  # steps


def request(corpus="text", text=STORY, **choices):
    tiny = {"hidden": 8, "embedding": 8, "batch": 4, "cells": ["gru"], "steps": 3, "sample_length": 0}
    return RunRequest(corpus, text if corpus == "text" else "", tiny | choices)


def until(condition):
    for _ in range(6000):
        if condition():
            return
        time.sleep(0.01)
    raise AssertionError("it never happened")


def ended(studio, owner, run):
    until(lambda: not studio.view(owner, run).row.active)
    return studio.view(owner, run)


def finish(studio, owner, asked):
    return ended(studio, owner, studio.start_run(owner, asked))


def under_way(studio, owner, run, past=0):
    until(lambda: (view := studio.view(owner, run)).row.phase == "training" and view.step > past)
    return run


def stopped(studio, owner, run):
    studio.stop_run(owner, run)
    return ended(studio, owner, run)


def last(results):
    async def drain():
        return [each async for each in results][-1]

    return asyncio.run(drain())


def fetch(studio, download):
    _, link, name = download.url.split("/", 2)
    return b"".join(studio.download(link, name))


def file(folder, name, data):
    (path := folder / name).write_bytes(data.encode() if isinstance(data, str) else data)
    return name, path


class Held(Job):
    """Keeps its turn until it is stopped."""

    def run(self):
        self.stop.wait(60)


def hold(studio, owner="holder", seconds=600):
    studio.queue.submit(job := Held(owner, seconds))
    until(lambda: studio.queue.current)
    return job
