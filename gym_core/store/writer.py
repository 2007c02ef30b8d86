"""The one writer of a run, which knows what is already stored and what is still to do, and stores each result."""

import contextlib
import functools
import logging
import os
import re
import time
from array import array
from collections import Counter
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from gym_core import jsonio
from gym_core.errors import GymError, describe
from gym_core.store.files import ImageWriter, Journal, RolloutLog, RunFiles, recover
from gym_core.store.record import Record
from gym_core.store.rows import DAMAGE, FAILURE_CLASS, META, ROLLOUT_INDEX, TASK_INDEX, Row, StoredRow
from gym_core.store.turns import EarlierAttempts, StoredTurn, lines_in

log = logging.getLogger(__name__)

START_AGAIN_HINT = "Without --resume, the old files are moved aside and the run starts again."


@dataclass(slots=True)
class Job:
    """A rollout to collect."""

    line: bytes
    """The rollout's line of the materialized inputs."""
    position: int
    attempt: int
    """The number of times that the rollout has failed before."""
    earlier: EarlierAttempts | None = None
    policy: str | None = None
    """For a worker: the name of a model in the main process that takes the policy's place."""


@dataclass(slots=True)
class FinishedRow:
    """A finished rollout that is ready to store: its row, and that row as a line of JSON."""

    row: StoredRow
    line: bytes

    @property
    def failure(self) -> bool:
        return self.row.is_failure


