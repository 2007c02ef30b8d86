"""Which tasks of a source a run takes, and under what field names."""

import logging
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any

from gym_core.errors import UsageError, did_you_mean

log = logging.getLogger(__name__)

_ID_FIELDS = ("task_id", "task_name", "instance_id", "problem_id", "id", "uuid", "name")
_REMEMBERED = 1000


class Picker:
    """Matches case-sensitive globs against whole ids. Exclusion wins."""

    def __init__(self, only: Sequence[str], exclude: Sequence[str]) -> None:
        self._only, self._exclude = only, exclude
        self._unused = {*only, *exclude}
        self._seen: list[str] = []
        self._has_picked = False

    def wants(self, *ids: str) -> bool:
        """`ids` are those of one task, the plainest first."""
        if len(self._seen) < _REMEMBERED:
            self._seen.append(ids[0])
        matched = {
            glob for glob in (*self._only, *self._exclude) for one in ids if glob == one or fnmatchcase(one, glob)
        }
        self._unused -= matched
        is_wanted = matched.isdisjoint(self._exclude) and bool(matched or not self._only)
        self._has_picked |= is_wanted
        return is_wanted

    def conclude(self) -> None:
        """After the last task. A glob that matched nothing is probably mistyped."""
        for glob in (one for one in (*self._only, *self._exclude) if one in self._unused and self._seen):
            hint = did_you_mean(glob, self._seen) or f" Ids here are like: {', '.join(self._seen[:3])}."
            if glob in self._only:
                raise UsageError(f"No task's id matches '{glob}' of --only-tasks.{hint}")
            log.warning("No task's id matches '%s' of --exclude-tasks.%s", glob, hint)
        if self._seen and not self._has_picked:
            raise UsageError("--exclude-tasks leaves no task to run.")


def own_id(row: Mapping[str, Any]) -> str | None:
    """The id that a row's author gave it."""
    typed = row.get("_ng_task_id")
    values = [typed.get("task_id") if isinstance(typed, dict) else None, *map(row.get, _ID_FIELDS)]
    return next((str(value) for value in values if type(value) in (str, int) and value != ""), None)


def renamed(row: Mapping[str, Any], columns: Mapping[str, str]) -> dict[str, Any]:
    """`columns` maps a field to the column that it is taken from. `answers.text.0` reaches inside one."""
    taken = {field: _value(row, column) for field, column in columns.items()}
    return {name: value for name, value in row.items() if name not in columns.values()} | taken


def _value(row: Mapping[str, Any], column: str) -> Any:
    value: Any = row
    for part in [column] if column in row else column.split("."):
        try:
            value = value[int(part) if isinstance(value, list) else part]
        except (LookupError, TypeError, ValueError):
            hint = did_you_mean(column, row) or f" It has: {', '.join(list(row)[:20])}."
            raise ValueError(f"the row has no column '{column}', which --columns names.{hint}") from None
    return value
