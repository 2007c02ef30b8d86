"""A model server as a model type uses it: one call that balances, retries and backs off."""

import asyncio
import logging
import math
import random
import time
from collections import deque
from collections.abc import Callable, Coroutine, Mapping, Sequence
from typing import Any, NoReturn
from weakref import WeakKeyDictionary, WeakSet

from gym_core import jsonio
from gym_core.contracts.context import RUN, STOPWATCH, EpisodeId, current_episode, waiting
from gym_core.errors import ContextOverflow, GymError, ModelError, ReplyTimeout, UsageError, did_you_mean
from gym_core.schema.response import Response
from gym_core.transport.faults import Fault, Kind, LimitSearch, limit_field, longest_output, with_limit
from gym_core.transport.health import TIMEOUTS_OF_SILENCE, Health, wait_until_ready
from gym_core.transport.options import EndpointConfig
from gym_core.transport.replica import Replica, Reply
from gym_core.transport.tool_parser import TURN_ON_THE_PARSER, ParserCheck, rejected_turn

log = logging.getLogger(__name__)

_FIRST_DELAY, _LONGEST_DELAY = 0.1, 8.0
_TRIES_AT_ONE_REPLICA = 5
_MOST_EXTRA_ATTEMPTS = 3  # These are limited, since a request may itself be what brings the server down.
_OVERLOAD = {Kind.RATE_LIMITED: 1.0, Kind.OVERLOADED: 1.0, Kind.BROKEN: 0.5}
_SMALLEST_WINDOW = 8
_SHRINK_ABOVE = 0.25  # The share of refusals in a window. Scattered faults must not starve a healthy server.
_GROW_BELOW = 0.1


