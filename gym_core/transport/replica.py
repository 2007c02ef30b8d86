"""One model server: single attempts at it, and reading its replies, which may be hostile."""

import asyncio
import contextlib
import contextvars
import errno
import functools
import math
import re
import socket
import time
import urllib.request
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import aiohttp
import orjson
from yarl import URL

from gym_core import jsonio
from gym_core.contracts.context import waiting
from gym_core.errors import describe
from gym_core.masking import scrub, secrets_in
from gym_core.schema.response import Response, Usage
from gym_core.transport.faults import Fault, Kind, classify
from gym_core.transport.options import THIS_MACHINE, EndpointConfig, FoundKey, find_key

Reply = TypeVar("Reply")

MAX_REPLY_BYTES = 256 * 2**20
_LONGEST_ERROR = 2**20
_LARGE_REPLY_BYTES = 4096
_AVOID_SECONDS = 2.0
_LISTING_SECONDS = 10.0
_RESTART_SECONDS = 1.0  # No server loads another model sooner.
# A dead connection is found within two minutes. macOS has TCP_KEEPALIVE in place of TCP_KEEPIDLE.
_KEEP_ALIVE = {"TCP_KEEPIDLE": 60, "TCP_KEEPALIVE": 60, "TCP_KEEPINTVL": 15, "TCP_KEEPCNT": 4}
_MOST_TOKENS = 10**9
_BATCH_SIZE = 32
_BATCH_ITERATIONS = 12  # An episode takes at most this many iterations of the event loop to send its next request.
_EVENT_END = re.compile(rb"\r?\n\r?\n")


class Listing:
    """The reply of a server's `/models`."""

    def __init__(self, body: Any) -> None:
        self._roots = {str(one["id"]): str(one.get("root") or one["id"]) for one in body["data"]}
        bases = [str(one["id"]) for one in body["data"] if not one.get("parent")]  # An adapter has a parent.
        self.names = list(self._roots)
        self.only = bases[0] if len(bases) == 1 else None
        """The one model that the server has loaded. A service that offers many has none."""
        self.is_ollama = bool(body["data"]) and all(map(_is_listed_by_ollama, body["data"]))

    def weights(self, asked: str, reported: str) -> str | None:
        """Return the weights behind the model name that was `asked` for, unless the `reported` name identifies them."""
        if root := self._roots.get(asked):
            return root if root != asked else None
        # SGLang answers to any name, and repeats it in the reply. Ollama lists a name with its default tag.
        if self.only and reported in (asked, "") and self.only != f"{asked}:latest":
            return self._roots[self.only]
        return None


def _is_listed_by_ollama(model: dict[str, Any]) -> bool:
    """Return True if an entry of a server's `/models` has Ollama's form.

    Ollama lists `someone/model:tag` as owned by `someone`, and `model:tag` as owned by `library`.
    """
    *namespaces, name = str(model["id"]).split("/")
    return ":" in name and model.get("owned_by") == (namespaces[-1] if namespaces else "library")


class ReplyBatches:
    """Lets the episodes whose replies have come go on in small batches, one batch after another.

    An episode yields to the event loop at several points, so a batch runs each stretch of code together, and that code
    stays in the processor's cache. A batch is small enough for the data of its episodes to stay there too.
    """

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._waiting: deque[asyncio.Future[None]] = deque()
        self._is_running = False

    def join(self) -> "asyncio.Future[None]":
        """Queue an episode whose reply has come, and return a future that is done when it may go on."""
        self._waiting.append(start := self._loop.create_future())
        if not self._is_running:
            self._is_running = True
            self._loop.call_soon(self._advance, 0, context=contextvars.Context())
        return start

    def _advance(self, iterations_left: int) -> None:
        if iterations_left:
            self._loop.call_soon(self._advance, iterations_left - 1)
            return
        self._is_running = len(self._waiting) >= _BATCH_SIZE  # Replies that trickle in are not held back.
        for _ in range(min(_BATCH_SIZE, len(self._waiting))):
            if not (start := self._waiting.popleft()).cancelled():
                start.set_result(None)
        if self._is_running:
            self._loop.call_soon(self._advance, _BATCH_ITERATIONS - 1)


