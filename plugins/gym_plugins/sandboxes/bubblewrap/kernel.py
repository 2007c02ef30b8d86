"""Linux's system calls: two that a Python built on an old system lacks, as conda's does, and the seccomp filter."""

import ctypes
import errno
import functools
import os
import platform
import signal
import struct

from gym_core import GymError

_PIDFD_SEND_SIGNAL = 424  # On every architecture.
_CLOSE_ON_EXEC = 1


def memory_file(name: str) -> int:
    return _call("memfd_create", name.encode(), _CLOSE_ON_EXEC)


def kill(process_folder: int) -> None:
    """Kill the process whose folder in /proc this descriptor holds open."""
    _call("syscall", *map(ctypes.c_long, (_PIDFD_SEND_SIGNAL, process_folder, signal.SIGKILL, 0, 0)))


@functools.cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None, use_errno=True)


def _call(function: str, *arguments: object) -> int:
    if (result := getattr(_libc(), function)(*arguments)) < 0:
        raise OSError(number := ctypes.get_errno(), os.strerror(number))
    return int(result)


# The seccomp filter refuses the calls that get round the limits, or that share state with the host.
_ARCHITECTURES = {"x86_64": (0, 0xC000003E), "aarch64": (1, 0xC00000B7)}
_REFUSED = {
    # These hold memory that belongs to no process and no file, so that nothing would count it.
    "memfd_create": (319, 279),
    "memfd_secret": (447, 447),
    "shmget": (29, 194),
    "msgget": (68, 186),
    "semget": (64, 190),
    # Namespaces do not separate keyrings.
    "add_key": (248, 217),
    "request_key": (249, 218),
    "keyctl": (250, 219),
    # Large parts of the kernel that a solution has no use for.
    "bpf": (321, 280),
    "io_uring_setup": (425, 425),
    "perf_event_open": (298, 241),
    "userfaultfd": (323, 282),
}
_REFUSED_WITH_FIRST_ARGUMENT = {
    # AF_VSOCK is a virtual machine's line to its host, which ignores network namespaces.
    "socket": ((41, 198), 40),
    # With low enough limits, the first process would end, and the sandbox with it.
    "prlimit64": ((302, 261), 1),
}
_X32 = 0x40000000
_LOAD, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x15, 0x35, 0x06
_NUMBER, _ARCHITECTURE, _FIRST_ARGUMENT = 0, 4, 16


def seccomp_filter() -> bytes:
    """Return the filter in classic BPF, for `bwrap --seccomp`. A refused call fails as if the kernel lacked it."""
    if platform.machine() not in _ARCHITECTURES:
        raise GymError(f"it is supported on {' and '.join(_ARCHITECTURES)}, not on {platform.machine()}")
    column, architecture = _ARCHITECTURES[platform.machine()]
    refuse, allow = (_RETURN, 0, 0, 0x50000 | errno.ENOSYS), (_RETURN, 0, 0, 0x7FFF0000)
    program = [(_LOAD, 0, 0, _ARCHITECTURE), (_IF_EQUAL, 1, 0, architecture), refuse]
    program += [(_LOAD, 0, 0, _NUMBER), (_IF_AT_LEAST, 0, 1, _X32), refuse]
    for numbers in _REFUSED.values():
        program += [(_IF_EQUAL, 0, 1, numbers[column]), refuse]
    for numbers, argument in _REFUSED_WITH_FIRST_ARGUMENT.values():
        program += [(_LOAD, 0, 0, _NUMBER), (_IF_EQUAL, 0, 3, numbers[column])]
        program += [(_LOAD, 0, 0, _FIRST_ARGUMENT), (_IF_EQUAL, 0, 1, argument), refuse]
    return b"".join(struct.pack("HBBI", *instruction) for instruction in (*program, allow))
