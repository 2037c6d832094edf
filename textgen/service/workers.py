"""Threads for scoring and searching: quick work goes first come, first served, and long work takes turns."""

import asyncio
import contextvars
import threading
import time
from collections.abc import AsyncGenerator, Callable, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from textgen.messages import TextgenError
from textgen.models import hardware
from textgen.models.checkpoint import Model
from textgen.service import limits
from textgen.service.records import Waiting

Tick = Callable[[float], None]  # told the share done; it may wait, or raise to end the work
TURN = 0.3  # seconds of one long job, before the next has its go
_PREPARING = 200  # tokens' worth of work, the first time that a model is used


def quick_tokens(models: Iterable[Model]) -> float:
    """How many tokens these models can all read without holding others up."""
    return limits.QUICK_WORK / max(1, sum(model.network.sizes.multiply_adds for model in models))


def is_quick(models: Sequence[Model], text: str = "", tokens: float = 0) -> bool:
    """Whether reading `text`, and then so many more tokens, is quick work."""
    words = text.isascii() and all(model.tokenizer.kind != "char" for model in models)
    return _PREPARING + len(text) / (4 if words else 1) + tokens <= quick_tokens(models)


@dataclass(eq=False)
class _LongJob:
    owner: str
    share: float = 0.0
    turn_began: float = 0.0
    stopped: bool = False


class Workers:
    """Each long job has a thread, but only the first in line runs. At a tick it goes to the back."""

    def __init__(self) -> None:
        self._quick = ThreadPoolExecutor(1, "quick", hardware.prepare_thread, (1,))
        self._pending: set[Future[Any]] = set()
        self._line: list[_LongJob] = []
        self._changed = threading.Condition()

    def quick_waiting(self) -> int:
        return len(self._pending)

    async def quick[T](self, work: Callable[[], T]) -> T:
        future: Future[T] = self._quick.submit(work)
        self._pending.add(future)
        future.add_done_callback(self._pending.discard)
        return await asyncio.wrap_future(future)

    async def long[T](self, owner: str, work: Callable[[Tick], T]) -> AsyncGenerator[Waiting | T, None]:
        """Yields `Waiting`, and at last what `work` returns. The work ends when its caller goes away."""
        job, future = self._admit(owner), Future[T]()
        future.set_running_or_notify_cancel()
        context = contextvars.copy_context()  # a Space's GPU is charged to the request in it
        threading.Thread(
            target=context.run, args=(self._do, job, work, future), name="long", daemon=True
        ).start()
        waiter = asyncio.wrap_future(future)
        try:
            while not (await asyncio.wait([waiter], timeout=0.3))[0]:
                yield Waiting(max(0, len(self._line) - 1), job.share)
            yield waiter.result()
        finally:
            waiter.cancel()
            self._stop([job])

    def close(self, patience: float) -> None:
        self._stop(list(self._line))
        self._quick.shutdown(cancel_futures=True)
        with self._changed:
            self._changed.wait_for(lambda: not self._line, patience)

    def _admit(self, owner: str) -> _LongJob:
        with self._changed:
            if sum(job.owner == owner and not job.stopped for job in self._line) >= limits.LONG_JOBS_EACH:
                raise TextgenError("Your last long job is still going. Wait for it to finish.")
            if len(self._line) >= limits.LONG_JOBS:
                raise TextgenError(
                    "{limit} long jobs are waiting. Try again in a minute.", limit=limits.LONG_JOBS
                )
            self._line.insert(1, job := _LongJob(owner))  # it may be a small one, so it goes next
            return job

    def _stop(self, jobs: list[_LongJob]) -> None:
        with self._changed:
            for job in jobs:
                job.stopped = True
            self._changed.notify_all()

    def _do[T](self, job: _LongJob, work: Callable[[Tick], T], future: Future[T]) -> None:
        def tick(share: float) -> None:
            job.share = share
            if job.stopped or time.monotonic() > job.turn_began + TURN:
                with self._changed:
                    self._line.remove(job)
                    self._line.append(job)
                    self._changed.notify_all()
                self._await_turn(job)

        try:
            try:
                hardware.prepare_thread(hardware.cores())
                self._await_turn(job)
                result = work(tick)
            finally:
                with self._changed:
                    self._line.remove(job)
                    self._changed.notify_all()
        except Exception as error:
            future.set_exception(error)
        else:
            future.set_result(result)

    def _await_turn(self, job: _LongJob) -> None:
        with self._changed:
            self._changed.wait_for(lambda: job.stopped or self._line[0] is job)
        if job.stopped:
            raise TextgenError("It was stopped before it finished.")
        job.turn_began = time.monotonic()
