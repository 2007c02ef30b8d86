"""The contract of an executor."""

from collections.abc import Sequence
from typing import Protocol

from gym_core.contracts.component import Component


class Channel(Protocol):
    """The standard input and output of a running worker."""

    async def send(self, data: bytes) -> None:
        """Write to the worker. One task calls this at a time. Any exception means that the worker is lost."""

    async def receive(self) -> bytes:
        """Wait for further output. Empty bytes, or any exception, mean that the worker is lost."""

    async def close(self) -> None:
        """End the worker if it still runs, and release its resources. This may be called more than once."""


class Executor(Component):
    """Starts a run's workers, here or on other machines. The run gives them episodes, and replaces those that die."""

    cores: int = 1
    """The processors that each worker may use. `start` may set it."""

    async def start(self, workers: int | None) -> int:
        """Return how many workers to keep: as many as asked for, or else as many as fit. Or raise `GymError`."""
        raise NotImplementedError

    async def spawn(self, arguments: Sequence[str]) -> Channel:
        """Run a Python that has this version of gym-core with these arguments. It may wait until there is room."""
        raise NotImplementedError

    async def close(self) -> None:
        """Release what `start` took. Called even if `start` raised."""
