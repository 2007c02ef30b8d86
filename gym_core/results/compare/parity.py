"""Checking task by task that two runs of the same tasks came out the same, with the verifier's output where not."""

import contextlib
import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gym_core.errors import UsageError
from gym_core.results.aggregate import Values
from gym_core.results.compare.measures import Composition
from gym_core.results.compare.pairing import RunRewards, TaskRewards, counterparts, differ, first_of_each_task, match
from gym_core.store.rows import TYPED_TASK_ID, StoredRow
from gym_core.store.stored import StoredRun

STATUSES = ("identical", "flipped", "masked", "missing")
_ID_FIELDS = (TYPED_TASK_ID, "task_id", "task_name", "instance_id", "problem_id", "uuid")
_LOG_NAMES = ("verifier/test-stdout.txt", "test-stdout.txt")
_MOST_BYTES = 2**20
_LONGEST_LINE = 500
TaskIds = dict[int, str]
"""The id of each task index."""


@dataclass(frozen=True)
class VerifierOutput:
    """Finds what a verifier said of a rollout: the end of its log, or else the details that it returned."""

    tail: int
    """The most lines to show of a log, and of each detail."""
    logs_root: Path | None = None

    def of(self, row: StoredRow, task_id: str, side: str) -> str:
        details = row.details
        named = [one for name, one in details.items() if isinstance(one, str) and name.endswith(("dir", "path"))]
        if log := next(self._logs([*named, f"{side}/{task_id}", task_id]), None):
            with log.open("rb") as file:
                file.seek(max(0, log.stat().st_size - _MOST_BYTES))
                return self._end(file.read().decode(errors="replace"))
        texts = {
            name: one if isinstance(one, str) else json.dumps(one, ensure_ascii=False) for name, one in details.items()
        }
        return "\n".join(f"{name}: {self._end(text)}" for name, text in texts.items() if self.tail)

    def _logs(self, places: list[str]) -> Iterator[Path]:
        """Yield the logs that exist. A rollout may come from anywhere, so no path in it may lead out of the root."""
        if not self.logs_root:
            return
        root = self.logs_root.resolve()
        for path in (root / place / name for place in places for name in (*_LOG_NAMES, "")):
            with contextlib.suppress(OSError, ValueError):
                if path.resolve().is_relative_to(root) and path.is_file():
                    yield path

    def _end(self, text: str) -> str:
        lines = text.rstrip().splitlines()[-self.tail :] if self.tail else []
        return "\n".join(line if len(line) <= _LONGEST_LINE else f"{line[:_LONGEST_LINE]}..." for line in lines)


def parity(old: StoredRun, new: StoredRun, key: str | None, output: VerifierOutput) -> Values:
    """Return the report. Tasks are matched by the field `key`, else by a usual id field, else by their content."""
    key, names = _ids(old, new, key)
    sides = RunRewards(old, names[0]), RunRewards(new, names[1])
    tasks = list(_joined(*sides))
    tasks += _only_failed(sides, names, tasks)
    for name, run in (("old", old), ("new", new)):
        _add_output(run, name, [task for task in tasks if task["loser"] == name], output)
    counts = Counter(task["status"] for task in tasks)
    return {
        "format_version": 1,
        "old": str(old.path),
        "new": str(new.path),
        "key": key,
        "counts": {status: counts[status] for status in STATUSES},
        "tasks": tasks,
    }


def _ids(old: StoredRun, new: StoredRun, key: str | None) -> tuple[str | None, Sequence[TaskIds]]:
    """Return the field that identifies the tasks of both runs, or None, with its values in each run."""
    fields = (key,) if key else _ID_FIELDS
    found = [_values(run, fields) for run in (old, new)]
    for field in fields:
        names = _without_prefix(*(values[field] for values, _ in found))
        for run, one, (_, tasks) in zip((old, new), names, found, strict=True):
            if key and len(one) < tasks:
                raise UsageError(f"{tasks - len(one):,} of the {tasks:,} tasks of {run.path} have no field '{key}'.")
        is_id = all(len(set(one.values())) == tasks for one, (_, tasks) in zip(names, found, strict=True))
        if key or (is_id and set(names[0].values()) & set(names[1].values())):
            return field, names
    return None, ({}, {})


def _values(run: StoredRun, fields: Sequence[str]) -> tuple[dict[str, TaskIds], int]:
    """Return each field's values and the number of tasks. NeMo Gym's rollouts lack fields, so every file is read."""
    values: dict[str, TaskIds] = {field: {} for field in fields}
    tasks = set()
    for rows in (run.rows(), run.inputs(), run.failed_attempts()):
        for row in first_of_each_task(rows):
            tasks.add(index := row.task_index)
            for field in fields:
                if (value := _field(row, field)) is not None:
                    values[field].setdefault(index, value)
    return values, len(tasks)


