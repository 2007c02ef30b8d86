"""Plays verifiers' episodes on the Python that has it: task sets with 0.4, and `load_environment` packages with 0.3.

verifiers has no way to add a runtime, nor to give each run of a seat its own endpoint. So this replaces a few of its
private functions, and the manifest allows only the versions that were checked.
"""

import difflib
import importlib
import importlib.metadata
import importlib.util
import os
import pkgutil
import random
import signal
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .episodes import EPISODE, Episode, RefusedError, Results, players_of
from .guard import Guard
from .legacy import Legacy
from .task_sets import TaskSet


class Worker:
    def __init__(
        self,
        task: str,
        args: dict[str, Any],
        runs: dict[str, int],
        size: int,
        container: str | None,
        variables: list[str],
        is_sandboxed: bool,
    ) -> None:
        module = task.rpartition("/")[2].partition("@")[0].replace("-", "_").lower()
        self._guard = guard = Guard(task, module, is_sandboxed)
        version = importlib.metadata.version("verifiers")
        self._listed: dict[str, tuple[list[Any], Iterator[Any]]] = {}
        self._api: TaskSet | Legacy
        on_termination = signal.getsignal(signal.SIGTERM)
        with guard.refusing():
            _check_package(task, module, version)
            random.seed(0)  # Each process must get the same tasks.
            if version.startswith("0.3"):
                self._api = Legacy(module, args, container, guard)
            else:
                self._api = TaskSet(task, module, args, size, container, variables, guard)
        signal.signal(signal.SIGTERM, on_termination)  # An environment of 0.3 takes it over.
        if unknown := runs.keys() - self._api.runs.keys():
            sys.exit(f"runs names '{min(unknown)}', but the policy's seats in {task} are: {', '.join(self._api.runs)}.")
        self._api.runs |= runs

    def describe(self) -> dict[str, Any]:
        players = [one for names in players_of(self._api.runs).values() for one in names]
        return {
            "players": players if len(players) > 1 else [],
            "roles": self._api.roles,
            "needs_sandboxes": isinstance(self._api, TaskSet),
            "package": self._api.package,
        }

    def rows(self, split: str, start: int, stop: int) -> list[dict[str, Any]]:
        with self._guard.refusing():
            subset = self._api.subset_for(split)
            tasks = self._first(subset, stop)[start:stop]
            rows = [self._api.row(one) | {"position": place} for place, one in enumerate(tasks, start)]
        return [
            {name: one for name, one in (row | {"subset": subset}).items() if one not in (None, "")} for row in rows
        ]

    def _first(self, subset: str, count: int) -> list[Any]:
        """Return a subset's tasks, of which at least this many have been read if there are so many."""
        if subset not in self._listed:
            random.seed(0)
            self._listed[subset] = [], iter(self._api.tasks(subset))
        tasks, rest = self._listed[subset]
        while len(tasks) < count:
            random.seed(f"{subset} {len(tasks)}")
            if (task := next(rest, None)) is None:
                break
            tasks.append(task)
        return tasks

    async def start(self, socket: str | None) -> None:
        with self._guard.refusing():
            await self._api.start(socket)

    async def play(
        self, row: dict[str, Any], repeat: int, urls: dict[str, str], key: str, socket: str | None
    ) -> Results:
        with self._guard.refusing():
            place = row["position"]
            found = self._first(row["subset"] or "", place + 1)[place : place + 1] if type(place) is int else []
            if not found or self._api.row(found[0])["digest"] != row["digest"]:
                raise RefusedError(
                    f"{self._guard.name} has no task like the one at position {place}. It plays only rows that it has "
                    "made itself, with the same options, and it must make the same rows each time."
                )
            await self._api.start(socket)  # This process may have replaced the one that the run started.
            episode = Episode({name: f"{url}/v1" for name, url in urls.items()}, key, f"{row['digest']} {repeat}")
            EPISODE.set(episode)
            os.environ[episode.key_variable] = key
            self._guard.open_episodes += 1
            try:
                return await self._api.play(found[0], episode)
            finally:
                self._guard.open_episodes -= 1
                del os.environ[episode.key_variable]

    async def close(self) -> None:
        await self._api.close()


def _check_package(task: str, module: str, version: str) -> None:
    """Refuse a package that is missing, or is written for the other API."""
    is_legacy = version.startswith("0.3")
    if not is_legacy and module.isidentifier() and importlib.util.find_spec(f"verifiers.v1.tasksets.{module}"):
        return
    if not (module.isidentifier() and (spec := importlib.util.find_spec(module))):
        near = difflib.get_close_matches(module, [one.name for one in pkgutil.iter_modules()], 1, 0.75)
        hint = f" Did you mean verifiers/{near[0].replace('_', '-')}?" if near else ""
        raise RefusedError(
            f"{sys.executable} has no package '{task}'.{hint} Install it there, or give its folder with "
            "+environment_options.path=FOLDER."
        )
    origin = Path(spec.origin or "")
    has_loader = origin.is_file() and "load_environment" in origin.read_text(errors="replace")
    if is_legacy and not hasattr(importlib.import_module(module), "load_environment"):
        raise RefusedError(
            f"{task} has no load_environment. A task set needs a venv with verifiers==0.4.0, not {version}."
        )
    if not is_legacy and has_loader:
        from verifiers.v1.utils.loaders import taskset_class

        try:
            taskset_class(task)
        except (ImportError, AttributeError, TypeError) as error:
            raise RefusedError(
                f"{task} is a load_environment package, which needs a venv with verifiers==0.3.1, not {version}."
            ) from error
