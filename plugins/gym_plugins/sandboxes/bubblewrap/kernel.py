"""Two calls of Linux that Python leaves out when it was built on an old system, as conda's is."""

import ctypes
import os
import signal

_PIDFD_SEND_SIGNAL = 424  # On every architecture.
_CLOSE_ON_EXEC = 1


def memory_file(name: str) -> int:
    return _call("memfd_create", name.encode(), _CLOSE_ON_EXEC)


def kill(process_folder: int) -> None:
    """Kill the process whose folder in /proc this descriptor holds open."""
    _call("syscall", *map(ctypes.c_long, (_PIDFD_SEND_SIGNAL, process_folder, signal.SIGKILL, 0, 0)))


def _call(function: str, *arguments: object) -> int:
    if (result := getattr(ctypes.CDLL(None, use_errno=True), function)(*arguments)) < 0:
        raise OSError(number := ctypes.get_errno(), os.strerror(number))
    return int(result)
