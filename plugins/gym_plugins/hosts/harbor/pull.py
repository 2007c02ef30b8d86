"""`gym dataset pull`."""

import json
import logging
import os
import posixpath
import shutil
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from gym_core import GymError
from gym_plugins.hosts.harbor.contents import CONFIG, TEMPLATE
from gym_plugins.hosts.harbor.dataset import NAME, NAME_RULE, SETTINGS, read_settings, task_folders
from gym_plugins.hosts.harbor.folders import draft_folder
from gym_plugins.hosts.harbor.git import Blob, Commit, check_url, is_local
from gym_plugins.hosts.harbor.registry import PREFIX, RegistryTask, look_up

log = logging.getLogger(__name__)

HOME = Path("environments/harbor")
MANIFEST = "pulled.json"
FORMAT_VERSION = 1


@dataclass(frozen=True)
class Pulled:
    folder: Path
    manifest: dict[str, Any]
    is_new: bool


def pull(target: str, registry: str | None = None, name: str | None = None, overwrite: bool = False) -> dict[str, Any]:
    pulled = fetch(target, registry, name, overwrite)
    tasks = pulled.manifest["tasks"]
    commits = sorted({one["commit"] for one in tasks.values()})
    pinned = f"commit {commits[0]}" if len(commits) == 1 else f"{len(commits)} commits"
    state = (
        f"Pulled into {pulled.folder}" if pulled.is_new else f"{pulled.folder} is here already (--overwrite pulls anew)"
    )
    short = pulled.folder.name if pulled.folder.parent == HOME else pulled.folder
    message = (
        f"{state}: {len(tasks):,} task folder{'s' * (len(tasks) != 1)}, at {pinned}.\n\nNext:\n  gym eval run {short}"
    )
    return {"folder": str(pulled.folder), **pulled.manifest, "message": message}


def fetch(target: str, registry: str | None = None, name: str | None = None, overwrite: bool = False) -> Pulled:
    places = [Path(target), HOME / target] if NAME.fullmatch(target) else [Path(target)]
    if entry := next(filter(names_source, places), None):
        folder, source = entry, str(read_settings(entry).source)
        if name:
            raise GymError(f"{entry} names its own source, and is pulled in place. Drop --name.")
    else:
        source = _absolute(target, Path())
        folder = HOME / _checked(name or _name_of(source), "--name gives another.")
    earlier = _read_manifest(folder)
    if earlier and not overwrite:
        if earlier["source"] != source:
            advice = f"Run: gym dataset pull {folder} --overwrite" if entry else "Give another --name, or --overwrite."
            raise GymError(f"{folder} was pulled from {earlier['source']}. {advice}")
        return Pulled(folder, earlier, is_new=False)
    if not earlier and not entry and folder.exists():
        raise GymError(f"{folder} holds files that were not pulled. Move them, or give another --name.")
    log.info("Pulling %s", source)
    with draft_folder(folder.resolve()) as draft:
        manifest: dict[str, Any] = {"format_version": FORMAT_VERSION, "source": source, "is_entry": bool(entry)}
        if source.startswith(PREFIX):
            release = look_up(source.removeprefix(PREFIX), registry)
            manifest |= {"version": release.version, "tasks": _fetch_listed(release.tasks, draft)}
        else:
            manifest["tasks"] = _fetch_repository(_absolute(source, entry or Path()), draft)
        if entry:
            _keep_own_files(folder, draft, earlier)
        (draft / MANIFEST).unlink(missing_ok=True)
        (draft / MANIFEST).write_text(json.dumps(manifest, indent=2) + "\n")
    return Pulled(folder, manifest, is_new=True)


def names_source(folder: Path) -> bool:
    """Return True for a dataset whose tasks come from the source that its dataset.toml names."""
    if not (os.path.isfile(folder / SETTINGS) and read_settings(folder).source):  # noqa: PTH113 - It never raises.
        return False
    manifest = _read_manifest(folder)
    return bool(manifest.get("is_entry")) if manifest else not task_folders(folder)


def _absolute(source: str, start: Path) -> str:
    url, mark, rest = source.removeprefix("git+").partition("#")
    check_url(url)
    if source.startswith(PREFIX) or not is_local(url) or url.startswith("file:"):
        return url + mark + rest
    if not (path := start / Path(url).expanduser()).exists():
        raise GymError(f"There is no repository at '{url}'. Give a git URL, or harbor:NAME for a registry's dataset.")
    return f"{path.resolve()}{mark}{rest}"


