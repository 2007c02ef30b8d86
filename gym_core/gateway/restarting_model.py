"""A model for a server that stays up for days."""

import asyncio
from collections.abc import Callable

from gym_core.contracts.model import Model
from gym_core.episode.threads import Threads
from gym_core.errors import GymError
from gym_core.schema.request import Request
from gym_core.schema.response import Response


class RestartingModel(Model):
    """Starts its model on first use, and again after an error that would have stopped a run, such as a long outage."""

    def __init__(self, build: Callable[[], Model], threads: Threads, eager: bool) -> None:
        """If `eager`, the model is built now and started with the server."""
        self._build = build
        self._model = build() if eager else Model()
        self._threads = threads
        self.eager = eager
        self._generation = 0
        self._starting: asyncio.Task[None] | None = None

    @property
    def config(self) -> object:
        return getattr(self._model, "config", None)

    async def start(self) -> None:
        if self.eager:
            await self._started()

    async def respond(self, request: Request) -> Response:
        start = await self._started()
        self._model.repeated = self.repeated
        try:
            response: Response = await self._threads.call(self._model.respond, request)
        except GymError:
            self._forget(start)
            raise
        return response

    async def close(self) -> None:
        if self._starting:
            self._starting.cancel()
            await asyncio.gather(self._starting, return_exceptions=True)
        if self._generation:
            await self._threads.call(self._model.close)

    async def _started(self) -> "asyncio.Task[None]":
        """Wait until the model has started. Callers that wait together share one attempt, and its error."""
        start = self._starting = self._starting or asyncio.create_task(self._restart())
        try:
            await asyncio.shield(start)
        except Exception:
            self._forget(start)
            raise
        return start

    def _forget(self, start: "asyncio.Task[None]") -> None:
        """Have the next request restart the model, unless another has already done so."""
        if self._starting is start:
            self._starting = None

    async def _restart(self) -> None:
        if type(self._model) is Model:
            self._model = await self._threads.call(self._build)
        self._generation += 1
        if self._generation > 1:
            await self._threads.call(self._model.close)
        await self._threads.call(self._model.start)
