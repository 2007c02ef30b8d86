"""A workspace that is a container.

Its first process is a shell that reads orders from this one, and kills what it is told to. That takes no new process
and no file, so it works whatever programs have used up or replaced, and nothing in a PID namespace can signal its first
process. When its input closes, as after kill -9, it ends, and the engine removes the container.
"""

import asyncio
import contextlib
import itertools
import os
import tarfile
import tempfile
import time
import uuid
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import IO, Self

from gym_core import GymError, Process, Unavailable, Workspace, waiting
from gym_plugins.sandboxes.bubblewrap import Child, absolute_path, folder_entries
from gym_plugins.sandboxes.containers.command import WRAPPER, ExecClient, setup_line
from gym_plugins.sandboxes.containers.engine import Engine
from gym_plugins.sandboxes.containers.images import Image

_NOBODY = 65534
_ANSWER_SECONDS, _GRACE_SECONDS = 120, 30
_KILLED = 137
# `jobs` collects the orphans that have ended.
_HOLDER = """
[ $$ = 1 ] || { echo 'the container needs a PID namespace of its own, and no --init' >&2; exit 1; }
trap '' HUP INT QUIT TERM
[ -d "$1" ] || { mkdir -p "$1" && chmod 777 "$1"; } || exit
list_users() { users=:; [ ! -f /etc/passwd ] || while IFS=: read -r name _; do users=$users$name:; done </etc/passwd; }
list_users; first_users=$users
printf .
while read -r number verb target; do
  state=Z
  case $verb in
    kill) kill -9 "$target";;
    state) read -r _ _ state _ <"/proc/$target/stat";;
    others) kill -0 -1 && state=S;;
    sleeper) for one in /proc/[0-9]*/cmdline; do read -r line <"$one"; [ "$line" = sleepinfinity ] && state=S; done;;
    shell)
      [ "$(/bin/sh -c 'echo 1' </dev/null)" = 1 ] && state=S
      list_users
      case $users in *":$target:"*) ;; *) case $first_users in *":$target:"*) state=Z;; esac;; esac;;
  esac
  jobs >/dev/null
  [ -z "$number" ] || echo "$number $state"
done 2>/dev/null
"""
_NO_SHELL = "printf .; echo 'The /bin/sh of this machine no longer runs, or its user is gone.' >&2; exit 127"
# Whatever is in the way of the folder goes, but for the links that systems come with. A mount point is only emptied.
EMPTY_FOLDERS = """
set -f
for path; do
  at= IFS=/
  for name in ${path#/}; do
    at=$at/$name
    case $at in /bin|/sbin|/lib|/lib64|/var/run|/var/lock) continue;; esac
    if [ -L "$at" ] || [ ! -d "$at" ]; then rm -f "$at" && mkdir "$at" || exit; fi
  done
  rm -rf "$at"; mkdir -p "$at" && chmod 777 "$at" || exit
  set +f
  for left in "$at"/* "$at"/.[!.]* "$at"/..?*; do
    [ "$left" = /logs/verifier ] || { [ ! -e "$left" ] && [ ! -L "$left" ]; } || exit
  done
  set -f
done
"""


@dataclass(frozen=True, kw_only=True)
class ContainerSpec:
    """What one container is made of."""

    image: Image
    arguments: Sequence[str]
    """The arguments of the engine's `run`."""
    root: str | None = None
    """For Podman: a folder that is the container's root, in place of a copy of the image."""
    workdir: str
    variables: Mapping[str, str]
    prelude: str = ""
    """Shell commands that come before each program, each with its semicolon."""
    user: str | None
    """None gives commands that run at the same time a user each, so that none can signal or trace another."""


