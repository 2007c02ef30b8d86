"""Models that stay in the main process, and the proxies through which workers call them."""

import asyncio
import contextlib
import itertools
import pickle
from collections.abc import Iterator, Mapping
from typing import Any

import cloudpickle

from gym_core.contracts.context import EPISODE, STOPWATCH, EpisodeId, Stopwatch, waiting
from gym_core.contracts.model import Model
from gym_core.episode.killable_main import picklable
from gym_core.episode.outcomes import is_interruption
from gym_core.episode.threads import Threads
from gym_core.errors import describe
from gym_core.schema.request import Request
from gym_core.schema.response import Response
from gym_core.workers.protocol import Connection


class ModelServer:
    """Answers workers' calls of the models in the main process."""

    def __init__(self, models: Mapping[str, Model], threads: Threads) -> None:
        self._models = dict(models)
        self._lent = itertools.count()
        self._threads = threads
        self._calls: dict[tuple[Connection, int], asyncio.Task[None]] = {}

    @contextlib.contextmanager
    def lending(self, model: Model) -> Iterator[str]:
        """Let workers call one more model during a block, under the name that this gives."""
        self._models[name := f"lent model {next(self._lent)}"] = model
        try:
            yield name
        finally:
            del self._models[name]

    def ask(self, connection: Connection, number: int, name: str, request: Request, identity: EpisodeId | None) -> None:
        task = self._calls[connection, number] = asyncio.create_task(
            self._answer(connection, number, name, request, identity)
        )
        task.add_done_callback(lambda _: self._calls.pop((connection, number)))

    def drop(self, connection: Connection, number: int) -> None:
        if task := self._calls.get((connection, number)):
            task.cancel()

    def forget(self, connection: Connection) -> None:
        for caller, number in self._calls:
            if caller is connection:
                self.drop(connection, number)

    async def _answer(
        self, connection: Connection, number: int, name: str, request: Request, identity: EpisodeId | None
    ) -> None:
        EPISODE.set(EPISODE.get()._replace(identity=identity))
        STOPWATCH.set(stopwatch := Stopwatch())
        try:
            response = await self._threads.call(self._models[name].respond, request)
            if not isinstance(response, Response):
                raise TypeError(f"A model's respond must return a Response, not {type(response).__name__}.")
            connection.post("answer", number, response, stopwatch.read()[0])
        except BaseException as error:
            if is_interruption(error):
                raise
            connection.post("answer", number, _pickled(error), stopwatch.read()[0])


class ModelClient:
    """Sends a worker's model calls to the `ModelServer`, and waits for the answers."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._loop = asyncio.get_running_loop()
        self._numbers = itertools.count()
        self._open: dict[int, asyncio.Future[tuple[Any, float]]] = {}

    async def ask(self, name: str, request: Request) -> Response:
        if self._loop is not asyncio.get_running_loop():  # `asyncio.run` inside a plain method.
            return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(self.ask(name, request), self._loop))
        number = next(self._numbers)
        episode = EPISODE.get()
        self._connection.post("ask", number, episode.position, name, request, episode.identity)
        self._open[number] = self._loop.create_future()
        try:
            with waiting():
                result, worked = await self._open[number]
        except asyncio.CancelledError:
            self._connection.post("drop", number)
            raise
        finally:
            del self._open[number]
        if stopwatch := STOPWATCH.get():
            stopwatch.discount(-worked)
        if isinstance(result, bytes):
            raise pickle.loads(result)
        response: Response = result
        return response

    def receive_answer(self, number: int, result: Any, worked: float) -> None:
        if (future := self._open.get(number)) and not future.done():
            future.set_result((result, worked))


class ProxyModel(Model):
    """In a worker, the proxy for one model of the main process."""

    def __init__(self, name: str, model_client: ModelClient) -> None:
        super().__init__()
        self._name = name
        self._model_client = model_client

    async def respond(self, request: Request) -> Response:
        return await self._model_client.ask(self._name, request)


def _pickled(error: BaseException) -> bytes:
    """Pickle an exception for a worker. cloudpickle includes its class if that is defined in a script."""
    if isinstance(error, Exception):
        with contextlib.suppress(Exception):
            return bytes(cloudpickle.dumps(picklable(error)))
    return pickle.dumps(RuntimeError(describe(error)))
