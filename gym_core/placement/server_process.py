"""A server in a child process: started, started again when it dies, and never left behind."""

import contextlib
import logging
import os
import signal
import socket
import subprocess
import threading
import time
from collections import deque
from collections.abc import Callable

from gym_core.contracts.environment import Program
from gym_core.errors import GymError
from gym_core.http.client import Origin
from gym_core.http.peers import listener_uid
from gym_core.http.server import LOOPBACK, free_port, url_of

log = logging.getLogger(__name__)

_GRACE_SECONDS = 10
_RESTART_PAUSES = (0, 1, 4)
# Our end of the child's stdin closes however we end, even by kill -9. A watcher in its process group then ends that.
_LIFELINE = f"""
exec 3<&0
(trap '' TERM; read _ <&3; kill -TERM 0; n=0
 while kill -0 $$ && [ $n -lt {10 * _GRACE_SECONDS} ]; do sleep 0.1; n=$((n + 1)); done; kill -KILL 0) >/dev/null 2>&1 &
exec "$@" </dev/null 3<&-
"""


class Child(Origin):
    def __init__(self, name: str, program: Callable[[int], Program], patience: float, talks: bool) -> None:
        """`program` is given the port. What the child prints is shown if it `talks`, and otherwise only with -v."""
        super().__init__(name, None)
        self._program = program
        self._patience = patience
        self._level = logging.INFO if talks else logging.DEBUG
        self._process: subprocess.Popen[str] | None = None
        self._tail: deque[str] = deque(maxlen=15)
        self._lock = threading.Lock()
        self._stopped = False

    def start(self) -> None:
        """Returns once it answers. Raises `GymError` with its last words if it does not."""
        self._launch()
        threading.Thread(target=self._supervise, name="gym-child", daemon=True).start()

    def stop(self) -> None:
        self.problem = self.problem or f"The server of '{self.name}' was stopped."
        with self._lock:
            self._stopped, process = True, self._process
        if process and process.stdin and not process.stdin.closed:  # Else it has ended, and its id may be another's.
            _signal(process, signal.SIGTERM)
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(_GRACE_SECONDS)
            _end(process)

    def give_up(self) -> None:
        if self._process and self.url:
            _signal(self._process, signal.SIGKILL)

    def _launch(self) -> None:
        port = free_port()
        program = self._program(port)
        with self._lock:
            if self._stopped:
                raise GymError(self.problem)
            process = self._process = subprocess.Popen(
                ["/bin/sh", "-c", _LIFELINE, "sh", *program.command],
                cwd=program.folder,
                env=os.environ | {"PYTHONUNBUFFERED": "1"} | dict(program.variables),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                errors="replace",
                start_new_session=True,
            )
        self._tail.clear()
        reader = threading.Thread(target=self._read, args=(process,), name="gym-child-output", daemon=True)
        reader.start()
        deadline = time.monotonic() + (self._patience or float("inf"))
        while not _accepts(port):
            if process.poll() is None and time.monotonic() < deadline:
                time.sleep(0.03)
                continue
            late = f"did not answer within {self._patience:g} s; +server_spinup_timeout_seconds sets the limit"
            what = late if process.poll() is None else "ended before it answered"
            _end(process)
            reader.join(1)
            raise GymError(f"The server of '{self.name}' {what}.{self._last_words()}")
        self.url = url_of(LOOPBACK, port)

    def _supervise(self) -> None:
        while self._process:
            status = self._process.wait()
            self.url = None
            if self._stopped:
                return
            _end(self._process)
            how = f"signal {-status}" if status < 0 else f"status {status}"
            words = self._last_words() if self._level == logging.DEBUG else ""
            log.warning("The server of '%s' ended with %s, and is started again.%s", self.name, how, words)
            if problem := self._relaunch():
                self.problem = problem
                return

    def _relaunch(self) -> str | None:
        """Why it could not be started again, in several tries."""
        for pause in _RESTART_PAUSES:
            time.sleep(0 if self._stopped else pause)
            try:
                self._launch()
                return None
            except GymError as error:
                problem = str(error)
        return problem

    def _read(self, process: "subprocess.Popen[str]") -> None:
        assert process.stdout
        with process.stdout as output:
            while line := output.readline(4000):
                self._tail.append(line.rstrip())
                log.log(self._level if self.url else logging.DEBUG, "(%s) %s", self.name, line.rstrip())

    def _last_words(self) -> str:
        return "".join(f"\n  {line}" for line in list(self._tail) if line)


def _accepts(port: int) -> bool:
    """Return True if the port accepts connections, and its listener is not known to be another user's.

    Another user could bind the port before the child does, and would then be sent the child's token and tasks.
    """
    with socket.socket() as probe:
        is_open = probe.connect_ex((LOOPBACK, port)) == 0 and probe.getsockname()[1] != port
    return is_open and listener_uid(LOOPBACK, port) in (None, 0, os.geteuid())  # A container engine listens as root.


def _signal(process: "subprocess.Popen[str]", number: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, number)


def _end(process: "subprocess.Popen[str]") -> None:
    """Kill it, and whatever it has started."""
    _signal(process, signal.SIGKILL)
    process.wait()
    assert process.stdin
    process.stdin.close()
