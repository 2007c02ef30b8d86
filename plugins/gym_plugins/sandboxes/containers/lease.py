"""Which containers are a run's own, and which were left by a run that is gone."""

import contextlib
import fcntl
import hashlib
import platform
import uuid
from pathlib import Path

import platformdirs

from gym_core import GymError
from gym_plugins.sandboxes.containers.engine import Engine

_LABEL = "gym-core.run"


class Lease:
    """A file that a run keeps locked for as long as it is_running. Its containers are labelled with the file's name.

    Only a file that is there and not locked proves that a run is gone. So the containers of another user or machine
    that shares the engine are never touched.
    """

    def __init__(self, engine: Engine) -> None:
        key = hashlib.sha256(f"{platform.node()} {engine.facts.identity}".encode()).hexdigest()[:16]
        self.folder = platformdirs.user_state_path("gym-core") / "containers-v1" / key
        self._engine, self._path = engine, self.folder / f"{uuid.uuid4().hex}.lock"
        self.label = f"{_LABEL}={self._path.stem}"
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            self._file = self._path.with_suffix(".new").open("wb")
            fcntl.flock(self._file, fcntl.LOCK_EX)
            self._path.with_suffix(".new").rename(self._path)
        except OSError as error:
            raise GymError(f"cannot keep a lock in {self.folder} ({error}); XDG_STATE_HOME moves it") from None

    async def remove_leftovers(self) -> None:
        for path in set(self.folder.glob("*.lock")) - {self._path}:
            with contextlib.suppress(BlockingIOError, FileNotFoundError), path.open("r+b") as file:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                await self._clear(path)

    async def release(self) -> None:
        with self._file:
            await self._clear(self._path)

    async def _clear(self, path: Path) -> None:
        labelled = ("--all", "--quiet", "--filter", f"label={_LABEL}={path.stem}")
        containers = (await self._engine.ask("ps", *labelled)).split()
        with contextlib.suppress(GymError):  # One may be removing itself. The file stays, for the next run to see to.
            if containers:
                await self._engine.ask("rm", "--force", "--volumes", *containers)
            if snapshots := (await self._engine.ask("images", *labelled)).split():
                await self._engine.ask("rmi", "--no-prune", *snapshots)
            path.unlink(missing_ok=True)
