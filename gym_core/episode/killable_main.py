"""The program of a killable worker. It reads a pickled call, says that it has begun, and writes the result."""

import os
import pickle
import pkgutil
import resource
import signal
import sys
import traceback
from typing import Any, BinaryIO

MEMORY_BYTES = 4 * 2**30
BEGUN, RETURNED, RAISED = "begun", "returned", "raised"


def frame(message: Any) -> bytes:
    payload = pickle.dumps(message)
    return len(payload).to_bytes(8) + payload


def _serve(calls: BinaryIO, replies: BinaryIO) -> None:
    def send(data: bytes) -> None:
        replies.write(data)
        replies.flush()

    def end_if_orphaned(*_: object) -> None:
        if os.getppid() != parent:
            os.killpg(0, signal.SIGKILL)

    parent = os.getppid()
    while size := int.from_bytes(calls.read(8)):
        try:
            sys.path[:], call, seconds = pickle.loads(calls.read(size))
            function, arguments = pickle.loads(call)
            if isinstance(function, str):
                function = pkgutil.resolve_name(function)
            send(frame((BEGUN, None)))
            signal.setitimer(signal.ITIMER_PROF, seconds)  # The kernel ends this process after that much CPU time.
            signal.signal(signal.SIGALRM, end_if_orphaned)  # The parent ends a call that sleeps, if it is still there.
            signal.setitimer(signal.ITIMER_REAL, 1, 1)
            reply = frame((RETURNED, function(*arguments)))
        except Exception as error:
            reply = frame((RAISED, picklable(error)))
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.setitimer(signal.ITIMER_REAL, 0)
        send(reply)


def picklable(error: Exception) -> Exception:
    """Return an exception that can be sent to another process, with its traceback as a note."""
    trace = "In the other process:\n" + "".join(traceback.format_exception(error)).rstrip()
    try:
        error = pickle.loads(pickle.dumps(error))
    except Exception:
        error = RuntimeError(f"{type(error).__name__}: {error}")
    error.add_note(trace)
    return error


def main() -> None:
    calls, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)  # What the function prints must not reach the pipe.
    hard = resource.getrlimit(resource.RLIMIT_DATA)[1]
    if sys.platform == "linux" and (hard == resource.RLIM_INFINITY or hard > MEMORY_BYTES):
        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, hard))
    for number in (signal.SIGPIPE, signal.SIGPROF):
        signal.signal(number, signal.SIG_DFL)
    _serve(calls, replies)


if __name__ == "__main__":
    main()
