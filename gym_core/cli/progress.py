"""Showing progress: a live bar on a terminal, and an occasional plain line anywhere else."""

import contextlib
import math
import os
import sys
from collections.abc import Callable, Iterator
from datetime import timedelta

from gym_core.cli.terminal import tell
from gym_core.run.tally import Progress

_FIRST_LINE_SECONDS, _MOST_SECONDS_BETWEEN_LINES = 10.0, 60.0
_IDLE_SECONDS = 5.0


@contextlib.contextmanager
def progress_display() -> Iterator[Callable[[Progress], None]]:
    with contextlib.ExitStack() as stack:
        yield _Bar(stack) if sys.stderr.isatty() and os.environ.get("TERM") not in ("dumb", "unknown") else _Lines()


class _Counts:
    """Formats a run's progress line. If no rollout has finished for a while, that replaces the time left."""

    def __init__(self) -> None:
        self._done, self._changed_at = 0, 0.0

    def __call__(self, progress: Progress) -> str:
        reward = "-" if progress.mean_reward is None else f"{progress.mean_reward:.3f}"
        done = progress.scored + progress.failed
        if done != self._done:
            self._done, self._changed_at = done, progress.seconds
        text = f"{done:,}/{progress.requested:,}  reward {reward}  failed {progress.failed:,}"
        text += f"  retries {progress.retries:,}  {timedelta(seconds=int(progress.seconds))}"
        idle, left = progress.seconds - self._changed_at, 0.0
        if progress.resumed < done < progress.requested:
            left = (progress.requested - done) * progress.seconds / (done - progress.resumed)
        if progress.in_flight and idle >= _IDLE_SECONDS:
            return f"{text}, waiting for {progress.in_flight:,} (none finished in {timedelta(seconds=int(idle))})"
        return f"{text}, {timedelta(seconds=math.ceil(left))} left" if left else text


class _Lines:
    def __init__(self) -> None:
        self._due = _FIRST_LINE_SECONDS
        self._counts = _Counts()

    def __call__(self, progress: Progress) -> None:
        counts = self._counts(progress)
        if progress.seconds >= self._due:
            self._due = progress.seconds + min(progress.seconds, _MOST_SECONDS_BETWEEN_LINES)
            tell(counts)


class _Bar:
    """Appears with the first episode, so that it does not fight with a model's download."""

    def __init__(self, stack: contextlib.ExitStack) -> None:
        from rich.console import Console
        from rich.live import Live

        self._stack = stack
        self._counts = _Counts()
        self._live = Live(console=Console(stderr=True, soft_wrap=True), auto_refresh=False, transient=True)

    def __call__(self, progress: Progress) -> None:
        from rich.progress_bar import ProgressBar
        from rich.table import Table
        from rich.text import Text

        if not self._live.is_started:
            self._stack.enter_context(self._live)
            self._live.console.show_cursor()  # Or a kill, or a second Ctrl-C, would leave the shell without one.
        counts = self._counts(progress)
        width = max(5, min(40, self._live.console.width - len(counts) - 2))
        line = Table.grid(padding=(0, 1))
        line.add_row(ProgressBar(progress.requested, progress.scored + progress.failed, width), Text(counts))
        self._live.update(line, refresh=True)
