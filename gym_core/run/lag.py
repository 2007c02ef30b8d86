"""Bounding how old a group is when a trainer gets it, by holding work back and never by dropping slow groups.

A trainer reads `groups_per_step` groups for each version of its weights. A group that starts at version v must
therefore be among the groups that are read before version v + max_lag + 1. So a group starts only while one of those
places is free, and a finished group waits if it would take a place that an older, unfinished one needs.
"""

import numbers
from collections import Counter, deque
from typing import Generic, TypeVar

from gym_core.errors import UsageError

Value = TypeVar("Value")


def whole_number(name: str, value: object, least: int) -> int:
    """Return an argument as an `int`, or raise `UsageError`. NumPy's integers are accepted too."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise UsageError(f"{name} should be a whole number, {least} or more, and not {value!r:.40}.")
    return int(value)


class LagWindow(Generic[Value]):
    """Decides when a group may start, and which finished group is handed over next."""

    def __init__(self, max_lag: int, groups_per_step: int, version: int = 0) -> None:
        max_lag, groups_per_step = (
            whole_number("max_lag", max_lag, 0),
            whole_number("groups_per_step", groups_per_step, 1),
        )
        self.max_lag, self.groups_per_step, self.version = max_lag, groups_per_step, version
        self.handed = 0
        self._step_end = groups_per_step
        """The number of groups that will have been handed over when the trainer announces its next version."""
        self._open: Counter[int] = Counter()
        """The groups that have started and are not handed over, by the version at their start."""
        self._finished: dict[int, deque[Value]] = {}

    @property
    def has_room(self) -> bool:
        return self._open.total() < self._places_for(self.version)

    @property
    def has_read_step(self) -> bool:
        """True if the trainer has all the groups of its current step."""
        return self.handed >= self._step_end

    def start(self) -> int:
        """Count a group as started, and return the version by which `finish` and `drop` know it."""
        self._open[self.version] += 1
        return self.version

    def finish(self, version: int, value: Value) -> None:
        self._finished.setdefault(version, deque()).append(value)

    def drop(self, version: int) -> None:
        """Free the place of an unfinished group that will not be handed over."""
        self._open[version] -= 1
        if not self._open[version]:
            del self._open[version]

    def next_version(self) -> int | None:
        """Return the version of the group that may be handed over now, or None if the trainer must wait."""
        older = 0
        for version in sorted(self._open):
            if version in self._finished:
                return version
            older += self._open[version]
            if older >= self._places_for(version):
                break
        return None

    def take(self, version: int) -> Value:
        """Hand over the first finished group of this version."""
        value = self._finished[version].popleft()
        if not self._finished[version]:
            del self._finished[version]
        self.drop(version)
        self.handed += 1
        return value

    def take_all(self) -> list[Value]:
        """Return the finished groups, oldest first, for when no other will finish."""
        return [value for version in sorted(self._finished) for value in self._finished.pop(version)]

    def advance(self, version: int) -> None:
        """Note the trainer's new version, and forget the groups that are now too old.

        There are such groups only if the trainer has read fewer than `groups_per_step` for a version.
        """
        steps, self.version = version - self.version, version
        self._step_end = min(self._step_end + steps * self.groups_per_step, self.handed + self.groups_per_step)
        for old in [one for one in self._open if one < version - self.max_lag]:
            del self._open[old]
            self._finished.pop(old, None)

    def add_place(self) -> None:
        """Make room for one group, for a trainer that has read all it was to read, and is waiting for another.

        It gets no more than that one, since it may announce its next version without reading any other.
        """
        self._step_end += 1 - self._places_for(self.version)

    def _places_for(self, version: int) -> int:
        """Return how many more groups the trainer will read before a group of this version is too old."""
        return self._step_end + (version + self.max_lag - self.version) * self.groups_per_step - self.handed