class Container(Workspace):
    neighbor: "Container | None" = None
    """A second container that shares this one's files or network. `end_processes` also ends its programs."""

    def __init__(self, engine: Engine, spec: ContainerSpec, folder: Path, name: str, holder: Child) -> None:
        self._engine, self._spec, self._folder, self.name, self._holder = engine, spec, folder, name, holder
        self._user = spec.user
        self._users: list[str] = []
        """The user of each command that is starting or running."""
        self._commands: set[Command] = set()
        self._orders, self._ordering = itertools.count(), asyncio.Lock()
        self._fault: str | None = None
        self._seconds, self._read_at, self._nudged_at, self._pauses = 0.0, time.monotonic(), time.monotonic(), 0

    @classmethod
    async def start(cls, engine: Engine, spec: ContainerSpec, folder: Path) -> Self:
        """Start a container.

        The engine's clients run in `folder`, since Podman's leave a file there when memory runs out.
        """
        name = f"gym-{uuid.uuid4().hex[:16]}"
        line = [*engine.line, "run", "--name", name, "--rm", "--interactive", "--pull", "never", "--init=false"]
        line += ["--no-healthcheck", "--log-driver", "none", "--stop-timeout", "0"]
        line += [*spec.arguments, "--user", "0", "--workdir", "/", "--entrypoint", "/bin/sh"]
        line += ["--rootfs", spec.root] if spec.root else [spec.image.id]
        try:
            holder = await Child.start([*line, "-c", _HOLDER, "sh", spec.workdir], os.environ, cwd=str(folder))
        except Unavailable:
            await _remove(engine, name)
            raise
        return cls(engine, spec, folder, name, holder)

    async def spawn(self, command: Sequence[str], *, env: Mapping[str, str] | None = None) -> Process:
        setup = setup_line(self._spec.workdir, {**self._spec.variables, **(env or {})}, self._spec.prelude)
        spare = (user for number in itertools.count() if (user := f"{_NOBODY - number}:{_NOBODY}") not in self._users)
        return await self._spawn_with_retries(command, self._user or next(spare), setup)

    async def _spawn_with_retries(self, command: Sequence[str], user: str, setup: bytes) -> Process:
        """Start a command. If earlier programs are why it cannot start, that must not pass for a broken sandbox."""
        for _ in range(2):  # A passing fault of the engine's must not cost the machine its services.
            with contextlib.suppress(Unavailable):
                return await self._spawn(command, user, setup)
        with self.overhead():
            await self.end_processes()  # They may have used up the processes or the memory.
            if await self._ask_holder(f"shell {''.join(user.partition(':')[0].split())}") == b"Z":
                return await Child.start(["/bin/sh", "-c", _NO_SHELL], {})
        return await self._spawn(command, user, setup)

    async def _spawn(self, command: Sequence[str], user: str, setup: bytes) -> "Command":
        line = [*self._engine.line, "exec", "--interactive", "--user", user, self.name, "/bin/sh", "-c", WRAPPER, "sh"]
        self._users.append(user)
        client = None
        try:
            with self.overhead():
                await self._ask_holder()  # Behind any order to kill everything.
                client = await ExecClient.start([*line, *command], os.environ, cwd=str(self._folder))
                if not (group := (await client.stdout.readline()).strip()).isdigit():
                    raise Unavailable("The sandbox could not start a program: its shell ended at once.")
        except BaseException:
            self._users.remove(user)
            if client:
                await client.close()
            raise
        client.stdin.write(setup)
        self._commands.add(started := Command(self, client, user, int(group)))
        return started

    async def _ask_holder(self, order: str = "") -> bytes:
        """Send an order to the first process and return its answer. Raises `Unavailable` if there is none."""
        async with self._ordering:
            self.clock()
            number, answer = b"%d " % next(self._orders), b""
            self._holder.stdin.write(number + order.encode() + b"\n")
            try:
                async with asyncio.timeout(_ANSWER_SECONDS):
                    while (answer := await self._holder.stdout.readline()) and not answer.startswith(number):
                        pass
            except (TimeoutError, ValueError):
                self.fail("its first process does not answer")
            self.clock()
            return answer.removeprefix(number).strip()

    async def is_running(self, command: "Command") -> bool:
        return await self._ask_holder(f"state {command.group}") != b"Z"

    async def runs_programs(self) -> bool:
        await self._ask_holder()  # It collects those that have ended.
        return await self._ask_holder("others") != b"Z"

    async def runs_sleep_infinity(self) -> bool:
        """Return True if some program is `sleep infinity`."""
        return await self._ask_holder("sleeper") != b"Z"

    async def end(self, command: "Command") -> None:
        """Kill a command's process group. A process that has left that group is killed when the last command ends."""
        self._commands.remove(command)
        self._users.remove(command.user)
        await self._ask_holder(f"kill -{command.group if self._users else 1}")

    def fail(self, cause: str) -> None:
        self._fault = self._fault or cause

    @contextlib.contextmanager
    def overhead(self) -> Iterator[None]:
        """Stop the clock for the block, since the engine's time is not the program's."""
        self._advance()
        self._pauses += 1
        try:
            yield
        finally:
            self._advance()
            self._pauses -= 1

    def _advance(self) -> None:
        now = time.monotonic()
        if not self._pauses:
            self._seconds += min(now - self._read_at, 1.0)  # After a longer gap, the run has been suspended.
        self._read_at = now

    def clock(self) -> float:
        holders = [self._holder, self.neighbor._holder] if self.neighbor else [self._holder]
        if any(holder.stdout.at_eof() or holder.stdin.is_closing() for holder in holders):
            self.fail("it has stopped")
        if self._fault:
            raise Unavailable(f"The {self._engine.name} container is broken: {self._fault}.")
        self._advance()
        if self._read_at > self._nudged_at + 0.5:
            self._nudged_at = self._read_at
            for holder in holders:
                holder.stdin.write(b"\n")  # So that it collects orphans.
        return self._seconds

    def become(self, user: str | None) -> None:
        self._user = "0" if user == "root" else user or self._spec.user  # A number needs no /etc/passwd.

    async def put(self, folder: Path, path: str) -> None:
        place = absolute_path(path, self._spec.workdir)
        if not place.name:
            raise GymError("A machine's whole root cannot be replaced.")
        with waiting(), contextlib.ExitStack() as stack:
            try:
                archive = stack.enter_context(tempfile.TemporaryFile(buffering=0))
                packed = await asyncio.to_thread(_pack, folder, archive)
            except OSError as error:  # Callers take that for a machine that programs have wrecked.
                raise Unavailable(f"Cannot pack {folder} in this machine's temporary folder: {error}") from None
            await self.empty(str(place))
            if packed:
                await self._engine.ask("cp", "-", f"{self.name}:{place}", stdin=archive)

    async def empty(self, *paths: str) -> None:
        """Make each absolute path an empty folder. Raises `OSError` if programs have made that impossible."""
        setup, places = setup_line("/", {"PATH": "/usr/bin:/bin:/usr/local/bin"}), " and ".join(paths)
        command = await self._spawn_with_retries(["/bin/sh", "-c", EMPTY_FOLDERS, "sh", *paths], "0", setup)
        try:
            async with asyncio.timeout(_ANSWER_SECONDS):
                complaint = (await command.stderr.read()).decode(errors="replace").strip()
                if await command.wait():
                    raise OSError(f"Cannot empty {places} in the container: {complaint[-500:]}")
        except TimeoutError:
            raise Unavailable(f"Cannot empty {places} in the container in {_ANSWER_SECONDS} s.") from None
        finally:
            await command.close()

    async def end_processes(self) -> None:
        await asyncio.gather(*(command.close() for command in list(self._commands)))
        await self._ask_holder("kill -1")
        # Until the killed processes are gone, they count towards the limit, and nothing else may be able to fork.
        for _ in range(_GRACE_SECONDS * 20):
            if not await self.runs_programs():
                break
            await asyncio.sleep(0.05)
        if self.neighbor:
            # Its programs can keep its first process from answering. That must not pass for a broken sandbox here.
            with contextlib.suppress(TimeoutError, Unavailable), waiting():
                async with asyncio.timeout(_GRACE_SECONDS):
                    await self.neighbor.end_processes()

    async def close(self) -> None:
        self.fail("it was closed")
        self._holder.stdin.close()
        try:
            await asyncio.gather(*(command.close() for command in list(self._commands)))
            with contextlib.suppress(TimeoutError), waiting():
                async with asyncio.timeout(_GRACE_SECONDS):
                    if await self._holder.wait() == 0:
                        return
            await _remove(self._engine, self.name)
        finally:
            await self._holder.close()


