"""The packages that a plugin runs on."""

import importlib.util
import json
import shutil
import subprocess
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import importlib_metadata
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from gym_core.authoring.harness import lineup_of
from gym_core.errors import GymError
from gym_core.masking import scrub
from gym_core.placement.launch import project_dependencies
from gym_core.registry.manifest import Entry


def packages(entry: Entry | None) -> dict[str, str | None]:
    """The version of each package that the entry's plugin needs, None for one that is missing. With no entry, all."""
    installed = {
        canonicalize_name(one.name): one for one in reversed(list(importlib_metadata.distributions())) if one.name
    }
    if entry is None:
        return {name: installed[name].version for name in sorted(installed)}
    found: dict[str, str | None] = {}
    pending, seen = list(_applicable(_requirements(entry), "")), set()
    while pending:
        requirement = pending.pop()
        name = canonicalize_name(requirement.name)
        distribution = installed.get(name)
        found[name] = distribution.version if distribution else None
        for extra in {"", *requirement.extras}:
            if distribution and (name, extra) not in seen:
                seen.add((name, extra))
                pending += _applicable(distribution.requires or (), extra)
    return dict(sorted(found.items()))


def venv_of(entry: Entry, keywords: Mapping[str, Any]) -> Path | None:
    """The interpreter of a component that has a venv of its own, which is built if need be."""
    may_have_one = entry.get("config") or (keywords.get("placement") or entry.get("placement")) == "venv"
    return next(iter(lineup_of(entry, keywords).prefetch().values()), None) if may_have_one else None


def packages_of(python: Path) -> dict[str, str | None]:
    """All that a venv holds."""
    folders = [str(folder) for folder in python.parent.parent.glob("lib/python*/site-packages")]
    found = {canonicalize_name(one.name): one.version for one in importlib_metadata.distributions(path=folders)}
    return dict(sorted(found.items()))


def latest_versions(python: Path | None = None) -> dict[str, str]:
    """The newest version of each outdated package, from the index that the user's installer is set up with."""
    target = str(python or sys.executable)
    if importlib.util.find_spec("pip"):
        command = [sys.executable, "-P", "-m", "pip", "--python", target, "list"]
    elif uv := shutil.which("uv"):
        command = [uv, "pip", "list", "--python", target]
    else:
        raise GymError("--outdated needs pip or uv. Install pip with: python -m ensurepip")
    done = subprocess.run([*command, "--outdated", "--format=json"], capture_output=True, text=True, check=False)
    if done.returncode:
        raise GymError(f"Cannot look up newer versions: {scrub(done.stderr.strip()[-500:])}")
    return {canonicalize_name(one["name"]): one["latest_version"] for one in json.loads(done.stdout)}


def _requirements(entry: Entry) -> list[str]:
    plugin = entry.plugin
    if plugin.installed:
        return ["gym-core", f"{plugin.origin}[{entry.get('extra', '')}]"]
    project = plugin.project()
    return ["gym-core", *(project_dependencies(project) if project else ())]


def _applicable(texts: Iterable[str], extra: str) -> list[Requirement]:
    try:
        return [one for one in map(Requirement, texts) if not one.marker or one.marker.evaluate({"extra": extra})]
    except InvalidRequirement as error:
        raise GymError(f"A dependency is malformed: {error}") from None
