"""Relaying a child process's model calls to its parent's models, and answering for those until they have started."""

import contextlib
import selectors
import socket
import threading
from collections.abc import AsyncIterator, Collection, Iterator, Mapping
from http.server import BaseHTTPRequestHandler
from typing import Any

from gym_core.contracts.context import waiting
from gym_core.contracts.model import Model
from gym_core.episode.calls import known_secrets
from gym_core.episode.threads import Threads
from gym_core.errors import ContextOverflow, GymError, ModelError, describe
from gym_core.gateway.routes import ModelRoutes
from gym_core.http import bodies
from gym_core.http.app import App, Guard, ServerMetrics
from gym_core.http.client import RemoteSession, ServerAddress, ServerClient
from gym_core.http.server import LOOPBACK, port_of, serving, url_of
from gym_core.http.site import Call, Route, Site
from gym_core.schema.request import Request
from gym_core.schema.response import Response

_PATH = "/gym/respond"


@contextlib.asynccontextmanager
async def relaying(
    models: Mapping[str, Model],
    listeners: Mapping[str, socket.socket],
    threads: Threads,
    token: str | None,
    max_body_bytes: int,
) -> AsyncIterator[None]:
    """Serve each role's model on its listener. A child of ours has a `token`; a hosted one uses the model routes."""
    served = {listener: (role, models[role]) for role, listener in listeners.items() if role in models}
    sites = {
        port_of(listener): _private_site(role, model, threads) if token else ModelRoutes(role, model, threads).site()
        for listener, (role, model) in served.items()
    }
    async with serving(App(sites, Guard(token), ServerMetrics(), max_body_bytes, known_secrets()), served):
        yield


def _private_site(role: str, model: Model, threads: Threads) -> Site:
    async def respond(call: Call) -> dict[str, Any]:
        try:
            response: Response = await threads.call(model.respond, Request.model_validate(call.json))
        except ModelError as error:
            overflow = isinstance(error, ContextOverflow)
            return {"error": str(error), "status": error.status, "body": error.body, "overflow": overflow}
        except Exception as error:
            return {"stop": str(error)} if isinstance(error, GymError) else {"error": describe(error)}
        return {"response": response.to_dict()}

    return Site(role, [Route(_PATH, respond, "One turn of the model, or the exception that it raised.", bodies.Body)])


class ParentModel(Model):
    """In our own child process, a proxy for a model of the parent. It raises what that model raises."""

    def __init__(self, role: str, port: int, token: str) -> None:
        self._client = ServerClient(ServerAddress(role, url_of(LOOPBACK, port)), token, silence_seconds=3600)
        self._stack = contextlib.AsyncExitStack()

    async def start(self) -> None:
        await self._stack.enter_async_context(self._client.running())

    async def respond(self, request: Request) -> Response:
        with waiting():  # The parent has the deadlines, and knows what was a retry.
            reply = (await self._client.begin(RemoteSession(), _PATH, request.to_dict())).json()
        if "stop" in reply:
            raise GymError(reply["stop"])
        if "error" in reply:
            kind = ContextOverflow if reply.get("overflow") else ModelError
            raise kind(reply["error"], status=reply.get("status"), body=reply.get("body"))
        return Response.model_validate(reply["response"])

    async def close(self) -> None:
        await self._stack.aclose()


class _Starting(BaseHTTPRequestHandler):
    timeout = 5

    def do_GET(self) -> None:
        self._answer(200, b'{"status":"ok"}')

    def do_POST(self) -> None:
        self.rfile.read(min(int(self.headers.get("Content-Length", 0)), 2**20))
        self._answer(503, b'"The model takes requests once this server has started."')

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def _answer(self, status: int, body: bytes) -> None:
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


@contextlib.contextmanager
def answering_until_ready(listeners: Collection[socket.socket]) -> Iterator[None]:
    """Answer on the models' ports before they start. Some NeMo Gym servers do not listen until their judge answers."""
    done, selector = threading.Event(), selectors.PollSelector()
    for listener in listeners:
        selector.register(listener, selectors.EVENT_READ, listener)

    def answer() -> None:
        while listeners and not done.is_set():
            for ready, _ in selector.select(0.02):
                with contextlib.suppress(OSError, ValueError):
                    connection, address = ready.data.accept()
                    with connection:
                        _Starting(connection, address, None)  # type: ignore[arg-type]

    thread = threading.Thread(target=answer, name="gym-starting", daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
