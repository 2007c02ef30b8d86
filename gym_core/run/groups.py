"""Gathering a run's rollouts into groups, one for each task."""

import asyncio
from collections import Counter
from collections.abc import Callable, Iterator

from gym_core.episode.outcomes import penalize
from gym_core.plan.plan import Plan
from gym_core.run.probes import TaskKey, key_of
from gym_core.run.tally import Tally
from gym_core.schema.rollout import Group, Rollout
from gym_core.store.rows import from_row
from gym_core.store.stored import StoredRun
from gym_core.store.writer import Job, Writer


class Groups:
    """Holds each task's rollouts until all of them have ended."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._size_of: Callable[[TaskKey], int] = plan.materializer.repeats_of
        self._open: dict[TaskKey, list[Rollout]] = {}

    async def begin(self, missing: Iterator[Job], writer: Writer, tally: Tally) -> Iterator[Job]:
        """Load the unfinished groups of a resumed run, and return the missing jobs, all of which are to be played."""
        if tally.probes:
            self._size_of = tally.probes.size_of
        if tally.scored:
            self._open = await asyncio.to_thread(self._unfinished)
        return missing

    def add(self, rollout: Rollout) -> Group | None:
        """Take a rollout that has just been stored, and return its group if it was the last."""
        key = rollout.environment, rollout.task_index
        self._open.setdefault(key, []).append(rollout)
        if len(self._open[key]) < self._size_of(key):
            return None
        rollouts = sorted(self._open.pop(key), key=lambda one: one.rollout_index)
        higher_is_better = self._plan.components.workloads[rollout.environment].reward_scale.higher_is_better
        penalize(rollouts, {rollout.environment: higher_is_better})
        return Group(rollouts=rollouts, higher_is_better=higher_is_better)

    def _unfinished(self) -> dict[TaskKey, list[Rollout]]:
        run = StoredRun(self._plan.files.rollouts)
        stored = Counter(map(key_of, run.rows()))
        groups: dict[TaskKey, list[Rollout]] = {key: [] for key, count in stored.items() if count < self._size_of(key)}
        for row in run.rows():
            if key_of(row) in groups:
                groups[key_of(row)].append(from_row(row))
        return groups
