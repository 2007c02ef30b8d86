"""A whole machine under bubblewrap: its commands, its users, and the folders that are copied in or protected."""

import asyncio
import contextlib
import errno
import json
import os
import stat
import sys
import uuid
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Self

from gym_core import GymError, Machine, Unavailable
from gym_plugins.sandboxes.bubblewrap import kernel, view
from gym_plugins.sandboxes.bubblewrap.child import Child
from gym_plugins.sandboxes.bubblewrap.folders import Tree, absolute_path, folder_entries, outermost
from gym_plugins.sandboxes.bubblewrap.layout import EMPTY, FOLDERS, ROOT, Layout
from gym_plugins.sandboxes.bubblewrap.meter import MB
from gym_plugins.sandboxes.bubblewrap.namespaces import NOBODY, BwrapSetup, Namespaces, in_memory
from gym_plugins.sandboxes.bubblewrap.network import Outbound

_SPARE = "/spare"
"""A second disk. A command sees only the folders of it that are mounted for that command."""
_PRIVILEGED = Path(__file__).with_name("privileged.py")
# The machine's first process, which no command can kill. For each line that it reads, it kills all other processes at
# once, which reaches even one that keeps forking. It is bash, because that reaps orphans while it reads.
# The subshell takes the number 2, which the meter leaves out.
_HOLD = """exec bash -c 'trap "" INT; (printf .); while read -r line; do kill -9 -1 2>&-; echo "$line"; done'"""
_ALLOW_LOW_PORTS = "echo 0 2>/dev/null > /proc/sys/net/ipv4/ip_unprivileged_port_start"  # As in a container.
_USERS = {"root": 0, "nobody": NOBODY}


