"""One episode: set up, let the agent play, grade, close. Whatever goes wrong is attributed here."""

import asyncio
import dataclasses
import time
import traceback
from collections.abc import Callable, Mapping
from typing import Any

from gym_core import jsonio
from gym_core.config.settings import Settings
from gym_core.contracts.context import EPISODE, EpisodeId
from gym_core.contracts.model import Model
from gym_core.datasets.rows import META, PARAMS, fields_of
from gym_core.errors import ContextOverflow, GymError, ModelError, describe
from gym_core.run.calls import CALLS, abandon, answered, unanswered
from gym_core.run.clock import Stage
from gym_core.run.seat import Seat, is_from_outside, names_in
from gym_core.run.threads import Threads
from gym_core.run.workload import Workload
from gym_core.schema import items
from gym_core.schema.items import Item, ToolCall
from gym_core.schema.request import Request
from gym_core.schema.response import Response, Usage
from gym_core.schema.rollout import POLICY, TRUNCATIONS, Failure, ModelCall, Rollout
from gym_core.schema.task import Task

_LONGEST_MESSAGE = 4000


class LimitReached(Exception):
    """The model has spent a limit. The argument is the limit's setting."""


class Relayed(Exception):
    """A failure in another process, to be stored as it happened there."""

    def __init__(self, failure: Failure) -> None:
        super().__init__(f"{failure.type}: {failure.message}")
        self.failure = failure


class Episode:
    """Stands between the agent and both the model and the environment, so every agent gets limits and a record."""

    def __init__(
        self,
        line: bytes,
        workloads: Mapping[str, Workload],
        model: Model,
        settings: Settings,
        threads: Threads,
        borrowed: Seat | None = None,
    ) -> None:
        """`model` is the policy, unless the workload has its own. A `borrowed` seat is played in and no more: its
        owner sets it up, grades it and closes it.
        """
        self.closing = False
        self._line = line
        self._row = jsonio.loads(line)
        self.task_index: int = self._row["_ng_task_index"]
        self._workload = workloads[self._row[META]["environment"]]
        self._model = self._workload.policy or model
        self._settings = settings
        self._threads = threads
        self._is_borrowed = borrowed is not None
        self._seat = borrowed or Seat(self._workload, settings, threads)
        self._request = Request.model_validate(self._row[PARAMS])
        self._timing = self._seat.timing
        self._transcript: list[Item] = []
        self._calls: list[ModelCall] = []
        self._last: Response | None = None
        self._usage: Usage | None = None
        self._steps = 0
        self._limit: str | None = None
        """What has cut the model short. It holds whatever an agent makes of the exception."""
        self._crash: tuple[str, BaseException] | None = None

    async def play(self) -> Rollout:
        """Raises only `GymError`, which stops the run, and cancellation."""
        CALLS.set(self._calls)
        try:
            return await self._play()
        except BaseException:
            abandon(self._workload.name, self._calls)
            raise

    async def _play(self) -> Rollout:
        row, workload = self._row, self._workload
        identity = EpisodeId(workload.name, row[META]["task_id"], self.task_index, row["_ng_rollout_index"])
        EPISODE.set(identity)
        verdict, failure, reason = None, None, "failed"
        response: Response | None = None
        try:
            task = await self._guarded("setup", self._set_up)
            response, reason = await self._guarded("agent", self._converse)
            if not self._is_borrowed:
                verdict = workload.fixed_verdict() or await self._guarded("grader", self._seat.grade, task, response)
        except Exception:
            if not self._crash:
                raise
            if isinstance(self._crash[1], GymError):
                raise self._crash[1] from None
            failure, reason = failure_of(*self._crash), "failed"
        finally:
            self.closing = True
            if not self._is_borrowed:
                await self._seat.close()
        return Rollout(
            environment=workload.name,
            agent=workload.agent_name,
            task=Task(**fields_of(row)),
            task_id=identity.task_id,
            task_index=identity.task_index,
            rollout_index=identity.rollout_index,
            request=self._request,
            response=response or self._so_far(),
            verdict=verdict,
            failure=failure,
            stop_reason=reason,
            steps=self._steps,
            timing=self._timing,
            calls=self._calls,
        )

    async def _guarded(self, stage: str, step: Callable[..., Any], *arguments: Any) -> Any:
        """Note the first crash and its stage. It counts even if an agent catches the exception."""
        try:
            if not self._crash:
                result = await step(*arguments)
                if not self._crash:
                    return result
            await asyncio.sleep(0)
        except BaseException as error:
            if is_from_outside(error) or (stage == "model" and isinstance(error, LimitReached | ContextOverflow)):
                raise
            self._crash = self._crash or (stage, error)
            if isinstance(error, Exception):
                raise
        # Also in place of `SystemExit`, which would end the event loop if an agent has made the call in a task.
        raise RuntimeError(f"The episode has failed: {describe(self._crash[1])}")

    async def _set_up(self) -> Task:
        # Parsed anew, so that an environment that changes its task cannot change what is stored.
        task = Task() if self._is_borrowed else self._workload.task(jsonio.loads(self._line))
        if not self._is_borrowed:
            self._request.input.extend(await self._seat.set_up(task))
        if self._request.tools is None and self._seat.tools:
            self._request.tools = self._seat.tools
        return task

    async def _converse(self) -> tuple[Response, str]:
        request, agent = self._request.extended(()), self._workload.agent
        with Stage(self._timing, None, self._settings.tool_timeout_seconds, "tool_timeout_seconds"):
            try:
                response = await agent.run(request, _Session(self), _Model(self))
            except Exception as error:
                # An agent that has seen no answer from the model may have spent its steps on trying again.
                if not self._limit or (isinstance(error, ModelError) and not isinstance(error, ContextOverflow)):
                    raise
                return self._so_far(status="incomplete", incomplete_details={"reason": self._limit}), self._limit
        if not isinstance(response, Response):
            raise TypeError(f"An agent's run must return a Response, not {type(response).__name__}.")
        if self._usage:
            response.usage = self._usage
        return response, self._limit or stop_reason_in(response, self._last)

    def _so_far(self, **fields: Any) -> Response:
        fields |= {"output": self._transcript, "usage": self._usage}
        return self._last.model_copy(update=fields) if self._last else Response(**fields)

    def _spent_limit(self) -> str | None:
        settings, timing = self._settings, self._timing
        if (most := self._workload.max_steps or settings.max_steps) and self._steps >= most:
            return "max_steps"
        if self._steps and (seconds := self._seat.max_episode_seconds) and timing.model + timing.tools >= seconds:
            return "max_episode_seconds"
        if settings.max_episode_tokens and self._usage and self._usage.output_tokens >= settings.max_episode_tokens:
            return "max_episode_tokens"
        return None

    async def _respond(self, request: Request) -> Response:
        self._limit = self._spent_limit()
        if self._limit:
            await asyncio.sleep(0)  # An agent that catches this and tries again must not keep the loop to itself.
            raise LimitReached(self._limit)
        self._steps += 1
        started = time.monotonic()
        try:
            with Stage(self._timing, "model"):
                response = await self._threads.call(self._model.respond, request)
            if not isinstance(response, Response):
                raise TypeError(f"A model's respond must return a Response, not {type(response).__name__}.")
        except BaseException as error:
            self._calls.append(unanswered(POLICY, started, error))
            if isinstance(error, ContextOverflow):
                self._limit = "context_overflow"  # Until the agent tries again, with less.
            raise
        self._calls.append(answered(POLICY, started, response))
        self._last = response
        self._transcript += response.output
        if usage := response.usage:
            self._usage = self._usage + usage if self._usage else usage
        return response

    async def _call(self, call: ToolCall) -> Item:
        output = items.call_output(call, await self._seat.observe(call, names_in(self._request.tools)))
        self._transcript.append(output)
        return output

    async def _reply(self, response: Response) -> list[Item]:
        added = await self._seat.reply(response)
        self._transcript += added
        return added


