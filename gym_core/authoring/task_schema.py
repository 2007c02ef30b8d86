"""The JSON Schema of an environment's task fields, wherever its code runs."""

import json
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from gym_core.authoring.harness import lineup_of
from gym_core.errors import GymError
from gym_core.plan.environments import HOSTED
from gym_core.registry.manifest import Entry
from gym_core.roots import is_install

_PRINT = """
import importlib, json, sys, pydantic
sys.path.insert(0, sys.argv[1])
print(json.dumps(pydantic.TypeAdapter(importlib.import_module(sys.argv[2]).TaskData).json_schema()))
"""


def task_schema(entry: Entry, keywords: Mapping[str, Any]) -> dict[str, Any] | None:
    """A server of NeMo Gym's declares its fields in a `task_data.py`, which is read in its venv."""
    lineup = lineup_of(entry, {**keywords, "placement": "inline"})
    selection = lineup.selections[0]
    if fields := selection.environment.TaskData:
        return fields.model_json_schema()
    folder = (
        lineup.workloads[selection.name].config.model_dump().get("folder") if selection.placement == HOSTED else None
    )
    if not (isinstance(folder, Path) and (folder / "task_data.py").is_file()):
        return None
    module = ".".join([*folder.parts[-2:], "task_data"])
    command = [str(lineup.placed(selection).python()), "-P", "-c", _PRINT, str(_outside_installs(folder)), module]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        raise GymError(f"Cannot read {folder / 'task_data.py'}: {done.stderr.strip().splitlines()[-1]}")
    return dict(json.loads(done.stdout.splitlines()[-1]))


def _outside_installs(folder: Path) -> Path:
    """The server's root, unless that is another Python's site-packages, whose servers the venv has too."""
    root = folder.parents[1]
    return folder if is_install(root) else root
