"""A workspace under bubblewrap. A fork server makes it, and starts its commands in namespaces of their own.

Starting bwrap and Python for each command would take most of the time that grading a short program does.
"""

import asyncio
import contextlib
import errno
import marshal
import os
import resource
import select
import socket
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from gym_core import Limits, PipedProcess, Unavailable, waiting
from gym_plugins.sandboxes.bubblewrap import fork_server, view
from gym_plugins.sandboxes.bubblewrap.child import START_SECONDS, Child, base_environment
from gym_plugins.sandboxes.bubblewrap.fork_server import DESCRIPTORS, ENDED, FAILED, OPEN, READY, SPAWN
from gym_plugins.sandboxes.bubblewrap.meter import MB, Meter, MeteredWorkspace
from gym_plugins.sandboxes.bubblewrap.namespaces import BwrapSetup, Namespaces, in_memory

_PYTHON = ("python3", "-s", "-P", "-c")
_KILLED = 137
_MOST_REQUESTS = 64
"""This many unanswered requests fit into the buffer of the server's socket."""
_MOST_FILES = 256
_RECEIVE = socket.MSG_DONTWAIT | getattr(socket, "MSG_CMSG_CLOEXEC", 0)  # Only Linux has the second.
_PAGES_FOR_AN_ARGUMENT = 32


def _variables() -> dict[str, str]:
    return base_environment(view.WORK, view.PATH) | {"PYTHONPATH": view.PACKAGES}


class _ServerNamespaces(Namespaces):
    """The namespaces of a fork server. Nothing in them is writable, and each workspace has limits of its own."""

    def _variables(self) -> dict[str, str]:
        return _variables()

    def _confine(self) -> list[str]:
        line = ["--unshare-pid", "--unshare-net", "--bind", view.ROOT, "/", "--proc", "/proc", "--dev", "/dev"]
        return [*line, "--cap-add", "CAP_SYS_ADMIN", "--cap-add", "CAP_SYS_CHROOT"]

    def _launch(self) -> list[str]:
        return ["/bin/sh", "-c", f'printf . && cd {view.WORK} && unset OLDPWD && exec "$@"', "sh"]

    async def _keep_sampling(self) -> None:
        """Take no samples, which would hold the programs of all workspaces to one limit on memory."""

    async def start_server(self, requests: socket.socket, warm_python: str) -> tuple[Child, int]:
        """Return the server's process, and the id of the process under which it runs."""
        source = Path(fork_server.__file__).read_text(encoding="utf-8")
        command = [*_PYTHON, source, str(requests.fileno()), warm_python]
        return await self._start(command, None, [requests.fileno()]), self._pid


class _Replies:
    """The socket on which a fork server answers one request, and later reports the end of a command."""

    def __init__(self, server: "ForkServer", connection: socket.socket, is_command: bool) -> None:
        self._server, self._connection, self._is_command = server, connection, is_command
        self._loop = asyncio.get_running_loop()
        self._answered, self._ended = asyncio.Event(), asyncio.Event()
        self._error: str | None = "it was killed, or its fork server was"
        self.descriptors: list[int] = []
        """What the server has sent. They are closed by `close`, and when a command ends."""
        self.exit_code: int | None = None
        self._loop.add_reader(connection.fileno(), self._read)

    def _read(self) -> None:
        try:
            message, attached, flags, _ = self._connection.recvmsg(4096, socket.CMSG_SPACE(8), _RECEIVE)
        except BlockingIOError:
            return
        except OSError:
            message, attached, flags = b"", [], 0
        self.descriptors += [number for _, _, data in attached for number in memoryview(data).cast("i")]
        if flags & socket.MSG_CTRUNC:
            self._error = os.strerror(errno.EMFILE)
            self.close()
        elif message == DESCRIPTORS:
            return
        elif message == READY:
            self._error = None
            if not self._is_command:
                self._disconnect()
        elif message.startswith(FAILED):
            self._error = message[1:].decode(errors="replace")
            self.close()
        elif message.startswith(ENDED):
            self.close(int(message[1:]))
        else:
            self._server.kill()
            self.close()
        self._answered.set()

    async def ready(self) -> None:
        """Wait for the answer. Raises `Unavailable` if the server has not done what it was asked."""
        await self._expect(self._answered)
        if self._error:
            raise Unavailable(f"The sandbox could not start a program: {self._error}")

    async def ended(self, was_killed: bool) -> int:
        await (self._expect(self._ended) if was_killed else self._ended.wait())
        return self.exit_code or 0

    async def _expect(self, event: asyncio.Event) -> None:
        """Wait for what the server does at once, and give up on a server that does not."""
        for _ in range(START_SECONDS):  # A suspension of the run thus counts as one second.
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(1):
                    await event.wait()
                return
        self._error = f"its fork server did not answer in {START_SECONDS} s"
        self._server.kill()
        self.close()

    def kill(self) -> None:
        """Have the server kill the command."""
        with contextlib.suppress(OSError):  # It has ended.
            self._connection.shutdown(socket.SHUT_WR)

    def close(self, exit_code: int = _KILLED) -> None:
        self._disconnect()
        while self.descriptors:
            os.close(self.descriptors.pop())
        if self.exit_code is None:
            self.exit_code = exit_code
            self._ended.set()

    def _disconnect(self) -> None:
        if self._connection.fileno() >= 0:
            self._loop.remove_reader(self._connection.fileno())
            self._connection.close()


