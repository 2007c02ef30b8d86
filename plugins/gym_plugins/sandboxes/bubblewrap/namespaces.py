"""The two layers of bubblewrap in which a machine's commands, or a fork server, run.

The outer one is a shell that only waits for its input to close. It holds the files, in a tmpfs of bounded size, and is
the first process of a PID namespace, so the kernel ends everything in the workspace when it goes: also after kill -9.
Each command enters it and starts a bubblewrap of its own, and so cannot see or signal another command.
"""

import asyncio
import contextlib
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from gym_core import Limits, Unavailable
from gym_plugins.sandboxes.bubblewrap import kernel, view
from gym_plugins.sandboxes.bubblewrap.child import Child
from gym_plugins.sandboxes.bubblewrap.meter import MB, Meter, MeteredWorkspace


class Root:
    """The root folder of a workspace's first process, held open from the start.

    A path through /proc/PID would lead to the host's own root once another process had that number, and whatever is
    listed in its `proc` gets killed.
    """

    def __init__(self, pid: int, pid_namespace: int) -> None:
        """Raises `OSError` unless the `proc` in that process's root lists this PID namespace, which is not ours."""
        self._descriptor: int | None = os.open(f"/proc/{pid}/root", os.O_PATH | os.O_DIRECTORY)
        self.path = Path(f"/proc/self/fd/{self._descriptor}")
        """After `close` this may be any folder, so `check` comes before each use."""
        try:
            listed = (self.path / "proc/1/ns/pid").stat().st_ino
            if listed != pid_namespace or listed == Path("/proc/self/ns/pid").stat().st_ino:
                raise OSError(f"process {pid} is not the workspace's")
        except OSError:
            self.close()
            raise

    def check(self) -> None:
        """Raises `OSError` once the workspace is gone."""
        if self._descriptor is None:
            raise OSError("it was closed")
        if not os.access("proc/1/root", os.F_OK, dir_fd=self._descriptor):
            raise OSError("its first process has ended")

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None


NOBODY = 65534

_DEVICES = ("null", "zero", "full", "random", "urandom", "tty")
# Process 2 reports, so that no command can take that number and leave the holder to be killed in its place.
_HOLD = "(printf . && exec cat); exit"


@dataclass(frozen=True)
class BwrapSetup:
    """The programs and settings that all the workspaces of a run share."""

    bwrap: str
    nsenter: str
    view: view.View
    seccomp: bytes


class Namespaces(MeteredWorkspace):
    """The outer layer. A subclass says what the inner one holds, with `_variables`, `_confine` and `_launch`."""

    def __init__(self, setup: BwrapSetup, limits: Limits, holder: Child, pid: int, root: Root) -> None:
        procs = [f"{root.path}/proc"]
        super().__init__(limits, Meter(lambda: procs, root.path / "scratch", is_machine=True))
        self._setup, self._holder, self._pid, self._root = setup, holder, pid, root
        self._namespaces = ["--mount", "--pid"]

    @classmethod
    async def create(
        cls,
        setup: BwrapSetup,
        limits: Limits,
        more: Sequence[str] = (),
        pass_fds: Sequence[int] = (),
        hold: str = _HOLD,
    ) -> Self:
        command = [setup.bwrap, "--unshare-pid", "--as-pid-1", "--cap-drop", "ALL", *setup.view.arguments]
        command += ["--ro-bind", setup.bwrap, "/bwrap", "--proc", "/proc"]
        # The inner bwrap must write to /proc/sys, and may mount a /proc only where an uncovered one is in sight.
        # Commands see neither: their root is the view.
        command += ["--bind", "/proc/sys", "/proc/sys", "--bind", "/proc", "/host-proc"]
        command += ["--dir", "/tmp", "--dir", "/dev", "--size", str(limits.disk_mb * MB), "--tmpfs", "/scratch"]
        command += ["--perms", "0777", "--dir", "/scratch/shm"]
        command += [word for name in _DEVICES for word in ("--dev-bind", f"/dev/{name}", f"/dev/{name}")]
        command += [*more, *setup.view.read_only()]
        with os.fdopen(kernel.memory_file("info"), "rb") as info:
            command += ["--info-fd", str(info.fileno()), "/bin/sh", "-c", hold]
            holder = await Child.start(command, {"PATH": view.PATH}, pass_fds=[info.fileno(), *pass_fds])
            try:
                facts = json.loads(os.pread(info.fileno(), 4096, 0))
                return cls(setup, limits, holder, facts["child-pid"], Root(facts["child-pid"], facts["pid-namespace"]))
            except OSError as error:
                await holder.close()
                raise Unavailable(f"The sandbox's workspace is gone: {error}") from None

    async def _start(
        self, command: Sequence[str], env: Mapping[str, str] | None, pass_fds: Sequence[int] = ()
    ) -> Child:
        variables = self._variables() | dict(env or {})
        if any("\0" in name + value for name, value in variables.items()):
            raise ValueError("An environment variable holds a null byte.")
        self.clock()
        words = [*self._confine(), "--remount-ro", "/dev"]
        words += [word for pair in variables.items() for word in ("--setenv", *pair)]
        settings = os.fsencode("".join(f"{word}\0" for word in words))
        # Variables may be secrets, so they stay off the command line.
        with self._starting_command(), in_memory(self._setup.seccomp) as seccomp, in_memory(settings) as arguments:
            line = [*self._enter(), "/bwrap", "--unshare-user", "--unshare-ipc"]
            line += ["--unshare-uts", "--unshare-cgroup-try", "--hostname", "sandbox"]
            line += ["--die-with-parent", "--seccomp", str(seccomp), "--args", str(arguments), *self._launch()]
            child = self._add(await Child.start([*line, *command], {}, pass_fds=[seccomp, arguments, *pass_fds]))
            self.clock()
        return child

    def _enter(self) -> list[str]:
        # Root's programs run as nobody, since the kernel does not limit the number of root's processes.
        user = [f"-S{NOBODY}", f"-G{NOBODY}"] if os.geteuid() == 0 else ["--user", "--preserve-credentials"]
        return [self._setup.nsenter, "--target", str(self._pid), *self._namespaces, *user]

    def _variables(self) -> dict[str, str]:
        raise NotImplementedError

    def _confine(self) -> list[str]:
        """Return the inner bwrap's arguments for mounts, capabilities and further namespaces."""
        raise NotImplementedError

    def _launch(self) -> list[str]:
        """Return the words that go before a command. They write a full stop once all is set up."""
        raise NotImplementedError

    def _check(self) -> None:
        self._root.check()

    async def close(self) -> None:
        self._root.close()
        await asyncio.gather(super().close(), self._holder.close())


@contextlib.contextmanager
def in_memory(data: bytes) -> Iterator[int]:
    with os.fdopen(kernel.memory_file("bwrap"), "rb") as file:
        os.pwrite(file.fileno(), data, 0)
        yield file.fileno()
