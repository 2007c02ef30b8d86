"""A workspace that is an Apptainer container.

Apptainer mounts the image and makes the namespaces. It cannot set limits without cgroups, which a job rarely has, or
keep commands apart. So inside.py starts each command, in namespaces inside the container's, and a meter watches them.
"""

import asyncio
import contextlib
import json
import os
import resource
import stat
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any, Self

from gym_core import GymError, Limits, Machine, Unavailable, waiting
from gym_plugins.sandboxes.apptainer.dockerfile import Copy, Image, Run
from gym_plugins.sandboxes.apptainer.runtime import Holder, Runtime, python_variables, start_inside
from gym_plugins.sandboxes.bubblewrap import (
    DEFAULT_WORKDIR,
    Child,
    Meter,
    MeteredWorkspace,
    Outbound,
    absolute_path,
    base_environment,
    folder_entries,
    privileged,
    seccomp_filter,
)
from gym_plugins.sandboxes.containers import EMPTY_FOLDERS, Entrypoint

_WORK = "/gym/work"
_PROTECTABLE = ("/tests", "/logs/verifier")
_FILES = {
    "/etc/hosts": b"127.0.0.1 localhost sandbox\n::1 localhost\n",
    "/etc/resolv.conf": b"",
    "/etc/apt/apt.conf.d/00-one-user": b'APT::Sandbox::User "root";\n',  # Or it fails to become the user _apt.
}
_ANSWER_SECONDS = 120


@dataclass(frozen=True)
class Network:
    """What a container can reach beyond its own loopback. By default that is nothing."""

    outbound: Outbound | None = None
    is_hosts: bool = False

    def files(self) -> dict[str, bytes]:
        if self.is_hosts:
            return {name: Path(name).read_bytes() for name in ("/etc/hosts", "/etc/resolv.conf") if Path(name).exists()}
        return self.outbound.files if self.outbound else {}


@dataclass
class _Group:
    """Commands that see each other's processes. All that they have started ends with the last of them."""

    holder: Child
    number: int
    """The id of the group's first process in the container."""
    commands: int = 0


