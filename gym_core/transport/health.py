"""Telling an outage from one bad request, and from a server that is merely slow."""

import asyncio
import logging
import time
from collections.abc import Callable, Sequence

from gym_core.errors import GymError
from gym_core.transport.faults import Fault, Kind
from gym_core.transport.options import EndpointConfig
from gym_core.transport.replica import Listing, Replica

log = logging.getLogger(__name__)

_TICK_SECONDS = 1.0
_SILENCE_SECONDS = 30.0
_PROBE_SECONDS = 10.0
_WARNING_SECONDS = 60.0
_BETWEEN_WARNINGS = 300.0
_GATEWAY_SECONDS = 25.0  # The shortest limit of a common gateway is 29 s.
_GATEWAY_TIMEOUTS = (408, 504, 524)
_SAME_WAIT = 0.05  # The share by which two waits may differ.
TIMEOUTS_OF_SILENCE = 3
_FROZEN = "no reply"
_WAIT_LONGER = "To wait for a server that is starting, raise +model_endpoint_readiness_timeout_seconds."


async def wait_until_ready(replica: Replica, seconds: float) -> Listing | Fault:
    """Wait for any reply but "unavailable", and return the server's models or why it does not list them."""
    cause = "no reply"
    announced = False
    try:
        async with asyncio.timeout(seconds):
            while isinstance(reply := await replica.list_models(), Fault) and _is_absent(reply):
                cause = reply.message
                if not announced:
                    log.info("Waiting up to %g s for %s (%s)", seconds, replica.name, cause)
                    announced = True
                await asyncio.sleep(0.25)
            return reply
    except TimeoutError:
        raise GymError(
            f"The model server at {replica.name} did not answer within {seconds:g} s ({cause}). "
            f"Check --model-url. {_WAIT_LONGER}"
        ) from None


def _is_absent(fault: Fault) -> bool:
    return fault.status in (None, 502, 503, 504)


