"""Logging a run as it goes. A thread of the run's process passes its progress to the client, in a child process.

The clients read their keys from environment variables, keep global state, and can block for minutes. In a process of
their own, none of that reaches the run, and one that hangs can be killed.
"""

import logging
import multiprocessing
import shlex
import subprocess
import sys
import tempfile
import threading
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Protocol

from gym_core import ChildProcess, Exporter, GymError, Progress, RunInfo, StoredRun, Summary, hookimpl
from gym_plugins.exporters.trackers.contents import Contents, parameters_of

log = logging.getLogger(__name__)

FINISHED = "progress/finished"
"""The metric that counts the scored and the failed rollouts. It is the step of the other metrics of progress."""

_NUMBERS = ("requested", "scored", "failed", "in_flight", "retries", "mean_reward")
_INTERVAL_SECONDS = 3.0
_BYTES_PER_SECOND = 1e6  # The slowest that reading and uploading a run is expected to be.


@dataclass(frozen=True, kw_only=True)
class Start:
    """What a tracker is told when a run starts."""

    name: str
    output: Path
    parameters: dict[str, Any]
    is_resumed: bool
    scratch: Path
    """A folder that is removed when the client has ended."""


class LiveRun(Protocol):
    """A run that is open in a tracker."""

    place: str
    """Where the run can be seen. It holds no secret."""

    def log(self, metrics: dict[str, float]) -> None:
        """Add a point to the metrics of progress."""

    def send(self, run: StoredRun, contents: Contents) -> None:
        """Send what an export sends, but for the parameters, which were sent at the start."""

    def end(self, status: str) -> None:
        """Close the run with the status of its summary, or as `killed` or `incomplete`."""


class Tracker(Exporter):
    """An exporter that can also log a run as it goes. A subclass has the option `NAME_timeout_seconds`."""

    name: ClassVar[str]
    _feed: "_Feed | None" = None

    def open_run(self, start: Start) -> AbstractContextManager[LiveRun]:
        """Make a run in the tracker. This is called in the child process."""
        raise NotImplementedError

    @hookimpl
    def gym_run_started(self, run: RunInfo) -> None:
        self._feed = _Feed(self, run)

    @hookimpl
    def gym_run_finished(self, summary: Summary) -> None:
        if self._feed:
            self._feed.finish(summary)


class _Feed:
    """Feeds one run to one client. It starts at once, and only `finish` waits for the tracker."""

    def __init__(self, tracker: Tracker, run: RunInfo) -> None:
        self._tracker, self._run, self._output = tracker, run, run.output.absolute()
        self._timeout: float = getattr(tracker.config, f"{tracker.name}_timeout_seconds")
        self._summary: Summary | None = None
        self._ended = threading.Event()
        self._warned = threading.Lock()  # The thread that takes it gives the one warning.
        self._scratch = tempfile.TemporaryDirectory(prefix="gym-tracker-", ignore_cleanup_errors=True)
        self._connection, theirs = multiprocessing.Pipe()
        with theirs:
            command = [sys.executable, "-P", "-m", "gym_plugins.exporters.trackers.client", str(theirs.fileno())]
            nothing = subprocess.DEVNULL  # What a client prints may repeat its key.
            self._child = ChildProcess(
                command, pass_fds=[theirs.fileno()], stdin=nothing, stdout=nothing, stderr=nothing
            )
        self._thread = threading.Thread(target=self._work, name="gym-tracker", daemon=True)
        self._thread.start()

    def finish(self, summary: Summary) -> None:
        """Have the results sent, and wait a limited time for that."""
        self._summary = summary
        self._ended.set()
        seconds = self._seconds_to_finish()
        self._thread.join(seconds)
        if self._thread.is_alive():
            self._warn(self._too_slow(seconds))
            self._child.kill()
            self._thread.join(1)

    def _work(self) -> None:
        run, name = self._run, self._tracker.name
        try:
            start = Start(
                name=run.name,
                output=self._output,
                parameters=parameters_of(run.output, run.record),
                is_resumed=run.is_resumed,
                scratch=Path(self._scratch.name),
            )
            place = self._ask(self._timeout, "start", type(self._tracker), self._tracker.config, start)
            log.info("Logging this run to %s: %s", name, place)
            self._log_progress()
            assert self._summary
            # A run that stops may withdraw rewards, which only its summary shows.
            self._ask(self._seconds_to_finish(), "finish", _metrics_of(self._summary), self._summary.status)
            log.info("Sent the results to %s: %s", name, place)
        except GymError as error:
            self._warn(str(error))
        except (EOFError, OSError):
            self._warn("its client has ended unexpectedly")
        finally:
            self._child.stop(0)
            self._connection.close()
            self._scratch.cleanup()

    def _log_progress(self) -> None:
        """Log each change of the progress until the run ends. A tracker that refuses one may take the next."""
        logged = None
        while not self._ended.is_set():
            if (metrics := _metrics_of(self._run.progress())) != logged:
                try:
                    self._ask(self._timeout, "log", metrics)
                    logged = metrics
                except _Refused as error:
                    self._warn(str(error))
            self._ended.wait(_INTERVAL_SECONDS)

    def _ask(self, seconds: float, action: str, *arguments: object) -> object:
        """Call a method of the child's `Client`, and return its result."""
        self._connection.send((seconds, action, arguments))
        if not self._connection.poll(seconds):
            raise GymError(self._too_slow(seconds))
        result, problem = self._connection.recv()
        if problem:
            raise _Refused(problem)
        return result

    def _seconds_to_finish(self) -> float:
        size = self._output.stat().st_size if self._output.is_file() else 0
        return self._timeout + size / _BYTES_PER_SECOND

    def _too_slow(self, seconds: float) -> str:
        return f"it took more than {seconds:.0f} s, the limit that {self._tracker.name}_timeout_seconds sets"

    def _warn(self, problem: str) -> None:
        if self._warned.acquire(blocking=False):
            log.warning(
                "Logging to %s failed: %s. The run is not affected. To send it once it has ended, use "
                "`gym eval export %s %s` with the tracker's options.",
                self._tracker.name,
                problem.rstrip("."),
                self._tracker.name,
                shlex.quote(str(self._run.output)),
            )


class _Refused(GymError):
    """The client raised an exception, and can be asked again."""


def _metrics_of(counts: Progress | Summary) -> dict[str, float]:
    """Return the metrics of progress. There is no mean until a rollout has a reward."""
    numbers = {f"progress/{name}": getattr(counts, name, 0) for name in _NUMBERS}  # A summary has none in flight.
    return {name: one for name, one in numbers.items() if one is not None} | {FINISHED: counts.scored + counts.failed}
