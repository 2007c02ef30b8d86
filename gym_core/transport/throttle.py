"""A limit on requests in flight that shrinks while a server turns them away and grows back afterwards."""

import asyncio
import math
from collections import deque

from gym_core.contracts.context import waiting

_SMALLEST_WINDOW = 8
_SHRINK_ABOVE = 0.25  # The share of refusals in a window. Scattered faults must not starve a healthy server.
_GROW_BELOW = 0.1


class Throttle:
    """There is no limit until the server pushes back. It is then revised after each window of as many replies."""

    def __init__(self) -> None:
        self.limit = math.inf
        self.in_flight = 0
        self._queue: deque[asyncio.Future[None]] = deque()
        self._peak = self._replies = self._calm_windows = 0
        self._strain = 0.0
        self._refused: set[int] = set()

    async def acquire(self) -> None:
        if self.in_flight < self.limit and not self._queue:
            self._admit()
            return
        turn = asyncio.get_running_loop().create_future()
        self._queue.append(turn)
        try:
            with waiting():
                await turn
        except asyncio.CancelledError:
            if not turn.cancelled():  # It had already been admitted.
                self.release()
            raise

    def release(self, strain: float = 0.0, request: int = 0) -> None:
        """Free a place. `strain` is how surely the reply was a sign of overload, from 0 to 1.

        A request counts once in a window, so that one that is always refused does not slow the others.
        """
        self.in_flight -= 1
        if not strain:
            self._replies += 1
        elif request not in self._refused:
            self._refused.add(request)
            self._replies += 1
            self._strain += strain
        if self._replies >= _SMALLEST_WINDOW and (self._replies >= self.limit or self._replies >= self._peak):
            self._revise(self._strain / self._replies)
        if self._queue:
            self._admit_queued()

    def lift(self) -> None:
        """Forget the limit. What an outage did to it says nothing of how much the server can take."""
        self.limit, self._replies, self._strain = math.inf, 0, 0.0
        self._admit_queued()

    def _admit_queued(self) -> None:
        while self._queue and self.in_flight < self.limit:
            turn = self._queue.popleft()
            if not turn.done():
                self._admit()
                turn.set_result(None)

    def _admit(self) -> None:
        self.in_flight += 1
        if self.in_flight > self._peak:
            self._peak = self.in_flight

    def _revise(self, refused: float) -> None:
        self._calm_windows = self._calm_windows + 1 if refused < _GROW_BELOW else 0
        if refused > _SHRINK_ABOVE:
            self.limit = max(1, int(min(self.limit, self._peak) * (1 - refused / 2)))
        elif self._calm_windows and self.limit <= self._peak:  # Ever faster, since a window may take minutes.
            self.limit = int(self.limit * (1 + min(self._calm_windows, 4) / 4)) + 1
        self._peak, self._replies, self._strain = self.in_flight, 0, 0.0
        self._refused.clear()