def _name_of(source: str) -> str:
    if source.startswith(PREFIX):
        return source.removeprefix(PREFIX).replace("/", "-")
    url, _, rest = source.partition("#")
    inner = PurePosixPath(rest.partition(":")[2]).name
    if inner not in ("", "tasks"):
        return inner
    return url.removesuffix("/").removesuffix(".git").rstrip("/").replace(":", "/").rpartition("/")[2]


def _checked(name: str, advice: str = "") -> str:
    if not NAME.fullmatch(name) or name == MANIFEST:
        raise GymError(f"{name!r} cannot be a folder's name, which has {NAME_RULE}. {advice}".strip())
    return name


def _read_manifest(folder: Path) -> dict[str, Any] | None:
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        if manifest["format_version"] == FORMAT_VERSION and {"source", "tasks"} <= manifest.keys():
            return dict(manifest)
    except FileNotFoundError:
        return None
    except (OSError, ValueError, LookupError, TypeError):
        pass
    raise GymError(f"{folder / MANIFEST} is damaged, or from a newer gym-core. Remove {folder} and pull again.")


def _by_folder(files: Mapping[str, Blob], folders: set[str]) -> dict[str, dict[str, Blob]]:
    """Return the files in each of these folders, by their paths in it. The repository's top is `.`."""
    found: dict[str, dict[str, Blob]] = {folder: {} for folder in folders}
    for path, blob in files.items():
        parts = path.split("/")
        for depth in range(len(parts)):
            if (folder := "/".join(parts[:depth]) or ".") in found:
                found[folder]["/".join(parts[depth:])] = blob
    return found


def _fetch_listed(tasks: list[RegistryTask], draft: Path) -> dict[str, Any]:
    groups: dict[tuple[str, str | None], dict[str, str]] = defaultdict(dict)
    pins: dict[str, Any] = {}
    for task in tasks:
        if (name := _checked(task.name.replace("/", "-"))) in pins:
            raise GymError(f"The registry lists the task '{name}' twice.")
        pins[name] = None
        groups[str(task.git_url), task.git_commit_id][name] = posixpath.normpath(task.path)
    if not pins:
        raise GymError("The registry lists no tasks for this dataset.")
    for number, ((url, ref), paths) in enumerate(groups.items()):
        commit = Commit(url, ref, draft.with_name(f"git-{number}"))
        files = _by_folder(commit.files(), set(paths.values()))
        for name, path in paths.items():
            if CONFIG not in files[path]:
                raise GymError(f"The registry puts '{name}' at {path!r} in {url}, which has no {CONFIG} there.")
            pins[name] = {"git_url": url, "commit": commit.id, "path": path}
        commit.write({draft / name: files[path] for name, path in paths.items()})
    return pins


def _fetch_repository(source: str, draft: Path) -> dict[str, Any]:
    url, _, rest = source.partition("#")
    ref, _, top = rest.partition(":")
    commit = Commit(url, ref or None, draft.with_name("git"))
    top, files = posixpath.normpath(top.strip("/")), commit.files()
    marked = sorted({posixpath.dirname(path) or "." for path in files if posixpath.basename(path) == CONFIG})
    places = {posixpath.dirname(one) or "." for one in marked}
    parent = top if top in places else posixpath.normpath(f"{top}/tasks")
    inside = [one for one in marked if (posixpath.dirname(one) or ".") == parent]
    paths = {_name_of(source): top} if top in marked else {posixpath.basename(one): one for one in inside}
    paths = {_checked(name): path for name, path in paths.items() if not name.startswith(".")}
    if not paths:
        hint = f" Some are in: {url}#{ref}:{min(places)}" if places else ""
        raise GymError(f"{source} has no folders with a {CONFIG}.{hint}")
    found = _by_folder(files, {top, *paths.values()})
    if top in marked and TEMPLATE in found[top]:
        commit.write({draft: found[top]})
    else:
        own = {SETTINGS: found[top][SETTINGS]} if SETTINGS in found[top] and top not in marked else {}
        commit.write({draft: own} | {draft / name: found[path] for name, path in paths.items()})
    return {name: {"git_url": url, "commit": commit.id, "path": path} for name, path in paths.items()}


def _keep_own_files(folder: Path, draft: Path, earlier: Mapping[str, Any] | None) -> None:
    """Copy into the draft the dataset's own dataset.toml, and whatever else the pull does not bring."""
    (draft / SETTINGS).unlink(missing_ok=True)
    for own in folder.iterdir():
        if own.name not in (earlier or {}).get("tasks", ()) and not os.path.lexists(draft / own.name):
            if own.is_dir() and not own.is_symlink():
                shutil.copytree(own, draft / own.name, symlinks=True)
            else:
                shutil.copy2(own, draft / own.name, follow_symlinks=False)
