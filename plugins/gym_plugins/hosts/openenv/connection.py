"""One session on an OpenEnv server: a WebSocket on which each message gets one reply."""

import asyncio
import contextlib
import json
import time
from typing import Any

import aiohttp
from yarl import URL

from gym_core import Unavailable, waiting

_LONGEST_MESSAGE = 100 << 20
_SCHEMA_TIMEOUT = aiohttp.ClientTimeout(total=60)
_NO_SESSION = ("FACTORY_ERROR", "SESSION_ERROR")


class Refused(Exception):
    """The server answered with an error."""

    def __init__(self, data: dict[str, Any]) -> None:
        self.code, self.reason = str(data.get("code")), str(data.get("message"))
        self.findings: list[dict[str, Any]] = data.get("errors") or []
        places = "".join(f"; {one.get('loc')}: {one.get('msg')}" for one in self.findings[:5])
        super().__init__(f"The OpenEnv server answered {self.code}: {self.reason}{places}")


class Connection:
    """One session. Its methods may be called, and cancelled, from any task. Nothing is ever sent twice."""

    def __init__(self, url: str, headers: dict[str, str]) -> None:
        self._url = URL(url)
        self._http = aiohttp.ClientSession(headers=headers, timeout=aiohttp.ClientTimeout(sock_connect=30))
        self._socket: aiohttp.ClientWebSocketResponse[Any] | None = None
        self._reader: asyncio.Task[None] | None = None
        self._replies: asyncio.Queue[str | None] = asyncio.Queue()
        self._lock = asyncio.Lock()
        self._in_sync = False
        """Whether the next reply will be that of the next message."""

    async def action_schema(self) -> dict[str, Any]:
        try:
            async with self._http.get(
                self._route("schema"), raise_for_status=True, timeout=_SCHEMA_TIMEOUT
            ) as response:
                return dict((await response.json())["action"])
        except (aiohttp.ClientError, TimeoutError, ValueError, KeyError, TypeError) as error:
            raise Unavailable(f"No OpenEnv server gives its /schema at {self._url}: {error}") from None

    async def open(self) -> bool:
        """Ask for a session. Return False if the server is full, and then this may be called again."""
        try:
            self._socket = await self._http.ws_connect(self._route("ws"), max_msg_size=_LONGEST_MESSAGE)
        except aiohttp.ClientError as error:
            raise Unavailable(f"Cannot open /ws of the OpenEnv server at {self._url}: {error}") from None
        self._replies, self._in_sync = asyncio.Queue(), True
        self._reader = asyncio.create_task(_read(self._socket, self._replies))
        try:
            await self.ask({"type": "state"})  # A session is granted in silence. This is the cheapest way to find out.
        except Refused as refusal:
            if refusal.code == "CAPACITY_REACHED":
                await self._hang_up()
                return False
            if refusal.code in _NO_SESSION:  # Any other means only that there is no state before a reset.
                raise
        return True

    async def ask(self, message: dict[str, Any]) -> dict[str, Any]:
        """Send a message and return the `data` of its reply. Raises `Refused` or `Unavailable`."""
        async with self._lock:
            if self._socket is None or not self._in_sync:
                raise Unavailable("The OpenEnv session is lost, since an earlier message got no reply.")
            self._in_sync = False
            with contextlib.suppress(ConnectionError):  # A server that hangs up may first have said why.
                await self._socket.send_str(json.dumps(message, ensure_ascii=False))
            if (text := await self._replies.get()) is None:
                raise Unavailable(f"The OpenEnv server closed the connection (code {self._socket.close_code}).")
            self._in_sync = True
        try:
            reply = json.loads(text)
            is_error, data = reply["type"] == "error", dict(reply["data"])
        except (ValueError, KeyError, TypeError):
            raise Unavailable(f"The OpenEnv server's reply is no OpenEnv message: {text[:200]}") from None
        if is_error:
            raise Refused(data)
        return data

    async def close(self) -> None:
        try:
            if self._socket and self._reader and self._in_sync:
                with contextlib.suppress(ConnectionError):
                    await self._socket.send_json({"type": "close"})
                await asyncio.wait([self._reader], timeout=2)  # It hangs up once the session's place is free.
        finally:
            try:
                await self._hang_up()
            finally:
                await self._http.close()

    async def _hang_up(self) -> None:
        if self._socket and self._reader:
            self._reader.cancel()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(2):
                    await self._socket.close()

    def _route(self, name: str) -> URL:
        path = self._url.path.rstrip("/").removesuffix("/ws")
        scheme = self._url.scheme.replace("ws", "http")
        return self._url.with_scheme(scheme).with_path(f"{path}/{name}").with_query(self._url.query)


async def _read(socket: "aiohttp.ClientWebSocketResponse[Any]", replies: "asyncio.Queue[str | None]") -> None:
    """Queue the socket's messages.

    Only a read answers pings, so without this a server drops us while a model thinks.
    """
    try:
        with contextlib.suppress(ConnectionError):
            async for message in socket:
                if message.type is aiohttp.WSMsgType.TEXT:
                    replies.put_nowait(message.data)
    finally:
        replies.put_nowait(None)


class SessionQueue:
    """Queues a run's episodes for a place on a server that is full. Many servers allow only one session."""

    def __init__(self) -> None:
        self.loop = asyncio.get_running_loop()
        self._holders: set[Connection] = set()
        self._last_left = 0.0
        self._left = asyncio.Event()
        self._front = asyncio.Lock()

    async def enter(self, connection: Connection, max_wait_seconds: float) -> None:
        """Open a session. The time limit runs only while the run has none, since one of its own is sure to end."""
        arrived = time.monotonic()
        if self._front.locked() or not await connection.open():
            with waiting():
                await self._front.acquire()
            try:
                await self._retry(connection, arrived, max_wait_seconds)
            finally:
                self._front.release()
        self._holders.add(connection)

    def leave(self, connection: Connection) -> None:
        if connection in self._holders:
            self._holders.remove(connection)
            self._last_left = time.monotonic()
            self._left.set()

    async def _retry(self, connection: Connection, arrived: float, max_wait_seconds: float) -> None:
        pause = 0.05
        while True:
            self._left.clear()
            if await connection.open():
                return
            if not self._holders and time.monotonic() - max(arrived, self._last_left) >= max_wait_seconds:
                raise Unavailable(
                    f"The OpenEnv server has been full for {max_wait_seconds:g} s with others' sessions. "
                    "Raise its max_concurrent_envs, or the option max_wait_seconds."
                )
            with waiting():
                try:
                    await asyncio.wait_for(self._left.wait(), pause)
                except TimeoutError:
                    pause = min(2 * pause, 5.0)