class Container(MeteredWorkspace):
    """In a workspace each command is a group. A machine's commands share one, and get another after `protect`."""

    def __init__(self, holder: Holder, image: Image, limits: Limits) -> None:
        procs = [f"/proc/self/fd/{holder.proc}"]
        super().__init__(limits, Meter(lambda: procs, is_machine=isinstance(limits, Machine)))
        self.holder, self._image, self._seccomp = holder, image, seccomp_filter()
        self._groups: list[_Group] = []
        self._shared: _Group | None = None
        self._joining = asyncio.Lock()
        self._network: Child | None = None
        self._entrypoint: Entrypoint | None = None
        self._ended: list[asyncio.Task[None]] = []
        if isinstance(limits, Machine):
            self._workdir = str(absolute_path(limits.workdir or image.workdir or DEFAULT_WORKDIR))
            self._env, self._user = {**image.env, **limits.env}, image.user
        else:
            self._workdir, self._user = _WORK, "nobody"
            self._env = {**image.env, **base_environment(_WORK, image.env.get("PATH", os.defpath))}

    @classmethod
    async def start(cls, runtime: Runtime, image: Image, limits: Limits, network: Network) -> Self:
        """Start a container, and do the image's remaining steps. If its root is a folder, that keeps the changes."""
        host_paths = limits.host_paths if isinstance(limits, Machine) else ()
        is_build = image.root.is_dir()
        holder = await Holder.start(
            runtime, image.root, host_paths, host_network=network.is_hosts, keeps_changes=is_build
        )
        self = cls(holder, image, limits)
        try:
            files, paths = _FILES | network.files(), list(map(str, host_paths))
            await self._inside("prepare", host_paths=paths, files=files, low_ports=not network.is_hosts)
            if network.outbound:
                await self._connect(network.outbound)
            await self._finish_image()
            if not is_build:
                await self._seal()
        except BaseException:
            await self.close()
            raise
        return self

    async def _inside(self, step: str, **keywords: Any) -> str:
        """Do a step of inside.py in the container, and return what it reports."""
        self.clock()
        child = await start_inside(step, process=self.holder.shell, **keywords)
        try:
            return os.fsdecode(await child.stdout.read())
        finally:
            await child.close()

    async def _connect(self, outbound: Outbound) -> None:
        user, net = self.holder.namespace("user"), self.holder.namespace("net")
        self._network = await outbound.start(net, user)
        refused = [(int(one.network_address), int(one.netmask)) for one in outbound.refused]
        with Path(user).open("rb") as first, Path(net).open("rb") as second:
            entered = [first.fileno(), second.fileno()]
            steps = json.dumps([*(("enter", one) for one in entered), ("reject", refused)])
            line = [sys.executable, "-I", "-S", privileged.__file__, steps]
            await (await Child.start(line, python_variables(), pass_fds=entered)).close()

    async def _finish_image(self) -> None:
        for step in self._image.steps:
            try:
                await (self._copy(step.entries) if isinstance(step, Copy) else self._run_step(step))
            except OSError as error:
                raise GymError(f"Line {step.line} of the Dockerfile failed: {error}") from None

    async def _run_step(self, step: Run) -> None:
        process = await self._spawn(step.command, step.image.env, step.image.user, step.image.workdir or "/")
        try:
            process.stdin.close()
            *said, code = await asyncio.gather(_tail(process.stdout), _tail(process.stderr), process.wait())
        finally:
            await process.close()
        self.clock()
        if code:
            raise OSError(f"it ended with exit code {code}. {''.join(map(str, said))}".strip())

    async def _seal(self) -> None:
        if not isinstance(self._limits, Machine):
            await self._inside("seal_workspace", work=_WORK, disk_mb=self._limits.disk_mb)
            return
        folders, pinned = [self._workdir, "/tmp"], ["/logs", *_PROTECTABLE]
        await self._inside("seal_machine", folders=folders, pinned=pinned, disk_mb=self._limits.disk_mb)
        if self._image.entrypoint:
            self._entrypoint = await Entrypoint.start(self, self._image.entrypoint, self._image.workdir)
            await self._entrypoint.wait_until_started(self._runs_sleep_infinity)

    async def _runs_sleep_infinity(self) -> bool:
        self.clock()
        with contextlib.suppress(OSError):  # A process has just ended.
            return any(Path(one, "cmdline").read_bytes() == b"sleep\0infinity\0" for one in self._meter.processes)
        return False

    async def spawn(self, command: Sequence[str], *, env: Mapping[str, str] | None = None) -> Child:
        return await self._spawn(command, {**self._env, **(env or {})}, self._user, self._workdir)

    async def _spawn(self, command: Sequence[str], env: Mapping[str, str], user: str, workdir: str) -> Child:
        if any("\0" in name + value or "=" in name or not name for name, value in env.items()):
            raise ValueError("An environment variable holds a null byte, or has no valid name.")
        # On a machine, not the address space, of which Java, Go and Node reserve far more than they use.
        memory = resource.RLIMIT_DATA if isinstance(self._limits, Machine) else resource.RLIMIT_AS
        limits = {memory: self._limits.memory_mb << 20, resource.RLIMIT_CORE: 0, resource.RLIMIT_NOFILE: 1024}
        limits[resource.RLIMIT_NPROC] = self._limits.processes + 1  # One is inside.py.
        settings = {"user": user, "workdir": workdir, "env": dict(env), "limits": limits, "seccomp": self._seccomp}
        with self._starting_command(), contextlib.ExitStack() as stack, contextlib.ExitStack() as on_error:
            on_error.callback(self._leave, group := await self._join())
            self.clock()
            stack.callback(os.close, first := os.open(str(group.number), os.O_DIRECTORY, dir_fd=self.holder.proc))
            child = self._add(await start_inside("run", command, process=first, **settings))
            on_error.pop_all()
            child.after_exit(lambda: self._leave(group))
            self.clock()
        return child

    async def _join(self) -> _Group:
        """Return the group for a new command, which counts as one of its commands from now on."""
        async with self._joining:
            if not (group := self._shared) or group.holder.has_ended:
                holder = await start_inside("hold", process=self.holder.shell)
                self._groups.append(group := _Group(holder, 0))
                group.number = int(await holder.stdout.readline())
                self._shared = group if isinstance(self._limits, Machine) else None
            group.commands += 1
            return group

    def _leave(self, group: _Group) -> None:
        group.commands -= 1
        if not group.commands:
            self._end(group)

    def _end(self, group: _Group) -> None:
        if group is self._shared:
            self._shared = None
        if group in self._groups:
            self._groups.remove(group)
            self._ended = [*(task for task in self._ended if not task.done()), asyncio.create_task(_stop(group.holder))]

    def _check(self) -> None:
        self.holder.check()
        if self._network and self._network.has_ended:
            raise Unavailable("The sandbox's network is gone: slirp4netns has ended.")
        for child in self._children:
            _ = child.has_ended  # This ends what it has left running, which may hold its output open.

    def become(self, user: str | None) -> None:
        self._user = user or self._image.user

    async def put(self, folder: Path, path: str) -> None:
        place = absolute_path(path, self._workdir)
        if not place.name:
            raise GymError("A machine's whole root cannot be replaced.")
        with waiting():
            entries = await asyncio.to_thread(lambda: list(folder_entries(folder, place)))
            await self._empty(place)
            await self._copy([(one.source, one.path, one.mode) for one in entries])

    async def _empty(self, place: PurePosixPath) -> None:
        command, env = ["/bin/sh", "-c", EMPTY_FOLDERS, "sh", str(place)], {"PATH": "/usr/bin:/bin:/usr/local/bin"}
        process = await self._spawn(command, env, "root", "/")
        try:
            async with asyncio.timeout(_ANSWER_SECONDS):  # Its error is an OSError, since programs can cause the wait.
                complaint, code = await asyncio.gather(_tail(process.stderr), process.wait())
        finally:
            await process.close()
            self.clock()
        if code:
            raise OSError(f"Cannot empty {place} in the container: {complaint.strip()}")

    async def _copy(self, entries: Sequence[tuple[Path, PurePosixPath, int]]) -> None:
        def listed() -> list[tuple[str, str, int]]:
            return [
                (str(source.readlink() if stat.S_ISLNK(mode) else source.resolve()), str(path), mode)
                for source, path, mode in entries
            ]

        if entries and (refusal := await self._inside("copy", entries=await asyncio.to_thread(listed))):
            self.clock()
            raise OSError(f"Cannot write {refusal}")

    async def protect(self, paths: Sequence[str]) -> None:
        if others := [path for path in paths if path not in _PROTECTABLE]:
            raise GymError(f"A container can protect only {' and '.join(_PROTECTABLE)}, not {others[0]}.")
        async with self._joining:
            await self._inside("protect", paths=list(paths), disk_mb=self._limits.disk_mb)
            self._shared = None

    async def end_processes(self) -> None:
        await self._end_commands()
        self.clock()
        if any(not one.endswith("/1") for one in self._meter.processes):
            raise Unavailable("The sandbox's programs did not end when they were killed.")

    async def _end_commands(self) -> None:
        for group in list(self._groups):
            self._end(group)
        if self._ended:
            with waiting():
                await asyncio.wait(self._ended)
        await asyncio.gather(*(child.close() for child in self._children))

    async def close(self) -> None:
        if self._sampler:
            self._sampler.cancel()
        try:
            await self._end_commands()
        finally:
            others = [one for one in (self._entrypoint, self._network) if one]
            await asyncio.gather(super().close(), self.holder.close(), *(one.close() for one in others))


async def _stop(holder: Child) -> None:
    """End a group. Its holder ends only when all its processes have."""
    holder.stdin.close()
    try:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_ANSWER_SECONDS / 4):
                await holder.wait()
    finally:
        await holder.close()


async def _tail(stream: asyncio.StreamReader) -> str:
    kept = b""
    while chunk := await stream.read(1 << 16):
        kept = (kept + chunk)[-1000:]
    return kept.decode(errors="replace")
