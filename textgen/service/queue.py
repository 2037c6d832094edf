"""One bounded queue of training jobs, and the thread that works through it."""

import logging
import secrets
import threading
import time

from textgen.messages import Message, TextgenError
from textgen.models import hardware
from textgen.service import limits
from textgen.service.identity import HOST

GRACE = 10  # seconds past a visitor's cap, for reading the corpus and the final evaluation


class Job:
    """Subclasses do their work in `run`, and return soon after `stop` is set."""

    def __init__(self, owner: str, seconds: float) -> None:
        self.id, self.owner, self.seconds = secrets.token_hex(8), owner, seconds  # seconds: expected
        self.stop, self.done = threading.Event(), threading.Event()
        self.started: float | None = None
        self.error: Message | None = None
        self.capped = False

    def run(self) -> None:
        raise NotImplementedError

    def shorten(self, seconds: float) -> None:
        """Finish within about `seconds` of the start, if there is a way."""

    def release(self) -> None:
        """Let go of memory, however the job ended."""

    def elapsed(self) -> float:
        return 0 if self.started is None else time.monotonic() - self.started


class JobQueue:
    def __init__(self) -> None:
        self.current: Job | None = None
        self._waiting: list[Job] = []
        self._changed = threading.Condition()
        self._closed = False
        for target in (self._work, self._keep_time):
            threading.Thread(target=target, daemon=True).start()

    def jobs(self) -> list[Job]:
        """The running job, then the waiting ones in order."""
        with self._changed:
            return [self.current, *self._waiting] if self.current else list(self._waiting)

    def submit(self, job: Job) -> None:
        with self._changed:
            if job.owner != HOST:
                if any(other.owner == job.owner for other in self.jobs()):
                    raise TextgenError("You already have a run going or waiting. Stop it, or let it finish.")
                if len(self._waiting) >= limits.WAITING_RUNS:
                    raise TextgenError(
                        "{limit} runs are waiting already. Try again in a few minutes.",
                        limit=limits.WAITING_RUNS,
                    )
            ahead = sum(other.owner == HOST or job.owner != HOST for other in self._waiting)
            self._waiting.insert(ahead, job)
            self._changed.notify_all()

    def cancel(self, job: Job) -> None:
        with self._changed:
            job.stop.set()
            if job in self._waiting:
                self._waiting.remove(job)
                job.release()
                job.done.set()

    def place(self, job: Job) -> tuple[int, float]:
        """How many jobs are ahead of this one, and about how many seconds they will take."""
        jobs = self.jobs()
        ahead = jobs[: jobs.index(job)] if job in jobs else []
        lasting = (min(other.seconds, self._cap(other, jobs[i + 1 :])) for i, other in enumerate(ahead))
        return len(ahead), sum(
            max(0, s - other.elapsed()) + 2 for s, other in zip(lasting, ahead, strict=True)
        )

    def close(self, patience: float) -> None:
        """Stop every job, and give the running one a moment to save."""
        with self._changed:
            self._closed, jobs = True, self.jobs()
            for job in jobs:
                self.cancel(job)
            self._changed.notify_all()
        if jobs:
            jobs[0].done.wait(patience)

    def _cap(self, job: Job, behind: list[Job]) -> float:
        if job.owner == HOST:
            return float("inf")
        return limits.visitor_seconds(100 if behind and behind[0].owner == HOST else len(behind))

    def _keep_time(self) -> None:
        while not self._closed:
            time.sleep(0.2)
            if (jobs := self.jobs()) and jobs[0].started is not None:
                cap = self._cap(jobs[0], jobs[1:])
                jobs[0].shorten(cap)
                if jobs[0].elapsed() > max(cap, jobs[0].seconds if jobs[0].capped else 0) + GRACE:
                    jobs[0].capped = True
                    jobs[0].stop.set()

    def _work(self) -> None:
        hardware.prepare_thread(1)
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._waiting or self._closed)
                if self._closed:
                    return
                job = self.current = self._waiting.pop(0)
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


def explain(error: Exception) -> Message:
    """What to tell the user about any failure."""
    if isinstance(error, TextgenError):
        return error.message
    if isinstance(error, MemoryError) or "memory" in str(error):  # torch raises a RuntimeError
        return Message("The server ran out of memory. Use a smaller model or batch.")
    logging.getLogger("textgen").error("A request failed", exc_info=error)
    return Message(
        "That failed unexpectedly ({kind}). The server's log has the details.", kind=type(error).__name__
    )