def _field(row: StoredRow, field: str) -> str | None:
    for value in (row, row.get("verifier_metadata")):
        for part in field.split("."):
            value = value.get(part) if isinstance(value, dict) else None
        value = value.get("task_id") if isinstance(value, dict) else value
        if isinstance(value, str | int) and value != "":
            return str(value)
    return None


def _without_prefix(old: TaskIds, new: TaskIds) -> tuple[TaskIds, TaskIds]:
    """Drop a dataset's name before a slash, as in `terminal-bench/chess`, from the side that alone has it."""

    def bare(names: TaskIds, others: Mapping[int, str]) -> TaskIds:
        known = set(others.values())
        short = {index: name.partition("/")[2] for index, name in names.items()}
        if known.isdisjoint(names.values()) and not known.isdisjoint(short.values()):
            return {index: short[index] or name for index, name in names.items()}
        return names

    return bare(old, new), bare(new, old)


def _joined(old: RunRewards, new: RunRewards) -> Iterator[Values]:
    names, taken = counterparts(old, new), set()
    for environment in sorted(old.tasks):
        pairs = match(old, new, environment, names[environment]) if environment in names else []
        others = {ours.task_id: theirs for ours, theirs in pairs}
        higher_is_better = old.run.reward_scale(environment).higher_is_better
        taken |= {id(theirs) for _, theirs in pairs}
        for ours in sorted(old.tasks[environment].values(), key=lambda one: one.task_index):
            theirs = others.get(ours.task_id)
            task = _task(
                ours.task_id,
                _side(environment, ours),
                _side(names[environment], theirs) if theirs else None,
                higher_is_better,
            )
            if theirs and ours.rewards and theirs.rewards:
                before, now = old.composition(environment), new.composition(names[environment])
                if changes := list(_changes(ours, theirs, before, now)):
                    task |= {"status": "flipped", "changes": changes}
            yield task
    for environment, tasks in new.tasks.items():
        yield from (_task(one.task_id, None, _side(environment, one)) for one in tasks.values() if id(one) not in taken)


def _changes(ours: TaskRewards, theirs: TaskRewards, before: Composition, now: Composition) -> Iterator[Values]:
    """Yield the parts and the players whose means differ, as they can although the totals are the same."""
    if before.is_plain and now.is_plain:
        return
    for measure in before.columns | now.columns:
        if before.has(measure) and now.has(measure) and None in measure:
            old, new = ours.of(measure, before).mean, theirs.of(measure, now).mean
            if differ(old, new):
                name = f"part {measure.part}" if measure.player is None else f"player {measure.player}"
                yield {"measure": name, "old": old, "new": new}


def _side(environment: str, task: TaskRewards) -> Values:
    return {
        "environment": environment,
        "task_index": task.task_index,
        "reward": task.mean if task.rewards else None,
        "rollouts": task.rollouts,
        "masked": task.masked,
    }


def _task(identity: str, old: Values | None, new: Values | None, higher_is_better: bool = True) -> Values:
    status, loser = "missing", None
    if old and new:
        status = "masked" if None in (old["reward"], new["reward"]) else "identical"
        if status == "identical" and differ(old["reward"], new["reward"]):
            status, loser = "flipped", "old" if (old["reward"] < new["reward"]) == higher_is_better else "new"
    return {"task_id": identity, "status": status, "old": old, "new": new, "loser": loser, "verifier_output": None}


def _only_failed(sides: Sequence[RunRewards], names: Sequence[TaskIds], tasks: Sequence[Values]) -> list[Values]:
    """Return the tasks that failed in both runs. They have no scored row in either, and count as missing."""
    failed = [
        dict.fromkeys(ids.get(row.task_index) or side.run.task_id(row) for row in side.run.failure_rows())
        for side, ids in zip(sides, names, strict=True)
    ]
    listed = {task["task_id"] for task in tasks}
    return [_task(one, None, None) for one in failed[0] if one in failed[1] and one not in listed]


def _add_output(run: StoredRun, side: str, lost: Sequence[dict[str, Any]], output: VerifierOutput) -> None:
    """Give each of the `lost` tasks the verifier's output for its worst rollout."""
    wanted = {(task[side]["environment"], task[side]["task_index"]): task for task in lost}
    lowest: dict[tuple[str, int], float] = {}
    if not wanted:
        return
    for row in run.rows():
        place = row.environment, row.task_index
        merit = row["reward"] if run.reward_scale(place[0]).higher_is_better else -row["reward"]
        if place in wanted and not row.is_masked and merit < lowest.get(place, float("inf")):
            lowest[place] = merit
            wanted[place]["verifier_output"] = output.of(row, wanted[place]["task_id"], side)
