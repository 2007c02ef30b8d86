"""The verdict on each row, in some tens of bytes: what varies from row to row waits on disk."""

import tempfile
from array import array
from collections.abc import Iterator, Sequence
from typing import IO, Any, NamedTuple

from gym_core import jsonio
from gym_core.datasets.read import Row
from gym_core.results.columns import between, bounds_of, order_by, rearrange

HEALTHY, UNHEALTHY, UNOBSERVED = VERDICTS = ("healthy", "unhealthy", "unobserved")

_NAMED = 2**62
"""From here on, a number stands for an index that is no plain number, such as that of an unreadable line."""
_MOST_REMEMBERED = 1000


class Kind(NamedTuple):
    """What the checks of a task need of a row. A run has few kinds."""

    verdict: str
    environment: Any = None
    stage: Any = None
    shows_calls: bool = True
    """Whether it is known which calls the policy made."""
    had_success: bool = True


class Verdicts:
    def __init__(self) -> None:
        self._tasks, self._repeats, self._notes, self._kind_of = array("q"), array("q"), array("q"), array("I")
        self._kinds: dict[Kind, int] = {}
        self._names: dict[str, int] = {}
        self._spool: IO[bytes] | None = None
        self._remembered: dict[bytes, int] = {}

    def __len__(self) -> int:
        return len(self._tasks)

    def add(self, task: Any, repeat: Any, kind: Kind, notes: Row | None = None) -> None:
        """`notes` are the fields of its line from `findings` on, unless both lists are empty."""
        self._tasks.append(task if type(task) is int and -_NAMED < task < _NAMED else self._number(task))
        self._repeats.append(repeat if type(repeat) is int and -_NAMED < repeat < _NAMED else self._number(repeat))
        self._kind_of.append(self._kinds.setdefault(kind, len(self._kinds)))
        self._notes.append(self._spooled(jsonio.dump_line(notes)) if notes else -1)

    def by_task(self) -> Iterator[tuple[int | str, Sequence[int | str], tuple[Kind, ...], Sequence[int]]]:
        """Each task in order, and of its rows in order: the rollout indices, the kinds, and what `notes` takes."""
        tasks, kind_at, names = self._tasks, list(self._kinds).__getitem__, list(self._names)
        rearrange([tasks, self._repeats, self._kind_of, self._notes], order_by(tasks, self._repeats))
        for rows in between(bounds_of(tasks)):
            task, repeats = tasks[rows.start], self._repeats[rows]
            yield (
                task if task < _NAMED else names[task - _NAMED],
                repeats if repeats[-1] < _NAMED else [one if one < _NAMED else names[one - _NAMED] for one in repeats],
                tuple(map(kind_at, self._kind_of[rows])),
                self._notes[rows],
            )

    def notes(self, place: int) -> Row:
        if place < 0 or self._spool is None:
            return {"findings": [], "unobserved": []}
        self._spool.seek(place)
        return dict(jsonio.loads(self._spool.readline()))

    def close(self) -> None:
        if self._spool:
            self._spool.close()

    def _number(self, index: Any) -> int:
        return _NAMED + self._names.setdefault(str(index), len(self._names))

    def _spooled(self, line: bytes) -> int:
        if (place := self._remembered.get(line)) is None:
            self._spool = self._spool or tempfile.SpooledTemporaryFile(2**20)  # noqa: SIM115
            place = self._spool.seek(0, 2)
            self._spool.write(line)
            if len(self._remembered) < _MOST_REMEMBERED:
                self._remembered[line] = place
        return place
