"""A Python process inside bubblewrap that makes workspaces, and starts each of their commands by forking itself.

This file runs as a program of its own, and imports only the standard library. Its arguments are the number of its
socket and the source of `Limits.warm_python`. A request is one byte and some descriptors, of which the first is a
socket for the replies and the second is a file that holds the order. The replies are:

    OPEN   READY with the workspace's mount namespace and disk, or FAILED with a reason.
    SPAWN  DESCRIPTORS with the command's /proc, then READY or FAILED, and at last ENDED with the exit code.

The run kills a command by shutting its end of the reply socket. A program starts only once it has closed that socket,
so it cannot pass its own end off as a fault of the sandbox.

Every fork inherits the server's memory, so the server never reads a command's arguments, variables or streams. They
arrive as descriptors, which only that command's processes read.
"""

import contextlib
import ctypes
import fcntl
import gc
import marshal
import os
import resource
import select
import signal
import socket
import struct
import sys
from typing import Any, NoReturn

OPEN, SPAWN = b"o", b"s"
DESCRIPTORS, READY, FAILED, ENDED = b"+", b".", b"!", b"="
WORK = "/gym/work"

_NEW_MOUNTS, _NEW_PIDS, _NEW_USERS = 0x20000, 0x20000000, 0x10000000
_NEW_NETWORK, _NEW_IPC, _NEW_HOSTNAME, _NEW_CGROUP = 0x40000000, 0x8000000, 0x4000000, 0x2000000
_CLONE = {"x86_64": 56, "aarch64": 220}
_WITH_PIDFD = 0x1000
_CLOSE_RANGE = 436  # On every architecture. Some builds of Python would try each number in turn.
_NO_SETUID, _NO_DEVICES, _NO_PROGRAMS, _BIND, _RECURSIVE = 2, 4, 8, 0x1000, 0x4000
_SET_DUMPABLE, _DROP_FROM_BOUNDING_SET, _CAPABILITY_VERSION = 4, 24, 0x20080522
_SET_INTERFACE_FLAGS, _LOOPBACK_UP = 0x8914, struct.pack("16sh22x", b"lo", 0x49)
_MOST_DESCRIPTORS = 6
_ENTER = f'cd {WORK} && unset OLDPWD && exec "$@"'


