"""Holding a run's scored rows back until their task's other rollouts have ended, and then adding the group rewards.

A row waits in a file of its own, so it takes no place among the episodes in flight, and survives a kill. Only final
rows reach the rollouts file. If a resume is to complete a group of which some rows are already there, as after a
failure, those go back to waiting, and the whole group is scored again.
"""

import contextlib
from collections import Counter, defaultdict

from gym_core import jsonio
from gym_core.episode.rewards import add_group_rewards, lacks_group_rewards
from gym_core.episode.threads import Threads
from gym_core.episode.workload import Workload
from gym_core.errors import UsageError
from gym_core.files import replacing
from gym_core.plan.plan import Plan
from gym_core.run.probes import TaskKey, key_of
from gym_core.store.files import Journal, recover
from gym_core.store.rows import DAMAGE, META, REGRADED, StoredRow, from_row, put_rewards, response_as_graded, verdict_of
from gym_core.store.writer import Job, Writer, damaged_row


def lone_rollout_error(workload: Workload, fix: str) -> UsageError:
    """Return the error for a task that has one rollout, although a group reward compares several."""
    name = next(iter(workload.group_rewards))
    return UsageError(
        f"The group reward '{name}' of '{workload.name}' compares the rollouts of a task, and a task here has only "
        f"one. {fix}, or leave that reward out with +rewards.{name}=false."
    )


class GroupRewards:
    """The open groups of a run's environments that have group rewards."""

    def __init__(self, plan: Plan, threads: Threads) -> None:
        """Count each task's rollouts in the drafted inputs. Raises `UsageError` if a task has only one."""
        self._plan, self._threads = plan, threads
        self._workloads = {name: one for name, one in plan.components.workloads.items() if one.group_rewards}
        self._held: defaultdict[TaskKey, list[int]] = defaultdict(list)
        """The positions of each task's waiting rows."""
        if plan.settings.probe_repeats:
            raise UsageError("--probe-repeats decides by rewards that a group reward has yet to change. Leave it out.")
        with plan.files.draft.open("rb") as lines:
            keys = (key_of(StoredRow(jsonio.loads(line))) for line in lines)
            self._unended = Counter(key for key in keys if key[0] in self._workloads)
            """The number of each task's rollouts that are still to be played."""
        for (environment, _), size in self._unended.items():
            if size < 2:
                raise lone_rollout_error(self._workloads[environment], "Give --num-repeats 2 or more")

    def reopen(self, writer: Writer) -> None:
        """Before a resume, move the rows of groups that are not final from the rollouts back to the waiting rows."""
        files, stored, not_final = self._plan.files, Counter[TaskKey](), set[TaskKey]()
        for row in recover(files.rollouts, files.unreadable):
            try:
                if (key := key_of(row)) in self._unended:
                    stored[key] += 1
                    if lacks_group_rewards(verdict_of(row), self._workloads[key[0]]):  # It has just been regraded.
                        not_final.add(key)
            except DAMAGE as error:
                raise damaged_row(files, row, error) from error
        not_final |= {key for key, count in stored.items() if count < self._unended[key]}
        if not not_final:
            return
        list(recover(files.waiting, files.unreadable))  # A torn last line would swallow the first new one.
        # The waiting rows reach the disk first. If a kill leaves a row in both files, the next resume moves it again.
        with replacing(files.rollouts) as kept, contextlib.closing(Journal(files.waiting)) as waiting:
            for row in recover(files.rollouts, files.unreadable):
                (waiting.append if key_of(row) in not_final else kept.write)(writer.images.line_of(row))

    def waits(self, row: StoredRow) -> bool:
        """Return True if a row that has just ended is to be held until its group is complete."""
        return row[META]["environment"] in self._workloads and not row.is_failure

    def add(self, row: StoredRow, is_held: bool) -> bool:
        """Count a rollout that has ended, and return True if that completes a group which has waiting rows."""
        if (key := key_of(row)) not in self._unended:
            return False
        if is_held:
            self._held[key].append(row[META]["position"])
        self._unended[key] -= 1
        if self._unended[key]:
            return False
        del self._unended[key]
        return key in self._held

    def held(self, complete_only: bool) -> list[TaskKey]:
        """Return the tasks that have waiting rows, or only those whose rollouts have all ended."""
        return [key for key in self._held if not (complete_only and key in self._unended)]

    async def final_rows(self, key: TaskKey, writer: Writer) -> list[StoredRow]:
        """Return a task's waiting rows with their group rewards, or as failures if a group reward has raised."""
        rows = sorted(map(writer.held_row, self._held.pop(key)), key=lambda row: row.rollout_index)
        rollouts = [from_row(jsonio.loads(jsonio.dumps(row))) for row in rows]  # No reward can change what is stored.
        for rollout in rollouts:
            rollout.response = response_as_graded(rollout)
        await add_group_rewards(rollouts, self._workloads[key[0]], self._plan.settings, self._threads)
        for at, (row, rollout) in enumerate(zip(rows, rollouts, strict=True)):
            meta = row[META]
            if rollout.verdict:
                put_rewards(rollout.verdict, row, meta)
            else:
                rows[at] = self._plan.components.row_of(Job(b"", meta["position"], row.attempt), rollout)
                if REGRADED in meta:
                    rows[at][META][REGRADED] = meta[REGRADED]
        return rows