class Endpoint:
    """One route of an OpenAI-style server, on one or more replicas. Make it with `await Endpoint.open(...)`."""

    model: str
    """The model's name: the one given, or else the only one that the server lists."""

    def __init__(self, config: EndpointConfig, replicas: list[Replica], served: list[str], ping: dict[str, Any]):
        self.model = ping["model"]
        self._config = config
        self._replicas = replicas
        self._served = served
        self._replica_of: WeakKeyDictionary[EpisodeId, Replica] = WeakKeyDictionary()
        self._answered: WeakSet[EpisodeId] = WeakSet()
        """The episodes that have had an answer."""
        self._throttle = Throttle()
        self._health = Health(replicas, jsonio.dumps(ping), config, self._throttle.lift)
        self._limit_field = limit_field(ping)
        self._longest_output: int | None = None
        self._parser_check = ParserCheck()
        self._reported_model = ""
        self._fatal: str | None = None
        self._random = random.Random()
        self._watcher = asyncio.create_task(self._watch())
        self._retirements: set[asyncio.Task[None]] = set()

    @classmethod
    async def open(
        cls,
        config: EndpointConfig,
        path: str,
        *,
        model: str | None,
        ping: Mapping[str, Any],
        key_header: str | None = None,
        key_variables: Sequence[str] = (),
        unix_socket: str | None = None,
    ) -> "Endpoint":
        """Wait for every replica to answer.

        `path` is the route below the base URL. `ping` is the cheapest request that the route takes, without its
        `model`; it is sent only while requests fail, to learn whether the server or the request is at fault.
        `key_header` is the header for the API key, where the server does not take it as a bearer token.
        `key_variables` are the environment variables to look in if `config` has no key. A vendor's variable is sent
        only to the replicas that are that vendor's. `unix_socket` is a path to connect to in place of the URL's host.
        """
        if not config.base_url:
            raise UsageError("This model type needs a server: give --model-url, such as http://localhost:8000/v1.")
        replicas: list[Replica] = []
        try:
            replicas.extend(
                Replica(url, path, config, key_header, key_variables, unix_socket) for url in config.base_url
            )
            served: list[str] = []
            if seconds := config.readiness_timeout_seconds or (0 if model else 10):
                checks = (wait_until_ready(replica, seconds) for replica in replicas)
                outcomes = await asyncio.gather(*checks, return_exceptions=True)
                for replica, outcome in zip(replicas, outcomes, strict=True):
                    if isinstance(outcome, BaseException):
                        raise outcome
                    if not isinstance(outcome, Fault):
                        if outcome.is_ollama and not path.endswith("/api/chat"):
                            raise UsageError(
                                f"The server at {replica.name} is Ollama. On this route it silently drops the start "
                                "of a conversation that does not fit its context. Give --model-type ollama."
                            )
                        served += [name for name in outcome.names if name not in served]
                        replica.listing, replica.may_have_changed = outcome, False
                    elif outcome.kind is Kind.DENIED and not model:  # A key may be good for all but the list.
                        raise _denied(replica, outcome)
            if not model and len(served) != 1:
                listing = f"serves {', '.join(served[:10])}" if served else "did not list its models"
                raise UsageError(f"Name the model with --model. The server at {replicas[0].name} {listing}.")
        except BaseException:
            await asyncio.gather(*(replica.close() for replica in replicas))
            raise
        return cls(config, replicas, served, {**ping, "model": model or served[0]})

    def respond(self, body: Mapping[str, Any], parse: Callable[[Any], Response]) -> Coroutine[Any, Any, Response]:
        """Get one turn of the model, as `post` does.

        Malformed output that the server reports as an error is returned as the turn, so that it is scored. Raises
        `GymError` if the server returns tool calls as plain text.
        """
        if self._parser_check.has_passed or not (body.get("tools") and self._config.require_tool_parser):
            return self._turn(body, parse)
        return self._checked_turn(body, parse)

    async def _checked_turn(self, body: Mapping[str, Any], parse: Callable[[Any], Response]) -> Response:
        if response := await self._parser_check.watch(self._turn(body, parse), body):
            return response
        raise GymError(
            f"The model server at {self._replicas[0].name} returned a well-formed tool call as plain text, and has "
            f"parsed none. {TURN_ON_THE_PARSER} If the parser is on and the model is at fault, add "
            "+model_options.require_tool_parser=false."
        )

    async def post(self, body: Mapping[str, Any], parse: Callable[[Any], Reply], *, route: str | None = None) -> Reply:
        """Send a JSON body and return `parse` of the JSON reply, or of the list of a stream's events.

        A reply that `parse` cannot read (`ValueError`, `LookupError`, `TypeError` or `AttributeError`) is retried
        like a server error. An output limit that does not fit the server is lowered. Raises `ContextOverflow` when the
        prompt does not fit, `ModelError` when this request cannot succeed, and `GymError` when none can. `route` names
        another route of the same server, beside `/v1`, such as `tokenize`.
        """
        body = body if route else self._within_longest_output(body)
        replica, outcome = await self._send(jsonio.dumps(body), parse, route)
        if isinstance(outcome, Fault) and not route:
            replica, outcome = await self._refit(body, parse, replica, outcome)
        if isinstance(outcome, Fault):
            self._refuse(replica, outcome)
        if isinstance(outcome, Response):
            if replica.may_have_changed:
                await replica.refresh_listing()
            self._note_weights(replica, outcome)
        return outcome

    async def _turn(self, body: Mapping[str, Any], parse: Callable[[Any], Response]) -> Response:
        payload = jsonio.dumps(self._within_longest_output(body))
        del body  # Thousands of requests may be waiting, and only a refused one needs its body again.
        replica, outcome = await self._send(payload, parse)
        if isinstance(outcome, Fault):
            replica, outcome = await self._refit(jsonio.loads(payload), parse, replica, outcome)
        if isinstance(outcome, Fault):
            if outcome.kind is not Kind.REJECTED_OUTPUT:
                self._refuse(replica, outcome)
            self._parser_check.has_passed = True
            outcome = rejected_turn(outcome.words, self._reported_model)
        self._reported_model = outcome.model
        if replica.may_have_changed:
            await replica.refresh_listing()
        self._note_weights(replica, outcome)
        return outcome

    def known_weights(self) -> list[str]:
        """Return the weights that the replicas list behind the model's name."""
        listed = (one.listing.weights(self.model, "") for one in self._replicas if one.listing)
        return sorted(set(filter(None, listed)))

    def _note_weights(self, replica: Replica, response: Response) -> None:
        if replica.listing and (weights := replica.listing.weights(self.model, response.model)):
            response.weights = weights  # type: ignore[attr-defined]

    def _within_longest_output(self, body: Mapping[str, Any]) -> Mapping[str, Any]:
        if self._longest_output and (field := limit_field(body)) and body[field] > self._longest_output:
            return with_limit(body, field, self._longest_output)
        return body

    async def _refit(
        self, body: Mapping[str, Any], parse: Callable[[Any], Reply], replica: Replica, outcome: Reply | Fault
    ) -> tuple[Replica, Reply | Fault]:
        """Send a request that has failed again, with a lower output limit, for as long as that may help."""
        if not isinstance(outcome, Fault) or not (field := limit_field(body) or self._limit_field):
            return replica, outcome
        asked = body[field] if limit_field(body) else None
        if asked and (longest := longest_output(outcome)) and longest < asked:
            if longest != self._longest_output:
                log.info("%s takes an output limit of at most %d tokens, so that is asked for.", replica.name, longest)
            self._longest_output = longest
            body = self._within_longest_output(body)
            return await self._refit(body, parse, *await self._send(jsonio.dumps(body), parse))
        if outcome.kind is not Kind.OVERFLOW:
            return replica, outcome
        search = LimitSearch(asked, outcome)
        for limit in search:
            replica, outcome = await self._send(jsonio.dumps(with_limit(body, field, limit)), parse)
            if not (isinstance(outcome, Fault) and search.is_about_limit(outcome)):
                return replica, outcome
        return replica, search.overflow

    async def _send(
        self, payload: bytes, parse: Callable[[Any], Reply], route: str | None = None
    ) -> tuple[Replica, Reply | Fault]:
        """Return the reply, or a fault that sending the same request again cannot cure."""
        began = time.monotonic()
        tries = counted = extra = 0
        limited_since = limited_for = 0.0
        while True:
            replica, outcome, sent = await self._attempt(payload, parse, route, tries)
            if not isinstance(outcome, Fault) or outcome.kind not in _OVERLOAD:
                return replica, outcome
            if replica not in self._replicas:  # It has been replaced since, and may have been stopped.
                continue
            tries += 1
            if outcome.kind is Kind.RATE_LIMITED:
                limited_since = limited_since or time.monotonic()
                self._check_rate_limit(replica, outcome, limited_since, limited_for)
                limited_for += await self._back_off(replica, outcome, tries)
                continue
            with waiting():
                waited = time.monotonic() - sent
                if await self._health.was_too_long(replica, outcome, sent):
                    raise _too_long(replica, outcome, waited)
            if replica.is_available:  # An outage costs a request none of its attempts.
                counted += 1
                if counted >= self._config.max_attempts:
                    with waiting():
                        may_retry = extra < _MOST_EXTRA_ATTEMPTS and await self._health.was_unavailable(replica, began)
                    if not may_retry:
                        self._refuse(replica, outcome, f" on each of {tries} attempts" if tries > 1 else "")
                    extra, began = extra + 1, time.monotonic()
            limited_since = 0.0
            await self._back_off(replica, outcome, tries)

    def switch_to(self, other: "Endpoint") -> None:
        """Use the servers of a newly opened endpoint from now on. That one is used up.

        Requests in flight finish where they are. One that fails there is sent to the new servers.
        """
        for watcher in (self._watcher, other._watcher):
            watcher.cancel()
        retirement = asyncio.create_task(_retire(self._replicas, self._health))
        self._retirements.add(retirement)
        retirement.add_done_callback(self._retirements.discard)
        self._replicas, self._served, self._fatal = other._replicas, other._served, None
        self._health, self._throttle = other._health, other._throttle
        self._replica_of.clear()
        self._watcher = asyncio.create_task(self._watch())

    async def close(self) -> None:
        """Close the connections to the servers. Call it from your model's `close`."""
        for task in (tasks := [self._watcher, *self._retirements]):
            task.cancel()
        await asyncio.gather(*tasks, *(replica.close() for replica in self._replicas), return_exceptions=True)

    async def _attempt(
        self, payload: bytes, parse: Callable[[Any], Reply], route: str | None, tries: int
    ) -> tuple[Replica, Reply | Fault, float]:
        if not (throttle := self._throttle).admit_at_once():
            await throttle.acquire()
        overload = 0.0
        try:
            if self._fatal:
                raise GymError(self._fatal)
            replica, sent = self._choose(tries), time.monotonic()
            outcome = await replica.post(payload, parse, route)
            if isinstance(outcome, Fault):
                overload = _OVERLOAD.get(outcome.kind, 0.0)
                if outcome.kind is Kind.REJECTED_OUTPUT:
                    self._health.succeeded(replica, sent)
            elif not route:  # A server whose engine has died may still tokenize.
                self._health.succeeded(replica, sent)
                if len(self._replicas) > 1 and (episode := current_episode()):
                    self._answered.add(episode)
            if (overload or replica.back_at > sent) and (stopwatch := STOPWATCH.get()):  # Wasted, or sat out an outage.
                stopwatch.discount(time.monotonic() - sent)
            return replica, outcome, sent
        finally:
            throttle.release(overload, id(payload))

    def _choose(self, tries: int) -> Replica:
        """Return the episode's own replica, which has its prefix cached, or else the least busy one that works."""
        if len(self._replicas) == 1:
            return self._replicas[0]
        now, episode = time.monotonic(), current_episode()
        replica = self._replica_of.get(episode) if episode else None
        # A passing fault is no reason to move: in training, replicas may differ in their weights.
        patience = min(_TRIES_AT_ONE_REPLICA, self._config.max_attempts - 1) if episode in self._answered else 0
        if replica is None or replica.down or (tries >= max(patience, 1) and replica.avoid_until > now):
            self._replicas.append(self._replicas.pop(0))  # Ties take turns.
            replica = min(self._replicas, key=lambda one: (bool(one.down), max(one.avoid_until, now), one.in_flight))
            if episode:
                self._replica_of[episode] = replica
        return replica

    async def _back_off(self, replica: Replica, fault: Fault, tries: int) -> float:
        ceiling = min(_LONGEST_DELAY, _FIRST_DELAY * 2 ** min(tries - 1, 16))
        delay = min(fault.retry_after, self._config.outage_seconds) + self._random.uniform(ceiling / 2, ceiling)
        log.debug("Retrying in %.1f s: %s gave %s", delay, replica.name, fault.message)
        if retry_counter := RUN.get().retry_counter:
            retry_counter.retries += 1
        with waiting():
            await asyncio.wait([self._watcher], timeout=delay)  # The watcher ends when it gives up on the server.
        return delay

    def _check_rate_limit(self, replica: Replica, fault: Fault, since: float, slept: float) -> None:
        """Stop the run if no request gets through, and fail this one if only others do. Queueing counts for neither."""
        patience, last_success = self._config.outage_seconds, self._health.last_success
        if time.monotonic() + fault.retry_after - max(since, last_success) > patience:
            raise GymError(
                f"The rate limit at {replica.name} lasts longer than {patience:g} s ({fault.message}). "
                "To wait longer, raise +model_options.outage_seconds."
            )
        if slept > patience and last_success > since:
            self._refuse(replica, fault, f" for {patience:g} s")

    def _refuse(self, replica: Replica, fault: Fault, how_often: str = "") -> NoReturn:
        where = f"The model server at {replica.name}"
        if fault.kind is Kind.DENIED:
            raise _denied(replica, fault)
        unlisted = bool(self._served) and self.model not in self._served
        if fault.kind is Kind.WRONG_MODEL or (fault.kind is Kind.NOT_FOUND and unlisted):
            listing = f" It serves: {', '.join(self._served[:10])}." if self._served else ""
            hint = did_you_mean(self.model, set(self._served) - {self.model}) or listing
            raise GymError(f"{where} has no model '{self.model}' ({fault.message}). Check --model.{hint}")
        if fault.kind is Kind.NOT_FOUND:
            raise GymError(f"{where} has no such route ({fault.message}). Check --model-url and --model-type.")
        if fault.kind is Kind.NO_TOOL_PARSER:
            raise GymError(f"{where} takes no tools ({fault.message}). {TURN_ON_THE_PARSER}")
        error = ContextOverflow if fault.kind is Kind.OVERFLOW else ModelError
        raise error(f"{replica.name} failed{how_often}: {fault.message}", status=fault.status, body=fault.body)

    async def _watch(self) -> None:
        self._fatal = await self._health.watch()
        await asyncio.gather(*(replica.close() for replica in self._replicas))  # Ends the requests that hang.