class ForkServer:
    """The run's side of `fork_server.py`. One serves all workspaces that have the same packages and warm source."""

    def __init__(self, namespaces: Namespaces, process: Child, pid: int, requests: socket.socket) -> None:
        self._namespaces, self._process, self._requests = namespaces, process, requests
        self._hang_up = select.poll()
        self._hang_up.register(requests, select.POLLIN)
        self._is_killed = False
        self.pid = pid
        self.room = asyncio.Semaphore(_MOST_REQUESTS)
        """A caller holds this from a request until its answer."""
        self.workspaces = 0

    @classmethod
    async def start(cls, setup: BwrapSetup, warm_python: str) -> Self:
        async with contextlib.AsyncExitStack() as on_error:
            namespaces = await _ServerNamespaces.create(setup, Limits(disk_mb=1))
            on_error.push_async_callback(namespaces.close)
            ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
            on_error.enter_context(ours).setblocking(False)
            with theirs:
                process, pid = await namespaces.start_server(theirs, warm_python)
            try:
                async with asyncio.timeout(START_SECONDS):
                    if await asyncio.get_running_loop().sock_recv(ours, 1) != READY:
                        cause = (await process.stderr.read()).decode(errors="replace").strip()[-500:]
                        raise Unavailable(f"Python did not start in the sandbox: {cause or 'no reason given'}")
            except TimeoutError:
                raise Unavailable(f"Python did not start in the sandbox in {START_SECONDS} s.") from None
            on_error.pop_all()
        return cls(namespaces, process, pid, ours)

    @property
    def has_ended(self) -> bool:
        return self._is_killed or bool(self._hang_up.poll(0))

    def ask(self, kind: bytes, order: bytes, descriptors: Sequence[int] = ()) -> _Replies:
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        try:
            with theirs, in_memory(order) as file:
                socket.send_fds(self._requests, [kind], [theirs.fileno(), file, *descriptors])
        except OSError as error:
            ours.close()
            raise Unavailable(f"The sandbox could not reach its fork server: {error}") from None
        return _Replies(self, ours, is_command=kind == SPAWN)

    def kill(self) -> None:
        """Kill the server, and with it every program that it has started."""
        self._is_killed = True
        self._process.kill()

    async def close(self) -> None:
        self.kill()
        self._requests.close()
        await self._namespaces.close()


class _ForkedProcess(PipedProcess):
    """A command whose parent is a fork server. Only its pipes are set up here."""

    def __init__(self, command: Any, *, ask: Callable[[Sequence[int]], _Replies], **streams: int) -> None:
        self.replies = ask([streams["stdin"], streams["stdout"], streams["stderr"]])
        self._is_killed = False

    def kill(self) -> None:
        self._is_killed = True
        self.replies.kill()

    def poll(self) -> int | None:
        return self.replies.exit_code

    async def ended(self) -> int:
        return await self.replies.ended(self._is_killed)


