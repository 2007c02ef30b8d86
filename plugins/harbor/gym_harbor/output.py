"""What a program printed, in bounded memory."""

FLOOD_BYTES = 256 << 20
"""A program that prints more is stopped."""


class Output:
    """Keeps the start and the end, which hold a command's first error and its conclusion."""

    def __init__(self, most: int) -> None:
        self.size = 0
        self._most = most
        self._head = self._tail = b""

    def add(self, chunk: bytes) -> None:
        self.size += len(chunk)
        room = self._most // 3 - len(self._head)
        self._head += chunk[:room]
        self._tail = (self._tail + chunk[room:])[self._most // 3 - self._most :]

    def __str__(self) -> str:
        head, tail = self._head, self._tail
        if self.size > self._most:
            # Whole lines, unless that would lose half of what may be kept.
            head = head[: head.rfind(b"\n", len(head) // 2) + 1] or head
            tail = tail[tail.find(b"\n", 0, len(tail) // 2) + 1 :]
            head = head.removesuffix(b"\n") + f"\n[{self.size - len(head) - len(tail):,} bytes left out]\n".encode()
        return (head + tail).decode(errors="replace").replace("\0", "\ufffd")
