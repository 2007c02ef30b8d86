"""The program of a `FrameworkWorker`. It runs on the framework's Python, so it uses only the standard library.

The process forks. The child makes the script's `Worker` and answers calls. The parent runs none of the framework's
code, so it can always end the child, and every process that the child has started.
"""

from __future__ import annotations

import asyncio
import contextlib
import ctypes
import functools
import importlib.util
import inspect
import json
import os
import shutil
import signal
import socket
import sys
import tempfile
import threading
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

_SET_CHILD_SUBREAPER = 36
_CLOSE_SECONDS = 5
"""How long the worker has for its `close`."""


class _Calls:
    """Answers the calls on a socket. Each is a line `[number, method, arguments]`, with no method to cancel it.

    `async` methods run together on the main thread's event loop. A plain one runs on the main thread too, while that
    loop stands still, unless the worker sets `in_threads`.
    """

    def __init__(self, connection: socket.socket, scratch: str) -> None:
        self._connection, self._scratch = connection, scratch
        self._one_sender = threading.Lock()
        self._loop = asyncio.new_event_loop()
        asyncio.set_event_loop(self._loop)
        self._incoming: asyncio.Queue[Any] = asyncio.Queue()
        self._tasks: dict[int, asyncio.Task[None]] = {}
        self._folder = ""
        self._worker: Any = None

    def run(self) -> None:
        signal.signal(signal.SIGTERM, lambda *_: self._loop.call_soon_threadsafe(self._incoming.put_nowait, None))
        threading.Thread(target=self._read, daemon=True).start()
        while call := self._loop.run_until_complete(self._incoming.get()):
            self._begin(*call)
        for task in self._tasks.values():
            task.cancel()
        if self._tasks:
            self._loop.run_until_complete(asyncio.wait(self._tasks.values(), timeout=_CLOSE_SECONDS / 2))
        if inspect.isawaitable(closing := getattr(self._worker, "close", int)()):
            self._loop.run_until_complete(closing)

    def _read(self) -> None:
        with contextlib.suppress(OSError):
            for line in self._connection.makefile("rb"):
                self._loop.call_soon_threadsafe(self._incoming.put_nowait, json.loads(line))
        self._loop.call_soon_threadsafe(self._incoming.put_nowait, None)

    def _begin(self, number: int, name: str | None, arguments: dict[str, Any]) -> None:
        if name is None:
            if task := self._tasks.get(number):
                self._loop.call_soon(task.cancel)  # A task that is cancelled before its first step sends no reply.
            return
        method = self._make_worker if name == "__init__" else getattr(self._worker, name)
        call = functools.partial(method, **arguments)
        if inspect.iscoroutinefunction(method):
            self._tasks[number] = self._loop.create_task(self._await(number, call))
        elif getattr(self._worker, "in_threads", False):
            threading.Thread(target=self._call, args=(number, call), daemon=True).start()
        else:
            self._call(number, call)

    def _make_worker(self, script: str, options: dict[str, Any], folder: str | None) -> None:
        os.chdir(folder or self._scratch)
        self._folder = str(Path(script).parent)
        # The script is loaded as a package, so that `from .other import name` finds the modules beside it.
        spec = importlib.util.spec_from_file_location("gym_worker", script, submodule_search_locations=[self._folder])
        assert spec and spec.loader
        module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        self._worker = module.Worker(**options)

    def _call(self, number: int, call: Callable[[], Any]) -> None:
        try:
            self._send(number=number, value=call())
        except BaseException as error:
            self._send_error(number, error)

    async def _await(self, number: int, call: Callable[[], Any]) -> None:
        try:
            self._send(number=number, value=await call())
        except BaseException as error:
            self._send_error(number, error)
        finally:
            del self._tasks[number]

    def _send_error(self, number: int, error: BaseException) -> None:
        """Send an exception. `sys.exit("message")` in the script's folder refuses the run with that message."""
        raised_in = Path(traceback.extract_tb(error.__traceback__)[-1].filename)
        if isinstance(error, SystemExit) and str(raised_in.parent) == self._folder:
            self._send(number=number, refusal=str(error))
        else:
            trace = "".join(traceback.format_exception(type(error), error, error.__traceback__))
            self._send(number=number, error={"type": type(error).__name__, "message": str(error), "traceback": trace})

    def _send(self, **reply: Any) -> None:
        line = json.dumps(reply, default=lambda value: value.tolist() if hasattr(value, "tolist") else str(value))
        with self._one_sender, contextlib.suppress(OSError):
            self._connection.sendall(line.encode() + b"\n")


def _keep(worker: int) -> int:
    """Wait for the worker, or end it after SIGTERM. Then kill all that it has left, and return its exit status."""
    signal.signal(signal.SIGALRM, lambda *_: os.kill(worker, signal.SIGKILL))
    signal.signal(signal.SIGTERM, lambda *_: signal.getitimer(signal.ITIMER_REAL)[0] or signal.alarm(_CLOSE_SECONDS))
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])
    ended = status = 0
    while ended != worker:
        ended, status = os.wait()
    signal.signal(signal.SIGALRM, signal.SIG_IGN)
    while children := _children():  # The children of each become ours in turn.
        for pid in children:
            with contextlib.suppress(OSError):
                os.kill(pid, signal.SIGKILL)
                os.waitpid(pid, 0)
    return 128 + os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)


def _children() -> list[int]:
    found = []
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError, IndexError):
            if int(stat.read_bytes().rpartition(b")")[2].split()[1]) == os.getpid():
                found.append(int(stat.parent.name))
    return found


def main() -> None:
    connection = socket.socket(fileno=int(sys.argv[2]))
    connection.set_inheritable(False)
    sys.argv = sys.argv[:1]
    if sys.platform == "linux":  # A process that detaches itself then becomes our child.
        ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    scratch = tempfile.mkdtemp(prefix="gym-framework-")
    if worker := os.fork():
        connection.close()
        status = _keep(worker)
        shutil.rmtree(scratch, ignore_errors=True)
        sys.exit(status)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])
    try:
        _Calls(connection, scratch).run()
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)  # The framework's threads must not keep the process alive.


if __name__ == "__main__":
    main()