class ForkedWorkspace(MeteredWorkspace):
    """A disk and a mount namespace, which this process holds by their descriptors, and the commands that use them."""

    def __init__(self, server: ForkServer, limits: Limits, held: _Replies) -> None:
        self._server, self._pid, self._held = server, server.pid, held
        self._commands: list[_Replies] = []
        super().__init__(limits, Meter(self._procs, Path(f"/proc/self/fd/{held.descriptors[1]}")))

    @classmethod
    async def create(cls, server: ForkServer, limits: Limits) -> Self:
        server.workspaces += 1
        with contextlib.ExitStack() as on_error:
            on_error.callback(_release, server)
            async with server.room:
                held = server.ask(OPEN, b"%d" % (limits.disk_mb * MB))
                on_error.callback(held.close)
                await held.ready()
            on_error.pop_all()
        return cls(server, limits, held)

    async def spawn(self, command: Sequence[str], *, env: Mapping[str, str] | None = None) -> Child:
        order = self._order(command, env)

        def ask(streams: Sequence[int]) -> _Replies:
            self._check()
            return self._server.ask(SPAWN, order, [self._held.descriptors[0], *streams])

        with self._starting_command(), waiting():
            async with self._server.room:
                process = await _ForkedProcess.start(command, read_stderr=True, ask=ask)
                try:
                    await process.replies.ready()
                except BaseException:
                    await process.close()
                    raise
            self._commands = [*(one for one in self._commands if one.descriptors), process.replies]
            return self._add(Child(process))

    def _order(self, command: Sequence[str], env: Mapping[str, str] | None) -> bytes:
        """Return the arguments, variables and limits for a command. One that calls the warm source has no variables."""
        limits = self._limits
        most = {resource.RLIMIT_CORE: 0, resource.RLIMIT_NOFILE: _MOST_FILES}
        most[resource.RLIMIT_NPROC] = limits.processes + 1  # One is the command's first process.
        most[resource.RLIMIT_AS] = limits.memory_mb * MB
        warm = [*_PYTHON, limits.warm_python]
        if limits.warm_python and not env and list(command[: len(warm)]) == warm:
            return marshal.dumps((_encoded(command[len(warm) :]), None, most))
        variables = _variables() | dict(env or {})
        if not all(variables) or any("=" in name for name in variables):
            raise ValueError("The name of an environment variable is empty or holds an equals sign.")
        words = _encoded([*command, *(f"{name}={value}" for name, value in variables.items())])
        return marshal.dumps((words[: len(command)], dict(one.split(b"=", 1) for one in words[len(command) :]), most))

    def _procs(self) -> list[str]:
        return [f"/proc/self/fd/{number}" for command in self._commands for number in command.descriptors]

    def _check(self) -> None:
        if not self._held.descriptors:
            raise Unavailable("The sandbox's workspace is gone: it was closed")
        if self._server.has_ended:
            raise Unavailable(f"The sandbox's workspace is gone: the fork server under process {self._pid} has ended")

    async def close(self) -> None:
        if self._held.descriptors:
            _release(self._server)
        self._held.close()
        await super().close()


def _release(server: ForkServer) -> None:
    server.workspaces -= 1


def _encoded(words: Sequence[str]) -> list[bytes]:
    """Encode arguments and variables. Raise what `exec` would, which in the fork would look like a failed program."""
    encoded = list(map(os.fsencode, words))
    if any(b"\0" in word for word in encoded):
        raise ValueError("A command or an environment variable holds a null byte.")
    page = resource.getpagesize()
    total = sum(len(word) + 9 for word in encoded) + page  # Each has a terminator and a pointer.
    if total > os.sysconf("SC_ARG_MAX") or any(len(word) >= _PAGES_FOR_AN_ARGUMENT * page for word in encoded):
        raise OSError(errno.E2BIG, os.strerror(errno.E2BIG))
    return encoded
