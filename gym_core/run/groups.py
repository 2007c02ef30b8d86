"""A run that is read a task at a time."""

from collections import Counter
from collections.abc import Iterator

from gym_core.datasets.read import read_rows
from gym_core.episode.outcomes import penalize
from gym_core.run.probes import TaskKey, key_of
from gym_core.run.run import Run
from gym_core.run.tally import Tally
from gym_core.schema.rollout import Group, Rollout
from gym_core.store.rows import from_row
from gym_core.store.writer import Job, Writer


class GroupedRun(Run):
    is_training = True
    _open: dict[TaskKey, list[Rollout]]

    def complete(self, rollout: Rollout) -> Group | None:
        """Take a rollout that has just been stored, and return its group if it was the last."""
        key = rollout.environment, rollout.task_index
        self._open.setdefault(key, []).append(rollout)
        if len(self._open[key]) < self._size_of(key):
            return None
        rollouts = sorted(self._open.pop(key), key=lambda one: one.rollout_index)
        selection = next(one for one in self.plan.selections if one.name == rollout.environment)
        penalize(rollouts, {selection.name: selection.higher_is_better})
        return Group(rollouts=rollouts, higher_is_better=selection.higher_is_better)

    async def _jobs(self, missing: Iterator[Job], writer: Writer, tally: Tally) -> Iterator[Job]:
        probes = tally.probes
        self._size_of = probes.size_of if probes else self.plan.materializer.repeats_of
        self._open = await self._threads.call(self._unfinished) if tally.scored else {}
        return missing

    def _unfinished(self) -> dict[TaskKey, list[Rollout]]:
        """What a resumed run has of the groups that it has yet to complete."""
        stored = Counter(map(key_of, read_rows(self.plan.files.rollouts)))
        groups: dict[TaskKey, list[Rollout]] = {key: [] for key, count in stored.items() if count < self._size_of(key)}
        for row in read_rows(self.plan.files.rollouts):
            if key_of(row) in groups:
                groups[key_of(row)].append(from_row(row))
        return groups
