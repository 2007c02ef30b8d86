"""Noticing from outside that a plugin's code has frozen this process.

A call that holds the GIL, such as `9 ** 9 ** 9`, or an `async` method that blocks, stops every deadline and signal
handler in the process. So a small process of its own, `watchdog_main.py`, listens for the event loop's heartbeat.
"""

import asyncio
import contextlib
import faulthandler
import json
import os
import signal
import subprocess
import sys
import threading
import types
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from gym_core.episode.threads import is_async
from gym_core.processes import ChildProcess

_BEAT_SECONDS = 0.5
_DUMP_SIGNAL = signal.SIGURG  # Few programs use it, and by default it does nothing.
# A run that ends within half a second needs no watchdog, so Python starts only then. The pipe keeps what it has missed.
# On SIGTERM the shell kills its `sleep` and waits for it, so that no zombie is left.
_AFTER_A_WHILE = """{ trap 'kill -9 $!; wait; exit' TERM; sleep 0.5 & wait; trap - TERM; } 2>/dev/null; exec "$@" """


class Watchdog:
    """Starts the watchdog process and sends it heartbeats. A process can have one, made on its main thread."""

    def __init__(self, pipe: int) -> None:
        self._pipe = pipe

    @classmethod
    @contextlib.contextmanager
    def started(cls, record: Path | None, deadline: float, role: str) -> Iterator["Watchdog"]:
        """Run the watchdog for a block. A tool call that freezes us for `deadline` seconds is written to `record`.

        The `role` says when the watchdog kills the frozen process: a `command` after Ctrl-C or SIGTERM, a `worker` at
        that deadline, and a `library` never, since the process is someone else's program.
        """
        with contextlib.ExitStack() as stack:
            incoming, pipe = os.pipe()
            stack.callback(os.close, pipe)
            os.set_blocking(pipe, False)
            options = {"pid": os.getpid(), "record": record and str(record.absolute()), "deadline": deadline}
            program = [sys.executable, "-I", "-S", str(Path(__file__).with_name("watchdog_main.py"))]
            command = ["/bin/sh", "-c", _AFTER_A_WHILE, "sh", *program]
            try:
                options |= {"role": role, "signal": _DUMP_SIGNAL}
                process = ChildProcess([*command, json.dumps(options)], stdin=incoming, stdout=subprocess.DEVNULL)
            finally:
                os.close(incoming)
            stack.callback(process.stop, 1)
            faulthandler.register(_DUMP_SIGNAL, pipe, all_threads=False)
            stack.callback(faulthandler.unregister, _DUMP_SIGNAL)
            if role == "command":  # The number of each signal is written to the pipe, without the GIL.
                stack.callback(signal.set_wakeup_fd, signal.set_wakeup_fd(pipe, warn_on_full_buffer=False))
            yield cls(pipe)

    async def beat(self) -> None:
        """Tell the watchdog that the event loop is alive, and which thread it has, until cancelled."""
        try:
            while True:
                self._say(b"\nbeat %d\n" % threading.get_native_id())
                await asyncio.sleep(_BEAT_SECONDS)
        finally:
            self._say(b"\nrest\n")

    def _say(self, words: bytes) -> None:
        with contextlib.suppress(OSError):
            os.write(self._pipe, words)


def labelled(method: Callable[..., Any], position: int, number: int, tool: str) -> Callable[..., Any]:
    """Wrap a tool so that its stack says which call it is. The stack is all that a frozen process can still give."""
    code = (_await if is_async(method) else _call).__code__
    wrapper = types.FunctionType(
        code.replace(co_name=f"call {number} at position {position} of the tool {tool}"), globals()
    )
    return types.MethodType(wrapper, method)


def _call(method: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
    return method(*arguments, **keywords)


async def _await(method: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
    return await method(*arguments, **keywords)
