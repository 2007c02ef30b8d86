"""A run's workers, as the run sees them: kept at their number, given episodes, and listened to."""

import asyncio
import contextlib
import dataclasses
import logging
from collections.abc import Awaitable, Callable, Mapping
from typing import Self

from gym_core import jsonio
from gym_core.contracts.context import RUN
from gym_core.episode.attempts import SaveTurn
from gym_core.episode.calls import abandon
from gym_core.episode.workload import Workload
from gym_core.errors import GymError, describe
from gym_core.run.scheduler import GRACE_SECONDS, Outcome
from gym_core.schema.request import Request
from gym_core.schema.response import Response
from gym_core.schema.rollout import Failure, Rollout
from gym_core.schema.task import Task
from gym_core.store.rows import META, PARAMS, ROLLOUT_INDEX, TASK_INDEX, StoredRow, fields_of
from gym_core.store.writer import FinishedRow, Job
from gym_core.workers.dispatch import Dealer, Errand, Hand
from gym_core.workers.model_proxy import Host
from gym_core.workers.protocol import Message, Wire

log = logging.getLogger(__name__)

_STRAGGLER_SECONDS = 10.0
_SILENCE_SECONDS = 10
_RETRY_SECONDS = (2.0, 10.0)
"""Between the attempts to replace a worker."""


class Crew:
    def __init__(
        self,
        size: int,
        hire: Callable[[], Awaitable[Wire]],
        workloads: Mapping[str, Workload],
        host: Host,
        patience: float,
    ) -> None:
        """`hire` gives a worker that is ready, or raises `GymError`.

        A worker that stays silent for longer than `patience`, the longest deadline of any call, is replaced.
        """
        self._patience = patience
        self._silent_seconds: dict[Wire, int] = {}
        self._save_turn: SaveTurn = lambda *turn: None
        self._refresh: Callable[[Job], None] = lambda job: None
        self._grading_error: str | None = None
        self._refused: set[int] = set()
        """The positions of the episodes with a turn that the run would not store."""
        self._size = self._places = size
        self._hire = hire
        self._workloads = workloads
        self._host = host
        self._dealer = Dealer()
        self._keepers: list[asyncio.Task[None]] = []
        self._wires: dict[asyncio.Task[None] | None, Wire] = {}
        """By keeper."""
        self._problem: GymError | None = None
        self._changed = asyncio.Event()
        self._has_begun = self._is_dismissed = False

    async def __aenter__(self) -> Self:
        """Wait for one worker, and a little longer for the others."""
        self._keepers = [asyncio.create_task(self._keep()) for _ in range(self._size)]
        try:
            await self._until(lambda: bool(self._wires))
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._until(lambda: len(self._wires) == self._size), _STRAGGLER_SECONDS)
        except BaseException:
            await self.__aexit__()
            raise
        if len(self._wires) < self._size:
            log.info("%d of %d workers are ready. The others join when they are.", len(self._wires), self._size)
        self._has_begun = True
        return self

    async def __aexit__(self, *error: object) -> None:
        self._dismiss()
        _, stuck = await asyncio.wait(self._keepers, timeout=2 * GRACE_SECONDS)
        for keeper in stuck:
            keeper.cancel()
        await asyncio.gather(*stuck, return_exceptions=True)

    def episode(self, job: Job) -> "Remote":
        return Remote(job, self._dealer)

    async def watch(self, save_turn: SaveTurn, refresh: Callable[[Job], None]) -> None:
        """Raises what stops the run. Cancelling it stops the workers' episodes.

        `refresh` gives a dead worker's job the turns that were stored of it.
        """
        self._save_turn, self._refresh = save_turn, refresh
        try:
            await self._until(lambda: False)
        finally:
            self._dismiss()

    async def _until(self, condition: Callable[[], bool]) -> None:
        while not self._problem:
            if condition():
                return
            self._changed.clear()
            await self._changed.wait()
        raise self._problem

    def _fail(self, problem: GymError) -> None:
        self._problem = self._problem or problem
        self._changed.set()

    def _dismiss(self) -> None:
        if self._is_dismissed:
            return
        self._is_dismissed = True
        for errand in self._dealer.withdraw():
            errand.outcome.cancel()
        for keeper in self._keepers:
            if wire := self._wires.get(keeper):
                wire.post("stop", self._grading_error)
            else:
                keeper.cancel()

    async def _keep(self) -> None:
        """Keep a worker in one place."""
        try:
            while not self._is_dismissed:
                await self._employ(await self._next_worker())
        except GymError as problem:
            self._places -= 1
            if self._has_begun and self._places:
                log.warning("The run goes on with %d of %d workers. %s", self._places, self._size, problem)
            else:
                self._fail(problem)
        except Exception as error:
            self._fail(GymError(f"The executor has failed: {describe(error)}"))

    async def _next_worker(self) -> Wire:
        for seconds in _RETRY_SECONDS if self._has_begun else ():
            with contextlib.suppress(GymError):
                return await self._hire()
            await asyncio.sleep(seconds)
        return await self._hire()

    async def _employ(self, wire: Wire) -> None:
        hand = Hand(lambda job: wire.post("play", job))
        self._wires[asyncio.current_task()] = wire
        self._changed.set()
        self._dealer.join(hand)
        self._silent_seconds[wire] = 0
        hanging_up = asyncio.timeout(None)
        listener = asyncio.create_task(self._notice_silence(wire, hanging_up))
        try:
            with contextlib.suppress(TimeoutError):
                async with hanging_up:
                    while message := await wire.receive():
                        self._silent_seconds[wire] = 0
                        self._take(message, wire, hand)
        finally:
            listener.cancel()
            del self._silent_seconds[wire]
            self._host.forget(wire)
            self._bury(hand)
            try:
                await wire.close()
            finally:
                del self._wires[asyncio.current_task()]

    async def _notice_silence(self, wire: Wire, hanging_up: asyncio.Timeout) -> None:
        """Seconds are counted one by one, so the time for which this process itself was suspended adds none."""
        most = _SILENCE_SECONDS + self._patience
        while self._silent_seconds[wire] < most:
            await asyncio.sleep(1)
            self._silent_seconds[wire] += 1
            if self._silent_seconds[wire] == _SILENCE_SECONDS:
                log.warning("A worker has been silent for %d s. It is replaced after %d s.", _SILENCE_SECONDS, most)
        hanging_up.reschedule(0)

    def _take(self, message: Message, wire: Wire, hand: Hand) -> None:
        match message:
            case ("begun",):
                self._dealer.note_begun(hand)
            case "turn", position, environment, model, line if position not in self._refused:
                try:
                    self._save_turn(position, environment, model, line)
                except GymError as problem:
                    self._refused.add(position)
                    self._fail(problem)
            case "finished", position, line if position not in self._refused:
                _settle(self._dealer.finish(hand, position), FinishedRow(StoredRow(jsonio.loads(line)), line))
            case "ask", number, position, name, request, identity:
                if errand := hand.errands.get(position):
                    identity = errand.identity = errand.identity or identity
                self._host.ask(wire, number, name, request, identity)
            case "drop", number:
                self._host.drop(wire, number)
            case "stray", environment, call:
                abandon(environment, [call])
            case "retries", count if traffic := RUN.get().traffic:
                traffic.retries += count
            case "log", name, level, text:
                logging.getLogger(name).log(level, "%s", text)
            case "problem", text, in_grading:
                self._grading_error = self._grading_error or (text if in_grading else None)
                self._fail(GymError(text))

    def _bury(self, hand: Hand) -> None:
        if self._is_dismissed or self._problem:
            self._dealer.hands.remove(hand)
            for errand in hand.errands.values():
                errand.outcome.cancel()
            return
        log.warning("A worker has died. Its episodes carry on from their stored turns, and another takes its place.")
        for errand in hand.errands.values():
            self._refresh(errand.job)
        if killer := self._dealer.lose(hand):
            _settle(killer, _as_failed(killer.job, self._workloads))


