"""A machine: a container that runs its image's ENTRYPOINT, and a second one for the commands that follow `protect`.

The second container has its own processes, limits and protected folders. It shares the first one's network, shared
memory and volumes. Under Podman it also has the very same root folder, and it starts together with the first, so that
no program can interfere while the engine mounts there. Docker cannot do that, so there the second container starts in
`protect`, from a snapshot of the first, and the folders in which services usually write are volumes.
"""

import contextlib
import dataclasses
import json
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from gym_core import GymError, Process, Unavailable, Workspace, waiting
from gym_plugins.sandboxes.containers.container import Container, ContainerSpec
from gym_plugins.sandboxes.containers.engine import Engine
from gym_plugins.sandboxes.containers.entrypoint import Entrypoint

log = logging.getLogger(__name__)

_PROTECTABLE = ("/tests", "/logs/verifier")
"""In the first container these and `/logs` are mount points, which no program can remove, move or replace."""
_SHARED_WITH_A_SNAPSHOT = ("/run", "/tmp", "/var")
_FOR_THE_FIRST_ONLY = frozenset(
    "--add-host --dns --dns-option --dns-search --expose --hostname --ip --ip6 --ipc --mac-address --net --network "  # noqa: SIM905
    "--network-alias --publish -p --shm-size".split()
)
"""Options of `run` that an engine refuses for a container that joins another's network and shared memory."""


class ContainerMachine(Workspace):
    def __init__(self, engine: Engine, spec: ContainerSpec, folder: Path, first: Container) -> None:
        self._engine, self._spec, self._folder = engine, spec, folder
        self._first = self._current = first
        self._second: Container | None = None
        self._user: str | None = None
        self._cleanup = contextlib.AsyncExitStack()
        self._cleanup.push_async_callback(first.close)

    @classmethod
    async def start(cls, engine: Engine, spec: ContainerSpec, folder: Path) -> Self:
        volumes, more = ["/logs", *_PROTECTABLE], []
        if not engine.facts.is_podman:
            volumes += _SHARED_WITH_A_SNAPSHOT
            if workdir := spec.image.workdir.rstrip("/"):
                volumes.append(workdir)
            more = ["--ipc", "shareable"]
        more += [word for path in dict.fromkeys(volumes) for word in ("--volume", path)]
        first = await Container.start(engine, _with_arguments(spec, [*more, *spec.arguments]), folder)
        self = cls(engine, spec, folder, first)
        try:
            if engine.facts.is_podman:
                await self._start_on_the_same_root()
            if spec.image.entrypoint:
                entrypoint = await Entrypoint.start(first, spec.image.entrypoint, spec.image.workdir)
                self._cleanup.push_async_callback(entrypoint.close)
                await entrypoint.wait_until_started(first.runs_sleep_infinity)
        except BaseException:
            await self.close()
            raise
        return self

    async def _start_on_the_same_root(self) -> None:
        engine, name = self._engine, self._first.name
        try:
            storage = json.loads(await engine.ask("container", "inspect", name))[0]["GraphDriver"]["Data"] or {}
            root = storage.get("MergedDir") or (await engine.ask("mount", name)).strip()
            variables = [f"--env={one}" for one in self._spec.image.env]
            spec = _with_arguments(self._spec, [*variables, *self._arguments_to_join(self._first)], root=root)
            self._second = await Container.start(engine, spec, self._folder)
            self._cleanup.push_async_callback(self._second.close)
        except (GymError, Unavailable) as error:
            log.warning("Tests will see a snapshot of a machine's files, not its services' later changes: %s", error)

    def _arguments_to_join(self, first: Container) -> list[str]:
        """Return the arguments of `run` for a second container."""
        arguments = ["--network", f"container:{first.name}", "--ipc", f"container:{first.name}"]
        arguments += ["--volumes-from", first.name, *(f"--mount=type=volume,dst={path}" for path in _PROTECTABLE)]
        if self._engine.facts.is_podman:  # Docker takes the name from the first.
            arguments += ["--hostname", "sandbox"]
        words = iter(self._spec.arguments)
        for word in words:
            if word in _FOR_THE_FIRST_ONLY:
                next(words, None)
            elif word.partition("=")[0] not in _FOR_THE_FIRST_ONLY:
                arguments.append(word)
        return arguments

    async def protect(self, paths: Sequence[str]) -> None:
        if others := [path for path in paths if path not in _PROTECTABLE]:
            raise GymError(f"A container can protect only {' and '.join(_PROTECTABLE)}, not {others[0]}.")
        if self._current is not self._first:
            raise GymError("A container's folders can be protected only once.")
        with waiting():
            if not self._second and await self._first.runs_programs():
                self._second = await self._take_snapshot()
            if self._second:
                self._current, self._second.neighbor = self._second, self._first
                self._second.become(self._user)
            else:
                await self._first.end_processes()
            await self._current.empty(*paths)

    async def _take_snapshot(self) -> Container:
        """Start a second container from a snapshot of the first.

        If that fails though it works for an untouched container, programs are the cause, and this raises `OSError`.
        """
        with contextlib.suppress(GymError, Unavailable):
            return await self._start_from_a_snapshot(self._first)
        try:
            return await self._start_from_a_snapshot(self._first, "--pause=false")  # Not every engine can pause.
        except (GymError, Unavailable) as error:
            cause = str(error)
        try:
            spec = _with_arguments(self._spec, ["--ipc", "shareable", *self._spec.arguments])
            untouched = await Container.start(self._engine, spec, self._folder)
            self._cleanup.push_async_callback(untouched.close)
            await self._start_from_a_snapshot(untouched, "--pause=false")
        except (GymError, Unavailable):
            raise Unavailable(f"Cannot start a second container for the tests: {cause}") from None
        raise OSError(f"No container starts from the machine's files: {cause}")

    async def _start_from_a_snapshot(self, first: Container, *options: str) -> Container:
        snapshot = (await self._engine.ask("commit", *options, first.name)).split()[-1]
        self._cleanup.push_async_callback(self._remove_image, snapshot)
        image = dataclasses.replace(self._spec.image, id=snapshot)
        spec = _with_arguments(self._spec, self._arguments_to_join(first), image=image)
        second = await Container.start(self._engine, spec, self._folder)
        self._cleanup.push_async_callback(second.close)
        return second

    async def _remove_image(self, image: str) -> None:
        with contextlib.suppress(GymError):  # It has the run's label, so the run's end tries again.
            await self._engine.ask("rmi", "--no-prune", image)

    async def spawn(self, command: Sequence[str], *, env: Mapping[str, str] | None = None) -> Process:
        return await self._current.spawn(command, env=env)

    def clock(self) -> float:
        return self._current.clock()

    def become(self, user: str | None) -> None:
        self._user = user
        self._current.become(user)

    async def put(self, folder: Path, path: str) -> None:
        await self._current.put(folder, path)

    async def end_processes(self) -> None:
        await self._current.end_processes()

    async def close(self) -> None:
        await self._cleanup.aclose()


def _with_arguments(spec: ContainerSpec, arguments: Sequence[str], **changes: Any) -> ContainerSpec:
    return dataclasses.replace(spec, arguments=arguments, **changes)
