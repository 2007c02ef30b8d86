"""Running an `App` behind uvicorn, on the current event loop."""

import asyncio
import contextlib
import functools
import os
import socket
from collections.abc import AsyncIterator, Iterable, Iterator
from typing import TYPE_CHECKING, Any

import uvicorn
from starlette.types import ASGIApp, Scope
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from gym_core.serve.peers import peer_uid
from gym_core.serve.ports import BACKLOG

if TYPE_CHECKING:
    from gym_core.serve.app import App

_GRACE_SECONDS = 10
_KEEP_ALIVE_SECONDS = 75  # Above the clients', so that they are the ones to close an idle connection.


class _Server(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Signals belong to whoever runs us."""
        yield


class _Connection(HttpToolsProtocol):
    """Lets each request ask who made its connection. The answer is looked up once, and only if it is needed."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        client, server = transport.get_extra_info("peername"), transport.get_extra_info("sockname")
        self.app_state = {"peer_uid": functools.cache(lambda: client and peer_uid(client, server))}


def is_from_owner(scope: Scope) -> bool:
    """Return True if a request comes from a process of the user who runs this server."""
    return bool(scope["state"]["peer_uid"]() == os.geteuid())


def uvicorn_config(app: ASGIApp, **more: Any) -> uvicorn.Config:
    """Plain HTTP, with our own logging, no trust in a proxy's headers, and no word of what serves it."""
    return uvicorn.Config(
        app,
        http=_Connection,
        ws="none",
        lifespan="off",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        **more,
    )


@contextlib.asynccontextmanager
async def serving(app: "App", listeners: Iterable[socket.socket]) -> AsyncIterator[None]:
    """The listeners stay open afterwards."""
    config = uvicorn_config(
        app,
        interface="asgi3",
        backlog=BACKLOG,
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=1,
    )
    server = _Server(config)
    task = asyncio.create_task(server.serve([listener.dup() for listener in listeners]))
    try:
        while not (server.started or task.done()):
            await asyncio.sleep(0.001)
        yield
    finally:
        await app.stop(_GRACE_SECONDS)
        server.should_exit = True
        await task
