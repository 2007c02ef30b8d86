"""The main process's pool of workers, which sends them episodes, handles their messages and replaces dead ones."""

import asyncio
import contextlib
import dataclasses
import functools
import logging
from collections.abc import Awaitable, Callable
from typing import Self

from gym_core import jsonio
from gym_core.contracts.context import RUN
from gym_core.episode.attempts import SaveTurn
from gym_core.episode.calls import count_unrecorded_calls
from gym_core.errors import GymError, describe
from gym_core.plan.components import Components
from gym_core.run.regrade_job import RegradeJob
from gym_core.run.scheduler import GRACE_SECONDS, JobResult
from gym_core.schema.request import Request
from gym_core.schema.response import Response
from gym_core.schema.rollout import Failure, Rollout
from gym_core.schema.task import Task
from gym_core.store.rows import META, PARAMS, ROLLOUT_INDEX, TASK_INDEX, StoredRow, fields_of
from gym_core.store.writer import FinishedRow, Job
from gym_core.workers.dispatch import Assignment, Dispatcher, WorkerSlot
from gym_core.workers.model_proxy import ModelServer
from gym_core.workers.protocol import Connection, Message

log = logging.getLogger(__name__)

_STRAGGLER_SECONDS = 10.0
_SILENCE_SECONDS = 10
_RETRY_SECONDS = (2.0, 10.0)
"""The pauses between attempts to replace a worker."""


class WorkerPool:
    """Keeps `size` workers running. After three failed restarts, the run continues with one fewer worker."""

    def __init__(
        self,
        size: int,
        start_worker: Callable[[list[str] | None], Awaitable[Connection]],
        components: Components,
        model_server: ModelServer,
        longest_deadline: float,
    ) -> None:
        """`start_worker` takes the policy's URLs if those have changed, and returns the connection to a ready worker.

        It raises `GymError` if the worker cannot start.
        A worker that stays silent for longer than `longest_deadline`, that of any one call, is replaced.
        """
        self._longest_deadline = longest_deadline
        self._save_turn: SaveTurn = lambda *turn: None
        self._refresh: Callable[[Job], None] = lambda job: None
        self._grading_error: str | None = None
        self._refused: set[int] = set()
        """The positions of the episodes with a turn that the run would not store."""
        self._size = self._remaining = size
        self._start_worker = start_worker
        self._components = components
        self.model_server = model_server
        self._policy_version: int | None = None
        self._policy_url: list[str] | None = None
        self._dispatcher = Dispatcher()
        self._supervisors: list[asyncio.Task[None]] = []
        self._connections: dict[asyncio.Task[None] | None, Connection] = {}
        """The connection to each running worker, by the task that supervises it."""
        self._problem: GymError | None = None
        self._changed = asyncio.Event()
        self._has_begun = self._is_stopping = False

    async def __aenter__(self) -> Self:
        """Wait for one worker, and a little longer for the others."""
        self._supervisors = [asyncio.create_task(self._supervise()) for _ in range(self._size)]
        try:
            await self._until(lambda: bool(self._connections))
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._until(lambda: len(self._connections) == self._size), _STRAGGLER_SECONDS)
        except BaseException:
            await self.__aexit__()
            raise
        if len(self._connections) < self._size:
            log.info("%d of %d workers are ready. The others join when they are.", len(self._connections), self._size)
        self._has_begun = True
        return self

    async def __aexit__(self, *error: object) -> None:
        self._stop_workers()
        _, stuck = await asyncio.wait(self._supervisors, timeout=2 * GRACE_SECONDS)
        for supervisor in stuck:
            supervisor.cancel()
        await asyncio.gather(*stuck, return_exceptions=True)

    def episode(self, job: Job) -> "WorkerEpisode":
        return WorkerEpisode(job, self._dispatcher)

    async def play(self, job: Job) -> JobResult:
        """Play one job, outside of a run. Unlike with `episode`, cancelling this cancels the worker's episode."""
        if self._problem:
            raise self._problem
        assignment = Assignment(job, asyncio.get_running_loop().create_future())
        self._dispatcher.add(assignment)
        try:
            await asyncio.wait([assignment.result])
        except asyncio.CancelledError:
            self._dispatcher.cancel(assignment)
            await asyncio.wait([assignment.result], timeout=GRACE_SECONDS)
            raise
        if assignment.result.cancelled():
            raise self._problem or GymError("The workers have stopped.")
        return assignment.result.result()

    def set_policy(self, version: int, url: list[str] | None = None) -> None:
        """Tell the workers, and those that start later, the policy's version and any new URLs."""
        self._policy_version, self._policy_url = version, url or self._policy_url
        for connection in self._connections.values():
            connection.post("policy", self._policy_version, self._policy_url)

    async def watch(self, save_turn: SaveTurn, refresh: Callable[[Job], None]) -> None:
        """Wait for an error that stops the run, and raise it. Cancelling this stops the workers' episodes.

        `refresh` adds the stored turns to the job of a dead worker.
        """
        self._save_turn, self._refresh = save_turn, refresh
        try:
            await self._until(lambda: False)
        finally:
            self._stop_workers()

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

    def _stop_workers(self) -> None:
        if self._is_stopping:
            return
        self._is_stopping = True
        for assignment in self._dispatcher.take_waiting():
            assignment.result.cancel()
        for supervisor in self._supervisors:
            if connection := self._connections.get(supervisor):
                connection.post("stop", self._grading_error)
            else:
                supervisor.cancel()

    async def _supervise(self) -> None:
        """Keep one worker running, and start another whenever it dies."""
        try:
            while not self._is_stopping:
                await self._run_worker(await self._next_worker())
        except GymError as problem:
            self._remaining -= 1
            if self._has_begun and self._remaining:
                log.warning("The run goes on with %d of %d workers. %s", self._remaining, self._size, problem)
            else:
                self._fail(problem)
        except Exception as error:
            self._fail(GymError(f"The executor has failed: {describe(error)}"))

    async def _next_worker(self) -> Connection:
        if self._has_begun:
            for seconds in _RETRY_SECONDS:
                with contextlib.suppress(GymError):
                    return await self._start_worker(self._policy_url)
                await asyncio.sleep(seconds)
        return await self._start_worker(self._policy_url)

    async def _run_worker(self, connection: Connection) -> None:
        slot = WorkerSlot(functools.partial(connection.post, "play"), functools.partial(connection.post, "cancel"))
        if self._policy_version is not None:
            connection.post("policy", self._policy_version, self._policy_url)
        self._connections[asyncio.current_task()] = connection
        self._changed.set()
        self._dispatcher.join(slot)
        disconnect = asyncio.timeout(None)
        listener = asyncio.create_task(self._notice_silence(slot, disconnect))
        try:
            with contextlib.suppress(TimeoutError):
                async with disconnect:
                    while message := await connection.receive():
                        slot.silent_seconds = 0
                        self._handle(message, connection, slot)
        finally:
            listener.cancel()
            self.model_server.forget(connection)
            self._remove_slot(slot)
            try:
                await connection.close()
            finally:
                del self._connections[asyncio.current_task()]

    async def _notice_silence(self, slot: WorkerSlot, disconnect: asyncio.Timeout) -> None:
        """Disconnect a silent worker. Seconds are counted one by one, so a suspension of this process adds none."""
        most = _SILENCE_SECONDS + self._longest_deadline
        while slot.silent_seconds < most:
            await asyncio.sleep(1)
            slot.silent_seconds += 1
            if slot.silent_seconds == _SILENCE_SECONDS:
                log.warning("A worker has been silent for %d s. It is replaced after %d s.", _SILENCE_SECONDS, most)
        disconnect.reschedule(0)

    def _handle(self, message: Message, connection: Connection, slot: WorkerSlot) -> None:
        match message:
            case ("begun",):
                self._dispatcher.note_started(slot)
            case "turn", position, environment, model, line if position not in self._refused:
                try:
                    self._save_turn(position, environment, model, line)
                except GymError as problem:
                    self._refused.add(position)
                    self._fail(problem)
            case "finished", position, line if position not in self._refused:
                _set_result(self._dispatcher.finish(slot, position), FinishedRow(StoredRow(jsonio.loads(line)), line))
            case "cancelled", position:
                self._dispatcher.finish(slot, position).result.cancel()
            case "ask", number, position, name, request, identity:
                if assignment := slot.assignments.get(position):
                    identity = assignment.identity = assignment.identity or identity
                self.model_server.ask(connection, number, name, request, identity)
            case "drop", number:
                self.model_server.drop(connection, number)
            case "unrecorded", environment, call:
                count_unrecorded_calls(environment, [call])
            case "retries", count if retry_counter := RUN.get().retry_counter:
                retry_counter.retries += count
            case "log", name, level, text:
                logging.getLogger(name).log(level, "%s", text)
            case "problem", text, in_grading:
                self._grading_error = self._grading_error or (text if in_grading else None)
                self._fail(GymError(text))

    def _remove_slot(self, slot: WorkerSlot) -> None:
        if self._is_stopping or self._problem:
            self._dispatcher.slots.remove(slot)
            for assignment in slot.assignments.values():
                assignment.result.cancel()
            return
        log.warning("A worker has died. Its episodes carry on from their stored turns, and another takes its place.")
        for assignment in slot.assignments.values():
            self._refresh(assignment.job)
        if fatal := self._dispatcher.remove_dead(slot):
            _set_result(fatal, _as_failed(fatal.job, self._components))