class Health:
    """Watches an endpoint's servers. When requests to one fail, or none returns, it sends that server a ping."""

    def __init__(
        self, replicas: Sequence[Replica], ping: bytes, config: EndpointConfig, on_return: Callable[[], None]
    ) -> None:
        self.last_success = time.monotonic()
        self._replicas = tuple(replicas)
        self._ping = ping
        self._config = config
        self._on_return = on_return
        self._next_warning = 0.0
        self._last_cuts: dict[Replica, tuple[float, float]] = {}
        """For each server: how long the last broken request had waited, and when such a wait was first seen."""

    def succeeded(self, replica: Replica, sent: float) -> None:
        self._alive(replica)
        replica.proven = True
        self.last_success = replica.last_reply = replica.last_sign
        if sent > replica.last_answered:
            replica.last_answered, replica.known_up_at = sent, max(replica.known_up_at, sent)
        if replica.last_reply - sent > replica.longest_wait:
            replica.longest_wait = max(replica.longest_wait, replica.last_reply - max(sent, replica.back_at))

    async def was_too_long(self, replica: Replica, fault: Fault, sent: float) -> bool:
        """Return True if a request failed only because a working server took too long over its reply.

        Raises `GymError` if we gave up on a server that turns out to generate nothing at all.
        """
        if replica.down or replica.back_at > sent or not (fault.timed_out or self._is_cut_off(replica, fault, sent)):
            return False
        began = time.monotonic()
        seconds = max(_PROBE_SECONDS, min(self._config.outage_seconds, self._config.timeout_seconds))
        try:
            async with asyncio.timeout(seconds):
                return not await replica.ping(self._ping) and not replica.down and replica.back_at < sent
        except TimeoutError:
            if replica.last_reply > began:  # The ping is in a queue.
                return True
            if fault.timed_out and not replica.down:
                raise GymError(
                    f"The model server at {replica.name} has finished no request for {began - sent:.0f} s, and does "
                    "not answer a trivial one. Restart it. If it is only slow, raise +model_options.timeout_seconds."
                ) from None
            return False

    def _is_cut_off(self, replica: Replica, fault: Fault, sent: float) -> bool:
        """Return True if it seems that a gateway's time limit ended a request while the model was working on it."""
        now = time.monotonic()
        waited = now - sent
        shortest_limit = min(_GATEWAY_SECONDS, self._config.timeout_seconds)
        if fault.unreachable or waited < max(shortest_limit, (1 - _SAME_WAIT) * replica.longest_wait):
            return False
        halfway = sent + waited / 2
        if replica.last_answered < halfway < replica.last_reply:
            return False  # The server is still working through older requests, so this one spent its time in a queue.
        if fault.status in _GATEWAY_TIMEOUTS:
            return True
        # Other gateways hang up, or say 502. Unlike a crash, that comes after the same wait at different times.
        wait, first_seen = self._last_cuts.get(replica, (0.0, now))
        if abs(waited - wait) > _SAME_WAIT * waited:
            self._last_cuts[replica] = waited, now
            return False
        return now - first_seen > 0.1 * waited

    async def was_unavailable(self, replica: Replica, since: float) -> bool:
        """Return True if a request has failed since `since` because its server was down or full. This may ping."""
        failed_at = time.monotonic()
        while replica.known_up_at < failed_at and replica.is_available:
            replica.failing = True  # An older request's success clears this, and only this brings on the ping.
            await asyncio.sleep(_TICK_SECONDS / 10)
        return not replica.is_available or replica.back_at > since

    async def watch(self) -> str:
        """Run until an outage has lasted too long, and return the message with which to give up."""
        while True:
            await asyncio.sleep(_TICK_SECONDS)
            await asyncio.gather(*map(self._examine, self._replicas))
            if self._all_down() and (message := self._reason_to_give_up()):
                return message
            for replica in self._replicas:
                if replica.in_flight and not replica.down:
                    self._check_wait(replica)

    def _check_wait(self, replica: Replica) -> None:
        """Warn of an unusually long wait, and give up on requests to a server that has long finished none."""
        now, timeout = time.monotonic(), self._config.timeout_seconds
        waited = now - max(replica.busy_since, replica.back_at)
        silence = min(waited, now - replica.last_reply)
        is_unusual = max(silence, waited / 5) > replica.longest_wait and waited > min(_WARNING_SECONDS, timeout)
        if is_unusual and now > self._next_warning:
            self._next_warning = now + max(_BETWEEN_WARNINGS, waited)
            log.warning(
                "The model server at %s has not answered a request for %.0f s. The run waits for it until the server "
                "has finished nothing for %g s, which is %d times +model_options.timeout_seconds.",
                replica.name,
                waited,
                TIMEOUTS_OF_SILENCE * timeout,
                TIMEOUTS_OF_SILENCE,
            )
        if silence > TIMEOUTS_OF_SILENCE * timeout:
            replica.abandon(sent_before=now - TIMEOUTS_OF_SILENCE * timeout)

    async def _examine(self, replica: Replica) -> None:
        began = time.monotonic()
        silence = began - replica.last_sign
        stalled = replica.in_flight and silence > min(_SILENCE_SECONDS, self._config.timeout_seconds)
        if replica.is_available and not stalled and not (replica.failing and silence > _TICK_SECONDS):
            return
        fault = await self._probe(replica)
        may_be_full = fault and fault.kind is Kind.OVERLOADED and not replica.down
        if may_be_full and replica.busy_since < began:
            await asyncio.sleep(_TICK_SECONDS)  # Time enough for it to turn those requests away too.
        if not fault:
            replica.known_up_at = max(replica.known_up_at, began)
        if not fault or replica.last_sign > began:
            self._alive(replica)
        elif may_be_full and replica.busy_since < began:
            replica.full = True  # It turns new requests away while it works on older ones.
        else:
            self._note_down(replica, fault.message, began)
            if fault.message == _FROZEN and replica.in_flight and not self._all_down():
                await replica.hang_up()

    def _note_down(self, replica: Replica, cause: str, since: float) -> None:
        if not replica.down:
            replica.down, replica.down_since = cause, since
            plan = f"Waiting up to {self._outage_limit():g} s for it" if self._all_down() else "The others take over"
            log.warning("The model server at %s is down (%s). %s.", replica.name, cause, plan)

    def _alive(self, replica: Replica) -> None:
        replica.last_sign = time.monotonic()
        replica.failing = replica.full = False
        if replica.down:
            replica.down, replica.back_at, replica.may_have_changed = None, replica.last_sign, True
            seconds = replica.back_at - replica.down_since
            log.warning("The model server at %s is back after %.0f s.", replica.name, seconds)
            self._on_return()

    def _all_down(self) -> bool:
        return all(replica.down for replica in self._replicas)

    def _never_worked(self) -> bool:
        return all(replica.failing and not replica.proven for replica in self._replicas)

    def _outage_limit(self) -> float:
        if self._never_worked() and self._config.readiness_timeout_seconds:
            return self._config.readiness_timeout_seconds
        return self._config.outage_seconds

    def _reason_to_give_up(self) -> str | None:
        last = max(self._replicas, key=lambda replica: replica.down_since)
        if time.monotonic() - last.down_since < self._outage_limit():
            return None
        where = f"The model server at {', '.join(replica.name for replica in self._replicas)}"
        if self._never_worked():
            return f"{where} has answered no request ({last.down}). {_WAIT_LONGER}"
        return (
            f"{where} has been down for {self._outage_limit():g} s ({last.down}). "
            "To wait longer, raise +model_options.outage_seconds."
        )

    async def _probe(self, replica: Replica) -> Fault | None:
        """Return what is wrong with a server, if anything."""
        if replica.failing:
            try:
                async with asyncio.timeout(_PROBE_SECONDS):
                    return await replica.ping(self._ping)
            except TimeoutError:
                pass  # The ping may be queued behind long generations. The list of models never is.
        try:
            async with asyncio.timeout(_PROBE_SECONDS):
                models = await replica.list_models()
        except TimeoutError:
            return Fault(Kind.BROKEN, _FROZEN)
        return models if isinstance(models, Fault) and _is_absent(models) else None
