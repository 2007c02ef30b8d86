"""Shards as one run. Runs that each number their tasks from 0 are joined by identity, and numbered afresh."""

import itertools
from array import array
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from gym_core.datasets.read import Row
from gym_core.datasets.rows import META, task_id
from gym_core.errors import GymError
from gym_core.results.identity import unsampled_id
from gym_core.results.probing import Skips
from gym_core.results.shards import Shard
from gym_core.store.stored import owner_of, place_of

_MOST_EXAMPLES = 20
_REPEAT_BITS = 32
_MISSING, _FAILED, _SCORED = range(3)


@dataclass
class ShardReport:
    path: str
    scored: int = 0
    """The rollouts that were taken from it."""
    duplicates: int = 0
    """Those that were left out, since they had been scored already."""
    failed: int = 0
    missing: int = 0
    """Those that it was the first to be asked for, and that no shard has a row for."""


@dataclass
class _Numbering:
    """What one shard's numbers become."""

    shard: Shard
    number: int
    report: ShardReport
    tasks: dict[tuple[str, int], tuple[int, int]] = field(default_factory=dict)
    """For each owner and task: the new index, and what to add to its rollout indices."""
    taken: set[int] = field(default_factory=set)
    alike: Counter[str] = field(default_factory=Counter)
    has_inputs: bool = False
    kept: set[int] = field(default_factory=set)
    """Without renumbering: a hash of each owner and task index."""