class Command:
    """A `Process` that runs in a container."""

    def __init__(self, container: Container, client: ExecClient, user: str, group: int) -> None:
        self.stdin, self.user, self.group = client.stdin, user, group
        self.stdout: asyncio.StreamReader = client.stdout
        self.stderr: asyncio.StreamReader = client.stderr
        self._container, self._client, self._closed = container, client, False
        client.stdout.held = client.stderr.held = True
        self._ending = asyncio.create_task(self._finish())

    async def _finish(self) -> int:
        container, stdout, stderr = self._container, self._client.stdout, self._client.stderr
        await stdout.ended.wait()
        await stderr.ended.wait()
        code = None if stdout.exit_code is None else stderr.exit_code
        with container.overhead(), contextlib.suppress(Unavailable):  # `clock` raises it again.
            await self._client.close()
            # With no word from the wrapper, either a program has killed it or the engine has lost it.
            if code is None and not self._closed and await container.is_running(self):
                container.fail(f"`exec` ended before its program. {stderr.last.decode(errors='replace')}".strip(". \n"))
            await container.end(self)
        stdout.release()
        stderr.release()
        return _KILLED if code is None else code

    async def wait(self) -> int:
        code = await asyncio.shield(self._ending)
        self._container.clock()
        return code

    async def close(self) -> None:
        self._closed = True
        await self._client.close()
        await asyncio.shield(self._ending)


async def _remove(engine: Engine, name: str) -> None:
    with contextlib.suppress(GymError):  # It may never have been made. The run's end tries again.
        await engine.ask("rm", "--force", "--volumes", name)


def _pack(folder: Path, archive: IO[bytes]) -> bool:
    """Write a folder to a tar archive, as root's files that every user can read. Return False if it is empty."""
    files = list(folder_entries(folder, PurePosixPath()))
    with tarfile.open(fileobj=archive, mode="w") as tar:
        for entry in files:
            tar.add(entry.source, str(entry.path), recursive=False, filter=_shared)
    archive.seek(0)
    return bool(files)


def _shared(member: tarfile.TarInfo) -> tarfile.TarInfo:
    member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
    member.mode = member.mode & 0o777 | (0o555 if member.mode & 0o100 else 0o444)
    return member
