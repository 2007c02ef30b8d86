"""Keeping secrets out of what others can see of one of our processes: its output and its command line."""

import contextlib
import os
import sys
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any, TextIO

from gym_core.masking import environment_secrets, scrub, without


class MaskedStream:
    """Stands in for `sys.stdout` or `sys.stderr`, so that what a plugin prints holds no secret either."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self.secrets = environment_secrets().certain

    def write(self, text: str) -> int:
        self._stream.write(without(text, self.secrets) if isinstance(text, str) else text)
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def keep_secret(secrets: Iterable[str]) -> None:
    """Have these secrets masked in all that a command prints from now on, and in its command line.

    In a user's own program, whose streams are not ours, this does nothing.
    """
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, MaskedStream):
            stream.secrets = stream.secrets.union(secrets)
    if kept := kept_secrets():
        _mask_command_line(kept)


def kept_secrets() -> Collection[str]:
    """Return the secrets that this command masks."""
    return sys.stderr.secrets if isinstance(sys.stderr, MaskedStream) else ()


def _mask_command_line(secrets: Collection[str]) -> None:
    """Overwrite the memory from which Linux shows every user this process's arguments. `sys.argv` is a copy."""
    with contextlib.suppress(OSError):
        line = Path("/proc/self/cmdline").read_bytes()
        words = [os.fsencode(scrub(os.fsdecode(word), secrets))[: len(word)] for word in line.split(b"\0")]
        if (masked := b"\0".join(words)) != line:
            start = int(Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[45])  # arg_start in proc(5).
            with Path("/proc/self/mem").open("r+b", buffering=0) as memory:
                os.pwrite(memory.fileno(), masked.ljust(len(line), b"\0"), start)
