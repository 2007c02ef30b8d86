"""Models that stay in the run's own process, and how a worker's calls reach them."""

import asyncio
import contextlib
import itertools
import pickle
from collections.abc import Mapping
from typing import Any

import cloudpickle

from gym_core.contracts.context import EPISODE, STOPWATCH, EpisodeId, Stopwatch, waiting
from gym_core.contracts.model import Model
from gym_core.episode.killable_main import portable
from gym_core.episode.outcomes import is_interruption
from gym_core.episode.threads import Threads
from gym_core.errors import describe
from gym_core.schema.request import Request
from gym_core.schema.response import Response
from gym_core.workers.protocol import Wire


class Host:
    """The run's end."""

    def __init__(self, models: Mapping[str, Model], threads: Threads) -> None:
        self._models = models
        self._threads = threads
        self._calls: dict[tuple[Wire, int], asyncio.Task[None]] = {}

    def ask(self, wire: Wire, number: int, name: str, request: Request, identity: EpisodeId | None) -> None:
        task = self._calls[wire, number] = asyncio.create_task(self._answer(wire, number, name, request, identity))
        task.add_done_callback(lambda _: self._calls.pop((wire, number)))

    def drop(self, wire: Wire, number: int) -> None:
        if task := self._calls.get((wire, number)):
            task.cancel()

    def forget(self, wire: Wire) -> None:
        for asker, number in self._calls:
            if asker is wire:
                self.drop(wire, number)

    async def _answer(self, wire: Wire, number: int, name: str, request: Request, identity: EpisodeId | None) -> None:
        EPISODE.set(EPISODE.get()._replace(identity=identity))
        STOPWATCH.set(stopwatch := Stopwatch())
        try:
            response = await self._threads.call(self._models[name].respond, request)
            if not isinstance(response, Response):
                raise TypeError(f"A model's respond must return a Response, not {type(response).__name__}.")
            wire.post("answer", number, response, stopwatch.read()[0])
        except BaseException as error:
            if is_interruption(error):
                raise
            wire.post("answer", number, _pickled(error), stopwatch.read()[0])


def _pickled(error: BaseException) -> bytes:
    """With its class, if that is of a script, which a worker cannot import."""
    if isinstance(error, Exception):
        with contextlib.suppress(Exception):
            return bytes(cloudpickle.dumps(portable(error)))
    return pickle.dumps(RuntimeError(describe(error)))


class Guest:
    """A worker's end."""

    def __init__(self, wire: Wire) -> None:
        self._wire = wire
        self._loop = asyncio.get_running_loop()
        self._numbers = itertools.count()
        self._open: dict[int, asyncio.Future[tuple[Any, float]]] = {}

    async def ask(self, name: str, request: Request) -> Response:
        if self._loop is not asyncio.get_running_loop():  # `asyncio.run` inside a plain method.
            return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(self.ask(name, request), self._loop))
        number = next(self._numbers)
        episode = EPISODE.get()
        self._wire.post("ask", number, episode.position, name, request, episode.identity)
        self._open[number] = self._loop.create_future()
        try:
            with waiting():
                outcome, worked = await self._open[number]
        except asyncio.CancelledError:
            self._wire.post("drop", number)
            raise
        finally:
            del self._open[number]
        if stopwatch := STOPWATCH.get():
            stopwatch.discount(-worked)
        if isinstance(outcome, bytes):
            raise pickle.loads(outcome)
        response: Response = outcome
        return response

    def settle(self, number: int, outcome: Any, worked: float) -> None:
        if (future := self._open.get(number)) and not future.done():
            future.set_result((outcome, worked))


class Resident(Model):
    """In a worker, stands for a model of the run's process."""

    def __init__(self, name: str, guest: Guest) -> None:
        super().__init__()
        self._name = name
        self._guest = guest

    async def respond(self, request: Request) -> Response:
        return await self._guest.ask(self._name, request)
