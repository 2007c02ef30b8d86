"""The child process in which a tracker's client runs. It answers the requests of `live.py`, one at a time."""

import contextlib
import math
import os
import re
import shutil
import signal
import sys
from multiprocessing.connection import Connection
from urllib.parse import unquote

from pydantic import BaseModel, SecretStr

from gym_core import GymError, StoredRun, scrub
from gym_plugins.exporters.trackers.contents import contents_of
from gym_plugins.exporters.trackers.live import FINISHED, LiveRun, Start, Tracker

_SPARE_SECONDS = 10
_LONGEST_PROBLEM = 400


class Client:
    """Holds the open run between requests."""

    def __init__(self) -> None:
        self._stack = contextlib.ExitStack()
        self._live: LiveRun | None = None
        self._secrets: list[str] = []

    def start(self, kind: type[Tracker], config: BaseModel, start: Start) -> str:
        self._secrets += [one.get_secret_value() for _, one in config if isinstance(one, SecretStr)]
        self._secrets += map(unquote, re.findall(r"://[^\s:/]*:(\S+)@", str(config)))
        self._tracker, self._output = kind(**dict(config)), start.output
        self._stack.callback(shutil.rmtree, start.scratch, ignore_errors=True)
        self._live = self._stack.enter_context(self._tracker.open_run(start))
        return self._live.place

    def log(self, metrics: dict[str, float]) -> None:
        assert self._live
        self._live.log(metrics)

    def finish(self, metrics: dict[str, float], status: str) -> None:
        assert self._live
        try:
            self._live.log(metrics)
            if metrics[FINISHED]:  # A run without rows cannot be opened.
                run = StoredRun(self._output)
                self._live.send(run, contents_of(run, self._tracker.config))
        except Exception:
            with contextlib.suppress(Exception):
                self.end("incomplete")
            raise
        self.end(status)

    def end(self, status: str) -> None:
        live, self._live = self._live, None
        with self._stack:
            if live:
                live.end(status)

    def described(self, error: Exception) -> str:
        """Return one line about an error, without the secrets that a server may have repeated in it."""
        text = str(error) if isinstance(error, GymError) else f"{type(error).__name__}: {error}"
        return " ".join(scrub(text, self._secrets).split())[:_LONGEST_PROBLEM]


def main(descriptor: int) -> None:
    os.set_inheritable(descriptor, False)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # A scheduler signals every process, and the end is yet to be logged.
    connection, client = Connection(descriptor), Client()
    with contextlib.suppress(EOFError, OSError):
        while True:
            seconds, action, arguments = connection.recv()
            # The alarm ends a client that hangs after the run's process has been killed.
            signal.alarm(math.ceil(seconds) + _SPARE_SECONDS)
            answer: tuple[object, str | None]
            try:
                answer = getattr(client, action)(*arguments), None
            except Exception as error:
                answer = None, client.described(error)
            signal.alarm(0)
            connection.send(answer)
    signal.alarm(_SPARE_SECONDS)
    client.end("killed")


if __name__ == "__main__":
    main(int(sys.argv[1]))
