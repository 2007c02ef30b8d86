"""Reading a dataset, which is a folder of tasks, one task's folder, or a parameterized folder."""

import logging
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from gym_core import GymError, read_rows
from gym_plugins.hosts.harbor.contents import CONFIG, INSTRUCTION, ROWS, TEMPLATE, listing
from gym_plugins.hosts.harbor.task import HarborTask, Multipliers, TaskFolder, is_parameterized
from gym_plugins.hosts.harbor.toml import read_toml, suggestion, unknown_keys

log = logging.getLogger(__name__)

SETTINGS = "dataset.toml"
NAME = re.compile(r"\w[\w.@+-]{0,199}")
"""The names that are safe to give a folder."""
NAME_RULE = "letters, digits and . _ - + @, starting with a letter or a digit"


class GymTable(BaseModel):
    model_config = ConfigDict(extra="forbid")

    source: str | None = None
    defaults: Multipliers = Field(default_factory=Multipliers)
    tasks: dict[str, Multipliers] = Field(default_factory=dict)

    def scale(self, name: str) -> Multipliers:
        return self.defaults.model_copy(update=self.tasks.get(name, Multipliers()).model_dump(exclude_unset=True))


class DatasetFile(BaseModel):
    """A `dataset.toml`. Its tables other than `gym` are Harbor's."""

    gym: GymTable = Field(default_factory=GymTable)


def read_settings(folder: Path) -> GymTable:
    try:
        return read_toml(folder / SETTINGS, DatasetFile).gym if (folder / SETTINGS).exists() else GymTable()
    except GymError as error:
        raise GymError(f"In {folder}, {error}.") from None


def is_task(folder: Path) -> bool:
    """Return True if a folder has any file of a task, so that one that lacks the others is reported, not skipped."""
    return any((folder / name).exists() for name in (CONFIG, INSTRUCTION, TEMPLATE))


def task_folders(folder: Path) -> list[Path]:
    if is_task(folder):
        return [folder]
    for parent in (folder, folder / "tasks"):
        if found := [one for one in sorted(parent.glob("*")) if not one.name.startswith(".") and is_task(one)]:
            return found
    return []


@dataclass
class Dataset:
    root: Path
    """The folder that holds the tasks' folders, or the parameterized one."""
    tasks: list[HarborTask] = field(default_factory=list)
    unloadable: dict[str, str] = field(default_factory=dict)


def read_dataset(folder: Path, is_wanted: Callable[[str], bool]) -> Dataset:
    if is_parameterized(folder):
        dataset, rows, settings = Dataset(folder), _read_rows(folder), read_settings(folder)
        try:
            shared = TaskFolder.read(folder)
        except GymError as error:
            raise GymError(f"Cannot load {folder}: {str(error).rstrip('.')}.") from None
    else:
        if not (folders := task_folders(folder)):
            raise GymError(
                f"{folder} holds no task folders. Harbor's hub is not supported: fetch its packages with "
                "harbor download, and give the folder that holds them."
            )
        dataset, rows, shared = Dataset(folders[0].parent), dict.fromkeys(one.name for one in folders), None
        settings = read_settings(folder.parent if is_task(folder) else folder)
    if (shared or not is_task(folder)) and (unknown := settings.tasks.keys() - rows.keys()):
        name = min(unknown)
        raise GymError(f"{folder / SETTINGS} has settings for '{name}', which is no task.{suggestion(name, rows)}")
    for name in filter(is_wanted, rows):
        try:
            task = HarborTask(name, shared or _read_plain(dataset.root / name), rows[name], settings.scale(name))
            task.instruction()
            dataset.tasks.append(task)
        except GymError as error:
            dataset.unloadable[name] = str(error)
    for key, count in Counter(key for task in dataset.tasks for key, _ in unknown_keys(task.config)).items():
        log.warning("%s in %s is unknown and ignored, as in Harbor (tasks: %s).", key, CONFIG, count)
    return dataset


def _read_plain(folder: Path) -> TaskFolder:
    if is_parameterized(folder):
        raise GymError(f"it is a parameterized dataset. Run it by itself: gym eval run {folder}")
    return TaskFolder.read(folder)


def _read_rows(folder: Path) -> dict[str, Any]:
    listing(folder, ROWS)
    rows: dict[str, Any] = {}
    for number, row in enumerate(read_rows(folder / ROWS), 1):
        if not (type(row.get("id")) in (str, int) and NAME.fullmatch(name := str(row["id"]))):
            raise GymError(f"Row {number} of {folder / ROWS} needs an 'id' of {NAME_RULE}.")
        if rows.setdefault(name, row) is not row:
            raise GymError(f"Row {number} of {folder / ROWS} has the id '{name}' again. Give each row its own.")
    return rows
