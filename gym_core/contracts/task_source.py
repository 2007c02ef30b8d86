"""The contract of a task source: what turns the TARGET of `gym eval run` into tasks."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from gym_core.contracts.component import Component
from gym_core.contracts.sandbox import Machine


@dataclass(frozen=True, kw_only=True)
class TaskSet:
    """The tasks of one target. The keys of each mapping are task ids."""

    name: str
    """The run's folder under `results/`, such as `harbor/demo`."""
    environment: str
    rows: Mapping[str, Mapping[str, Any]]
    """Each task's row. It should not depend on where the target is, and should change when the task does."""
    unloadable: Mapping[str, str] = field(default_factory=dict)
    """The tasks that could not be loaded, each with the reason."""
    unsolved: Collection[str] = ()
    """The tasks that have no reference solution."""
    doubts: Mapping[str, str] = field(default_factory=dict)
    """The tasks that may be impossible in any sandbox, and why. One is scored only if its reference solution passes."""
    machines: Mapping[str, Collection[Machine]] = field(default_factory=dict)
    """The machines that each task will ask of the sandbox. The run checks them before it starts."""
    settings: Mapping[str, Any] = field(default_factory=dict)
    """Defaults for the run, such as `environment_options` and time limits. The user's own win."""


class TaskSource(Component):
    def load(self, target: str, is_wanted: Callable[[str], bool]) -> TaskSet | None:
        """Return a target's tasks, or None for a target of another kind. This may download them.

        Call `is_wanted` with every task's id, and load only the tasks for which it returns True. Raise `GymError` for a
        target that is of this kind and cannot be read at all.
        """
        raise NotImplementedError
