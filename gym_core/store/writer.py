"""The one writer of a run: what is already stored, what is still to do, and storing each result."""

import contextlib
import logging
from array import array
from collections import Counter
from collections.abc import Callable, Collection, Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from gym_core import jsonio
from gym_core.contracts.metrics import RewardScale
from gym_core.datasets.read import Row
from gym_core.datasets.rows import META
from gym_core.errors import GymError
from gym_core.schema.rollout import Rollout
from gym_core.store.journal import Journal, recover
from gym_core.store.layout import RunFiles
from gym_core.store.record import Record, differences
from gym_core.store.rows import Names, to_row

log = logging.getLogger(__name__)


@dataclass(slots=True)
class Job:
    """A rollout to collect."""

    line: bytes
    """Its row of the materialized inputs."""
    position: int
    attempt: int
    """How often it has failed before."""


@dataclass(slots=True)
class Finished:
    """A rollout that a worker has made ready to store."""

    row: Row
    line: bytes

    @property
    def failure(self) -> bool:
        return "_ng_failure_class" in self.row


class Writer:
    def __init__(
        self,
        files: RunFiles,
        requested: int,
        secrets: Collection[str],
        names: Mapping[str, Names],
        scales: Mapping[str, RewardScale],
    ) -> None:
        self._names, self._scales = names, scales
        self._files = files
        self._secrets = secrets
        self._scored = bytearray(requested)
        self._attempts: Counter[int] = Counter()
        self._journals: list[Journal] = []

    def begin(self, record: Record, resume: bool, on_failure: Callable[[Row], None]) -> Iterator[Row]:
        """Put the drafted inputs and the record in place, and yield the scored rows that a resumed run keeps.

        Its earlier failed attempts go to `on_failure`, and `record` takes over the extra fields of its earlier record.
        """
        files = self._files
        if resume and self._check_resumable(record):
            yield from self._recover(on_failure)
            for stale in (files.metrics, *files.health_files()):
                stale.unlink(missing_ok=True)
        elif folder := files.move_aside():
            log.info("Moved the files of the previous run to %s", folder)
        record.write(files.record)
        files.draft.replace(files.inputs)
        self._journals = [Journal(files.rollouts), Journal(files.failures)]

    def jobs(self) -> Generator[Job, None, None]:
        with self._files.inputs.open("rb") as lines:
            for position, line in enumerate(lines):
                if not self._scored[position]:
                    yield Job(line, position, self._attempts.get(position, 0))

    def row_of(self, job: Job, rollout: Rollout) -> Row:
        name = rollout.environment
        return to_row(rollout, job.position, job.attempt, self._secrets, self._names[name], self._scales[name])

    def store(self, row: Row, line: bytes | None = None) -> None:
        """`line` is the row as JSON, where that is at hand."""
        self._journals["_ng_failure_class" in row].append(line or jsonio.dump_line(row))

    def sync(self) -> None:
        for journal in self._journals:
            journal.sync()

    def close(self) -> None:
        while self._journals:
            self._journals.pop().close()

    def _check_resumable(self, record: Record) -> bool:
        """Whether there is anything to resume. Raises if there is, but it is another run."""
        files = self._files
        if not any(file.exists() and file.stat().st_size for file in (files.rollouts, files.failures)):
            log.info("Nothing to resume at %s, so the run starts from the beginning", files.rollouts)
            with contextlib.suppress(OSError, GymError):  # A start that stored nothing may still have spent something.
                if not any(differences((earlier := Record.read(files.record)).fingerprint, record.fingerprint)):
                    _inherit(record, earlier)
            return False
        afresh = "Without --resume, the old files are moved aside and the run starts again."
        if not files.record.exists():
            raise GymError(f"Cannot resume {files.rollouts}: {files.record.name} is not there to check it. {afresh}")
        earlier = Record.read(files.record)
        if changes := list(differences(earlier.fingerprint, record.fingerprint)):
            raise GymError(f"Cannot resume {files.rollouts}: {'; '.join(changes)}. {afresh}")
        record.started_at = earlier.started_at
        _inherit(record, earlier)
        return True

    def _recover(self, on_failure: Callable[[Row], None]) -> Iterator[Row]:
        with self._files.draft.open("rb") as lines:
            identities = array("q", map(_identity, map(jsonio.loads, lines)))
        for row in recover(self._files.rollouts, self._files.unreadable):
            position = self._position(row, identities, self._files.rollouts)
            if self._scored[position]:
                raise GymError(
                    f"{self._files.rollouts} holds rollout {row['_ng_rollout_index']} of task {row['_ng_task_index']} "
                    "twice. Remove one of the two lines."
                )
            self._scored[position] = True
            yield row
        for row in recover(self._files.failures, self._files.unreadable):
            self._attempts[self._position(row, identities, self._files.failures)] += 1
            on_failure(row)

    def _position(self, row: Row, identities: Sequence[int], file: Path) -> int:
        """A row in another's position would have its own rollout played again, and the other never."""
        with contextlib.suppress(LookupError, TypeError):
            position: int = row[META]["position"]
            if position >= 0 and identities[position] == _identity(row):
                return position
        raise GymError(
            f"Cannot resume {self._files.rollouts}: {file.name} holds a row that this run did not write, or a damaged "
            f"one. Remove the line for task {row.get('_ng_task_index')!r:.20}, which will then be played again."
        )


def _identity(row: Row) -> int:
    return hash((row[META]["environment"], row["_ng_task_index"], row["_ng_rollout_index"]))


def _inherit(record: Record, earlier: Record) -> None:
    for name, value in (earlier.model_extra or {}).items():
        setattr(record, name, getattr(record, name, value))