class BubblewrapMachine(Namespaces):
    """A machine whose commands share a network. Its users are one to the kernel, so all have the same files."""

    _layout: Layout
    _spares: dict[PurePosixPath, str]
    """Folders that new commands mount from the second disk, and the name of the root there in which each lies."""
    _protected: set[PurePosixPath]
    _copying: list[asyncio.Task[None]]
    _ending: asyncio.Lock
    _user = 0
    _network: Child | None = None
    _has_leftovers = False
    """Programs from before `protect` may be running. Later commands then run in the outer PID namespace, from which
    they see those programs and are not seen by them."""
    _outer_commands: list[Child]
    """The commands in the outer PID namespace."""

    @classmethod
    async def build(cls, setup: BwrapSetup, machine: Machine, layout: Layout, outbound: Outbound | None) -> Self:
        arguments = [*layout.outer, "--dir", ROOT, "--dir", "/scratch/trash", "--dir", "/host", "--dir", EMPTY]
        arguments += ["--size", str(machine.disk_mb * MB), "--tmpfs", _SPARE, "--dir", f"{_SPARE}/trash"]
        if not layout.host_network:
            arguments.append("--unshare-net")
        # For the first process only. Root's needs to kill nobody's programs, and a user's to allow low ports.
        arguments += ["--cap-add", "CAP_KILL" if os.geteuid() == 0 else "CAP_NET_ADMIN"]
        with contextlib.ExitStack() as stack:
            descriptors = []
            for place, source in layout.staged.items():
                if os.geteuid() == 0 and source.is_file() and _is_private(source):  # Programs run as nobody.
                    descriptors.append(stack.enter_context(source.open("rb")).fileno())
                    arguments += ["--perms", "0555", "--file", str(descriptors[-1]), place]
                else:
                    arguments += ["--ro-bind", str(source), place]
            if outbound:
                for place, content in outbound.files.items():
                    descriptors.append(stack.enter_context(in_memory(content)))
                    arguments += ["--perms", "0444", "--ro-bind-data", str(descriptors[-1]), f"{view.ROOT}{place}"]
            hold = _HOLD if layout.host_network else f"{_ALLOW_LOW_PORTS}; {_HOLD}"
            self = await cls.create(setup, machine, arguments, descriptors, hold)
        self._layout, self._spares, self._protected, self._copying, self._outer_commands = layout, {}, set(), [], []
        self._ending = asyncio.Lock()
        self._meter.disks.append(self._root.path / _SPARE[1:])
        if not layout.host_network:
            self._namespaces.append("--net")
        try:
            await self._in_thread(self._populate)
            await self._connect_to_host(outbound)
        except BaseException:
            await self.close()
            raise
        return self

    async def _connect_to_host(self, outbound: Outbound | None) -> None:
        """Make the host's folders safe to show, and connect the network. No command has run yet."""
        steps: list[Sequence[object]] = []
        if folders := [place for place, source in self._layout.staged.items() if source.is_dir()]:
            mounts = (self._root.path / "proc/1/mountinfo").read_bytes()
            steps += [("show_folder", place, EMPTY, f" {place}/".encode() in mounts) for place in folders]
        if outbound:
            user = self._namespace("user") if os.geteuid() != 0 else None
            self._network = await outbound.start(self._namespace("net"), user)
            steps.append(("reject", [(int(one.network_address), int(one.netmask)) for one in outbound.refused]))
        if steps:
            await self._privileged(["mnt", "net"] if outbound else ["mnt"], steps)

    def _namespace(self, name: str) -> str:
        """Return a path by which our child processes can open one of the outer bwrap's namespaces."""
        self.clock()
        return f"/proc/{os.getpid()}/fd/{self._root.path.name}/proc/1/ns/{name}"

    def clock(self) -> float:
        if self._network and self._network.has_ended:
            raise Unavailable("The sandbox's network is gone: slirp4netns has ended.")
        return super().clock()

    async def _privileged(
        self, namespaces: Sequence[str], steps: Sequence[Sequence[object]], pass_fds: Sequence[int] = ()
    ) -> bytes:
        """Do steps of privileged.py inside these namespaces of the outer bwrap, and return what it reports."""
        with contextlib.ExitStack() as stack:
            names = namespaces if os.geteuid() == 0 else ["user", *namespaces]
            entered = [self._open(f"proc/1/ns/{name}", stack) for name in names]
            orders = json.dumps([*(("enter", descriptor) for descriptor in entered), *steps])
            command = [sys.executable, "-I", "-S", str(_PRIVILEGED), orders]
            libraries = {name: value for name, value in os.environ.items() if name == "LD_LIBRARY_PATH"}
            child = await Child.start(command, libraries, pass_fds=[*entered, *pass_fds])
        try:
            return await child.stdout.read()
        finally:
            await child.close()

    def _open(self, path: str | Path, stack: contextlib.ExitStack) -> int:
        """Return a descriptor of a path in the outer bwrap, which `stack` closes."""
        stack.callback(os.close, descriptor := os.open(self._root.path / path, os.O_RDONLY))
        return descriptor

    async def _in_thread(self, copy: Callable[[], None]) -> None:
        """Copy files in a thread.

        A thread cannot be cancelled, so `close` waits for it before the root's descriptor can be given out again.
        """
        self.clock()
        self._copying.append(asyncio.create_task(asyncio.to_thread(copy)))
        await asyncio.shield(self._copying[-1])

    async def close(self) -> None:
        while running := [task for task in self._copying if not task.done()]:
            await asyncio.wait(running)
        await asyncio.gather(super().close(), *([self._network.close()] if self._network else []))

    def _tree(self, spare: str | None = None) -> Tree:
        """Return the machine's root, or the root of this name on the second disk."""
        root = self._root.path / (f"{_SPARE}/{spare}" if spare else ROOT)[1:]
        return Tree(root, root.with_name("trash"), NOBODY if os.geteuid() == 0 else -1)

    def _new_spare(self, path: PurePosixPath) -> Tree:
        """Give later commands an empty folder on the second disk in place of this one."""
        tree = self._tree(name := uuid.uuid4().hex)
        tree.root.mkdir()
        tree.empty(path)
        self._spares = {place: spare for place, spare in self._spares.items() if not place.is_relative_to(path)}
        self._spares[path] = name
        return tree

    def _populate(self) -> None:
        tree, layout = self._tree(), self._layout
        os.chown(tree.root, tree.owner, tree.owner)
        for path in (*FOLDERS, *layout.read_only, *layout.contents.folders):
            tree.make(path)
        tree.write([*layout.contents.files, *layout.host.link_entries()])
        for place, source in layout.host.mounts.items():
            tree.make_mount_point(place, source)

    async def spawn(self, command: Sequence[str], *, env: Mapping[str, str] | None = None) -> Child:
        if not self._has_leftovers:
            return await self._start(command, env)
        try:
            child = await self._start(command, env)
        except (OSError, Unavailable) as error:
            if _is_host_exhausted(error) or os.strerror(errno.E2BIG) in str(error):
                raise
            # They can keep a command from starting, as by locking the root. That must not pass for a broken sandbox.
            await self.end_processes()
            return await self._start(command, env)
        self._outer_commands.append(child)
        child.after_exit(lambda: self._after_outer_command(child))
        return child

    def _after_outer_command(self, child: Child) -> None:
        """Kill the daemons of the outer commands when the last one ends, as they have no PID namespace to end."""
        self._outer_commands.remove(child)
        if self._outer_commands or self._starting:
            return
        with contextlib.suppress(OSError, Unavailable):  # The next use of the machine raises it again.
            self.clock()
            outer = (self._root.path / "proc/1/ns/mnt").readlink()
            for folder in map(Path, self._meter.processes):
                with contextlib.suppress(OSError):  # It has just ended.
                    if len(_process_ids(folder)) == 1 and (folder / "ns/mnt").readlink() != outer:
                        _kill(folder)

    def _variables(self) -> dict[str, str]:
        return self._layout.contents.env

    def _confine(self) -> list[str]:
        self._tree().make(PurePosixPath("/root"))  # This also unlocks the root, or bwrap could not start.
        line = ["--disable-userns", "--uid", str(self._user), "--gid", str(self._user)]
        if not self._has_leftovers:
            line.append("--unshare-pid")
        line += self._layout.mounts({path: f"{_SPARE}/{name}{path}" for path, name in self._spares.items()})
        if self._user == 0:
            line += ["--cap-add", "CAP_DAC_OVERRIDE"]  # It reaches only the machine's own files.
        return line

    def _launch(self) -> list[str]:
        # Not the address space, of which Java, Go and Node reserve far more than they use.
        limits = [f"--data={self._limits.memory_mb * MB}", "--nofile=1024", "--core=0"]
        limits.append(f"--nproc={self._limits.processes + 1}")  # One is bwrap's.
        script = 'printf .; cd "$1" 2>/dev/null || cd /; unset OLDPWD; shift; exec "$@"'
        return ["/usr/bin/prlimit", *limits, "/bin/sh", "-c", script, "sh", str(self._layout.contents.workdir)]

    def become(self, user: str | None) -> None:
        name = (user or "root").partition(":")[0]
        self._user = int(name) if name.isdecimal() else _USERS.get(name, 1000)

    def _replaceable(self, name: str) -> PurePosixPath:
        layout = self._layout
        path = absolute_path(name, layout.contents.workdir or "/")
        taken = (*layout.read_only, PurePosixPath("/dev"), PurePosixPath("/proc"))
        clash = any(path.is_relative_to(one) or one.is_relative_to(path) for one in taken)
        if (clash and not any(map(path.is_relative_to, layout.opened))) or layout.host.holds(path):
            raise GymError(f"Under bubblewrap, {path} holds the system's files and cannot be replaced.")
        return path

    async def put(self, folder: Path, path: str) -> None:
        await self._in_thread(lambda: self._put(folder, self._replaceable(path)))

    def _put(self, folder: Path, path: PurePosixPath) -> None:
        host = self._layout.host
        spare = next((name for place, name in self._spares.items() if path.is_relative_to(place)), None)
        files, tree = host.around(folder_entries(folder, path)), self._tree(spare)
        inside = {place for place in self._protected if path in place.parents}
        tree.empty(path, host.places | inside)
        if not spare:
            for place in [place for place in self._spares if path in place.parents and place not in inside]:
                del self._spares[place]
            disk = os.statvfs(tree.root)
            needed = sum(one.source.lstat().st_size + disk.f_frsize for one in files) + MB // 2
            if disk.f_bavail * disk.f_frsize < needed and not inside:
                tree = self._new_spare(path)  # A program that fills the disk must not keep its tests from running.
        tree.write(one for one in files if not any(map(one.path.is_relative_to, inside)))
        for place in inside:
            self._tree(self._spares[place]).empty(place)
            self._tree(self._spares[place]).write(one for one in files if place in one.path.parents)

    async def protect(self, paths: Sequence[str]) -> None:
        """Later commands mount these folders from the second disk, and already have namespaces of their own.

        What remains is that a running program could move a mount point from under them. So the folders and their
        parents become mount points for the running programs too. Programs that interfere with that are ended.
        """
        places = outermost([self._replaceable(path) for path in paths])
        await asyncio.gather(*(child.close() for child in self._outer_commands))  # They would see the later commands.
        try:
            if not await self._pin(places):
                await self.end_processes()
                for place in places:
                    self._tree().make(place)
            for place in places:
                self._new_spare(place)
        except OSError as error:  # Callers take that for a machine that programs have wrecked.
            if _is_host_exhausted(error):
                raise Unavailable(f"The sandbox could not protect a folder: {error}") from None
            raise
        self._protected = {*self._protected, *places} & self._spares.keys()

    async def _pin(self, places: Sequence[PurePosixPath]) -> bool:
        """Make these folders, and return True if no running program can move them any more."""
        self.clock()
        with contextlib.ExitStack() as stack:
            try:
                async with asyncio.timeout(10):
                    namespaces = await self._mount_namespaces(stack)
                for place in places:
                    self._tree().make(place)
            except OSError as error:  # A timeout is one too.
                if _is_host_exhausted(error):
                    raise
                return False
            if not namespaces:
                return True
            self._has_leftovers = True
            folders = [str(path) for path in sorted({*places, *self._layout.parents(places)})]
            root = self._open(ROOT[1:], stack)
            return not await self._privileged([], [("pin", namespaces, root, folders)], [*namespaces, root])

    async def _mount_namespaces(self, stack: contextlib.ExitStack) -> list[int]:
        """Return a descriptor for the mount namespace of each running command, by way of its first process."""
        self.clock()
        namespaces = []
        for folder in map(Path, self._meter.processes):
            while _process_ids(folder)[1:] == [b"1"]:
                try:
                    namespaces.append(self._open(folder / "ns/mnt", stack))
                    break
                except (FileNotFoundError, PermissionError, ProcessLookupError):
                    # The command is ending, or a program has hidden its namespace.
                    _kill(folder)
                    await asyncio.sleep(0.002)
                    self.clock()
        return namespaces

    async def end_processes(self) -> None:
        await asyncio.gather(*(child.close() for child in self._children))
        try:
            async with self._ending, asyncio.timeout(60):
                self.clock()  # Samples the workspace's own /proc, or raises.
                self._holder.stdin.write(order := f"{uuid.uuid4().hex}\n".encode())
                while await self._holder.stdout.readline() not in (order, b""):  # A cancelled call leaves its answer.
                    pass
                self.clock()
                while self._meter.processes:
                    await asyncio.sleep(0.002)
                    self.clock()
        except TimeoutError:
            raise Unavailable("The sandbox's programs did not end within a minute of being killed.") from None
        self._has_leftovers = False


def _is_host_exhausted(error: Exception) -> bool:
    """Return True if the host has run out of something. The error may quote bwrap, which names ENOSPC as such."""
    causes = (*map(os.strerror, (errno.EAGAIN, errno.EMFILE, errno.ENFILE, errno.ENOMEM)), "(ENOSPC)")
    return any(cause in str(error) for cause in causes)


def _is_private(file: Path) -> bool:
    """Return True if its owner may read or run the file and other users may not."""
    mode = stat.S_IMODE(file.stat().st_mode)
    return bool(mode >> 6 & ~mode & 0o5)


def _process_ids(folder: Path) -> list[bytes]:
    """Return a process's id in the outer PID namespace and, if it has one, in its command's. An ended one has none."""
    try:
        return (folder / "status").read_bytes().partition(b"\nNSpid:")[2].partition(b"\n")[0].split()
    except (FileNotFoundError, ProcessLookupError):
        return []


def _kill(folder: Path) -> None:
    with contextlib.suppress(OSError):  # It has just ended.
        descriptor = os.open(folder, os.O_DIRECTORY)
        try:
            kernel.kill(descriptor)
        finally:
            os.close(descriptor)
