"""The lab for many browsers: evidence worked out once, and live runs that they share."""

import functools
import threading

from textgen.lab.question import Evidence, Question
from textgen.lab.recording import SHORT, Experiment, Recording, record
from textgen.messages import TextgenError
from textgen.service import limits
from textgen.service.identity import HOST
from textgen.service.library import Library
from textgen.service.queue import Job, JobQueue
from textgen.service.workers import Workers
from textgen.training.race import Stopped


class ExperimentJob(Job):
    def __init__(self, owner: str, experiment: Experiment, workers: Workers) -> None:
        super().__init__(owner, limits.CROWDED_SECONDS / 2)
        self.experiment, self.workers = experiment, workers
        self.race, self.share = 1, 0.0
        self.recording: Recording | None = None

    def run(self) -> None:
        try:
            self.recording = record(self.experiment, 1, SHORT, self.stop, self._watch)
        except Stopped:
            raise TextgenError(
                "The experiment was stopped. Try again when the server is less busy."
            ) from None

    def _watch(self, race: int, share: float) -> None:
        self.race, self.share = race, share
        self.workers.give_way()


class Lab:
    def __init__(self, library: Library, queue: JobQueue, workers: Workers) -> None:
        self.library, self.queue, self.workers = library, queue, workers
        self._jobs: dict[int, ExperimentJob] = {}
        self._live: dict[int, Recording] = {}  # the latest that a job has finished
        self._lock = threading.Lock()
        self._evidence = functools.lru_cache(200)(self._work_out)  # a class opens the same pages

    async def evidence(self, question: Question, value: str, live: bool) -> Evidence:
        if (job := self._jobs.get(question.number)) and job.recording:
            self._live[question.number] = job.recording
        recording = self._live.get(question.number) if live else None
        return await self.workers.quick(lambda: self._evidence(question, value, recording))

    def run_again(self, owner: str, question: Question) -> ExperimentJob:
        """Queue a short run, or join the one that is already going or waiting."""
        if not (question.experiment and question.trains):
            raise TextgenError(
                "Question {number} always runs live: it has no recording.", number=question.number
            )
        with self._lock:
            if (job := self._jobs.get(question.number)) is None or job.done.is_set():
                self.queue.submit(job := ExperimentJob(owner, question.experiment, self.workers))
                self._jobs[question.number] = job
            return job

    def _work_out(self, question: Question, value: str, recording: Recording | None) -> Evidence:
        return question.evidence(value, functools.partial(self.library.models, HOST), recording)