class Replica:
    """The connection to one model server, and what is known of its health."""

    def __init__(
        self,
        url: str,
        path: str,
        config: EndpointConfig,
        key_header: str | None,
        key_variables: Sequence[str],
        unix_socket: str | None,
    ) -> None:
        base = URL(url)
        # People paste the server's bare address, or the whole route, as often as the base URL.
        prefix = base.path.rstrip("/").removesuffix(path) if base.path != "/" else "/v1"
        self.name = unix_socket or scrub(str(base.with_path(prefix, keep_query=True)))
        self.proven = False
        """True once it has answered one of this run's requests."""
        self.failing = False
        """True if a request has failed since `last_sign`, the last time that it was seen to work."""
        self.full = False
        self.down: str | None = None
        """Why it counts as down."""
        self.last_sign = time.monotonic()
        self.known_up_at = 0.0
        """When the latest request that it has answered was sent. An old one may still succeed during an outage."""
        self.down_since = self.back_at = self.avoid_until = 0.0
        self.last_reply = self.last_sign
        """When it last finished a request of the run's."""
        self.last_answered = 0.0
        """When the latest of the requests that it has finished was sent."""
        self.longest_wait = 0.0
        self.listing: Listing | None = None
        self.may_have_changed = True
        """True if it may have been restarted since `listing` was read."""
        self._listed_at = 0.0
        self._listing_lock = asyncio.Lock()
        self._sent: dict[asyncio.Task[Any], float] = {}
        """When each request in flight was sent, by its task."""
        self._abandoned: set[asyncio.Task[Any]] = set()
        self._loop = asyncio.get_running_loop()
        self._batches = ReplyBatches(self._loop)
        self._route = base.with_path(prefix + path, keep_query=True)
        self._models = base.with_path(prefix + "/models", keep_query=True)
        self._root = base.with_path(prefix.removesuffix("/v1") or "/", keep_query=True)
        self._unix_socket = unix_socket
        given = config.api_key and FoundKey(config.api_key.get_secret_value())
        found = given or find_key(str(self._route), key_variables)
        self.has_key, self.key_note = bool(found.key), found.note
        self._secrets = [*secrets_in(config.model_dump()), found.key or "", base.password or ""]
        headers = {"Content-Type": "application/json"}
        if found.key and key_header:
            headers[key_header] = found.key
        elif found.key and not base.user:
            headers["Authorization"] = f"Bearer {found.key}"
        # Looked up once: aiohttp's `trust_env` would do it in a thread for every request.
        direct = base.host in THIS_MACHINE or urllib.request.proxy_bypass(base.host or "")
        self._new_session = functools.partial(
            aiohttp.ClientSession,
            headers=headers | config.default_headers,
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(total=None, sock_connect=30),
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
        now = time.monotonic()
        if not self._sent and now - self.last_reply > _RESTART_SECONDS and self.listing and self.listing.only:
            self.may_have_changed = True  # A restart between two requests breaks neither.
        # The request wakes up several times. In a task of its own, it does not wake the episode's many coroutines too.
        task = self._loop.create_task(self._send("POST", url, payload, parse))
        self._sent[task] = now
        try:
            outcome = await task
        except asyncio.CancelledError:
            if task not in self._abandoned or (asyncio.current_task() or task).cancelling():
                raise
            outcome = Fault(Kind.OVERLOADED, "no reply in time", timed_out=True)
        finally:
            del self._sent[task]
            self._abandoned.discard(task)
        if not isinstance(outcome, Fault):
            return outcome
        if route and outcome.status in (404, 405):
            outcome.kind = Kind.BAD_REQUEST  # A server that lacks a side route is not the worse for it.
        if outcome.unhealthy:
            self.failing, self.avoid_until = True, time.monotonic() + _AVOID_SECONDS
            if self.listing and outcome.status not in (200, 500):  # Those two come from a server that is running.
                self.may_have_changed = True
        return outcome

    async def ping(self, payload: bytes) -> Fault | None:
        """Send a trivial request, and return its fault if that shows the server to be down or full."""
        reply = await self._send("POST", self._route, payload, _any_reply)
        return reply if isinstance(reply, Fault) and reply.unhealthy else None

    async def list_models(self) -> Listing | Fault:
        return await self._send("GET", self._models, None, Listing)

    async def refresh_listing(self) -> None:
        """Read the list of models again. Callers that wait at the same time share one request."""
        asked = time.monotonic()
        with waiting():
            async with self._listing_lock:
                if not self.may_have_changed or self._listed_at > asked:
                    return
                self._listed_at, listing = time.monotonic(), None
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(_LISTING_SECONDS):
                        listing = await self.list_models()
                if isinstance(listing, Listing):
                    self.listing = listing
                # A server that has never listed its models is not asked for them with every reply.
                self.may_have_changed = bool(self.listing) and self.listing is not listing

    def abandon(self, sent_before: float) -> None:
        """Stop waiting for the requests that were sent before a time."""
        for task, sent in self._sent.items():
            if sent < sent_before and task not in self._abandoned:
                self._abandoned.add(task)
                task.cancel()

    async def hang_up(self) -> None:
        """Make the requests in flight fail, so that they are sent elsewhere."""
        stuck = self._session
        self._connect()
        await stuck.close()

    async def close(self) -> None:
        await self._session.close()

    def _connect(self) -> None:
        self._session = self._new_session(
            connector=aiohttp.UnixConnector(self._unix_socket, limit=0)
            if self._unix_socket
            else aiohttp.TCPConnector(limit=0, socket_factory=_kept_alive)
        )

    async def _send(self, method: str, url: URL, payload: bytes | None, parse: Callable[[Any], Reply]) -> Reply | Fault:
        data = None if payload is None else aiohttp.BytesPayload(payload, content_type="application/json")
        try:
            # A redirect is not followed: it would take the prompt and the headers to a host that nobody named.
            reply = await self._session.request(method, url, data=data, allow_redirects=False)
            # A short reply is here whole, and aiohttp has then already taken its connection back.
            body = reply.content.read_nowait() if reply.content.is_eof() else await _read_to_end(reply)
        except TimeoutError:
            return Fault(Kind.OVERLOADED, "no connection in time", unreachable=True)
        except (aiohttp.ClientError, OSError) as error:
            is_dead = getattr(error, "errno", None) in (errno.ETIMEDOUT, errno.EHOSTUNREACH, errno.ENETUNREACH)
            return Fault(Kind.BROKEN, scrub(describe(error), self._secrets), unreachable=is_dead)
        if len(body) > MAX_REPLY_BYTES:
            return Fault(Kind.BAD_REQUEST, f"a reply of more than {MAX_REPLY_BYTES >> 20} MB")
        status, headers, flaw = reply.status, reply.headers, ""
        is_stream = headers.get("Content-Type", "").startswith("text/event-stream")
        del data, reply  # Freeing them now, while they are in the processor's cache, is quicker.
        await self._batches.join()
        if status == 200:
            try:
                return parsed(body, is_stream, parse)
            except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError) as error:
                flaw = str(error) if type(error) is ValueError else "an unreadable reply"
        if is_stream:  # A stream reports an error in its last event.
            body = (events_in(body) or [body])[-1]
        text = scrub(body[:_LONGEST_ERROR].decode(errors="replace"), self._secrets)
        return classify(status, text, headers, self.proven, scrub(flaw, self._secrets))