class WorkerEpisode:
    """An episode that a worker plays, as the main process's scheduler sees it."""

    closing = True
    """A stop never cancels it here. The worker does that, since the rollout may already be on its way."""

    def __init__(self, job: Job, dispatcher: Dispatcher) -> None:
        self.task_index: int = jsonio.loads(job.line)[TASK_INDEX]
        self._job = job
        self._dispatcher = dispatcher

    def as_failure(self, cause: BaseException) -> None:
        """Return None, because the worker sends such a failure as it would any other."""

    async def play(self) -> JobResult:
        assignment = Assignment(self._job, asyncio.get_running_loop().create_future())
        self._dispatcher.add(assignment)
        return await assignment.result


def _as_failed(job: Job, components: Components) -> JobResult:
    """Return the failure of an episode that keeps killing its worker."""
    row, turns = jsonio.loads(job.line), job.earlier.turns().values() if job.earlier else ()
    message = "Workers kept dying with this episode, the last time with no other. It may crash or run out of memory."
    if isinstance(job, RegradeJob):
        failure = Failure(stage="worker", type="WorkerDied", message=message)
        return job.row_of(
            dataclasses.replace(job.saved, verdict=None, failure=failure, stop_reason="failed"), components
        )
    return Rollout(
        environment=row[META]["environment"],
        agent=components.workloads[row[META]["environment"]].agent_name,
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


def _set_result(assignment: Assignment, result: JobResult) -> None:
    if not assignment.result.done():
        assignment.result.set_result(result)
