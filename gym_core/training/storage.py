"""Storing a `Collector`'s rollouts as a run, which grows for as long as the trainer goes on."""

import asyncio
import contextlib
from collections import Counter
from collections.abc import Iterator, Sequence

from gym_core import jsonio
from gym_core.episode.threads import Threads
from gym_core.errors import GymError
from gym_core.masking import without
from gym_core.plan.plan import Plan
from gym_core.schema.rollout import Rollout
from gym_core.store.files import ImageWriter, Journal, recover
from gym_core.store.record import Record, now
from gym_core.store.rows import META, ROLLOUT_INDEX, TASK_INDEX
from gym_core.store.writer import START_AGAIN_HINT, Job

_SYNC_SECONDS = 5.0
_TASKS = {"chosen_by": "a trainer"}
"""What the fingerprint says of the tasks, which are not known at the start."""


class GrowingRun:
    """The files of a `Collector` that has an `output`. Each group that is stored gets the next task index."""

    def __init__(self, plan: Plan) -> None:
        """The files must be claimed. With the setting `resume`, the groups are added to those that are there."""
        self._plan, self._record, files = plan, plan.record(), plan.files
        self._record.fingerprint["tasks"] = _TASKS
        self._requested: Counter[str] = Counter()
        self._groups = 0
        if plan.settings.resume and files.record.exists():
            self._resume(Record.read(files.record))
        else:
            files.move_aside()
        self._write_record()
        self._inputs, self._rollouts, self._failures = map(Journal, (files.inputs, files.rollouts, files.failures))
        self._images = ImageWriter(files.images)

    @classmethod
    @contextlib.contextmanager
    def opened(cls, plan: Plan) -> Iterator["GrowingRun"]:
        with _reporting_disk_problems(plan):
            run = cls(plan)
        try:
            yield run
        finally:
            with _reporting_disk_problems(plan):
                for file in (run._images, run._inputs, run._rollouts, run._failures):
                    file.close()
                run._record.status, run._record.ended_at = "finished", now()
                run._write_record()

    def add(self, lines: Sequence[bytes], rollouts: Sequence[Rollout]) -> None:
        """Store the rollouts of one task, each with the line that it was played from."""
        components, index = self._plan.components, self._groups
        self._groups += 1
        with _reporting_disk_problems(self._plan):
            for line, rollout in zip(lines, rollouts, strict=True):
                given, position = without(jsonio.loads(line), components.secrets), self._requested.total()
                given[TASK_INDEX], given[META]["position"] = index, position
                self._inputs.append(self._images.line_of(given))
                self._requested[rollout.environment] += 1
                row = components.row_of(Job(line, position, 0), rollout)
                row[TASK_INDEX], row[ROLLOUT_INDEX] = index, given[ROLLOUT_INDEX]
                (self._failures if row.is_failure else self._rollouts).append(self._images.line_of(row))

    async def keep_synced(self, threads: Threads) -> None:
        """Regularly flush the files and update the record, so that a power cut loses little."""
        synced = self._requested.total()
        while True:
            await asyncio.sleep(_SYNC_SECONDS)
            if synced != (synced := self._requested.total()):
                with contextlib.suppress(OSError):  # The next group that is stored reports a full disk.
                    for journal in filter(None, (self._images.journal, self._inputs, self._rollouts, self._failures)):
                        await threads.call(journal.sync)
                    self._write_record()

    def _resume(self, earlier: Record) -> None:
        files = self._plan.files
        if earlier.fingerprint.get("tasks") != _TASKS:
            raise GymError(f"Cannot resume {files.rollouts}, which no Collector has stored. {START_AGAIN_HINT}")
        self._record.started_at = earlier.started_at
        self._record.environments = earlier.environments | self._record.environments
        for row in recover(files.inputs, files.unreadable):
            self._requested[row.environment] += 1
            self._groups = row.task_index + 1
        for file in (files.rollouts, files.failures):
            for _ in recover(file, files.unreadable):  # A torn last line would swallow the first new one.
                pass
        for stale in (files.metrics, *files.health_files()):
            stale.unlink(missing_ok=True)

    def _write_record(self) -> None:
        for name, environment in self._record.environments.items():
            environment["requested"] = self._requested[name]
        self._record.write(self._plan.files.record)


@contextlib.contextmanager
def _reporting_disk_problems(plan: Plan) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise GymError(plan.files.disk_problem(error)) from error