async def _read_to_end(reply: aiohttp.ClientResponse) -> bytes:
    """Return a reply's body, or only its start if it is longer than `MAX_REPLY_BYTES`."""
    async with reply:
        chunks, size = [], 0
        while size <= MAX_REPLY_BYTES and (chunk := await reply.content.readany()):
            chunks.append(chunk)
            size += len(chunk)
    return b"".join(chunks)


def parsed(body: bytes, is_stream: bool, parse: Callable[[Any], Reply]) -> Reply:
    """Return `parse` of a body's JSON, or of the list of a stream's events.

    Raises `ValueError` for a response that a run could not add up or store.
    """
    reply = parse([jsonio.loads(data) for data in events_in(body)] if is_stream else _decoded(body))
    if isinstance(reply, Response):
        if reply.usage:
            _check_usage(reply.usage)
        if jsonio.may_be_too_deep(body) and jsonio.is_too_deep(reply.to_dict().values()):
            raise ValueError("it is nested too deeply")
    return reply


def events_in(body: bytes) -> list[bytes]:
    """Return the data of each event in a stream of server-sent events."""
    events = (
        b"\n".join(line[5:] for line in event.splitlines() if line.startswith(b"data:")).strip()
        for event in _EVENT_END.split(body)
    )
    return [data for data in events if data not in (b"", b"[DONE]")]


def _decoded(body: bytes) -> Any:
    """Parse a reply. A reply with an entry for each token is large, so orjson, which is a third faster, reads it.

    orjson rounds integers past 64 bits, but in such a reply all that the model wrote is in strings.
    """
    if len(body) > _LARGE_REPLY_BYTES and b'"token":"token_id:' in body:
        with contextlib.suppress(ValueError):
            return orjson.loads(body)
    return jsonio.loads(body)


def _check_usage(usage: Usage) -> None:
    given, made, total = usage.input_tokens, usage.output_tokens, usage.total_tokens
    if given < 0 or made < 0 or total < 0:
        raise ValueError("its usage has a negative count")
    counts: list[Any] = [(given + made + total) // 2, usage.input_tokens_details, usage.output_tokens_details]
    counts.append(usage.__pydantic_extra__)
    for count in counts:  # The list grows by the values of each dict in it.
        if type(count) is dict:
            counts += count.values()
        elif count and isinstance(count, (int, float)) and not abs(count) <= _MOST_TOKENS:
            raise ValueError("its usage has an impossible count")


def _any_reply(body: dict[str, object]) -> None:
    if body.get("error") or not body:
        raise ValueError("not a reply")


def _kept_alive(address: aiohttp.AddrInfoType) -> socket.socket:
    """Return a socket with TCP keep-alive, without which a router drops the connection during a long reply."""
    connection = socket.socket(*address[:3])
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name, value in _KEEP_ALIVE.items():
        with contextlib.suppress(AttributeError, OSError):
            connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
    return connection
