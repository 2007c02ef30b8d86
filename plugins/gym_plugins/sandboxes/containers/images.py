"""Images: each is pulled or built once, and a build is found again by the content of its folder."""

import asyncio
import hashlib
import json
import logging
import os
import re
import stat
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from gym_core import GymError
from gym_plugins.sandboxes.bubblewrap import folder_entries
from gym_plugins.sandboxes.containers.engine import Engine

log = logging.getLogger(__name__)

REFERENCE = r"^[A-Za-z0-9][\w.-]*(:\d+)?(/[\w.-]+)*(:\w[\w.-]*)?(@\w+:[0-9a-f]+)?$"
_BUILT = "localhost/gym-core"


@dataclass(frozen=True)
class Image:
    id: str
    user: str
    workdir: str
    env: Sequence[str]
    entrypoint: Sequence[str]


class Images:
    """The images of one run. One that could not be pulled or built is not tried again."""

    def __init__(self, engine: Engine, build_arguments: Sequence[str]) -> None:
        self._engine, self._build_arguments = engine, build_arguments
        self._jobs: dict[str | Path, asyncio.Task[Image]] = {}
        self._locks: dict[str, asyncio.Lock] = {}

    async def get(self, source: str | Path, seconds: float) -> Image:
        """Return the image for `source`, which is an image's name or a folder with a Dockerfile."""
        if source not in self._jobs:
            self._jobs[source] = asyncio.create_task(self._obtain(source, seconds))
        return await asyncio.shield(self._jobs[source])

    async def close(self) -> None:
        for job in self._jobs.values():
            job.cancel()
        await asyncio.gather(*self._jobs.values(), return_exceptions=True)

    async def _obtain(self, source: str | Path, seconds: float) -> Image:
        if isinstance(source, Path):
            name = f"{_BUILT}:{await asyncio.to_thread(folder_digest, source, self._build_arguments)}"
            command = ["build", "--force-rm", "--tag", name, "--file", str(source / "Dockerfile")]
            command += [*self._build_arguments, str(source)]
        else:
            name, command = source, ["pull", _qualified(source)]
        async with self._locks.setdefault(name, asyncio.Lock()):  # Two folders may hold the same.
            try:
                return await self._inspect(name)
            except GymError:
                log.info("%s %s: %s", self._engine.name, command[0], source)
            try:
                await self._engine.run_long(*command, seconds=seconds)
                return await self._inspect(name)
            except GymError as error:
                raise GymError(f"There is no image for {source}: {error}") from None

    async def _inspect(self, name: str) -> Image:
        facts = json.loads(await self._engine.ask("image", "inspect", name))[0]
        config = facts.get("Config") or {}
        user, workdir = config.get("User") or "0", config.get("WorkingDir") or ""
        entrypoint = words if any(words := config.get("Entrypoint") or ()) else ()  # `[""]` clears a base's.
        return Image(facts["Id"], user, workdir, config.get("Env") or (), entrypoint)


def _qualified(name: str) -> str:
    """Add Docker Hub to a name that has no registry. Docker assumes it, but Podman only if it is configured to."""
    return name if re.match(r"(localhost|[^/]*[.:][^/]*)/", name) else f"docker.io/{name}"


def folder_digest(context: Path, arguments: Sequence[str]) -> str:
    """Return a name for a build, from the content of its folder and its arguments."""
    parts: list[object] = [list(arguments)]
    for entry in folder_entries(context, PurePosixPath("/")):
        content = os.fspath(entry.source.readlink()) if stat.S_ISLNK(entry.mode) else ""
        if stat.S_ISREG(entry.mode):
            with entry.source.open("rb") as file:
                content = hashlib.file_digest(file, "sha256").hexdigest()
        parts.append([str(entry.path), entry.mode, content])
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]
