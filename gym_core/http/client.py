"""HTTP to a server that plays or grades episodes. A request that may have arrived is never sent again."""

import asyncio
import contextlib
import functools
import logging
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import aiohttp

from gym_core import jsonio
from gym_core.contracts.context import waiting
from gym_core.errors import GymError, ServerFailed, describe
from gym_core.masking import scrub
from gym_core.transport.replica import MAX_REPLY_BYTES

if TYPE_CHECKING:
    import httpx

log = logging.getLogger(__name__)

_OUTAGE_SECONDS = 30
_PING_SECONDS = 5
_KEEP_ALIVE_SECONDS = 3  # Below any server's, so that no request is sent on a connection that is just being closed.
FULL = 429
"""The status with which a server refuses to open a session, having done nothing."""


class ServerAddress:
    """Where a server is. A subclass that runs the server itself changes `url` when it restarts it."""

    def __init__(self, name: str, url: str | None) -> None:
        self.name = name
        self.url = url
        """The base URL, or None while the server is starting."""
        self.problem: str | None = None
        """Why the server will not come back, once that is known."""

    def give_up(self) -> None:
        """Called when the server has stopped answering."""


class Unreachable(GymError):
    """Nothing answers at the address."""


@dataclass(slots=True)
class ServerReply:
    url: str
    status: int
    body: bytes
    seconds: float
    """The time that the server says it worked, as opposed to queued."""

    def json(self) -> dict[str, Any]:
        """Return the body. Raises `ServerFailed` unless it is a JSON object with status 200."""
        with contextlib.suppress(ValueError):
            if self.status == 200 and isinstance(value := jsonio.loads(self.body), dict):
                return value
        text = self.body[:4000].decode(errors="replace")
        raise ServerFailed(f"{scrub(self.url)} gave HTTP {self.status}: {text[:500]}", self.status, text)


@dataclass(slots=True)
class RemoteSession:
    """One episode's server process and cookies. If that process dies, so does the episode, whose state it held."""

    base: str = ""
    cookies: dict[str, str] = field(default_factory=dict)


class ServerClient:
    def __init__(self, address: ServerAddress, token: str | None, silence_seconds: float) -> None:
        """Requests fail once the server has answered nothing for `silence_seconds` seconds, not even a ping."""
        self.address = address
        self._token = token
        self._headers = {"Content-Type": "application/json"} | ({"Authorization": f"Bearer {token}"} if token else {})
        self._silence_seconds = silence_seconds
        self._session: aiohttp.ClientSession | None = None
        self._in_flight = 0
        self._was_full = False
        self._last_sign = 0.0

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        self._session = self._connect()
        watcher = asyncio.create_task(self._watch())
        try:
            yield
        finally:
            watcher.cancel()
            await asyncio.gather(watcher, self._session.close(), return_exceptions=True)

    async def begin(self, remote: RemoteSession, path: str, body: Any) -> ServerReply:
        """Send an episode's first request. Wait for a server that is starting or full. Stop the run if it is down."""
        down_since, delay = 0.0, 0.05
        while not self.address.problem:
            if base := self.address.url:
                remote.base = base
                try:
                    answer = await self.post(remote, path, body)
                    if answer.status != FULL:
                        return self._admitted(answer)
                    down_since = 0.0
                    if not self._was_full:
                        self._was_full = True
                        log.warning("The server of '%s' is full, so episodes wait for it.", self.address.name)
                except ServerFailed as error:
                    if not isinstance(error.__cause__, aiohttp.ClientConnectorError):
                        raise
                    down_since = down_since or time.monotonic()
                    if time.monotonic() - down_since > _OUTAGE_SECONDS:
                        raise GymError(f"The server of '{self.address.name}' is down: {error}") from None
            with waiting():
                await asyncio.sleep(delay := min(2 * delay, 1))
        raise GymError(self.address.problem)

    async def post(self, remote: RemoteSession, path: str, body: Any) -> ServerReply:
        assert self._session, "running() comes first"
        url, content = remote.base + path, bytearray()
        headers = {"Cookie": "; ".join(remote.cookies.values())} if remote.cookies else None
        if not self._in_flight:
            self._last_sign = time.monotonic()
        self._in_flight += 1
        try:
            async with self._session.post(
                url, data=jsonio.dumps(body), headers=headers, allow_redirects=False
            ) as reply:
                while chunk := await reply.content.readany():
                    content += chunk
                    if len(content) > MAX_REPLY_BYTES:
                        raise ServerFailed(f"{scrub(url)} gave a reply of more than {MAX_REPLY_BYTES >> 20} MB")
        except (aiohttp.ClientError, OSError) as error:
            raise ServerFailed(scrub(f"No reply from {url} ({describe(error)})")) from error
        finally:
            self._in_flight -= 1
        self._last_sign = time.monotonic()
        for cookie in reply.headers.getall("Set-Cookie", ()):
            remote.cookies[cookie.partition("=")[0]] = cookie.partition(";")[0]
        return ServerReply(url, reply.status, bytes(content), float(reply.headers.get("X-Gym-Seconds", 0)))

    def ask(self, path: str, body: Any = None) -> ServerReply:
        """Send a blocking request, before any episode. It is a POST if there is a body. Raises `GymError`."""
        import httpx

        while not (base := self.address.url):
            if self.address.problem:
                raise GymError(self.address.problem)
            time.sleep(0.05)
        url = base + path
        try:
            reply = self._client.get(url) if body is None else self._client.post(url, content=jsonio.dumps(body))
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise Unreachable(scrub(f"Cannot reach {base} for '{self.address.name}' ({describe(error)}).")) from None
        return self._admitted(ServerReply(url, reply.status_code, reply.content, 0))

    def close(self) -> None:
        if client := self.__dict__.pop("_client", None):
            client.close()

    @functools.cached_property
    def _client(self) -> "httpx.Client":
        import httpx

        return httpx.Client(
            headers=self._headers, timeout=httpx.Timeout(self._silence_seconds, connect=10), trust_env=False
        )

    def _admitted(self, answer: ServerReply) -> ServerReply:
        if answer.status == 401:
            raise GymError(f"{scrub(answer.url)} needs its bearer token. Set GYM_SERVER_TOKEN to the server's.")
        if answer.status == 403:
            reason = scrub(answer.body[:4000].decode(errors="replace"), [self._token or ""])
            raise GymError(f"{scrub(answer.url)} refuses us: {reason[:300]}")
        return answer

    def _connect(self) -> aiohttp.ClientSession:
        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_KEEP_ALIVE_SECONDS),
            headers=self._headers,
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(sock_connect=30),
        )

    async def _watch(self) -> None:
        """Ping a silent server, and give up on it after `silence_seconds`.

        Requests have no deadline, as they may take hours.
        """
        pause = min(_PING_SECONDS, self._silence_seconds / 2)
        while self._session:
            await asyncio.sleep(pause)
            if not (self._in_flight and self.address.url and time.monotonic() - self._last_sign > pause):
                continue
            with contextlib.suppress(aiohttp.ClientError, OSError):
                async with self._session.get(f"{self.address.url}/health", timeout=aiohttp.ClientTimeout(2 * pause)):
                    self._last_sign = time.monotonic()
            if time.monotonic() - self._last_sign > self._silence_seconds:
                self.address.give_up()
                stuck, self._session = self._session, self._connect()
                await stuck.close()
