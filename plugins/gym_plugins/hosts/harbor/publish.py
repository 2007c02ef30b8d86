"""`gym dataset publish --harbor`."""

import logging
import shutil
import subprocess
from pathlib import Path
from typing import Any

from gym_core import GymError
from gym_plugins.hosts.harbor.contents import CONFIG, INSTRUCTION
from gym_plugins.hosts.harbor.dataset import read_dataset
from gym_plugins.hosts.harbor.folders import draft_folder, refuse_existing
from gym_plugins.hosts.harbor.source import locate
from gym_plugins.hosts.harbor.task import HarborTask, Multipliers
from gym_plugins.hosts.harbor.toml import read_text

log = logging.getLogger(__name__)

_PARTS = ("environment", "tests", "solution", "README.md")
_MOST_SHOWN = 10
_LOAD = """
import sys
from pathlib import Path
from harbor.models.task.task import Task
for folder in sorted(Path(sys.argv[1]).iterdir()):
    try:
        Task(folder)
    except Exception as error:
        print(folder.name + ": " + " ".join(str(error).split())[:300])
"""


def publish(harbor: str, output: str) -> dict[str, Any]:
    refuse_existing(Path(output), "Give a new folder as --output.")
    if not (folder := locate(harbor)):
        raise GymError(f"There are no Harbor tasks at '{harbor}'.")
    dataset = read_dataset(folder, lambda name: True)
    _refuse([f"{name}: {reason}" for name, reason in dataset.unloadable.items()], "cannot be loaded")
    if not dataset.tasks:
        raise GymError(f"{harbor} holds no tasks.")
    if dataset.tasks[0].parameters and dataset.tasks[0].config.task:
        raise GymError(f"[task] in {folder / CONFIG} would give every task the same name. Remove it.")
    if scaled := sum(task.scale.model_dump() != Multipliers().model_dump() for task in dataset.tasks):
        log.warning("Harbor has no multipliers, so the tasks keep the limits in their %s (tasks: %s).", CONFIG, scaled)
    with draft_folder(Path(output)) as draft:
        for task in dataset.tasks:
            _write(task, draft / task.name)
        is_checked = _ask_harbor(draft)
    count = len(dataset.tasks)
    checked = "Harbor's loader accepts them" if is_checked else "harbor is not on the PATH, so it did not check them"
    message = f"Wrote {count:,} task folder{'s' * (count != 1)} to {output}; {checked}."
    return {"output": output, "tasks": count, "checked_by_harbor": is_checked, "message": message}


def _write(task: HarborTask, folder: Path) -> None:
    folder.mkdir(parents=True)
    for part in _PARTS:
        task.copy(part, folder)
    (folder / CONFIG).write_text(read_text(task.folder.path / CONFIG), encoding="utf-8")
    (folder / INSTRUCTION).write_text(task.folder.canary + task.instruction(), encoding="utf-8")


def _ask_harbor(folder: Path) -> bool:
    """Check the tasks with Harbor's loader, and return False if it is not installed.

    Harbor needs a newer Python than we do, so it is run by the one beside its program.
    """
    program = shutil.which("harbor")
    if not (program and (python := Path(program).resolve().with_name("python")).exists()):
        return False
    done = subprocess.run([python, "-I", "-c", _LOAD, folder], capture_output=True, text=True)
    if done.returncode:
        raise GymError(f"The loader of {program} did not run: {done.stderr.strip()[-300:]}")
    _refuse(done.stdout.splitlines(), "do not pass Harbor's loader")
    return True


def _refuse(faults: list[str], what: str) -> None:
    if faults:
        lines = "".join(f"\n  {one}" for one in faults[:_MOST_SHOWN])
        raise GymError(f"Nothing was written. Tasks that {what} ({len(faults):,}):{lines}")
