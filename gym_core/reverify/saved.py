"""The rollouts to be graded again, each found by its place among the materialized inputs."""

import contextlib
import itertools
from array import array
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from gym_core import jsonio
from gym_core.errors import GymError
from gym_core.results.probing import SkippedRollouts
from gym_core.reverify.changes import REGRADED
from gym_core.store.rows import META, Key, Row, StoredRow
from gym_core.store.stored import StoredRun

ABSENT, KEEP, REGRADE = range(3)
"""The actions for a requested rollout: leave it out, copy it as it is, or grade it again."""

_JUDGE_FAILURES = ("judge_failed", "judge_invalid")


class SavedRollouts:
    """An index of a stored run's rows, which says what to do with each and reads it on demand."""

    def __init__(self, run: StoredRun, scored: Path, judge_failed_only: bool, rewarded: bool = True) -> None:
        """The failures and inputs come from `run`, and the rows from `scored`, which need a reward if `rewarded`."""
        self.run = run
        self.scored = scored
        self.judge_failed_only = judge_failed_only
        self.actions = bytearray()
        """The action for each position, once `inputs` has been read."""
        self._rewarded = rewarded
        self._offsets = array("q")
        """For each position, an offset in the scored file, or the complement of one in the failures file."""
        self._stack = contextlib.ExitStack()
        self._open: dict[Path, BinaryIO] = {}

    def inputs(self, limit: int | None) -> Iterator[StoredRow]:
        """Yield the inputs of the new run. `limit` counts only the rollouts that are graded."""
        index, graded = self._index(), 0
        skips = SkippedRollouts(self.run, (row for _, row in self.run.scan(self.scored, self._rewarded)))
        for row in itertools.filterfalse(skips.is_skipped, self.run.inputs()):
            offset, action = (index.get(row.owner) or index[""]).pop(row.key, (0, ABSENT))
            if action == REGRADE and graded == limit:
                if not self.judge_failed_only:
                    return
                action = KEEP
            graded += action == REGRADE
            self._offsets.append(offset)
            self.actions.append(action)
            yield row
        if unmatched := [key for left in index.values() for key in left]:
            task, repeat = unmatched[0]
            raise GymError(
                f"{self.run.inputs_path} lacks rollout {repeat} of task {task}, so it is not this run's inputs."
            )

    def row(self, position: int) -> Row:
        offset = self._offsets[position]
        path = self.scored if offset >= 0 else self.run.files.failures
        if path not in self._open:
            self._open[path] = self._stack.enter_context(path.open("rb"))
        file = self._open[path]
        file.seek(offset if offset >= 0 else ~offset)
        return dict(jsonio.loads(file.readline()))

    def close(self) -> None:
        self._stack.close()

    def _index(self) -> defaultdict[str, dict[Key, tuple[int, int]]]:
        index: defaultdict[str, dict[Key, tuple[int, int]]] = defaultdict(dict)
        for start, row in self.run.scan(self.run.files.failures):
            index[row.owner][row.key] = ~start, REGRADE if self._reached_the_grader(row) else KEEP
        for start, row in self.run.scan(self.scored, self._rewarded):
            known = index[row.owner]
            if known.get(row.key, (-1,))[0] >= 0:
                raise GymError(f"{self.scored} holds {row.label} twice. Join shards with gym eval aggregate.")
            if not (self.judge_failed_only or isinstance(row.get("response"), dict)):
                raise GymError(f"{self.scored}: {row.label} has no response to grade.")
            known[row.key] = start, KEEP if self.judge_failed_only else REGRADE
        return index

    def _reached_the_grader(self, failure: StoredRow) -> bool:
        """Return True if a failure is to be regraded. Only one that reached the grader has a whole transcript."""
        is_whole = failure.failure("stage") == "grader" or REGRADED in failure.get(META, ())
        is_wanted = failure.failure("class") in _JUDGE_FAILURES or (is_whole and not self.judge_failed_only)
        return is_wanted and isinstance(failure.get("response"), dict)
