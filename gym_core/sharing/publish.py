"""Publishing a plugin: checking that it is ready, building its wheel, and adding that to a folder with a catalogue."""

import base64
import contextlib
import copy
import hashlib
import json
import logging
import os
import re
import shutil
import tempfile
import tomllib
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import filelock
import importlib_metadata

from gym_core.authoring.audit import AUDITED_TASKS, audit
from gym_core.authoring.cases import read_cases, worst_and_best_reward
from gym_core.authoring.checks import ComponentResults, check_names
from gym_core.authoring.harness import Harness
from gym_core.authoring.lookup import pop_one_component
from gym_core.authoring.validate import why_no_tasks
from gym_core.errors import GymError, UsageError
from gym_core.files import nearest_folder, replacing, sha256_of, write_json
from gym_core.plan.benchmarks import benchmark_of
from gym_core.registry.catalog import Catalog, open_catalog
from gym_core.registry.manifest import ENTRY_POINT_GROUP, WORKLOADS, Entry
from gym_core.roots import as_list
from gym_core.sharing import installer, packages
from gym_core.sharing.index import CATALOG, canonical, check_not_half_a_url, is_url, wheels_in

log = logging.getLogger(__name__)


def component_to_publish(keywords: dict[str, Any]) -> tuple[Catalog, Entry]:
    """Return the component that `keywords` name, by its own name, its plugin's or its project's folder.

    A plugin that has only hooks or commands gets an entry of the kind `plugins`, which its project describes.
    """
    name = str(keywords.get("name", ""))
    folder = Path(name).resolve() if "/" in name.rstrip("/") or name.startswith(".") else None
    if folder and (folder / "pyproject.toml").is_file():
        keywords["search_dir"] = [folder, *as_list(keywords.get("search_dir"))]
    catalog = open_catalog(keywords)
    try:
        return catalog, pop_one_component(catalog, keywords, "env publish")
    except UsageError:
        own = [
            one
            for one in catalog.plugins
            if not one.built_in
            and (project := one.project())
            and (project == (folder or Path(name).resolve()) or one.name == name)
        ]
        if len(own) != 1:
            raise
    entries = [one for one in catalog.entries if one.plugin is own[0] and one.kind != "commands"]
    about = tomllib.loads(Path(own[0].project() or "", "pyproject.toml").read_text(encoding="utf-8-sig")).get(
        "project", {}
    )
    fields = {key: about[key] for key in ("description", "license") if isinstance(about.get(key), str)}
    return catalog, entries[0] if entries else Entry("plugins", canonical(about.get("name", name)), own[0], fields)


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
            problems.append(f"Give it a '{key}' in {'pyproject.toml' if entry.kind == 'plugins' else 'gym.yaml'}.")
    if entry.kind in WORKLOADS:
        selection = Harness(entry, keywords).selection
        cases = read_cases(selection)
        for kind, end in zip(("zero_reward", "full_reward"), worst_and_best_reward(selection), strict=True):
            if not any(case.kind == kind or end in case.expected_rewards for case in cases):
                problems.append(f"Add a verifier case that gets the reward {end:g}.")
    return problems


def statement_of(catalog: Catalog, tested: ComponentResults, keywords: Mapping[str, Any]) -> dict[str, Any]:
    """Return what the publisher says about a component: its description, its tasks, its needs and its checks."""
    entry = tested.entry
    stated = packages.description_of(catalog.lineage(entry) if entry.kind in WORKLOADS else [entry])
    results = [one for one in tested.results if one.name in check_names(entry)]
    failed, skipped = sum(bool(one.problems) for one in results), sum(bool(one.skipped) for one in results)
    stated["checks"] = {"passed": len(results) - failed - skipped, "failed": failed, "skipped": skipped}
    if entry.kind not in WORKLOADS:
        return stated
    try:
        harness = Harness(entry, keywords)
        stated["needs"] = list(dict.fromkeys([*harness.components.needs(harness.selection), *stated.get("needs", ())]))
        if not why_no_tasks(harness):
            stated["tasks"] = sum(1 for _ in harness.source().rows)
            report = audit(harness, AUDITED_TASKS)
            if report.attempts:
                stated["audit"] = report.counts()
    except GymError as error:
        log.warning("The audit of %s could not be made: %s", entry.label, error)
    return stated


def build_wheel(entries: Sequence[Entry], statements: Sequence[Mapping[str, Any]]) -> Path:
    """Build one plugin into its project's `dist`, unless the wheel would not work once installed."""
    project = project_of(entries[0])
    with tempfile.TemporaryDirectory() as folder:
        built = installer.build_wheel(project, Path(folder))
        _check_wheel(built, entries)
        (project / "dist").mkdir(exist_ok=True)
        statement = json.dumps({"format_version": packages.FORMAT_VERSION, "components": statements}, indent=2)
        _copy_with_statement(built, project / "dist" / built.name, statement.encode())
        return project / "dist" / built.name


