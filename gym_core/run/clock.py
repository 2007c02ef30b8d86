"""Timing the stages of an episode, and their deadlines. Neither counts time spent waiting."""

import asyncio
from types import TracebackType

from gym_core.contracts.context import STOPWATCH, Stopwatch
from gym_core.schema.rollout import Timing


class Stage(Stopwatch):
    """Adds the time of its block to `timing`, and raises `TimeoutError` once it has worked for `seconds`.

    A stage inside another stops the outer one's clock.
    """

    __slots__ = ("_account", "_cancels", "_outer", "_seconds", "_setting", "_task", "_timer", "_timing")

    def __init__(self, timing: Timing, account: str | None, seconds: float | None = None, setting: str = "") -> None:
        self._timing = timing
        self._account = account
        self._seconds = seconds
        self._setting = setting
        self._cancels: int | None = None  # Once the time is up: how often others had cancelled the task by then.
        self._timer: asyncio.TimerHandle | None = None

    def __enter__(self) -> None:
        Stopwatch.__init__(self)
        self._outer = outer = STOPWATCH.get()
        if outer:
            outer.pause()
        STOPWATCH.set(self)
        if self._seconds:
            loop = asyncio.get_running_loop()
            self._task = asyncio.current_task(loop)
            self._timer = loop.call_later(self._seconds, self._check)

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None  # Its context holds this stage, and a cycle would wait for the collector.
        STOPWATCH.set(self._outer)
        if self._outer:
            self._outer.resume()
        if self._account:
            worked, waited = self.read()
            setattr(self._timing, self._account, getattr(self._timing, self._account) + worked)
            self._timing.queued += waited
        if self._cancels is not None and self._task and self._task.uncancel() <= self._cancels:
            raise TimeoutError(f"no result within {self._seconds:g} s; +{self._setting} sets the limit") from None

    def _check(self) -> None:
        assert self._seconds and self._task
        left = self._seconds - self.read()[0]
        if left > 0:
            self._timer = asyncio.get_running_loop().call_later(max(left, 0.01), self._check)
        else:
            self._cancels = self._task.cancelling()
            self._task.cancel()
