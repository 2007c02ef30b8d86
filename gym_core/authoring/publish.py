"""Checking that a plugin is ready for others to install, and building its wheel. Nothing is uploaded."""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import importlib_metadata

from gym_core.authoring.cases import read_cases, worst_and_best_reward
from gym_core.authoring.harness import Harness
from gym_core.errors import GymError
from gym_core.masking import scrub
from gym_core.plan.benchmarks import benchmark_of
from gym_core.registry.manifest import ENTRY_POINT_GROUP, WORKLOADS, Entry


def project_of(entry: Entry) -> Path:
    project = None if entry.plugin.built_in else entry.plugin.project()
    if project is None:
        raise GymError(
            f"Cannot publish {entry.label} from {entry.plugin.origin}: there is no pyproject.toml beside its package. "
            "Run this in the plugin's source, or make a project with gym env init."
        )
    return project


def readiness_problems(entry: Entry, keywords: Mapping[str, Any]) -> list[str]:
    problems = []
    for key in ("description", "license"):
        text = entry.get(key, "").strip().lower()
        if text in ("", "unknown") or text.startswith("todo"):
            problems.append(f"Give it a '{key}' in gym.yaml.")
    if entry.kind in WORKLOADS:
        selection = Harness(entry, keywords).selection
        cases = read_cases(selection)
        for kind, end in zip(("zero_reward", "full_reward"), worst_and_best_reward(selection), strict=True):
            if not any(case.kind == kind or end in case.expected_rewards for case in cases):
                problems.append(f"Add a verifier case that gets the reward {end:g}.")
    return problems


def build_wheel(entries: Sequence[Entry]) -> Path:
    """Build one plugin into its project's `dist`, unless the wheel would not work once installed."""
    project = project_of(entries[0])
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-P", "-m", "build", "--wheel", "--outdir", folder, str(project)]
        done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False)
        if done.returncode:
            raise GymError(f"The wheel did not build:\n{scrub(done.stdout.strip()[-2000:])}")
        (wheel,) = Path(folder).glob("*.whl")
        _check_wheel(wheel, entries)
        (project / "dist").mkdir(exist_ok=True)
        return Path(shutil.copy(wheel, project / "dist"))


def _check_wheel(wheel: Path, entries: Sequence[Entry]) -> None:
    plugin = entries[0].plugin
    (built,) = importlib_metadata.distributions(path=[str(wheel)])
    packages = [point.module.replace(".", "/") for point in built.entry_points.select(group=ENTRY_POINT_GROUP)]
    held = {str(file) for file in built.files or ()}
    if not packages:
        raise GymError(
            f"The wheel has no entry point. Add [project.entry-points.{ENTRY_POINT_GROUP}] to pyproject.toml."
        )
    if secret := next((name for name in held if Path(name).name in ("env.yaml", ".env")), None):
        raise GymError(f"The wheel holds {secret}, which may have secrets in it. Move that file out of the package.")
    if not (plugin.manifest and plugin.folder):
        return
    package = next((one for one in packages if f"{one}/{plugin.manifest.name}" in held), None)
    if package is None:
        raise GymError(f"No entry point of the wheel names a package that holds {plugin.manifest.name}.")
    beside = [path.relative_to(plugin.folder) for path in plugin.folder.rglob("*") if path.is_file()]
    own = [str(path) for path in beside if not any(part.startswith((".", "__pycache__")) for part in path.parts)]
    for file in [*(file for entry in entries for file in _files_of(entry)), *own]:
        if str(Path(package, file)) not in held:
            raise GymError(f"The wheel lacks {file}. Keep it inside the package, and out of .gitignore.")


def _files_of(entry: Entry) -> Iterator[str]:
    """Yield the files in the plugin's folder that an entry names."""
    data = entry.get("data")
    named = [entry.get("cases"), entry.get("prompt"), *(data.values() if isinstance(data, dict) else [data])]
    yield from (name for name in named if isinstance(name, str))
    if entry.get("source"):
        urls = [file.url for file in benchmark_of([entry]).files.values()]
        yield from (os.path.relpath(url, entry.plugin.folder) for url in urls if "://" not in url)