def _copy_with_statement(wheel: Path, target: Path, statement: bytes) -> None:
    """Copy a wheel with the statement in its `.dist-info`, so that any package index passes that on."""
    digest = base64.urlsafe_b64encode(hashlib.sha256(statement).digest()).rstrip(b"=").decode()
    with zipfile.ZipFile(wheel) as old, replacing(target) as file, zipfile.ZipFile(file, "w") as new:
        for member in old.infolist():
            content = old.read(member)
            if re.fullmatch(r"[^/]+\.dist-info/RECORD", member.filename):
                added = copy.copy(member)  # It has the build's fixed date, so one source always gives the same bytes.
                added.filename = member.filename.replace("/RECORD", f"/{packages.STATEMENT}")
                new.writestr(added, statement)
                content = f"{added.filename},sha256={digest},{len(statement)}\n".encode() + content
            new.writestr(member, content)


def check_index_folder(given: str) -> Path:
    """Return the folder that `--index` names, if a wheel can be added to it. The folder need not exist yet."""
    check_not_half_a_url(given)
    folder = Path(given).expanduser()
    if "://" in given or (folder.exists() and not folder.is_dir()):
        raise UsageError("gym env publish --index takes a folder. For a package server, leave it out and use twine.")
    if not os.access(nearest_folder(folder), os.W_OK):
        raise UsageError(f"You may not write to {folder}.")
    _catalog_rows(folder)
    return folder


def add_to_index(wheel: Path, folder: Path) -> None:
    """Copy a wheel into a folder, and write the catalogue of all the wheels there. A published file never changes."""
    folder.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(folder / ".gym-catalog.lock", mode=0o666):
        rows, sha256 = _catalog_rows(folder), sha256_of(wheel)
        target = folder / wheel.name
        if target.exists() and sha256_of(target) != sha256:
            raise GymError(
                f"{folder} already has {wheel.name}, with other content. Raise the version in pyproject.toml."
            )
        with wheel.open("rb") as content, replacing(target) as file:
            shutil.copyfileobj(content, file)
        # An entry keeps its checksum, so a wheel that has been changed since is still refused.
        kept = {name: row for name, row in rows.items() if is_url(name) or (folder / name).is_file()}
        kept.pop(wheel.name, None)
        for path in wheels_in(folder):
            if (name := path.relative_to(folder).as_posix()) not in kept:
                try:
                    kept[name] = _catalog_row(path, name)
                except GymError as error:
                    log.warning("A wheel is left out of the catalogue: %s", error)
        write_json(
            folder / CATALOG,
            {"format_version": packages.FORMAT_VERSION, "packages": [kept[name] for name in sorted(kept)]},
        )


def _catalog_rows(folder: Path) -> dict[str, Any]:
    if not (catalog := folder / CATALOG).exists():
        return {}
    try:
        rows = packages.local_catalog_rows(catalog)
    except GymError as error:
        raise GymError(
            f"Cannot add to {folder}: {error} Without {CATALOG}, a new one is made from the wheels."
        ) from None
    return {row["file"]: row for row in rows if isinstance(row, dict) and isinstance(row.get("file"), str)}


def _catalog_row(path: Path, name: str) -> dict[str, Any]:
    with contextlib.closing(packages.Wheel(packages.named_package(path.name, name), path)) as wheel:
        package = wheel.described()
    return {
        "name": package.name,
        "version": package.version,
        "file": name,
        "sha256": sha256_of(path),
        "description": package.summary,
        "requires_python": wheel.metadata["Requires-Python"],
        "components": package.components,
    }


def _check_wheel(wheel: Path, entries: Sequence[Entry]) -> None:
    plugin = entries[0].plugin
    (built,) = importlib_metadata.distributions(path=[str(wheel)])
    folders = [point.module.replace(".", "/") for point in built.entry_points.select(group=ENTRY_POINT_GROUP)]
    held = {str(file) for file in built.files or ()}
    if not folders:
        raise GymError(
            f"The wheel has no entry point. Add [project.entry-points.{ENTRY_POINT_GROUP}] to pyproject.toml."
        )
    if secret := next((name for name in held if Path(name).name in ("env.yaml", ".env")), None):
        raise GymError(f"The wheel holds {secret}, which may have secrets in it. Move that file out of the package.")
    if not (plugin.manifest and plugin.folder):
        return
    package = next((one for one in folders if f"{one}/{plugin.manifest.name}" in held), None)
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
