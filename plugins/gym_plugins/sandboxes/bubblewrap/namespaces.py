"""A workspace under bubblewrap, in two layers.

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

from gym_core import Limits, Machine, Unavailable, Workspace
from gym_plugins.sandboxes.bubblewrap import kernel, view
from gym_plugins.sandboxes.bubblewrap.child import Child, base_environment
from gym_plugins.sandboxes.bubblewrap.meter import Meter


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
MB = 1 << 20

_WRITABLE = {"/scratch/work": view.WORK, "/scratch/tmp": "/tmp", "/scratch/shm": "/dev/shm"}
_DEVICES = ("null", "zero", "full", "random", "urandom", "tty")
# Process 2 reports, so that no command can take that number and leave the holder to be killed in its place.
_HOLD = "(printf . && exec cat); exit"
# The folder is entered after the full stop, because an earlier command may have locked it.
_LAUNCH = f'printf . && cd {view.WORK} && unset OLDPWD && exec "$@"'


@dataclass(frozen=True)
class BwrapSetup:
    """The programs and settings that all the workspaces of a run share."""

    bwrap: str
    nsenter: str
    view: view.View
    covered: Sequence[str]
    """Parts of the view that lie in /tmp, and so must be mounted again over the workspace's own."""
    seccomp: bytes


class Namespaces(Workspace):
    def __init__(self, setup: BwrapSetup, limits: Limits, holder: Child, pid: int, root: Root) -> None:
        self._setup, self._limits, self._holder, self._pid, self._root = setup, limits, holder, pid, root
        self._meter = Meter(root.path / "proc", root.path / "scratch", is_machine=isinstance(limits, Machine))
        self._children: list[Child] = []
        self._namespaces = ["--mount", "--pid"]
        self._starting = 0
        self._sampler: asyncio.Task[None] | None = None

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
        command += [word for folder in _WRITABLE for word in ("--perms", "0777", "--dir", folder)]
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

    async def spawn(self, command: Sequence[str], *, env: Mapping[str, str] | None = None) -> Child:
        variables = self._variables() | dict(env or {})
        if any("\0" in name + value for name, value in variables.items()):
            raise ValueError("An environment variable holds a null byte.")
        self.clock()
        words = [*self._confine(), "--remount-ro", "/dev"]
        words += [word for pair in variables.items() for word in ("--setenv", *pair)]
        settings = os.fsencode("".join(f"{word}\0" for word in words))
        self._starting += 1
        try:
            # Variables may be secrets, so they stay off the command line.
            with in_memory(self._setup.seccomp) as seccomp, in_memory(settings) as arguments:
                line = [*self._enter(), "/bwrap", "--unshare-user", "--disable-userns", "--unshare-ipc"]
                line += ["--unshare-uts", "--unshare-cgroup-try", "--hostname", "sandbox"]
                line += ["--die-with-parent", "--seccomp", str(seccomp), "--args", str(arguments)]
                line += ["/usr/bin/prlimit", "--core=0", f"--nproc={self._limits.processes + 1}"]  # 1 is bwrap's.
                child = await Child.start([*line, *self._launch(), *command], {}, pass_fds=[seccomp, arguments])
            self._children = [*(one for one in self._children if not one.closed), child]
            self.clock()
        finally:
            self._starting -= 1
        self._sampler = self._sampler or asyncio.create_task(self._keep_sampling())
        return child

    def _enter(self) -> list[str]:
        # Root's programs run as nobody, since the kernel does not limit the number of root's processes.
        user = [f"-S{NOBODY}", f"-G{NOBODY}"] if os.geteuid() == 0 else ["--user", "--preserve-credentials"]
        return [self._setup.nsenter, "--target", str(self._pid), *self._namespaces, *user]

    def _variables(self) -> dict[str, str]:
        return base_environment(view.WORK, view.PATH) | {"PYTHONPATH": view.PACKAGES}

    def _confine(self) -> list[str]:
        line = ["--unshare-pid", "--unshare-net", "--bind", view.ROOT, "/", "--proc", "/proc", "--dev", "/dev"]
        line += [word for folder, place in _WRITABLE.items() for word in ("--bind", folder, place)]
        for path in self._setup.covered:
            line += ["--ro-bind", f"{view.ROOT}{path}", path]
        return line

    def _launch(self) -> list[str]:
        """Return the rest of prlimit's arguments, up to the command."""
        return [f"--as={self._limits.memory_mb * MB}", "--nofile=256", "/bin/sh", "-c", _LAUNCH, "sh"]

    def clock(self) -> float:
        """Return the workspace's time. Each reading also enforces the limit on the memory of all its processes."""
        try:
            self._root.check()
            self._meter.sample(starting=self._starting > 0)
            if not self._starting and self._meter.exceeds(self._limits.memory_mb * MB):
                self.ran_out_of_memory = True
                for child in self._children:
                    child.kill()
        except OSError as error:
            raise Unavailable(f"The sandbox's workspace is gone: {error}") from None
        return self._meter.seconds

    async def _keep_sampling(self) -> None:
        """Enforce the memory limit on programs that keep running between deadlines."""
        with contextlib.suppress(Unavailable):  # The next use of the workspace raises it again.
            while True:
                await asyncio.sleep(0.1 if self._meter.busy else 0.5)
                if not all(child.closed for child in self._children):
                    self.clock()

    async def close(self) -> None:
        if self._sampler:
            self._sampler.cancel()
        self._root.close()
        await asyncio.gather(*(child.close() for child in (*self._children, self._holder)))


@contextlib.contextmanager
def in_memory(data: bytes) -> Iterator[int]:
    with os.fdopen(kernel.memory_file("bwrap"), "rb") as file:
        os.pwrite(file.fileno(), data, 0)
        yield file.fileno()
