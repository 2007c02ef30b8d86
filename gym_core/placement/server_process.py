"""A server in a child process, which is started again when it dies."""

import logging
import os
import socket
import threading
import time
from collections.abc import Callable

from gym_core.contracts.environment import Program
from gym_core.errors import GymError
from gym_core.http.client import ServerAddress
from gym_core.http.peers import listener_uid
from gym_core.http.server import LOOPBACK, free_port, url_of
from gym_core.processes import ServerProcess

log = logging.getLogger(__name__)

_RESTART_PAUSES = (0, 1, 4)


class SupervisedServer(ServerAddress):
    """The address of a child process's server, with a thread that restarts that process."""

    def __init__(self, name: str, program: Callable[[int], Program], start_seconds: float, shows_output: bool) -> None:
        """`program` is given the port. Unless `shows_output` is set, what the server prints is shown only with -v."""
        super().__init__(name, None)
        self._program = program
        self._start_seconds = start_seconds
        self._level = logging.INFO if shows_output else logging.DEBUG
        self._process: ServerProcess | None = None
        self._lock = threading.Lock()
        self._stopped = False

    def start(self) -> None:
        """Return once the server accepts connections. Raises `GymError` with its last output if it never does."""
        self._launch()
        threading.Thread(target=self._supervise, name="gym-child", daemon=True).start()

    def stop(self) -> None:
        self.problem = self.problem or f"The server of '{self.name}' was stopped."
        with self._lock:
            self._stopped, process = True, self._process
        if process:
            process.stop()

    def give_up(self) -> None:
        if self._process and self.url:
            self._process.kill()

    def _launch(self) -> None:
        port = free_port()
        program = self._program(port)
        variables = os.environ | {"PYTHONUNBUFFERED": "1"} | dict(program.variables)
        with self._lock:
            if self._stopped:
                raise GymError(self.problem)
            process = self._process = ServerProcess(program.command, self._log, cwd=program.folder, env=variables)
        deadline = time.monotonic() + (self._start_seconds or float("inf"))
        while not _accepts(port):
            if process.poll() is not None:
                problem = "ended before it answered"
            elif time.monotonic() >= deadline:
                problem = (
                    f"did not answer within {self._start_seconds:g} s; +server_spinup_timeout_seconds sets the limit"
                )
            else:
                time.sleep(0.03)
                continue
            process.stop(0)
            raise GymError(f"The server of '{self.name}' {problem}.{process.last_output()}")
        self.url = url_of(LOOPBACK, port)

    def _supervise(self) -> None:
        while process := self._process:
            status = process.wait() or 0
            self.url = None
            if self._stopped:
                return
            process.stop(0)
            how = f"signal {-status}" if status < 0 else f"status {status}"
            output = process.last_output() if self._level == logging.DEBUG else ""
            log.warning("The server of '%s' ended with %s, and is started again.%s", self.name, how, output)
            if problem := self._relaunch():
                self.problem = problem
                return

    def _relaunch(self) -> str | None:
        """Try several times to start the server again. Return None on success, and otherwise the last error."""
        for pause in _RESTART_PAUSES:
            time.sleep(0 if self._stopped else pause)
            try:
                self._launch()
                return None
            except GymError as error:
                problem = str(error)
        return problem

    def _log(self, line: str) -> None:
        log.log(self._level if self.url else logging.DEBUG, "(%s) %s", self.name, line)


def _accepts(port: int) -> bool:
    """Return True if the port accepts connections, and its listener is not known to be another user's.

    Another user could bind the port before the child does, and would then be sent the child's token and tasks.
    """
    with socket.socket() as probe:
        is_open = probe.connect_ex((LOOPBACK, port)) == 0 and probe.getsockname()[1] != port
    return is_open and listener_uid(LOOPBACK, port) in (None, 0, os.geteuid())  # A container engine listens as root.