class _Model(Model):
    def __init__(self, episode: Episode) -> None:
        self._episode = episode

    async def respond(self, request: Request) -> Response:
        response: Response = await self._episode._guarded("model", self._episode._respond, request)
        return response


class _Session:
    def __init__(self, episode: Episode) -> None:
        self._episode = episode

    async def call(self, call: ToolCall) -> Item:
        output: Item = await self._episode._guarded("tool", self._episode._call, call)
        return output

    async def reply(self, response: Response) -> list[Item]:
        turn: list[Item] = await self._episode._guarded("reply", self._episode._reply, response)
        return turn

    async def solve(self) -> None:
        await self._episode._guarded("tool", self._episode._seat.solve)


def stop_reason_in(response: Response, last_turn: Response | None) -> str:
    if response.incomplete_details or response.status == "incomplete":
        reason = (response.incomplete_details or {}).get("reason")
        return reason if isinstance(reason, str) and reason in TRUNCATIONS else "incomplete"
    if not response.output or (last_turn and not last_turn.output):
        return "empty_output"
    last = response.output[-1]
    if last.get("type") == "reasoning":
        return "incomplete_reasoning"
    return "empty_output" if last.get("role") == "assistant" and not response.text.strip() else "completed"


def failure_of(stage: str, error: BaseException) -> Failure:
    if isinstance(error, Relayed):
        return dataclasses.replace(error.failure, stage=stage)
    failure = Failure(stage=stage, type=type(error).__name__, message=str(error)[:_LONGEST_MESSAGE])
    if isinstance(error, ModelError):
        failure.http_status, failure.response_body = error.status, error.body
    else:
        failure.traceback = "".join(traceback.format_exception(error))[-4 * _LONGEST_MESSAGE :]
    return failure
