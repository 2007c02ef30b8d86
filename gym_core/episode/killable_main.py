"""The program of a killable worker. It reads a pickled call, says that it has begun, and writes the result."""

import math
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

    while size := int.from_bytes(calls.read(8)):
        try:
            sys.path[:], call, seconds = pickle.loads(calls.read(size))
            function, arguments = pickle.loads(call)
            if isinstance(function, str):
                function = pkgutil.resolve_name(function)
            send(frame((BEGUN, None)))
            # The parent kills us at the deadline. The alarm does it if the parent was killed first.
            signal.alarm(math.ceil(seconds) + 2)
            reply = frame((RETURNED, function(*arguments)))
        except Exception as error:
            reply = frame((RAISED, picklable(error)))
        signal.alarm(0)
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
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    _serve(calls, replies)


if __name__ == "__main__":
    main()
