"""A run that grades stored episodes in place of playing new ones."""

import dataclasses
import logging
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from gym_core.nemo.atif import PROVENANCE
from gym_core.reverify.changes import REGRADED, outcome_of
from gym_core.reverify.plan import RegradePlan
from gym_core.reverify.saved import KEEP, REGRADE
from gym_core.run.run import Run, for_each
from gym_core.run.tally import Progress, Tally
from gym_core.schema.rollout import Rollout
from gym_core.store.rows import META, StoredRow
from gym_core.store.writer import Job, Writer

log = logging.getLogger(__name__)

_OF_THE_EPISODE = ("agent_ref", "ng_trajectory", "ng_model_call_capture", "ng_perf", "_ng_rollout_id", PROVENANCE)
"""Fields of a row that no grader has a say in."""


class RegradeRun(Run):
    plan: RegradePlan

    def __init__(self, plan: RegradePlan, on_progress: Callable[[Progress], None] | None) -> None:
        self.plan = plan
        super().__init__({}, on_progress)

    def _make_plan(self, keywords: Mapping[str, Any]) -> RegradePlan:
        return self.plan

    async def _materialize(self) -> None:
        with self.plan.files.draft.open("wb") as draft:
            await for_each(self.plan.lines(), draft.write)

    async def _jobs(self, missing: Iterator[Job], writer: Writer, tally: Tally) -> Iterator[Job]:
        fates = self.plan.saved.fates
        for difference in self.plan.changed_setup():
            log.info("Unlike in the run, %s", difference)

        def keep(job: Job) -> None:
            if fates[job.position] == KEEP:
                row = self._kept(writer, job)
                if not job.attempt:  # Or an earlier start has stored it, as a failure.
                    writer.store(row)
                tally.add(row)

        await for_each(writer.jobs(), keep)
        return (job for job in missing if fates[job.position] == REGRADE)

    def _kept(self, writer: Writer, job: Job) -> StoredRow:
        """The row as it was, with a `_gym` block that fits the new run."""
        rollout, row = self.plan.stored_rollout(job.line)
        if META not in row:
            rollout.stop_reason = "failed" if rollout.failure else rollout.stop_reason
            return StoredRow(row | {META: writer.row_of(job, rollout)[META]})
        meta = {name: value for name, value in row[META].items() if name != REGRADED}
        return StoredRow(row | {META: meta | {"position": job.position, "environment": rollout.environment}})

    def _row_of(self, writer: Writer, job: Job, rollout: Rollout) -> StoredRow:
        episode, stored = self.plan.playing.pop(job.position)
        row = writer.row_of(job, rollout)
        row.update({name: stored[name] for name in _OF_THE_EPISODE if name in stored})
        row[META][REGRADED] = {"was": outcome_of(stored)}
        if episode.divergence:
            row[META][REGRADED]["divergence"] = dataclasses.asdict(episode.divergence)
        return row