class Server:
    """The server's loop, and what a fork does before its program starts."""

    def __init__(self, requests: socket.socket) -> None:
        self._requests = requests
        self._libc = ctypes.PyDLL(None, use_errno=True)
        for name in ("syscall", "setns", "unshare", "mount", "socket", "prctl", "capset"):
            getattr(self._libc, name)  # Otherwise each fork would look the function up.
        self._call("unshare", _NEW_MOUNTS)  # The server has no right to return to the namespace that bwrap made.
        self._own_mounts = os.open("/proc/self/ns/mnt", os.O_RDONLY)
        self._clone = _CLONE[os.uname().machine]
        self._identity = {
            "/proc/self/setgroups": b"deny",
            "/proc/self/uid_map": b"%d %d 1" % (os.geteuid(), os.geteuid()),
            "/proc/self/gid_map": b"%d %d 1" % (os.getegid(), os.getegid()),
            "/proc/sys/user/max_user_namespaces": b"0",
        }
        with open("/proc/sys/kernel/cap_last_cap", "rb") as last:  # noqa: PTH123, as pathlib would slow every fork.
            self._capabilities = [ctypes.c_ulong(number) for number in range(int(last.read()) + 1)]
        most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
        self._events = select.poll()
        self._events.register(requests, select.POLLIN)
        self._commands: dict[int, tuple[int, int]] = {}
        """The id and the reply socket of each command's first process, by the pidfd of that process."""
        self._unkilled: dict[int, int] = {}
        """The id of each such process that has not been killed, by its reply socket."""

    def serve(self) -> list[str]:
        """Answer requests. This returns only in a fork that is to call the warm source, and gives its arguments."""
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # A command could interrupt a first process that had a handler.
        gc.freeze()  # A collection in a fork would otherwise copy every page.
        self._requests.send(READY)
        while True:
            descriptor = self._events.poll()[-1][0]  # Handling one event can make the others out of date.
            if descriptor in self._commands:
                self._report_end(descriptor)
            elif descriptor in self._unkilled:  # The run has shut its end of the socket.
                self._events.unregister(descriptor)
                os.kill(self._unkilled.pop(descriptor), signal.SIGKILL)
            elif (arguments := self._answer()) is not None:
                return arguments

    def _answer(self) -> list[str] | None:
        kind, descriptors, _, _ = socket.recv_fds(self._requests, 1, _MOST_DESCRIPTORS)
        if not descriptors:
            os._exit(0)
        replies, *given = descriptors
        try:
            if kind == OPEN:
                self._open_workspace(replies, *given)
            elif self._fork(replies):
                descriptors = given
            else:
                return self._start_command(replies, *given)
        except OSError as error:
            _reply(replies, FAILED + str(error).encode())
        for descriptor in descriptors:
            os.close(descriptor)
        return None

    def _open_workspace(self, replies: int, order: int) -> None:
        """Reply with a mount namespace that has a new disk, and with that disk. Both last while the run holds them."""
        size = int(os.pread(order, 32, 0))
        with contextlib.ExitStack() as stack:

            def opened(path: str, flags: int = os.O_PATH) -> int:
                stack.callback(os.close, descriptor := os.open(path, flags))
                return descriptor

            self._call("unshare", _NEW_MOUNTS)
            stack.callback(self._return_to_own_mounts)
            covered = {f"/tmp/{name}": opened(f"/tmp/{name}") for name in os.listdir("/tmp")}  # noqa: PTH208
            self._mount("tmpfs", "/tmp", _NO_SETUID | _NO_DEVICES, f"mode=755,size={size}")
            for number, place in enumerate((WORK, "/dev/shm", "/tmp")):
                os.mkdir(folder := f"/tmp/{number}")  # noqa: PTH102
                os.chmod(folder, 0o777)  # noqa: PTH101
                self._mount(folder, place, _BIND)
            for place, source in covered.items():  # Python itself may be installed in /tmp.
                os.mkdir(place)  # noqa: PTH102
                self._mount(f"/proc/self/fd/{source}", place, _BIND | _RECURSIVE)
            _reply(replies, READY, opened("/proc/self/ns/mnt", os.O_RDONLY), opened(WORK))

    def _return_to_own_mounts(self) -> None:
        if self._libc.setns(self._own_mounts, _NEW_MOUNTS):  # The next workspace would be made inside this one.
            os._exit(1)

    def _fork(self, replies: int) -> int:
        """Fork the first process of a new PID namespace, which `os.fork` cannot do. Return its id, or 0 in it."""
        pidfd = ctypes.c_int()
        flags, null = ctypes.c_long(_NEW_PIDS | _WITH_PIDFD | signal.SIGCHLD), None
        if pid := self._call("syscall", ctypes.c_long(self._clone), flags, null, ctypes.byref(pidfd), null, null):
            self._commands[pidfd.value], self._unkilled[replies] = (pid, replies), pid
            self._events.register(pidfd.value, select.POLLIN)
            self._events.register(replies, select.POLLIN)
        return pid

    def _report_end(self, pidfd: int) -> None:
        pid, replies = self._commands.pop(pidfd)
        _reply(replies, ENDED + b"%d" % _exit_code(os.waitpid(pid, 0)[1]))
        self._events.unregister(pidfd)
        if self._unkilled.pop(replies, None):
            self._events.unregister(replies)
        os.close(pidfd)
        os.close(replies)

    def _start_command(self, replies: int, *given: int) -> list[str]:
        """Become a command's first process, and fork its program. This returns only in a program that is warm."""
        try:
            order, mounts, stdin, stdout, stderr = given
            arguments, variables, limits = marshal.loads(os.pread(order, os.fstat(order).st_size, 0))
            for number, stream in enumerate((stdin, stdout, stderr)):
                os.dup2(stream, number)
            self._isolate(mounts)
            self._requests.detach()  # The object would later close whichever file had its number.
            replies = os.dup2(replies, 3)
            self._call("syscall", *map(ctypes.c_long, (_CLOSE_RANGE, 4, 0x7FFFFFFF, 0)))
            _reply(replies, DESCRIPTORS, processes := os.open("/proc", os.O_PATH))
            os.close(processes)
            for kind, most in limits.items():
                resource.setrlimit(kind, (most, most))
            self._call("prctl", _SET_DUMPABLE, ctypes.c_ulong(0))  # The program cannot trace its first process.
            if program := os.fork():
                _wait_for(program)
            self._call("prctl", _SET_DUMPABLE, ctypes.c_ulong(1))
            os.write(replies, READY)
        except BaseException as error:
            _reply(replies, FAILED + str(error).encode())
            os._exit(1)
        try:
            os.close(replies)
            if variables is None:
                os.chdir(WORK)
                signal.signal(signal.SIGINT, signal.default_int_handler)
                return list(map(os.fsdecode, arguments))
            for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these.
                signal.signal(number, signal.SIG_DFL)
            os.execve("/bin/sh", ["/bin/sh", "-c", _ENTER, "sh", *arguments], variables)
        except BaseException as error:  # An earlier command has locked the folder, or the limits are too low.
            try:
                os.write(2, f"{error}\n".encode())
            finally:
                os._exit(126)

    def _isolate(self, mounts: int) -> None:
        """Give this process a namespace of every kind for itself, and then give up all capabilities."""
        os.setsid()  # A signal to a process group crosses PID namespaces.
        self._call("setns", mounts, _NEW_MOUNTS)
        self._call("unshare", _NEW_MOUNTS)
        self._mount("proc", "/proc", _NO_SETUID | _NO_DEVICES | _NO_PROGRAMS)
        self._mount("devpts", "/dev/pts", _NO_SETUID | _NO_PROGRAMS, "newinstance,ptmxmode=0666,mode=620")
        self._call("unshare", _NEW_USERS | _NEW_NETWORK | _NEW_IPC | _NEW_HOSTNAME | _NEW_CGROUP)
        for path, text in self._identity.items():
            os.write(file := os.open(path, os.O_WRONLY), text)
            os.close(file)
        network = self._call("socket", socket.AF_INET, socket.SOCK_DGRAM, 0)
        fcntl.ioctl(network, _SET_INTERFACE_FLAGS, _LOOPBACK_UP)
        os.close(network)
        for capability in self._capabilities:
            self._call("prctl", _DROP_FROM_BOUNDING_SET, capability)
        self._call("capset", struct.pack("Ii", _CAPABILITY_VERSION, 0), bytes(24))

    def _mount(self, source: str, place: str, flags: int, options: str = "") -> None:
        """Mount a folder with `_BIND`, and otherwise a new file system of the type `source`."""
        name = os.fsencode(source)
        self._call("mount", name, os.fsencode(place), name, ctypes.c_ulong(flags), options.encode())

    def _call(self, function: str, *arguments: object) -> int:
        result: int = getattr(self._libc, function)(*arguments)
        if result < 0:
            raise OSError(number := ctypes.get_errno(), f"{function}: {os.strerror(number)}")
        return result


def _reply(replies: int, message: bytes, *descriptors: int) -> None:
    connection = socket.SocketType(socket.AF_UNIX, socket.SOCK_SEQPACKET, 0, replies)
    attached = struct.pack(f"{len(descriptors)}i", *descriptors)
    try:
        connection.sendmsg([message], [(socket.SOL_SOCKET, socket.SCM_RIGHTS, attached)])
    except ConnectionError:  # The run no longer waits for it.
        pass
    finally:
        connection.detach()


def _wait_for(program: int) -> NoReturn:
    """Reap orphans until the program ends, and then exit with its code. The kernel then kills all that it started."""
    while (ended := os.wait())[0] != program:
        pass
    os._exit(_exit_code(ended[1]))


def _exit_code(status: int) -> int:
    return 128 + os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)


if __name__ == "__main__":
    warm: dict[str, Any] = {"__name__": "warm"}
    exec(sys.argv[2], warm)
    server = Server(socket.socket(fileno=int(sys.argv[1])))
    sys.argv[1:] = server.serve()
    warm["main"]()
