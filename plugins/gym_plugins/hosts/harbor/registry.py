"""Harbor's `registry.json`: which commit of which repository holds each task of a dataset."""

import os
from pathlib import Path

import httpx
from packaging.version import InvalidVersion, Version
from pydantic import BaseModel, ConfigDict, TypeAdapter, ValidationError

from gym_core import GymError
from gym_plugins.hosts.harbor.git import check_url, is_local
from gym_plugins.hosts.harbor.toml import findings, suggestion

PREFIX = "harbor:"
DEFAULT = "https://raw.githubusercontent.com/laude-institute/harbor/main/registry.json"

_LARGEST = 256 << 20


class RegistryTask(BaseModel):
    name: str
    git_url: str | None = None
    git_commit_id: str | None = None
    path: str


class Release(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    name: str
    version: str
    tasks: list[RegistryTask]


def look_up(reference: str, registry: str | None) -> Release:
    """Return the release that `NAME` or `NAME@VERSION` refers to. Every task of it has a `git_url`."""
    registry = registry or os.environ.get("GYM_HARBOR_REGISTRY") or DEFAULT
    is_remote = registry.startswith(("http://", "https://"))
    check_url(registry)
    shown = registry.partition("?")[0]
    try:
        content = _download(registry) if is_remote else Path(registry).expanduser().read_bytes()
        releases = TypeAdapter(list[Release]).validate_json(content.removeprefix(b"\xef\xbb\xbf"))
    except (OSError, httpx.HTTPError, httpx.InvalidURL) as error:
        raise GymError(f"Cannot read the registry {shown}: {error}. --registry names another.") from None
    except ValidationError as error:
        raise GymError(f"{shown} is not a registry.json, which is a list of datasets: {findings(error)}.") from None
    name, _, version = reference.partition("@")
    if not (versions := {one.version: one for one in releases if one.name == name}):
        raise GymError(f"{shown} lists no dataset '{name}'.{suggestion(name, (one.name for one in releases))}")
    if not (release := versions.get(version or max(versions, key=_rank))):
        raise GymError(f"{shown} has no version '{version}' of {name}. It has: {', '.join(versions)}.")
    for task in release.tasks:
        if not task.git_url or (is_remote and is_local(task.git_url)):
            raise GymError(f"{shown} gives the task '{task.name}' no git_url, or one on this machine.")
    return release


def _download(url: str) -> bytes:
    content = bytearray()
    with httpx.stream("GET", url, follow_redirects=True, timeout=60) as response:
        if not response.is_success:
            raise OSError(f"HTTP {response.status_code}")
        for chunk in response.iter_bytes():
            content += chunk
            if len(content) > _LARGEST:
                raise OSError(f"it is larger than {_LARGEST >> 20} MB")
    return bytes(content)


def _rank(version: str) -> tuple[bool, list[Version], str]:
    """Return a key that orders versions as Harbor does: `head`, then the highest number, then the last name."""
    try:
        return False, [Version(version)], version
    except InvalidVersion:
        return version == "head", [], version