class Writer:
    def __init__(self, files: RunFiles, requested: int) -> None:
        self._files = files
        self._scored = bytearray(requested)
        self._attempts: Counter[int] = Counter()
        self._failed: dict[int, EarlierAttempts] = {}
        """How the latest attempt ended, for each rollout that has failed and is not scored."""
        self._journals: list[Journal] = []
        """The rollouts, the failures and the inputs. The last is held open only so that it can be put back."""
        self._turns: RolloutLog | None = None
        self._waiting: RolloutLog | None = None
        """The rows that wait for the rest of their group. It is opened only in a run that has any."""
        self.images = ImageWriter(files.images)
        self._is_rescued = False
        self._stalled: dict[int, list[int]] = {}

    def begin(
        self, record: Record, earlier: Record | None, on_failure: Callable[[StoredRow], None]
    ) -> Iterator[StoredRow]:
        """Put the drafted inputs and the record in place, and yield the scored rows that a resumed run keeps.

        `earlier` comes from `resumable`. The earlier failed attempts go to `on_failure`.
        """
        files = self._files
        if earlier:
            record.started_at = earlier.started_at
            record.inherit(earlier)
            yield from self._recover(on_failure)
            for stale in (files.metrics, *files.health_files()):
                stale.unlink(missing_ok=True)
        else:
            files.move_aside()
        self.images.take_over(files.draft_images)
        files.draft_images.close()
        files.draft_images.path.unlink(missing_ok=True)
        record.write(files.record)
        files.draft.commit()
        self._journals = [Journal(files.rollouts), Journal(files.failures), Journal(files.inputs)]
        self._turns = self._turns or self._open_turns()
        self._stalled = read_stalls(files.stalls)

    def jobs(self) -> Generator[Job, None, None]:
        """Yield a job for each line of the inputs that is not yet scored."""
        with self._files.inputs.open("rb") as lines:
            for position, line in enumerate(lines):
                if not self._scored[position]:
                    yield self._job(line, position)

    def job_at(self, position: int, offset: int, length: int) -> Job:
        """Return the job for the line of the inputs that lies at this offset."""
        return self._job(self._journals[2].read(offset, length), position)

    def is_scored(self, position: int) -> bool:
        return bool(self._scored[position])

    def _job(self, line: bytes, position: int) -> Job:
        return Job(self.images.restore(line), position, self._attempts.get(position, 0), self._earlier(position))

    def refresh(self, job: Job) -> None:
        """Bring a job up to date with what was stored of it, after its worker has died."""
        self._stalled = read_stalls(self._files.stalls)
        job.earlier = self._earlier(job.position)

    def store(self, row: StoredRow, line: bytes | None = None) -> None:
        """Append a row to the rollouts or the failures. `line` is the row as JSON, if the caller has that."""
        position, line = row[META]["position"], line or jsonio.dump_line(row)
        if FAILURE_CLASS in row:
            self._journals[1].append(self.images.extract(line))
            self._attempts[position] += 1
        else:
            self.store_scored([FinishedRow(row, line)])
        if self._waiting:
            self._waiting.forget(position)

    def store_scored(self, finished: Sequence[FinishedRow]) -> None:
        """Append scored rows to the rollouts file in one write. For a row that `hold` has kept, use `store`."""
        self._journals[0].append(b"".join([self.images.extract(one.line) for one in finished]))
        if self._turns:
            for one in finished:
                self._turns.forget(one.row[META]["position"])

    def hold(self, row: StoredRow, line: bytes | None = None) -> None:
        """Keep a scored row whose group rewards are still to come, until `store` is given its final form."""
        assert self._turns
        self._waiting = self._waiting or self._open_waiting()
        self._waiting.add(row[META]["position"], self.images.extract(line or jsonio.dump_line(row)))
        self._turns.forget(row[META]["position"])

    def held_positions(self) -> list[int]:
        return list(self._waiting or ())

    def held_row(self, position: int) -> StoredRow:
        assert self._waiting
        return StoredRow(jsonio.loads(self.images.restore(self._waiting.lines_of(position)[-1])))

    def add_turn(self, position: int, line: bytes) -> None:
        """Take a turn, which `write_turns` then stores."""
        if self._turns:  # A worker that is slow to stop may send one after the files are closed.
            self._turns.add_later(position, line)

    def write_turns(self) -> None:
        if self._turns:
            self._turns.flush()

    def open_turns(self) -> Iterator[StoredTurn]:
        """Yield the turns that no row holds, because their episodes were stopped."""
        assert self._turns
        for position in self._turns:
            turns = EarlierAttempts(self._turns.lines_of(position)).turns().values()
            yield from (turn for turn in turns if turn.attempt == self._attempts[position])

    def sync(self) -> None:
        for journal in filter(None, [self.images.journal, *self._journals[:2]]):
            journal.sync()

    @property
    def _logs(self) -> list[RolloutLog]:
        return [one for one in (self._turns, self._waiting) if one]

    def _open_turns(self) -> RolloutLog:
        return RolloutLog(self._files.turns, self._scored, lambda line: StoredTurn.from_line(line).position)

    def _open_waiting(self) -> RolloutLog:
        files = self._files
        return RolloutLog(
            files.waiting, self._scored, lambda line: self.position_of(StoredRow(jsonio.loads(line)), files.waiting)
        )

    def tidy(self) -> None:
        """Put back files that were removed or replaced, and drop the turns of scored rollouts once they take room.

        Raises `GymError` if rows were lost, or if the folder is no longer this run's. The files then have a new folder.
        """
        files, journals = self._files, [*self._journals, *(one.journal for one in self._logs)]
        journals += filter(None, [self.images.journal])
        if self._is_rescued:
            return
        if not files.is_claimed:
            self._is_rescued = True
            folder = files.rollouts.absolute().parent
            rescue = folder.with_name(f"{folder.name}-rescued-{time.strftime('%Y-%m-%d_%H-%M-%S')}-{os.getpid()}")
            rescue.mkdir(parents=True)
            for journal in journals:
                journal.continue_at(rescue / journal.path.name)
            files.point_at(rescue / files.rollouts.name)
            self.images.path = files.images
            raise GymError(
                f"{folder} was removed or replaced during the run. Its rollouts are now in {rescue}, "
                "so give that as --output."
            )
        for journal in journals:
            if not journal.is_intact:
                raise GymError(f"Another program has changed {journal.path} during the run, so it may lack rows.")
            if not journal.is_in_place:
                fate = "removed during the run"
                if journal.path.exists():
                    kept = journal.path.rename(files.new_previous_folder() / journal.path.name)
                    fate = f"replaced during the run. That file is now {kept}"
                journal.continue_at(journal.path)
                log.warning("%s was %s. The run's own has been put back whole.", journal.path, fate)
        for one in self._logs:
            if one.is_due_for_compaction:
                one.compact()

    def close(self) -> None:
        with contextlib.ExitStack() as stack:
            stack.callback(self.images.close)
            for kept in self._logs:
                stack.callback(kept.close)
            if self._turns and self._turns.is_empty:
                stack.callback(self._files.stalls.unlink, missing_ok=True)
            self._turns = self._waiting = None
            while self._journals:
                stack.callback(self._journals.pop().close)

    def resumable(self, record: Record, has_its_rollouts: bool = False) -> Record | None:
        """Return the record of the run to resume, or None if it has stored nothing. Raises if that is another run.

        With `has_its_rollouts`, the drafted inputs start with those of that run, and may go on with more.
        """
        files = self._files
        if not any(file.exists() and file.stat().st_size for file in (files.rollouts, files.failures, files.waiting)):
            with contextlib.suppress(OSError, GymError):  # It may still have turns, and have spent something.
                if not record.differences_from(earlier := Record.read(files.record), has_its_rollouts):
                    if files.turns.exists():
                        return earlier
                    record.inherit(earlier)
                    record.served_models = {}
            log.info("Nothing to resume at %s, so the run starts from the beginning", files.rollouts)
            return None
        if not files.record.exists():
            raise GymError(
                f"Cannot resume {files.rollouts}: {files.record.name} is not there to check it. {START_AGAIN_HINT}"
            )
        earlier = Record.read(files.record)
        if changes := record.differences_from(earlier, has_its_rollouts):
            is_narrower = changes != record.differences_from(earlier, has_its_rollouts=True)
            if dropped := [name for name in earlier.environments if name not in record.environments]:
                changes, is_narrower = [f"it has {', '.join(dropped)}, which is not selected now"], True
            rule = " A resume may add tasks, repeats and benchmarks, but must keep those that the run has."
            raise GymError(
                f"Cannot resume {files.rollouts}: {'; '.join(changes)}.{rule if is_narrower else ''} {START_AGAIN_HINT}"
            )
        return earlier

    def _earlier(self, position: int) -> EarlierAttempts | None:
        assert self._turns
        if position not in self._turns and position not in self._failed:
            return None
        lines, stalled = self._turns.lines_of(position), self._stalled.get(position, [])
        is_past_failure = any(
            turn.attempt == self._attempts[position] for turn in EarlierAttempts(lines).turns().values()
        )
        failed = None if is_past_failure else self._failed.get(position)
        return replace(failed or EarlierAttempts(), lines=lines, stalled_calls=stalled)

    def _recover(self, on_failure: Callable[[StoredRow], None]) -> Iterator[StoredRow]:
        """Yield the scored rows of an earlier start, and load its failures and its turns."""
        for row in recover(self._files.rollouts, self._files.unreadable):
            position = self.position_of(row, self._files.rollouts)
            if self._scored[position]:
                raise GymError(f"{self._files.rollouts} holds {row.label} twice. Remove one of the two lines.")
            self._scored[position] = True
            yield row
        if self._files.waiting.exists():
            self._waiting = self._open_waiting()
            for position in self._waiting:
                self._scored[position] = True
        turns = self._turns = self._open_turns()
        rebuilt: dict[int, list[bytes]] = {}
        for row in recover(self._files.failures, self._files.unreadable):
            position = self.position_of(row, self._files.failures)
            self._attempts[position] += 1
            on_failure(row)
            if self._scored[position]:
                continue
            try:
                self._failed[position] = EarlierAttempts.of_failure(row)
                if position not in turns and (lines := lines_in(row)):
                    rebuilt[position] = lines
            except DAMAGE as error:
                raise damaged_row(self._files, row, error) from error
        vars(self).pop("_identities", None)  # It takes 8 MB for a million rollouts.
        for position, lines in rebuilt.items():
            for line in lines:
                turns.add(position, line)

    @functools.cached_property
    def _identities(self) -> Sequence[int]:
        """A hash of the environment and the key of each line of the inputs, by position."""
        with self._files.draft.open("rb") as lines:
            return array("q", map(_identity, map(jsonio.loads, lines)))

    def position_of(self, row: StoredRow, file: Path) -> int:
        """Return a stored row's position. A wrong one would have one rollout played twice and another never."""
        with contextlib.suppress(LookupError, TypeError):
            position: int = row[META]["position"]
            if position >= 0 and self._identities[position] == _identity(row):
                return position
        raise GymError(
            f"Cannot resume {self._files.rollouts}: {file.name} holds a row that this run did not write, or a damaged "
            f"one. Remove the line for task {row.get(TASK_INDEX)!r:.20}, which will then be played again."
        )


def read_stalls(path: Path) -> dict[int, list[int]]:
    """Read the file in which the watchdog writes a position and the number of a call on each line."""
    stalled: dict[int, list[int]] = {}
    with contextlib.suppress(FileNotFoundError):
        for position, number in re.findall(r"^(\d+) (\d+)$", path.read_text(), re.MULTILINE):
            stalled.setdefault(int(position), []).append(int(number))
    return stalled


def _identity(row: Row) -> int:
    return hash((row[META]["environment"], row[TASK_INDEX], row[ROLLOUT_INDEX]))


def damaged_row(files: RunFiles, row: StoredRow, error: Exception) -> GymError:
    """Return the error for a row of an earlier start that is still JSON, but lacks a field."""
    return GymError(
        f"Cannot resume {files.rollouts}: a row for {row.label}, there or in {files.failures.name}, "
        f"is damaged ({describe(error)}). Remove its line."
    )