class Joiner:
    """Go through `inputs`, `rows` and `failures` in that order. They renumber the rows, and keep none in memory.

    A rollout is a task's identity with a rollout index. Of several rows for one, the first scored one stands.
    """

    def __init__(self, shards: list[Shard], *, renumber: bool, as_repeats: bool, one_list: bool = False) -> None:
        """With `as_repeats`, a task's rollouts in a later shard are further repeats of it.

        With `one_list`, the shards' task indices count through the same tasks, and stay.
        """
        self._numberings = [_Numbering(one, at, ShardReport(str(one.path))) for at, one in enumerate(shards)]
        self._renumber, self._as_repeats, self._one_list = renumber, as_repeats, one_list
        self.skips: list[Skips] = []
        """Of each shard, once `inputs` has left them out."""
        self._indices: dict[str, int] = {}
        self._repeats = array("q")
        """For each task, one more than its highest rollout index."""
        self._positions: dict[int, int] = {}
        self._states = bytearray()
        self._askers = array("i")
        self._owners = array("i")
        self._owner_numbers: dict[str, int] = {}
        self._duplicates: list[tuple[int, int]] = []

    @property
    def tasks(self) -> int:
        return len(self._indices)

    def requested(self) -> Counter[str]:
        """The number of rollouts for each `owner_of` a row."""
        counts = Counter(self._owners)
        return Counter({owner: counts[number] for owner, number in self._owner_numbers.items()})

    def inputs(self) -> Iterator[Row]:
        for numbering in self._numberings:
            self.skips.append(skips := Skips(numbering.shard))
            for row in (
                itertools.filterfalse(skips.strike, numbering.shard.inputs())
                if skips.size
                else numbering.shard.inputs()
            ):
                known = len(self._states)
                if self._place(row, numbering, task_id) == known:
                    yield row
            numbering.has_inputs = bool(numbering.tasks)

    def rows(self) -> Iterator[Row]:
        states = self._states
        for numbering in self._numberings:
            for row in numbering.shard.rows():
                position = self._place(row, numbering, unsampled_id)
                if states[position] == _SCORED:
                    numbering.report.duplicates += 1
                    if len(self._duplicates) < _MOST_EXAMPLES:
                        self._duplicates.append((position, numbering.number))
                else:
                    states[position] = _SCORED
                    numbering.report.scored += 1
                    yield row

    def failures(self) -> Iterator[tuple[Row, bool]]:
        """Every failed attempt, and whether it is the first of a rollout that no shard has scored."""
        for numbering in self._numberings:
            for _, row in numbering.shard._attempts():
                position = self._place(row, numbering, unsampled_id)
                if is_news := self._states[position] == _MISSING:
                    self._states[position], self._askers[position] = _FAILED, numbering.number
                yield row, is_news

    def report(self) -> dict[str, Any]:
        """The counts for each shard, and the first few duplicates and gaps under their new numbers."""
        reports = [numbering.report for numbering in self._numberings]
        gaps = [position for position, state in enumerate(self._states) if state != _SCORED]
        for position in gaps:
            report, failed = reports[self._askers[position]], self._states[position] == _FAILED
            report.failed, report.missing = report.failed + failed, report.missing + (not failed)
        keys = list(self._positions) if gaps or self._duplicates else []
        identities = list(self._indices)

        def example(position: int, shard: int) -> dict[str, Any]:
            task, repeat = divmod(keys[position], 1 << _REPEAT_BITS)
            identity = identities[task].rpartition(" ")[2]
            return {"shard": reports[shard].path, "task_id": identity, "rollout_index": repeat}

        return {
            "shards": [vars(report) for report in reports],
            **{name: sum(getattr(one, name) for one in reports) for name in ("duplicates", "failed", "missing")},
            "first_duplicates": [example(*one) for one in self._duplicates],
            "first_gaps": [
                example(one, self._askers[one]) | {"failed": self._states[one] == _FAILED}
                for one in gaps[:_MOST_EXAMPLES]
            ],
        }

    def _place(self, row: Row, numbering: _Numbering, identify: Callable[[Row], str]) -> int:
        """The row's position among the joint inputs. It is given its new numbers."""
        index, meta, size = row["_ng_task_index"], row.get(META), len(self._states)
        owner = meta["environment"] if meta else owner_of(row)
        number = hash((index, meta["task_id"])) if meta else index  # In shards joined by `cat`, tasks share an index.
        known = numbering.tasks.get((owner, number)) or numbering.tasks.get(("", index))
        if known is None:
            if numbering.has_inputs:
                raise _surplus(row, numbering.shard)
            if not self._renumber:
                numbering.kept.add(hash((owner, index)))
                if len(numbering.kept) == len(numbering.tasks):
                    raise GymError(
                        f"{numbering.shard.path} has several tasks with the index {index}, as shards in one file do. "
                        "Give an --output, where they are numbered afresh."
                    )
            known = numbering.tasks[owner, number] = self._task(
                numbering, f"{index} {owner}" if self._one_list else owner, meta["task_id"] if meta else identify(row)
            )
        task, repeat = known[0], known[1] + row["_ng_rollout_index"]
        position = self._positions.setdefault((task << _REPEAT_BITS) + repeat, size)
        if position == size:
            if numbering.has_inputs:
                raise _surplus(row, numbering.shard)
            self._states.append(_MISSING)
            self._askers.append(numbering.number)
            self._owners.append(self._owner_numbers.setdefault(owner, len(self._owner_numbers)))
            if repeat >= self._repeats[task]:
                self._repeats[task] = repeat + 1
        if self._renumber:
            row["_ng_task_index"], row["_ng_rollout_index"] = index if self._one_list else task, repeat
            if meta:
                meta["position"] = position
        return position

    def _task(self, numbering: _Numbering, owner: str, identity: str) -> tuple[int, int]:
        # Equal rows that a shard was told to keep apart, by indices of their own, stay apart.
        name = f"{owner} {identity}"
        if self._indices.get(name) in numbering.taken:
            numbering.alike[name] += 1
            name = f"{numbering.alike[name]} {name}"
        index = self._indices.setdefault(name, len(self._indices))
        numbering.taken.add(index)
        if index == len(self._repeats):
            self._repeats.append(0)
        return index, self._repeats[index] if self._as_repeats else 0


def _surplus(row: Row, shard: Shard) -> GymError:
    return GymError(f"{shard.path} has {place_of(row)}, which {shard._inputs.name} lacks. They are not of one run.")
