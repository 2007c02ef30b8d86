"""A model server as a model type uses it: one call that balances, retries and backs off."""

import asyncio
import logging
import random
import time
from collections.abc import Callable, Mapping
from typing import Any, NoReturn
from weakref import WeakKeyDictionary, WeakSet

from gym_core import jsonio
from gym_core.contracts.context import EPISODE, STOPWATCH, TRAFFIC, EpisodeId, waiting
from gym_core.errors import ContextOverflow, GymError, ModelError, UsageError, did_you_mean
from gym_core.transport.faults import Fault, Kind
from gym_core.transport.health import Health, wait_until_ready
from gym_core.transport.options import EndpointConfig
from gym_core.transport.replica import Replica, Reply
from gym_core.transport.throttle import Throttle

log = logging.getLogger(__name__)

_FIRST_DELAY, _LONGEST_DELAY = 0.1, 8.0
_MOST_TIMEOUTS = 3
_TRIES_AT_HOME = 5
_MOST_PARDONS = 3  # A request that is there whenever the server goes down may be the cause.
_STRAIN = {Kind.RATE_LIMITED: 1.0, Kind.OVERLOADED: 1.0, Kind.BROKEN: 0.5}


class Endpoint:
    """One route of an OpenAI-style server, on one or more replicas. Make it with `await Endpoint.open(...)`."""

    model: str
    """The model's name: the one given, or else the only one that the server lists."""

    def __init__(self, config: EndpointConfig, replicas: list[Replica], served: list[str], ping: dict[str, Any]):
        self.model = ping["model"]
        self._config = config
        self._replicas = replicas
        self._served = served
        self._homes: WeakKeyDictionary[EpisodeId, Replica] = WeakKeyDictionary()
        self._settled: WeakSet[EpisodeId] = WeakSet()
        """The episodes that have had an answer."""
        self._throttle = Throttle()
        self._health = Health(replicas, jsonio.dumps(ping), config, self._throttle.lift)
        self._has_overflowed = False
        self._fatal: str | None = None
        self._dice = random.Random()
        self._watcher = asyncio.create_task(self._watch())

    @classmethod
    async def open(
        cls,
        config: EndpointConfig,
        path: str,
        *,
        model: str | None,
        ping: Mapping[str, Any],
        key_header: str | None = None,
    ) -> "Endpoint":
        """Wait for every replica to answer.

        `path` is the route below the base URL. `ping` is the cheapest request that the route takes, without its
        `model`; it is sent only while requests fail, to learn whether the server or the request is at fault.
        `key_header` is the header for the API key, where the server does not take it as a bearer token.
        """
        if not config.base_url:
            raise UsageError("This model type needs a server: give --model-url, such as http://localhost:8000/v1.")
        replicas = [Replica(url, path, config, key_header) for url in config.base_url]
        try:
            served: list[str] = []
            if seconds := config.readiness_timeout_seconds or (0 if model else 10):
                checks = (wait_until_ready(replica, seconds) for replica in replicas)
                outcomes = await asyncio.gather(*checks, return_exceptions=True)
                for replica, outcome in zip(replicas, outcomes, strict=True):
                    if isinstance(outcome, BaseException):
                        raise outcome
                    if not isinstance(outcome, Fault):
                        served += [name for name in outcome if name not in served]
                    elif outcome.kind is Kind.DENIED and not model:  # A key may be good for all but the list.
                        raise _denied(config, replica, outcome)
            if not model and len(served) != 1:
                listing = f"serves {', '.join(served[:10])}" if served else "did not list its models"
                raise UsageError(f"Name the model with --model. The server at {replicas[0].name} {listing}.")
        except BaseException:
            await asyncio.gather(*(replica.close() for replica in replicas))
            raise
        return cls(config, replicas, served, {**ping, "model": model or served[0]})

    async def post(self, body: Mapping[str, Any], parse: Callable[[Any], Reply], *, route: str | None = None) -> Reply:
        """Send a JSON body and return `parse` of the JSON reply.

        A reply that `parse` cannot read (`ValueError`, `LookupError`, `TypeError` or `AttributeError`) is retried
        like a server error. Raises `ContextOverflow`, `ModelError` when this request cannot succeed, and `GymError`
        when none can. `route` names another route of the same server, beside `/v1`, such as `tokenize`.
        """
        payload, began = jsonio.dumps(body), time.monotonic()
        tries = counted = timeouts = pardons = 0
        limited_since = limited_for = 0.0
        while True:
            replica, outcome = await self._attempt(payload, parse, route, tries)
            if not isinstance(outcome, Fault):
                return outcome
            if outcome.kind not in _STRAIN:
                self._refuse(replica, outcome)
            tries += 1
            if outcome.kind is Kind.RATE_LIMITED:
                limited_since = limited_since or time.monotonic()
                self._check_rate_limit(replica, outcome, limited_since, limited_for)
                limited_for += await self._back_off(replica, outcome, tries)
                continue
            if replica.is_available:  # An outage costs a request none of its attempts.
                counted += 1
                timeouts += outcome.timed_out
                if counted >= self._config.max_attempts or timeouts >= _MOST_TIMEOUTS:
                    with waiting():
                        pardoned = pardons < _MOST_PARDONS and await self._health.is_to_blame(replica, began)
                    if not pardoned:
                        self._refuse(replica, outcome, f" on each of {tries} attempts" if tries > 1 else "")
                    pardons, began = pardons + 1, time.monotonic()
            limited_since = 0.0
            await self._back_off(replica, outcome, tries)

    async def close(self) -> None:
        self._watcher.cancel()
        await asyncio.gather(self._watcher, *(replica.close() for replica in self._replicas), return_exceptions=True)

    async def _attempt(
        self, payload: bytes, parse: Callable[[Any], Reply], route: str | None, tries: int
    ) -> tuple[Replica, Reply | Fault]:
        await self._throttle.acquire()
        strain = 0.0
        try:
            if self._fatal:
                raise GymError(self._fatal)
            replica, sent = self._choose(tries), time.monotonic()
            outcome = await replica.post(payload, parse, route)
            if isinstance(outcome, Fault):
                strain = _STRAIN.get(outcome.kind, 0.0)
            elif not route:  # A server whose engine has died may still tokenize.
                self._health.succeeded(replica, sent)
                if len(self._replicas) > 1 and (episode := EPISODE.get()):
                    self._settled.add(episode)
            if (strain or replica.back_at > sent) and (stopwatch := STOPWATCH.get()):  # Wasted, or sat out an outage.
                stopwatch.discount(time.monotonic() - sent)
            return replica, outcome
        finally:
            self._throttle.release(strain, id(payload))

    def _choose(self, tries: int) -> Replica:
        """The episode's own replica, which has its prefix cached; failing that, the least busy one that works."""
        if len(self._replicas) == 1:
            return self._replicas[0]
        now, episode = time.monotonic(), EPISODE.get()
        replica = self._homes.get(episode) if episode else None
        # A passing fault is no reason to move: in training, replicas may differ in their weights.
        patience = min(_TRIES_AT_HOME, self._config.max_attempts - 1) if episode in self._settled else 0
        if replica is None or replica.down or (tries >= max(patience, 1) and replica.resting_until > now):
            self._replicas.append(self._replicas.pop(0))  # Ties take turns.
            replica = min(self._replicas, key=lambda one: (bool(one.down), max(one.resting_until, now), one.in_flight))
            if episode:
                self._homes[episode] = replica
        return replica

    async def _back_off(self, replica: Replica, fault: Fault, tries: int) -> float:
        ceiling = min(_LONGEST_DELAY, _FIRST_DELAY * 2 ** min(tries - 1, 16))
        delay = min(fault.retry_after, self._config.outage_seconds) + self._dice.uniform(ceiling / 2, ceiling)
        log.debug("Retrying in %.1f s: %s gave %s", delay, replica.name, fault.message)
        if traffic := TRAFFIC.get():
            traffic.retries += 1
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
            raise _denied(self._config, replica, fault)
        unlisted = bool(self._served) and self.model not in self._served
        if fault.kind is Kind.WRONG_MODEL or (fault.kind is Kind.NOT_FOUND and unlisted):
            listing = f" It serves: {', '.join(self._served[:10])}." if self._served else ""
            hint = did_you_mean(self.model, set(self._served) - {self.model}) or listing
            raise GymError(f"{where} has no model '{self.model}' ({fault.message}). Check --model.{hint}")
        if fault.kind is Kind.NOT_FOUND:
            raise GymError(f"{where} has no such route ({fault.message}). Check --model-url and --model-type.")
        if fault.kind is Kind.OVERFLOW and not self._has_overflowed:
            self._has_overflowed = True  # Once, since only the server's words tell which limit to change.
            log.warning("Episodes that overflow the context are scored as they stand. The first: %s", fault.message)
        error = ContextOverflow if fault.kind is Kind.OVERFLOW else ModelError
        raise error(f"{replica.name} failed{how_often}: {fault.message}", status=fault.status, body=fault.body)

    async def _watch(self) -> None:
        self._fatal = await self._health.watch()
        await asyncio.gather(*(replica.close() for replica in self._replicas))  # Ends the requests that hang.


def _denied(config: EndpointConfig, replica: Replica, fault: Fault) -> GymError:
    what = "the API key" if config.api_key else "a request without an API key"
    return GymError(
        f"The model server at {replica.name} refused {what} ({fault.message}). Check --model-api-key and its account."
    )