class Remote:
    """An episode as the scheduler sees it."""

    closing = True
    """A stop is left to the worker, since the rollout may be on its way."""

    def __init__(self, job: Job, dealer: Dealer) -> None:
        self.task_index: int = jsonio.loads(job.line)[TASK_INDEX]
        self._job = job
        self._dealer = dealer

    def as_failure(self, cause: BaseException) -> None:
        """The worker sends such a failure as it would any other."""

    async def play(self) -> Outcome:
        errand = Errand(self._job, asyncio.get_running_loop().create_future())
        self._dealer.add(errand)
        return await errand.outcome


def _as_failed(job: Job, workloads: Mapping[str, Workload]) -> Rollout:
    row, turns = jsonio.loads(job.line), job.earlier.turns().values() if job.earlier else ()
    message = "Workers kept dying with this episode, the last time with no other. It may crash or run out of memory."
    return Rollout(
        environment=row[META]["environment"],
        agent=workloads[row[META]["environment"]].agent_name,
        task=Task(**fields_of(row)),
        task_id=row[META]["task_id"],
        task_index=row[TASK_INDEX],
        rollout_index=row[ROLLOUT_INDEX],
        request=Request.model_validate(row[PARAMS]),
        response=Response(output=[item for turn in turns for item in turn.response.output]),
        steps=len(turns),
        calls=[dataclasses.replace(turn.call, replayed=turn.attempt < job.attempt) for turn in turns],
        failure=Failure(stage="worker", type="WorkerDied", message=message, recurred=bool(turns)),
        stop_reason="failed",
    )


def _settle(errand: Errand, outcome: Outcome) -> None:
    if not errand.outcome.done():
        errand.outcome.set_result(outcome)
