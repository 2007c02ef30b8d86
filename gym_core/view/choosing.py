"""Finding one rollout by reading through its run, with no index."""

import itertools
from dataclasses import dataclass

from gym_core.errors import GymError, UsageError
from gym_core.store.rows import StoredRow
from gym_core.store.stored import StoredRun
from gym_core.view.transcript import outcome_of

_SHORTEST_ID = 8


@dataclass(frozen=True)
class Choice:
    row: StoredRow
    repeats: dict[int, float | str]
    """Of its task: each one's reward, or `failed` or `masked`."""


def choose(run: StoredRun, task: str | None, repeat: int | None, failed: bool) -> Choice:
    """The first in the order of tasks and repeats that fits. `task` is an index, or the start of a task's id."""
    if task is not None and not (task.isdecimal() or len(task) >= _SHORTEST_ID):
        raise UsageError(f"--task takes a task's index, or at least {_SHORTEST_ID} characters of its id, not '{task}'.")
    best: StoredRow | None = None
    repeats: dict[int, dict[int, float | str]] = {}
    for row in itertools.chain(run.rows(), run.failure_rows()):
        index, number = row.key
        if task in (None, str(index)) or (task and len(task) >= _SHORTEST_ID and run.task_id(row).startswith(task)):
            outcome = outcome_of(row)
            repeats.setdefault(index, {}).setdefault(number, row["reward"] if outcome == "scored" else outcome)
            fits = repeat in (None, number) and (outcome == "failed" or not failed)
            if fits and (best is None or row.key < best.key):
                best = row
    if best is None:
        asked = [f" of task {task}" * (task is not None), f" with repeat {repeat}" * (repeat is not None)]
        raise GymError(f"{run.path} has no {'failed ' * failed}rollout{''.join(asked)}. gym view lists those it has.")
    return Choice(best, dict(sorted(repeats[best.task_index].items())))
