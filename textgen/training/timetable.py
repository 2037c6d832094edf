"""When things happen in a run: how long each round is, and when to plot, check and sample.

With a budget in steps, all of it follows from the step number, so that a run can be repeated.
"""

import math
import time

from textgen.settings import Course

ROUND_SECONDS = 0.25  # how long the cells work between meetings, and so how soon a stop is seen
POINTS = 200  # on a training curve, roughly


class Timetable:
    STORED = ("step", "seconds", "plotted", "checked", "checks_done")

    def __init__(self, course: Course, steps_per_epoch: int, checks: int) -> None:
        self.course, self.steps_per_epoch, self.checks = course, steps_per_epoch, checks
        limits = [course.steps, math.ceil(course.epochs * steps_per_epoch)]
        self.last_step = min((limit for limit in limits if limit), default=0)
        self.budget = course.seconds  # may be lowered while the run goes on
        self.check_every = course.check_every or math.ceil(self.last_step / checks)
        self.by_epoch = course.epoch_reports or course.epoch_checkpoints
        self.step = self.plotted = self.checked = self.checks_done = 0
        self.seconds = self.step_seconds = self._origin = self._round_began = 0.0

    def start(self) -> None:
        self._origin = time.perf_counter() - self.seconds

    def read_clock(self) -> None:
        self.seconds = time.perf_counter() - self._origin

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

    def finish_round(self, steps: int) -> set[str]:
        """Count the round, and say which of plot, check, sample and epoch are now due."""
        self.read_clock()
        self.step += steps
        self.step_seconds = max(1e-6, (self.seconds - self._round_began) / steps)
        due = set()
        if self.by_epoch and self.step % self.steps_per_epoch == 0:
            due |= {"epoch", "check"}
        if self.check_every and self.step % self.check_every == 0:
            due.add("check")
        if self.budget and not self.course.check_every and self.share() * self.checks >= self.checks_done + 1:
            due.add("check")
        if self.step == self.last_step or (
            self.budget and self.budget - self.seconds <= self.step_seconds / 2
        ):
            due.add("check")
        early = not (self.checks_done or self.course.check_every) and self.step > 4 * self.checked + 24
        if early and self.step >= self._next_point():  # a long run's first regular check is far off
            due.add("check")
        every = self.course.sample_every
        if self.step % every == 0 if every else "check" in due or self.step == 1:
            due.add("sample")
        if "check" in due:
            self.checked, self.checks_done = self.step, int(self.share() * self.checks)
        if "check" in due or self.step >= self._next_point():
            self.plotted = self.step
            due.add("plot")
        return due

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