async def _retire(replicas: Sequence[Replica], health: Health) -> None:
    """Close servers that get no further request, once those in flight have ended or the servers are down."""
    watcher = asyncio.create_task(health.watch())
    try:
        while not watcher.done() and any(one.in_flight and not one.down for one in replicas):
            await asyncio.wait([watcher], timeout=_FIRST_DELAY)
    finally:
        watcher.cancel()
        for replica in replicas:
            replica.down = "it has been replaced"
        await asyncio.gather(watcher, *(replica.close() for replica in replicas), return_exceptions=True)


class Throttle:
    """Limits the requests in flight once a server reports overload.

    The limit is revised after each window, which is as many replies as the limit.
    """

    def __init__(self) -> None:
        self.limit = math.inf
        self.in_flight = 0
        self._queue: deque[asyncio.Future[None]] = deque()
        self._peak = self._replies = self._calm_windows = 0
        self._overload = 0.0
        self._refused: set[int] = set()

    def admit_at_once(self) -> bool:
        """Admit a request and return True, unless it would have to wait."""
        if has_room := self.in_flight < self.limit and not self._queue:
            self._admit()
        return has_room

    async def acquire(self) -> None:
        if self.admit_at_once():
            return
        turn = asyncio.get_running_loop().create_future()
        self._queue.append(turn)
        try:
            with waiting():
                await turn
        except asyncio.CancelledError:
            if not turn.cancelled():  # It had already been admitted.
                self.release()
            raise

    def release(self, overload: float = 0.0, request: int = 0) -> None:
        """Note that a request has ended. `overload`, from 0 to 1, is how surely its reply showed a server too busy.

        A request counts once in a window, so that one that is always refused does not slow the others.
        """
        self.in_flight -= 1
        if not overload:
            self._replies += 1
        elif request not in self._refused:
            self._refused.add(request)
            self._replies += 1
            self._overload += overload
        if self._replies >= _SMALLEST_WINDOW and (self._replies >= self.limit or self._replies >= self._peak):
            self._revise(self._overload / self._replies)
        if self._queue:
            self._admit_queued()

    def lift(self) -> None:
        """Forget the limit. What an outage did to it says nothing of how much the server can take."""
        self.limit, self._replies, self._overload = math.inf, 0, 0.0
        self._admit_queued()

    def _admit_queued(self) -> None:
        while self._queue and self.in_flight < self.limit:
            turn = self._queue.popleft()
            if not turn.done():
                self._admit()
                turn.set_result(None)

    def _admit(self) -> None:
        self.in_flight += 1
        if self.in_flight > self._peak:
            self._peak = self.in_flight

    def _revise(self, refused: float) -> None:
        self._calm_windows = self._calm_windows + 1 if refused < _GROW_BELOW else 0
        if refused > _SHRINK_ABOVE:
            self.limit = max(1, int(min(self.limit, self._peak) * (1 - refused / 2)))
        elif self._calm_windows and self.limit <= self._peak:  # Ever faster, since a window may take minutes.
            self.limit = int(self.limit * (1 + min(self._calm_windows, 4) / 4)) + 1
        self._peak, self._replies, self._overload = self.in_flight, 0, 0.0
        self._refused.clear()


def _too_long(replica: Replica, fault: Fault, waited: float) -> ReplyTimeout:
    if fault.timed_out:
        cause = f"The run gave up, at {TIMEOUTS_OF_SILENCE} times +model_options.timeout_seconds. Raise that"
    else:
        cause = f"A gateway seems to have cut it off ({fault.message}). Raise the gateway's time limit"
    return ReplyTimeout(
        f"The model server at {replica.name} is up, but had not finished a reply after {waited:.0f} s. {cause}, or "
        "lower --max-output-tokens. The request is not sent again, because that would favour short replies.",
        status=fault.status,
        body=fault.body,
    )


def _denied(replica: Replica, fault: Fault) -> GymError:
    if replica.has_key:
        what, fix = "the API key", "Check --model-api-key and its account."
    else:
        what, fix = "a request without an API key", "Give this server's key with --model-api-key."
    return GymError(f"The model server at {replica.name} refused {what} ({fault.message}). {fix}{replica.key_note}")
