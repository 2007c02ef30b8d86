"""Writing to the terminal. Results go to stdout and all else to stderr; no text can carry a control sequence."""

import contextlib
import json
import logging
import os
import re
import sys
from collections.abc import Iterator
from typing import Any

from gym_core.masking import kept_secrets, scrub

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_MOST_REPEATS = 3
_MOST_REMEMBERED = 1000


def harmless(text: str) -> str:
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def show(text: str) -> None:
    print(harmless(text), flush=True)


def show_json(value: Any) -> None:
    print(json.dumps(value, default=str), flush=True)


def tell(text: str) -> None:
    print(harmless(text), file=sys.stderr, flush=True)


@contextlib.contextmanager
def stdout_to_stderr() -> Iterator[None]:
    """For running plugins' code: what it or its child processes print must not get into our results."""
    sys.stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    finally:
        os.dup2(saved, 1)
        os.close(saved)


class Messages(logging.Handler):
    """Shows what gym-core and its plugins log, and other libraries' warnings."""

    def __init__(self, verbose: bool) -> None:
        super().__init__()
        self._verbose = verbose
        self._seen: dict[str, int] = {}

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno < logging.WARNING and not record.name.startswith("gym_"):
            return
        text = scrub(self.format(record) if self._verbose else record.getMessage(), kept_secrets())
        if record.levelno >= logging.WARNING and not self._verbose:
            if len(self._seen) > _MOST_REMEMBERED:  # A server may run for weeks.
                self._seen.clear()
            self._seen[text] = self._seen.get(text, 0) + 1
            if self._seen[text] > _MOST_REPEATS and record.name != "gym_core.transport.health":
                return
        tell(f"Warning: {text}" if record.levelno >= logging.WARNING else text)
