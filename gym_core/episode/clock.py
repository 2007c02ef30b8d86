"""Timing the stages of an episode and enforcing their deadlines. Time spent waiting counts towards neither."""

import asyncio
import contextvars
import threading
import time
from types import TracebackType

from gym_core.contracts.context import RUN, STOPWATCH, Stopwatch
from gym_core.episode.threads import PinnedThread
from gym_core.schema.rollout import Timing

_CHECKS = 4
"""How often a stage is checked before its deadline. Each check discounts the time in which it could not work."""
_LATE_SECONDS = 0.05
_TIMER_DELAY = 1.0


def timeout_error(seconds: float, setting: str) -> TimeoutError:
    return TimeoutError(f"no result within {seconds:g} s; +{setting} sets the limit")


class NewStages:
    """A run's stages that have no timer yet. Most end within a second, and a timer costs more than all else in one."""

    def __init__(self) -> None:
        self._stages: set[Stage] = set()
        self._is_due = False

    def add(self, stage: "Stage") -> "set[Stage]":
        """Start a stage's timer within a second. A stage that ends sooner must remove itself from the returned set."""
        if not self._is_due:
            self._is_due = True
            asyncio.get_running_loop().call_later(_TIMER_DELAY, self._start_timers, context=contextvars.Context())
        self._stages.add(stage)
        return self._stages

    def _start_timers(self) -> None:
        self._is_due = False
        while self._stages:
            self._stages.pop().start_timer()


class Stage(Stopwatch):
    """A block that adds its time to `timing`, and raises `TimeoutError` once it has worked for `seconds`.

    A stage inside another stops the outer one's clock. Nor does the deadline count time in which the process was
    suspended or frozen, or in which other threads kept a blocking call from computing.
    """

    __slots__ = (
        "_cancels",
        "_due",
        "_mark",
        "_outer",
        "_seconds",
        "_setting",
        "_task",
        "_thread",
        "_timer",
        "_timing",
        "account",
    )

    def __init__(
        self,
        timing: Timing,
        account: str | None,
        seconds: float | None = None,
        setting: str = "",
        thread: PinnedThread | None = None,
    ) -> None:
        """`account` is the field of `timing` to add to. A call in `thread` is interrupted at the deadline."""
        self._paused_at = self._waited = 0.0  # This saves a call of `Stopwatch.__init__`, five times in a rollout.
        self._pauses = 0
        self._timing = timing
        self.account = account
        self._seconds = seconds
        self._setting = setting
        self._thread = thread
        self._mark: tuple[float, float, float] | None = None  # The time, and the CPU time of the call and the process.
        self._cancels: int | None = None  # Once the time is up: how often others had cancelled the task by then.
        self._timer: asyncio.TimerHandle | set[Stage] | None = None  # A set has it while it waits for a timer.

    def __enter__(self) -> None:
        self._started = time.monotonic()
        self._outer = outer = STOPWATCH.get()
        if outer:
            outer.pause()
        STOPWATCH.set(self)
        if self._seconds:
            self._task = asyncio.current_task()
            self._due = self._started + self._seconds / _CHECKS
            if self._seconds >= _CHECKS * _TIMER_DELAY and (new_stages := RUN.get().new_stages) is not None:
                self._timer = new_stages.add(self)
            else:
                self.start_timer()

    def start_timer(self) -> None:
        self._timer = asyncio.get_running_loop().call_later(max(self._due - time.monotonic(), 0), self._check)

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        if (timer := self._timer) is not None:
            self._timer = None  # Its context holds this stage, and the cycle would wait for the garbage collector.
            if isinstance(timer, set):
                timer.discard(self)
            else:
                timer.cancel()
        STOPWATCH.set(self._outer)
        if self._outer:
            self._outer.resume()
        if self.account:
            worked, waited = self.read()
            setattr(self._timing, self.account, getattr(self._timing, self.account) + worked)
            self._timing.queued += waited
        if self._cancels is not None and self._task and self._task.uncancel() <= self._cancels:
            if self._thread:
                self._thread.interrupt()
            raise timeout_error(self._seconds or 0, self._setting) from None

    def _check(self) -> None:
        assert self._seconds and self._task
        now = time.monotonic()
        lost = max(now - self._due, self._crowded_out(now))
        if lost > _LATE_SECONDS and not self._pauses:
            self.discount(min(lost, self.read()[0]))
        left = self._seconds - self.read()[0]
        if left > 0:
            delay = max(min(left, self._seconds / _CHECKS), 0.01)
            self._due, self._timer = now + delay, asyncio.get_running_loop().call_later(delay, self._check)
        else:
            self._cancels = self._task.cancelling()
            self._task.cancel()

    def _crowded_out(self, now: float) -> float:
        """Return how long, since the last check, a call that computes has waited for other threads of the process."""
        own = self._thread.cpu_seconds() if self._thread else None
        before, self._mark = self._mark, None if own is None else (now, own, time.process_time())
        if not (before and self._mark):
            return 0.0
        elapsed, used, used_by_all = (late - early for late, early in zip(self._mark, before, strict=True))
        return min(elapsed - used, used_by_all - used, used * threading.active_count())
