"""Listening on a port, and running an `App` there behind uvicorn on the current event loop."""

import asyncio
import contextlib
import errno
import functools
import ipaddress
import os
import random
import socket
from collections.abc import AsyncIterator, Iterable, Iterator
from typing import TYPE_CHECKING, Any

import uvicorn
from starlette.types import ASGIApp, Scope
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from gym_core.errors import GymError
from gym_core.http.peers import peer_uid

if TYPE_CHECKING:
    from gym_core.http.app import App

LOOPBACK = "127.0.0.1"
BACKLOG = 4096
_GRACE_SECONDS = 10
_KEEP_ALIVE_SECONDS = 75  # Above the clients', so that they are the ones to close an idle connection.


def listen(host: str, port: int, what: str) -> socket.socket:
    """Return a socket that listens on a port, or on any free one for 0. `what` names the server in an error."""
    try:
        return _bind(host, port)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise GymError(f"Port {port} of {host}, for {what}, is in use. Free it, or give another port.") from None
        raise GymError(f"Cannot listen on {host}, port {port}, for {what}: {error.strerror}.") from None


def listen_in_range(host: str, low: int, high: int, what: str) -> socket.socket:
    for port in random.SystemRandom().sample(range(low, high + 1), min(max(high + 1 - low, 0), 1000)):
        try:
            return _bind(host, port)
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                return listen(host, port, what)
    raise GymError(f"No port from {low} to {high} is free for {what}. Widen +port_range_low and +port_range_high.")


def port_of(listener: socket.socket) -> int:
    return int(listener.getsockname()[1])


def free_port() -> int:
    with listen(LOOPBACK, 0, "a child process") as listener:
        return port_of(listener)


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def url_of(host: str, port: int) -> str:
    """Return the URL at which a client reaches a server that listens on this host and port."""
    host = {"0.0.0.0": LOOPBACK, "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def _bind(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    return socket.create_server((host, port), family=family, backlog=BACKLOG)


class _Server(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Leave signals to the program that runs this server."""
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
    """Return a config for plain HTTP, with our own logging, no trust in proxies' headers and no `Server` header."""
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
    """Serve an app for the length of the block. The listeners stay open afterwards."""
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
