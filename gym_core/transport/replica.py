"""One server, and single attempts at it."""

import contextlib
import functools
import math
import time
import urllib.request
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import aiohttp
import orjson
from yarl import URL

from gym_core import jsonio
from gym_core.errors import describe
from gym_core.masking import scrub, secrets_in
from gym_core.transport.faults import Fault, Kind, classify
from gym_core.transport.options import EndpointConfig

Reply = TypeVar("Reply")

MAX_REPLY_BYTES = 256 * 2**20
_KEPT_BODY = 4000
_REST_SECONDS = 2.0


class Replica:
    def __init__(self, url: str, path: str, config: EndpointConfig, key_header: str | None) -> None:
        base = URL(url)
        # People paste the server's bare address, or the whole route, as often as the base URL.
        prefix = base.path.rstrip("/").removesuffix(path) if base.path != "/" else "/v1"
        self.name = scrub(str(base.with_path(prefix, keep_query=True)))
        self.proven = False
        """It has answered one of this run's requests."""
        self.failing = False
        """A request has failed since `last_sign`, the last time that it was seen to work."""
        self.full = False
        self.down: str | None = None
        """Why it counts as down."""
        self.last_sign = time.monotonic()
        self.vouched_at = 0.0
        """When the latest request that it has answered was sent. An old one may still succeed during an outage."""
        self.down_since = self.back_at = self.resting_until = 0.0
        self._sent: dict[object, float] = {}
        self._route = base.with_path(prefix + path, keep_query=True)
        self._models = base.with_path(prefix + "/models", keep_query=True)
        self._root = base.with_path(prefix.removesuffix("/v1") or "/", keep_query=True)
        self._secrets = [*secrets_in(config.model_dump()), base.password or ""]
        headers = {"Content-Type": "application/json"}
        if config.api_key and key_header:
            headers[key_header] = config.api_key.get_secret_value()
        elif config.api_key and not base.user:
            headers["Authorization"] = f"Bearer {config.api_key.get_secret_value()}"
        # Looked up once: aiohttp's `trust_env` would do it in a thread for every request.
        direct = base.host in ("localhost", "127.0.0.1", "::1") or urllib.request.proxy_bypass(base.host or "")
        self._new_session = functools.partial(
            aiohttp.ClientSession,
            headers=headers | config.default_headers,
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(total=config.timeout_seconds, sock_connect=30),
            proxy=None if direct else urllib.request.getproxies().get(base.scheme),
        )
        self._connect()

    @property
    def in_flight(self) -> int:
        return len(self._sent)

    @property
    def busy_since(self) -> float:
        """When the oldest request in flight was sent."""
        return next(iter(self._sent.values()), math.inf)

    @property
    def is_available(self) -> bool:
        return not (self.down or self.full)

    async def post(self, payload: bytes, parse: Callable[[Any], Reply], route: str | None = None) -> Reply | Fault:
        url = self._root.joinpath(route).with_query(self._root.query) if route else self._route
        ticket = object()
        self._sent[ticket] = time.monotonic()
        try:
            outcome = await self._send("POST", url, payload, parse)
        finally:
            del self._sent[ticket]
        if not isinstance(outcome, Fault):
            return outcome
        if route and outcome.status in (404, 405):
            outcome.kind = Kind.BAD_REQUEST  # A server that lacks a side route is not the worse for it.
        if outcome.unhealthy:
            self.failing, self.resting_until = True, time.monotonic() + _REST_SECONDS
        return outcome

    async def list_models(self) -> list[str] | Fault:
        return await self._send("GET", self._models, None, lambda body: [str(one["id"]) for one in body["data"]])

    async def hang_up(self) -> None:
        """Make the requests in flight fail, so that they are sent elsewhere."""
        stuck = self._session
        self._connect()
        await stuck.close()

    async def close(self) -> None:
        await self._session.close()

    def _connect(self) -> None:
        self._session = self._new_session(connector=aiohttp.TCPConnector(limit=0))

    async def _send(self, method: str, url: URL, payload: bytes | None, parse: Callable[[Any], Reply]) -> Reply | Fault:
        try:
            # A redirect is not followed: it would take the prompt and the headers to a host that nobody named.
            async with self._session.request(method, url, data=payload, allow_redirects=False) as reply:
                chunks, size = [], 0
                while not reply.content.at_eof():
                    chunks.append(chunk := await reply.content.readany())
                    if (size := size + len(chunk)) > MAX_REPLY_BYTES:
                        return Fault(Kind.BAD_REQUEST, f"a reply of more than {MAX_REPLY_BYTES >> 20} MB")
        except TimeoutError:
            return Fault(Kind.OVERLOADED, "no reply in time", timed_out=True)
        except (aiohttp.ClientError, OSError) as error:
            return Fault(Kind.BROKEN, scrub(describe(error), self._secrets))
        body = b"".join(chunks)
        if reply.status == 200:
            try:
                return parse(_decoded(body))
            except (ValueError, LookupError, TypeError, AttributeError):
                pass
        return self._fault(reply.status, body, reply.headers)

    def _fault(self, status: int, body: bytes, headers: Mapping[str, str]) -> Fault:
        text = scrub(body[: 2 * _KEPT_BODY].decode(errors="replace"), self._secrets)[:_KEPT_BODY]
        return classify(status, text, headers, self.proven)


def _decoded(body: bytes) -> Any:
    """A reply with an entry for each token is large, and orjson reads it a third sooner.

    orjson rounds integers past 64 bits, but in such a reply all that the model wrote is in strings.
    """
    if b'"token":"token_id:' in body:
        with contextlib.suppress(ValueError):
            return orjson.loads(body)
    return jsonio.loads(body)
