"""When things happen in a run: how long each round is, and when to plot, check and sample.

With a budget in steps, all of it follows from the step number, so that a run can be repeated.
"""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager

from textgen.settings import Course
from textgen.training.records import Due

ROUND_SECONDS = 0.25  # how long the cells work between meetings, and so how soon a stop is seen
POINTS = 200  # on a training curve, roughly
ASIDE_SHARE = 0.1  # of a budget in seconds, for checks and samples together
COLD = 2  # the first check or sample takes about this many times as long as the rest
LONGEST_IDLE, BUSIEST = 1.0, 8  # see `read_clock`


class Timetable:
    STORED = ("step", "seconds", "plotted", "checked", "checks_done", "aside_seconds")

    def __init__(self, course: Course, steps_per_epoch: int, checks: int) -> None:
        self.course, self.steps_per_epoch, self.checks = course, steps_per_epoch, checks
        limits = [course.steps, math.ceil(course.epochs * steps_per_epoch)]
        self.last_step = min((limit for limit in limits if limit), default=0)
        self.budget = course.seconds
        self.check_every = course.check_every or math.ceil(self.last_step / checks)
        self.by_epoch = course.epoch_reports or course.epoch_checkpoints
        self.step = self.plotted = self.checked = self.checks_done = 0
        self.seconds = self.step_seconds = self.aside_seconds = self._round_began = 0.0
        self._costs: dict[Due, float] = {"check": 0.0, "sample": 0.0}  # the latest of each, in seconds

    def start(self) -> None:
        self._clocks = time.perf_counter(), time.process_time()

    def read_clock(self) -> None:
        """Count the time since the last reading, but not time in which the process hardly ran at all.

        That leaves out a laptop's sleep.
        """
        (wall, working), self._clocks = self._clocks, (time.perf_counter(), time.process_time())
        self.seconds += min(self._clocks[0] - wall, LONGEST_IDLE + BUSIEST * (self._clocks[1] - working))

    @contextmanager
    def aside(self, kind: Due) -> Iterator[None]:
        """Time a check or a sample."""
        self.read_clock()
        began = self.seconds
        yield
        self.read_clock()
        self.aside_seconds += self.seconds - began
        self._costs[kind] = (self.seconds - began) / (1 if self._costs[kind] else COLD)

    def _can_afford(self, *kinds: Due) -> bool:
        """Whether these keep within their share so far, with enough left for the last check and sample."""
        if not self.budget:
            return True
        spare = ASIDE_SHARE * self.budget - sum(self._costs.values())
        early_share = 0.3  # of the spare time, which may be spent at once
        allowed = spare * (early_share + (1 - early_share) * self.share())
        return self.aside_seconds + sum(self._costs[kind] for kind in kinds) <= allowed

    def share(self, ahead: int = 0) -> float:
        """The share of the budget that is spent, now or so many steps ahead."""
        by_steps = (self.step + ahead) / self.last_step if self.last_step else 0
        by_time = (self.seconds + ahead * self.step_seconds) / self.budget if self.budget else 0
        return min(1, max(by_steps, by_time))

    def next_round(self) -> list[float]:
        """The share spent before each step of the next round. Empty when the budget has run out."""
        self.read_clock()
        self._round_began = self.seconds
        if not self.step_seconds:  # even the smallest budget buys one step
            return [min(self.share(), 0.99)] if self.share() < 1 or not self.step else []
        steps = max(1, min(int(ROUND_SECONDS / self.step_seconds), self._next_point() - self.step))
        for every in self._intervals():
            steps = min(steps, every - self.step % every)
        if self.budget:
            steps = min(steps, round((self.budget - self.seconds) / self.step_seconds))
        return [share for ahead in range(steps) if (share := self.share(ahead)) < 1]

    def finish_round(self, steps: int) -> set[Due]:
        """Count the round, and say which of plot, check, sample and epoch are now due."""
        self.read_clock()
        self.step += steps
        self.step_seconds = max(1e-6, (self.seconds - self._round_began) / steps)
        due: set[Due] = set()
        if self.by_epoch and self.step % self.steps_per_epoch == 0:
            due |= {"epoch", "check"}
        out_of_time = self.budget and self.budget - self.seconds <= self.step_seconds / 2
        last = self.step == self.last_step or out_of_time
        if last or (self.course.check_every and self.step % self.course.check_every == 0):
            due.add("check")
        if not self.course.check_every and self._wants_check() and self._can_afford("check"):
            due.add("check")
        if every := self.course.sample_every:
            sampled = self.step % every == 0
        else:
            wanted = "check" in due or self.step == 1
            sampled = last or (wanted and self._can_afford("sample", "check"))  # the next check comes first
        if sampled:
            due.add("sample")
        if "check" in due:
            self.checked, self.checks_done = self.step, int(self.share() * self.checks)
        if "check" in due or self.step >= self._next_point():
            self.plotted = self.step
            due.add("plot")
        return due

    def _wants_check(self) -> bool:
        by_steps = self.check_every and self.step % self.check_every == 0
        by_time = self.budget and self.share() * self.checks >= self.checks_done + 1
        early = not self.checks_done and self.step > 4 * self.checked + 24  # the first regular one is far off
        return bool(by_steps or by_time or (early and self.step >= self._next_point()))

    def _next_point(self) -> int:
        """Points come quickly at first, while the loss falls fastest."""
        if self.last_step:
            apart = math.ceil(self.last_step / POINTS)
        else:
            apart = int(max(self.budget / POINTS, ROUND_SECONDS) / self.step_seconds)
        return self.plotted + max(1, min(apart, self.plotted // 2))

    def _intervals(self) -> list[int]:
        epoch = self.steps_per_epoch if self.by_epoch else 0
        return [n for n in (self.check_every, self.course.sample_every, epoch) if n]
