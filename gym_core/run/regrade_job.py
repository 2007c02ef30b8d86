"""Grading one stored rollout again, in the main process or in a worker."""

import dataclasses
from dataclasses import dataclass

from gym_core import jsonio
from gym_core.episode.regrading import Divergence, RegradeEpisode
from gym_core.episode.threads import Threads
from gym_core.plan.components import Components
from gym_core.schema.rollout import Rollout
from gym_core.store.rows import META, PLAYED, REGRADED, Row
from gym_core.store.writer import FinishedRow, Job


@dataclass(slots=True, kw_only=True)
class RegradeJob(Job):
    """A job whose episode is stored already."""

    saved: Rollout
    kept_fields: Row
    """The fields of the stored row that the new row keeps."""
    old_grade: float | str | None
    force: bool
    played: Row | None = None
    """How a `Collector` played the episode, if one did."""

    def row_of(self, rollout: Rollout, components: Components, divergence: Divergence | None = None) -> FinishedRow:
        """Return the new row, which also has the old grade."""
        row = components.row_of(self, rollout)
        row.update(self.kept_fields)
        row[META][REGRADED] = {"was": self.old_grade}
        if self.played:
            row[META][PLAYED] = self.played
        if divergence:
            row[META][REGRADED]["divergence"] = dataclasses.asdict(divergence)
        return FinishedRow(row, jsonio.dump_line(row))


class Regrading:
    """A `RegradeJob` as the scheduler plays it."""

    def __init__(self, job: RegradeJob, components: Components, threads: Threads) -> None:
        workload = components.workloads[job.saved.environment]
        indices = (job.played["task_index"], job.played["rollout_index"]) if job.played else None
        settings = components.settings
        self._episode = RegradeEpisode(job.line, job.saved, workload, settings, threads, job.force, indices=indices)
        self.task_index = self._episode.task_index
        self._job = job
        self._components = components

    @property
    def closing(self) -> bool:
        return self._episode.closing

    def as_failure(self, cause: BaseException) -> None:
        """Return None: a stop loses nothing here, since the old run has the transcript."""

    async def play(self) -> FinishedRow:
        rollout = await self._episode.play()
        return self._job.row_of(rollout, self._components, self._episode.divergence)
