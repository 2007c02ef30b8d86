"""What a program printed, in bounded memory."""

import re
from collections.abc import Collection

from gym_plugins.hosts.harbor.variables import placeholders

FLOOD_BYTES = 256 << 20
"""A program that prints more is stopped."""


class Output:
    """Keeps the start and the end, which hold a command's first error and its conclusion.

    The values of the variables in `pass_env` are replaced before anything is cut, so that no part of one is kept.
    """

    def __init__(self, most: int, pass_env: Collection[str] = ()) -> None:
        self.size = 0
        self._most = most
        self._head = self._tail = self._held = b""
        self._placeholders = placeholders(pass_env)
        self._values = re.compile(b"|".join(map(re.escape, self._placeholders)))

    def add(self, chunk: bytes) -> None:
        self._held += chunk
        self._release(max(map(len, self._placeholders), default=0))

    def _release(self, held: int) -> None:
        """Store the pending output, except its last `held` bytes, which may be the start of a secret."""
        data, start = self._held, 0
        end = len(data) - held
        for match in self._values.finditer(data) if self._placeholders else ():
            if match.start() < end:
                self._keep(data[start : match.start()] + self._placeholders[match[0]])
                start = match.end()
        end = max(start, end)
        self._keep(data[start:end])
        self._held = data[end:]

    def _keep(self, chunk: bytes) -> None:
        self.size += len(chunk)
        room = self._most // 3 - len(self._head)
        self._head += chunk[:room]
        self._tail = (self._tail + chunk[room:])[self._most // 3 - self._most :]

    def __str__(self) -> str:
        self._release(0)
        head, tail = self._head, self._tail
        if self.size > self._most:
            # Whole lines, unless that would lose half of what may be kept.
            head = head[: head.rfind(b"\n", len(head) // 2) + 1] or head
            tail = tail[tail.find(b"\n", 0, len(tail) // 2) + 1 :]
            head = head.removesuffix(b"\n") + f"\n[{self.size - len(head) - len(tail):,} bytes left out]\n".encode()
        return (head + tail).decode(errors="replace").replace("\0", "\ufffd")
