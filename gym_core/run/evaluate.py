"""Running an evaluation: to its end or as a stream, blocking or with `await`."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Generator
from queue import SimpleQueue
from typing import Any, Generic, TypeVar

from gym_core.errors import UsageError
from gym_core.results.summary import Summary
from gym_core.run.background import Background, result_of
from gym_core.run.run import Interrupted, Run, plan_run
from gym_core.run.tally import Progress
from gym_core.schema.rollout import Group, Rollout

Value = TypeVar("Value")
Gather = Callable[[Rollout], Value | None]
OnProgress = Callable[[Progress], None] | None

_UNREAD = 64  # Finished rollouts that a stream holds before it makes episodes wait for its reader.


def evaluate(*, on_progress: OnProgress = None, **settings: Any) -> Summary:
    """Run to the end, write the run's files, and return its summary. This also works in a notebook.

    The keywords are the settings of `gym eval run`, and `config`, `overrides` and `search_dir`. Here `environment`
    may also be a class, `model` and `agent` instances, and `input` an iterable of rows. `on_progress` is called a few
    times a second, on the run's thread.

    Failed rollouts raise nothing: they are counted in the summary. Raises `GymError` for bad input, `RunStopped` if
    the run could not go on, and `Interrupted` on Ctrl-C.
    """
    return complete(Run(plan_run(settings), on_progress))


def complete(run: Run, role: str = "library") -> Summary:
    """Run to the end. With the role `command`, the process is ours to kill if a plugin freezes it after Ctrl-C."""
    with run.watched(role):
        background = Background(run.execute())
        try:
            return result_of(background.outcome)
        except KeyboardInterrupt:
            background.stop()
            if run.summary:
                raise Interrupted(run.summary) from None
            raise


async def evaluate_async(*, on_progress: OnProgress = None, **settings: Any) -> Summary:
    """Do the same as `evaluate`, on the running event loop. Cancelling it stops the run cleanly."""
    return await asyncio.create_task(Run(plan_run(settings), on_progress).execute())


def stream(*, on_progress: OnProgress = None, **settings: Any) -> Generator[Rollout, None, None]:
    """Run as `evaluate` does, and yield each new rollout, scored or failed, once it is stored.

    A slow reader slows the run. Closing the generator, as leaving a `for` loop does, stops the run cleanly.
    """
    yield from streamed(Run(plan_run(settings), on_progress), lambda rollout: rollout)


def stream_async(*, on_progress: OnProgress = None, **settings: Any) -> AsyncGenerator[Rollout, None]:
    """Do the same as `stream`, on the running event loop. To stop at a known moment, use `contextlib.aclosing`."""
    return _streamed_async(Run(plan_run(settings), on_progress), lambda rollout: rollout, _UNREAD)


def stream_groups(
    *, max_unread: int = 8, on_progress: OnProgress = None, **settings: Any
) -> Generator[Group, None, None]:
    """Run as `stream` does, and yield all rollouts of a task once the last has ended. A group has `num_repeats`.

    While `max_unread` groups wait for the reader, open episodes finish and no further one starts.
    """
    yield from streamed(*_grouped_run(settings, on_progress), max_unread)


def stream_groups_async(
    *, max_unread: int = 8, on_progress: OnProgress = None, **settings: Any
) -> AsyncGenerator[Group, None]:
    """Do the same as `stream_groups`, on the running event loop."""
    return _streamed_async(*_grouped_run(settings, on_progress), max_unread)


def _grouped_run(settings: dict[str, Any], on_progress: OnProgress) -> tuple[Run, Gather[Group]]:
    from gym_core.run.groups import Groups

    plan = plan_run(settings)
    groups = Groups(plan)
    return Run(plan, on_progress, is_training=True, choose_jobs=groups.begin), groups.add


class _Outbox(Generic[Value]):
    """Passes on what `gather` makes of the rollouts, and makes episodes wait while too much of that is unread."""

    def __init__(self, gather: Gather[Value], put: Callable[[Value], None], most: int) -> None:
        if most < 1:
            raise UsageError("max_unread should be at least 1.")
        self._gather, self._put, self._most = gather, put, most
        self._unread = 0
        self._room = asyncio.Event()

    async def deliver(self, rollout: Rollout) -> None:
        if (value := self._gather(rollout)) is not None:
            self._unread += 1
            self._put(value)
        if self._unread >= self._most:
            self._room.clear()
            await self._room.wait()

    def mark_read(self) -> None:
        self._unread -= 1
        if self._unread < self._most:
            self._room.set()


def streamed(run: Run, gather: Gather[Value], max_unread: int = _UNREAD) -> Generator[Value, None, None]:
    finished: SimpleQueue[Value | None] = SimpleQueue()
    outbox = _Outbox(gather, finished.put, max_unread)
    background = Background(run.execute(outbox.deliver))
    background.outcome.add_done_callback(lambda _: finished.put(None))
    try:
        while (value := finished.get()) is not None:
            background.call_soon(outbox.mark_read)
            yield value
        background.outcome.result()
    finally:
        background.stop()


async def _streamed_async(run: Run, gather: Gather[Value], max_unread: int) -> AsyncGenerator[Value, None]:
    finished: asyncio.Queue[Value | None] = asyncio.Queue()
    outbox = _Outbox(gather, finished.put_nowait, max_unread)
    task = asyncio.create_task(run.execute(outbox.deliver))
    task.add_done_callback(lambda _: finished.put_nowait(None))
    try:
        while (value := await finished.get()) is not None:
            outbox.mark_read()
            yield value
        task.result()
    finally:
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)
