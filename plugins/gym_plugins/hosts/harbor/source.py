"""The task source `harbor`, which turns a TARGET into rows."""

import errno
import os
from collections.abc import Callable
from pathlib import Path

from gym_core import GymError, TaskSet, TaskSource
from gym_plugins.hosts.harbor.config import AgentTable
from gym_plugins.hosts.harbor.dataset import NAME, SETTINGS, read_dataset, task_folders
from gym_plugins.hosts.harbor.pull import HOME, fetch, names_source
from gym_plugins.hosts.harbor.registry import PREFIX
from gym_plugins.hosts.harbor.task import SOLVE

_STEPS = 200
_SPARE_SECONDS = 600
_HIDDEN_PROCESSES = (
    "Its tests look for processes, which may be hidden or have other ids (in Docker or Podman, "
    "+environment_options.expose_tests=true shows them)"
)


def locate(target: str) -> Path | None:
    """Return the folder of a target, or None if it has no tasks. It is pulled if it is not here yet."""
    if target.startswith(PREFIX):
        return Path(os.path.abspath(fetch(target).folder))  # noqa: PTH100
    if not target:
        return None
    places = [Path(target).expanduser()]
    if NAME.fullmatch(target):
        places.append(HOME / target)
    for place in places:
        folder = Path(os.path.abspath(place))  # noqa: PTH100 - A link's own name is the task's.
        try:
            if names_source(folder):
                return fetch(str(folder)).folder
            if task_folders(folder) or (folder / SETTINGS).is_file():
                return folder
        except OSError as error:
            if error.errno != errno.ENAMETOOLONG:
                raise GymError(f"Cannot read {error.filename}: {error.strerror}.") from None
    return None


class Folders(TaskSource):
    def load(self, target: str, is_wanted: Callable[[str], bool]) -> TaskSet | None:
        if not (folder := locate(target)):
            return None
        dataset = read_dataset(folder, is_wanted)
        tasks = dataset.tasks
        working = max((one.seconds(one.config.agent.timeout_sec) for one in tasks), default=0)
        defaulted = [one for one in tasks if "timeout_sec" not in one.config.agent.model_fields_set]
        tool_seconds = max((one.seconds(one.config.agent.timeout_sec) for one in defaulted), default=0)
        testing = max((one.seconds(one.config.verifier.timeout_sec) for one in tasks), default=0)
        return TaskSet(
            name=f"harbor/{folder.name}",
            environment="harbor",
            rows={one.name: one.row() for one in tasks},
            unloadable=dataset.unloadable,
            unsolved={one.name for one in tasks if not one.folder.has(SOLVE)},
            doubts={
                one.name: _HIDDEN_PROCESSES for one in tasks if one.folder.has(SOLVE) and one.folder.looks_for_processes
            },
            machines={one.name: one.machines() for one in tasks},
            settings={
                "environment_options": {"folder": str(dataset.root)},
                "agent": "terminal",
                "max_steps": _STEPS,
                # Each task's own limits hold. The run's must come later.
                "max_episode_seconds": None,
                **({"max_tool_seconds": tool_seconds} if tool_seconds > AgentTable().timeout_sec else {}),
                "tool_timeout_seconds": working + _SPARE_SECONDS,
                "grader_timeout_seconds": 2 * testing + _SPARE_SECONDS,  # The tests may run twice.
            },
        )
