"""The two health files, in NeMo Gym's form."""

import contextlib
import heapq
import json
from array import array
from collections import defaultdict
from typing import Any, BinaryIO, NamedTuple, Self

from gym_core import jsonio
from gym_core.datasets.read import Row
from gym_core.files import replacing
from gym_core.store.layout import RunFiles

_PLAIN_LINE = (
    b'{"_ng_task_index":%d,"_ng_rollout_index":%d,"rollout_id":"%d-%d",'
    b'"verdict":"healthy","findings":[],"unobserved":[]}\n'
)


class TaskEntry(NamedTuple):
    repeats: int
    healthy: int
    unhealthy: int
    unobserved: int
    flags: tuple[str, ...]


class HealthFiles:
    """They appear when its block ends well. With no `files`, it takes everything and writes nothing."""

    def __init__(self, files: RunFiles | None) -> None:
        self._files = files
        self._stack = contextlib.ExitStack()
        self._lines: BinaryIO | None = None
        self._entries: dict[TaskEntry, int] = {}
        self._numbered: defaultdict[int, array[int]] = defaultdict(lambda: array("q"))
        """Each task's index and then its place in `_entries`. Indices with as many digits sort as their texts do."""
        self._named: dict[str, int] = {}

    def __enter__(self) -> Self:
        if self._files:
            self._lines = self._stack.enter_context(replacing(self._files.verdicts))
        return self

    def __exit__(self, *raised: Any) -> None:
        self._stack.__exit__(*raised)
        if self._files and raised[0] is None:
            self._files.link_health()

    def add_row(self, task: int | str, repeat: int | str, verdict: str, notes: Row | None) -> None:
        if self._lines is None:
            return
        if notes is None and type(task) is type(repeat) is int:
            self._lines.write(_PLAIN_LINE % (task, repeat, task, repeat))
        else:
            line = {"_ng_task_index": task, "_ng_rollout_index": repeat, "rollout_id": f"{task}-{repeat}"}
            lists = notes or {"findings": [], "unobserved": []}
            self._lines.write(jsonio.dump_line({**line, "verdict": verdict, **lists}))

    def add_task(self, task: int | str, entry: TaskEntry) -> None:
        """Numbered tasks must come in order."""
        if self._files is None:
            return
        place = self._entries.setdefault(entry, len(self._entries))
        if isinstance(task, str):
            self._named[task] = place
        else:
            self._numbered[len(str(task))].extend((task, place))

    def write_summary(self, run: Row) -> None:
        """As `json.dump` with an indent would, but without holding the text of every task."""
        if self._files is None:
            return
        file = self._stack.enter_context(replacing(self._files.quality))
        file.write(b'{\n  "run": %s,\n  "tasks": {' % _indented(run, 1))
        texts = [_indented(entry._asdict(), 2) for entry in self._entries]
        by_digits = (zip(map(b"%d".__mod__, one[::2]), one[1::2], strict=True) for one in self._numbered.values())
        separator = b""
        for index, place in heapq.merge(*by_digits):
            file.write(b'%s\n    "%s": %s' % (separator, index, texts[place]))
            separator = b","
        for name, number in sorted(self._named.items()):
            file.write(b"%s\n    %s: %s" % (separator, jsonio.dumps(name), texts[number]))
            separator = b","
        file.write(b"\n  }\n}" if separator else b"}\n}")


def _indented(value: Any, depth: int) -> bytes:
    return json.dumps(value, indent=2).replace("\n", "\n" + "  " * depth).encode()
