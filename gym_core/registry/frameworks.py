"""Environments that host another framework: where that framework is installed, and which tasks it offers there.

Such an entry names the framework's package under `framework`. Each `NAME/TASK` is then the entry with the option
`task`, and the option `python` is the interpreter that has the package. Finding them runs none of the framework's code.
"""

import contextlib
import json
import logging
import re
import sys
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import importlib_metadata

from gym_core import __version__
from gym_core.errors import GymError, describe
from gym_core.files import cache_folder, write_json
from gym_core.registry.discovery import load, site_packages
from gym_core.registry.manifest import Entry
from gym_core.roots import Roots, is_install

log = logging.getLogger(__name__)


class Install(NamedTuple):
    """A Python that has a framework's package."""

    python: Path
    packages: Path
    version: str


def task_entry(base: Entry, task: str, description: str | None = None) -> Entry:
    """Return the entry `NAME/TASK`. Only the framework knows for sure whether it has that task."""
    fields = {key: value for key, value in base.fields.items() if key not in ("flavors", "aliases", "cases")}
    fields["options"] = base.get("options") | {"task": task}
    fields["description"] = description or f"The task {task} of {package_of(base)}"
    return Entry(base.kind, f"{base.name}/{task}", base.plugin, fields, flavor_of=base)


def task_entries(base: Entry, roots: Roots) -> Iterator[Entry]:
    """Yield an entry for each task that the installed frameworks list."""
    found: dict[str, str] = {}
    for install in reversed(_supported(base, roots)):
        found |= _tasks_in(base, install)
    return (task_entry(base, task, description) for task, description in found.items())


def bind(entry: Entry, roots: Roots) -> None:
    """Give an entry the option `python` and the framework's version. Of several installs, one with the task wins."""
    if not (installs := _supported(entry, roots)):
        raise GymError(f"Cannot use {entry.label}. {why_missing(entry, roots)}")
    task = entry.get("options").get("task")
    listing = (one for one in installs if len(installs) > 1 and task in _tasks_in(entry, one))
    install = next(listing, installs[0])
    options = {"python": str(install.python)} | entry.get("options")
    entry.fields = {**entry.fields, "options": options, "version": install.version}


def why_missing(entry: Entry, roots: Roots) -> str | None:
    """Return what is wrong with an entry's framework, with the command that fixes it, or None if it can be used."""
    if _supported(entry, roots):
        return None
    package, wanted = package_of(entry), entry.get("framework")
    if other := next(_installs(package, roots), None):
        return (
            f"{other.python} has {package} {other.version}, which is not supported. "
            f'Run: {other.python} -m pip install "{wanted}"'
        )
    venv = f"{package}-venv"
    return (
        f"The package {package} is not installed here. If a venv has it, give --search-dir with that venv. Otherwise "
        f'run: python -m venv {venv} && {venv}/bin/pip install "{wanted}", and then give --search-dir {venv}.'
    )


def package_of(entry: Entry) -> str:
    return str(re.split(r"[^\w.-]", entry.get("framework"))[0])


def _supported(entry: Entry, roots: Roots) -> list[Install]:
    if not (installs := list(_installs(package_of(entry), roots))):
        return []
    from packaging.requirements import Requirement

    versions = Requirement(entry.get("framework")).specifier
    return [one for one in installs if versions.contains(one.version, prereleases=True)]


def _installs(package: str, roots: Roots) -> Iterator[Install]:
    """Yield the package's installs: those in the venvs that the user has named, and then that in this Python."""
    for root in roots.named:
        venv = root.parent.parent.parent if root.name == "site-packages" and is_install(root) else root
        if (venv / "bin/python").exists():
            for folder in sorted({Path(one).resolve() for one in site_packages(venv)}):
                for found in importlib_metadata.distributions(name=package, path=[str(folder)]):
                    yield Install(venv / "bin/python", folder, found.version)
    for found in importlib_metadata.distributions(name=package):
        yield Install(Path(sys.executable), Path(str(found.locate_file(""))), found.version)
        break


def _tasks_in(entry: Entry, install: Install) -> dict[str, str]:
    """Return the description of each task that an install lists. They are cached until its packages change."""
    if not (entry.get("listing") and entry.plugin.installed) or entry.plugin.venv:  # Listing runs no code from a root.
        return {}
    place = zlib.crc32(f"{entry.get('listing')} {install.packages}".encode(errors="replace"))
    file = cache_folder(None) / "plugins" / f"tasks-{place:08x}.json"
    state = f"{__version__} {entry.plugin.version} {install.packages.stat().st_mtime_ns}"
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
        return dict(json.loads(file.read_bytes())[state])
    try:
        tasks = dict(load(entry, "listing")(install.packages))
    except Exception as error:
        log.warning("The tasks of %s in %s cannot be listed: %s", package_of(entry), install.packages, describe(error))
        return {}
    with contextlib.suppress(OSError):  # The cache may be read-only.
        file.parent.mkdir(exist_ok=True)
        write_json(file, {state: tasks}, durably=False)
    return tasks
