"""One bounded queue of training jobs, in which visitors take turns, and the thread that works through it."""

import ctypes
import errno
import logging
import math
import platform
import re
import secrets
import threading
import time
from collections.abc import Sequence

import torch

from textgen.messages import Message, TextgenError
from textgen.models import hardware
from textgen.service import limits
from textgen.service.identity import HOST

GRACE = 5  # seconds past a turn's cap, so that a run which fits it is not stopped at its last step
TICK, LONGEST_TICK = 0.2, 2.0  # seconds; a longer gap means that the machine was asleep
_TORCH_ALLOCATOR = re.compile(r"DefaultCPUAllocator: (can't allocate|not enough) memory|std::bad_alloc")


class Job:
    """Subclasses do their work in `run`, and return soon after `stop` is set."""

    description = Message("A lab experiment")  # for the host

    def __init__(self, owner: str, seconds: float) -> None:
        self.id, self.owner, self.seconds = secrets.token_hex(8), owner, seconds  # seconds: expected
        self.stop, self.done = threading.Event(), threading.Event()
        self.started: float | None = None
        self.error: Message | None = None
        self.round = 0  # each owner gets one turn in a round
        self.used = 0.0  # seconds of this turn
        self.on_the_clock = True  # whether its time counts against the turn just now
        self.capped = False

    def run(self) -> None:
        raise NotImplementedError

    def visitors(self) -> int:
        """Those who share a job put their turns together."""
        return 1

    def seconds_left(self, cap: float = math.inf) -> float:
        return max(0, min(self.seconds, cap) - self.used)

    def release(self) -> None:
        """Let go of memory, however the job ended."""


class JobQueue:
    def __init__(self) -> None:
        self.current: Job | None = None
        self._waiting: list[Job] = []
        self._round = 0
        self._changed, self._closed = threading.Condition(), threading.Event()
        self._threads = [
            threading.Thread(target=self._work, name="training", daemon=True),
            threading.Thread(target=self._keep_time, name="turns", daemon=True),
        ]
        for thread in self._threads:
            thread.start()

    def jobs(self) -> list[Job]:
        """The running job, then the waiting ones in order."""
        with self._changed:
            return [self.current, *self._waiting] if self.current else list(self._waiting)

    def check_room(self, owner: str, count: int = 1) -> None:
        if self._closed.is_set():
            raise TextgenError("The server is shutting down.")
        if owner == HOST:
            return
        if sum(job.owner == owner for job in self.jobs()) + count > limits.RUNS_EACH:
            raise TextgenError(
                "You may have {limit} runs going or waiting. Stop one, or let it finish.",
                limit=limits.RUNS_EACH,
            )
        if len(self._waiting) + count > limits.WAITING_RUNS:
            raise TextgenError(
                "{limit} runs are waiting already. Try again in a few minutes.", limit=len(self._waiting)
            )

    def submit(self, job: Job) -> None:
        """The host's jobs go first. A visitor's second job waits for everybody's first."""
        with self._changed:
            self.check_room(job.owner)
            job.round = self._next_round(job.owner)
            self._waiting.append(job)
            self._waiting.sort(key=lambda each: (each.owner != HOST, each.round))
            self._changed.notify_all()

    def cancel(self, job: Job) -> None:
        with self._changed:
            job.stop.set()
            if job not in self._waiting:
                return
            self._waiting.remove(job)
        job.release()
        job.done.set()

    def place(self, job: Job) -> tuple[int, float]:
        """How many jobs are ahead of this one, and about how many seconds they will take."""
        jobs = self.jobs()
        ahead = jobs.index(job) if job in jobs else 0
        return ahead, self._seconds_for(jobs, ahead)

    def outlook(self, owner: str) -> tuple[float, float]:
        """About how long a new job would wait, and how long its turn could then last."""
        with self._changed:
            job = Job(owner, 0)
            job.round = self._next_round(owner)
            waiting = sorted([*self._waiting, job], key=lambda each: (each.owner != HOST, each.round))
            jobs = [self.current, *waiting] if self.current else waiting
        place = jobs.index(job)
        return self._seconds_for(jobs, place), self._cap(jobs[place:])

    def close(self, patience: float) -> bool:
        """Stop every job, and give the running one some seconds to save. Says whether it has ended."""
        with self._changed:
            self._closed.set()
            self._changed.notify_all()
        for job in self.jobs():
            self.cancel(job)
        for thread in self._threads:
            thread.join(patience)
        return self.current is None

    def _next_round(self, owner: str) -> int:
        return max([self._round, *(job.round + 1 for job in self.jobs() if job.owner == owner)])

    def _seconds_for(self, jobs: Sequence[Job], count: int) -> float:
        return sum(jobs[i].seconds_left(self._cap(jobs[i:])) for i in range(count))

    def _cap(self, jobs: Sequence[Job]) -> float:
        """How long the first job's turn may last, with the rest behind it."""
        owner, others = jobs[0].owner, {job.owner for job in jobs} - {jobs[0].owner}
        if owner == HOST:
            return math.inf
        if HOST in others:
            return GRACE + limits.visitor_seconds(limits.WAITING_RUNS)
        return GRACE + min(limits.ALONE_SECONDS, jobs[0].visitors() * limits.visitor_seconds(len(others)))

    def _keep_time(self) -> None:
        """At its cap a job is simply stopped. A run can then be resumed."""
        before = time.monotonic()
        while not self._closed.wait(TICK):
            now = time.monotonic()
            self._charge(min(now - before, LONGEST_TICK))
            before = now

    def _charge(self, seconds: float) -> None:
        with self._changed:
            if (job := self.current) and job.on_the_clock and not job.stop.is_set():
                job.used += seconds
                if job.used > self._cap(self.jobs()):
                    job.capped = True
                    job.stop.set()

    def _work(self) -> None:
        hardware.prepare_thread(1)
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._waiting or self._closed.is_set())
                if self._closed.is_set():
                    return
                job = self.current = self._waiting.pop(0)
                if job.owner != HOST:
                    self._round = job.round
            job.started = time.monotonic()
            try:
                job.run()
            except Exception as error:
                job.error = explain(error)
            job.release()
            with self._changed:
                self.current = None
            job.done.set()
            del job
            _return_freed_memory()


def _return_freed_memory() -> None:
    """glibc keeps what a run has freed, and the next run's tensors seldom fit the holes."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def explain(error: Exception) -> Message:
    """What to tell the user about any failure. Whatever is not their own mistake is logged."""
    if isinstance(error, TextgenError):
        return error.message
    logging.getLogger("textgen").error("A request failed", exc_info=error)
    if (
        isinstance(error, MemoryError | torch.OutOfMemoryError)
        or (isinstance(error, OSError) and error.errno == errno.ENOMEM)
        or (isinstance(error, RuntimeError) and _TORCH_ALLOCATOR.search(str(error)))
    ):
        return Message("The server ran out of memory. Use a smaller model or batch.")
    return Message(
        "That failed unexpectedly ({kind}). The server's log has the details.", kind=type(error).__name__
    )
