"""One episode: set up the environment, let the agent play, grade, and close. See `outcomes` for errors."""

import time
from collections.abc import Awaitable, Callable, Coroutine, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from gym_core import jsonio
from gym_core.config.settings import Settings
from gym_core.contracts.context import EPISODE, NEXT_ITERATION, RUN, EpisodeContext, EpisodeId, waiting
from gym_core.contracts.model import Model
from gym_core.episode import outcomes
from gym_core.episode.calls import (
    answered_call,
    count_unrecorded_calls,
    known_secrets,
    request_without,
    response_without,
    unanswered_call,
)
from gym_core.episode.clock import Stage
from gym_core.episode.environment_runner import NOT_RUN, EnvironmentRunner, tool_names
from gym_core.episode.outcomes import LimitReached
from gym_core.episode.threads import Threads
from gym_core.episode.workload import Workload
from gym_core.errors import ContextOverflow, GymError, ModelError, ReplyTimeout, ServerFailed, describe
from gym_core.masking import scrub
from gym_core.schema import items
from gym_core.schema.items import Item, ToolCall
from gym_core.schema.request import Request
from gym_core.schema.response import Response, Usage
from gym_core.schema.rollout import POLICY, Failure, ModelCall, Rollout
from gym_core.schema.task import Task
from gym_core.schema.verdict import Verdict
from gym_core.store.rows import META, PARAMS, ROLLOUT_INDEX, TASK_INDEX, fields_of
from gym_core.store.turns import checksum, checksum_of_new_items

if TYPE_CHECKING:
    from gym_core.episode.attempts import History
    from gym_core.schema.tokens import Packer

_LONGEST_REFUSAL = 400
ENDED = "ended"
"""What stops the agent after `end_episode`. Unlike a limit, it leaves the episode `completed`."""


def new_episode(line: bytes, workloads: Mapping[str, Workload], *arguments: Any) -> "Episode":
    """Return the episode for a line of the materialized inputs. The arguments are those of `Episode`."""
    for workload in workloads.values():
        if (workload.players or workload.is_framework) and workload.name == jsonio.loads(line)[META]["environment"]:
            if workload.is_framework:
                from gym_core.gateway.framework_episode import framework_episode

                return framework_episode(workload)(line, workloads, *arguments)
            from gym_core.episode.multiplayer import MultiplayerEpisode

            return MultiplayerEpisode(line, workloads, *arguments)
    return Episode(line, workloads, *arguments)


class Episode:
    """Plays one rollout. It stands between the agent and the model and environment, to limit and record every call."""

    # These are set only in rare episodes. Python makes every attribute slower once an instance has 30 of them.
    _failure: Failure | None = None
    """The failure that the episode's first exception stands for."""
    _spent_by_others = (0, 0.0, 0.0)
    """The model calls, and the seconds of the model and of tools, that other players used. No limit counts them."""
    _packer: "Packer | None" = None
    """Keeps each token id once, in an episode whose calls record them."""

    def __init__(
        self,
        line: bytes,
        workloads: Mapping[str, Workload],
        model: Model,
        settings: Settings,
        threads: Threads,
        history: "History | None" = None,
        borrowed: EnvironmentRunner | None = None,
    ) -> None:
        """`line` is from the materialized inputs, and `model` is the policy unless the workload has its own.

        `history` has the turns of earlier attempts, and takes new ones. A `borrowed` runner belongs to the caller, who
        sets it up, grades it and closes it.
        """
        self.closing = False
        self._line = line
        self._row = jsonio.loads(line)
        self.task_index: int = self._row[TASK_INDEX]
        self._workload = workloads[self._row[META]["environment"]]
        self._model = self._workload.policy or model
        self._settings = settings
        self._threads = threads
        self._history = history
        self._is_borrowed = borrowed is not None
        self._runner = borrowed or EnvironmentRunner(self._workload, settings, threads)
        if history:
            self._runner.position, self._runner.stalled_calls = history.position, history.earlier.stalled_calls
        self._request = Request.model_validate(self._row[PARAMS])
        self._runner.request = self._request
        self._timing = self._runner.timing
        self._transcript: list[Item] = []
        self._sent: list[Item] = []
        """The conversation in the last request, which need not be searched for secrets again."""
        self._calls: list[ModelCall] = []
        self._last: Response | None = None
        self._usage: Usage | None = None
        self._response: Response | None = None
        self._steps = self._calls_in_turn = self._turn_start = 0
        self._observed = 0
        """A checksum of all that the environment has said. A stored turn is replayed only if it is the same."""
        self._replaying, self._overlaps = 0, False
        """How many stored turns are being replayed, and whether the agent has ever asked for several at once."""
        self._holds_replay_lock = False
        self._refusal: ModelError | None = None
        self._limit: str | None = None
        """The limit that has cut the episode short. It holds even if the agent catches the exception."""
        self._crash: BaseException | None = None
        """The episode's first exception."""

    async def play(self) -> Rollout:
        """Play the episode. A failure is in the returned rollout; only `GymError` and cancellation are raised."""
        row, outer = self._row, EPISODE.get()
        identity = EpisodeId(self._workload.name, row[META]["task_id"], self.task_index, row[ROLLOUT_INDEX])
        other_answers = self._history.others if self._history else None
        EPISODE.set(EpisodeContext(identity, self._calls, other_answers, outer.place_usage, outer.position))
        stage, verdict, reason = "setup", None, "failed"
        try:
            if self._history and self._history.earlier.type == ServerFailed.__name__:
                await self._workload.replay_lock.acquire()
                self._holds_replay_lock = True
            try:
                task = await self._set_up()
                await NEXT_ITERATION  # See `ReplyBatches` for why an episode's yields make a busy run cheaper.
                stage = "agent"
                played = await self._run_agent()
                if not self._crash:  # The agent may have caught it.
                    stage, (self._response, reason) = "grader", played
                    if not self._is_borrowed:
                        await NEXT_ITERATION
                        verdict = await self._runner.grade(task, self._response, self._workload.fixed_verdict())
            except BaseException as error:
                if outcomes.is_interruption(error):
                    raise
                self._note_crash(stage, error)
            finally:
                self.closing, crash = True, self._crash  # A call that the agent has left running no longer counts.
                if not self._is_borrowed:
                    await self._runner.close()
            if isinstance(crash, GymError):
                raise crash from None
            await NEXT_ITERATION
            return self._rollout(None, self._failure, "failed") if crash else self._rollout(verdict, None, reason)
        except BaseException:
            count_unrecorded_calls(self._workload.name, [call for call in self._calls if not self._is_stored(call)])
            raise
        finally:
            if self._holds_replay_lock:
                self._release_replay_lock()

    def _release_replay_lock(self) -> None:
        self._holds_replay_lock = False
        self._workload.replay_lock.release()

    def as_failure(self, cause: BaseException) -> Rollout | None:
        """After `play` has raised, return a failure with the whole transcript if only the grading was left to do."""
        if not self._response or (self._history and self._history.has_diverged):
            return None
        # Keep only the policy's calls. A judge's were counted when `play` raised.
        self._calls = [call for call in self._calls if call.items is not None]
        return self._rollout(None, Failure(stage="grader", type="GradingStopped", message=str(cause)), "failed")

    def _is_stored(self, call: ModelCall) -> bool:
        """Return True if a call is the policy's and is in the file of turns, from which its cost is counted."""
        is_saved = bool(self._history and self._history.is_saved)
        return is_saved and call.is_turn

    def _rollout(self, verdict: Verdict | None, failure: Failure | None, stop_reason: str) -> Rollout:
        row = self._row
        return Rollout(
            environment=self._workload.name,
            agent=self._workload.agent_name,
            task=Task(**fields_of(row)),
            task_id=row[META]["task_id"],
            task_index=self.task_index,
            rollout_index=row[ROLLOUT_INDEX],
            request=self._request,
            response=self._response or self._response_so_far(),
            verdict=verdict,
            failure=failure,
            stop_reason=stop_reason,
            steps=self._steps,
            timing=self._timing,
            calls=self._calls,
            tool_errors=self._runner.tool_errors,
            restarts=self._history.restarts if self._history else 0,
        )

    async def _guarded(self, stage: str, step: Callable[..., Any], *arguments: Any) -> Any:
        """Run a call that the agent makes to the model or the environment.

        If it raises, the episode's first exception is recorded with its `stage`, even if the agent catches it.
        """
        try:
            if not self._crash:
                result = await step(*arguments)
                if not self._crash:
                    return result
            await NEXT_ITERATION
        except BaseException as error:
            is_limit = stage == "model" and isinstance(error, LimitReached | ContextOverflow)
            if is_limit or outcomes.is_interruption(error):
                raise
            self._note_crash(stage, error)
            if isinstance(error, Exception):
                raise
        # This also replaces a `SystemExit`, which would end the event loop if the agent made the call in a task.
        raise RuntimeError(f"The episode has failed: {describe(self._crash or Exception())}")

    def _note_crash(self, stage: str, error: BaseException) -> None:
        """Record the first crash now, before the frames of the agent that it passes through are in its traceback."""
        if not self._crash:
            self._crash, self._failure = error, outcomes.failure_of(stage, error)
            try:
                outcomes.debug_if_asked(error, self._settings)
            except GymError as stop:
                self._crash = stop

    async def _set_up(self) -> Task:
        # Parsed anew, so that an environment that changes its task cannot change what is stored.
        task = Task() if self._is_borrowed else self._workload.task(jsonio.loads(self._line))
        if not self._is_borrowed:
            self._request.input.extend(await self._runner.set_up(task))
        if self._request.tools is None and self._runner.tools:
            self._request.tools = self._runner.tools
        if saving := self._observe(self._request.input):
            await saving
        return task

    async def _run_agent(self, so_far: Sequence[Item] = ()) -> tuple[Response, str]:
        """Run the agent on the first request and the items `so_far`, and return its response and the stop reason."""
        request, agent = self._request.extended(so_far), self._workload.agent
        with Stage(self._timing, None, self._runner.tool_seconds, "tool_timeout_seconds"):
            try:
                response = await agent.run(request, _AgentSession(self), _AgentModel(self))
            except Exception as error:
                # An agent that has seen no answer from the model may have spent its steps on trying again.
                if not self._limit or (isinstance(error, ModelError) and not isinstance(error, ContextOverflow)):
                    raise
                response = self._response_so_far(status="incomplete", incomplete_details={"reason": self._limit})
        if self._refusal and not self._last:  # The policy never ran, so there is nothing to score.
            self._note_crash("model", self._refusal)
            raise self._refusal
        if not isinstance(response, Response):
            raise TypeError(f"An agent's run must return a Response, not {type(response).__name__}.")
        if self._usage:
            response.usage = self._usage
        if self._limit == ENDED:
            return response.model_copy(update={"status": "completed", "incomplete_details": None}), "completed"
        return response, self._limit or outcomes.stop_reason_in(response, self._last)

    def _response_so_far(self, **fields: Any) -> Response:
        fields |= {"output": self._transcript, "usage": self._usage}
        return self._last.model_copy(update=fields) if self._last else Response(**fields)

    def _reached_limit(self) -> str | None:
        settings = self._settings
        if self._limit == "request_refused":
            return self._limit
        if self._runner.has_ended:
            return ENDED
        if (most := self._workload.max_steps or settings.max_steps) and self._steps - self._spent_by_others[0] >= most:
            return "max_steps"
        if settings.max_episode_tokens and self._usage and self._usage.output_tokens >= settings.max_episode_tokens:
            return "max_episode_tokens"
        return self._reached_time_limit()

    def _reached_time_limit(self) -> str | None:
        """Return the time limit that is reached, if any. Model time counts only towards `max_episode_seconds`."""
        if not self._steps:
            return None
        _, others_in_model, others_in_tools = self._spent_by_others
        spent = self._timing.tools - others_in_tools
        if allowed := self._runner.max_episode_seconds:
            limit, spent = "max_episode_seconds", spent + self._timing.model - others_in_model
        else:
            limit, allowed = "max_tool_seconds", self._settings.max_tool_seconds
        if not (allowed and spent >= allowed) or self._settings.pdb:
            return None
        return None if self._history and self._history.has_turns_after(self._steps) else limit

    async def _respond(self, request: Request) -> Response:
        """Answer a model call of the agent's: check the limits, then replay a stored turn or call the policy."""
        history, step, observed = self._history, self._steps + 1, self._observed
        asked = checksum_of_new_items(request.input) if history else 0
        try:
            if limit := self._reached_limit():
                raise LimitReached(limit)
            stored = history and history.find_turn(self._workload.name, step, asked, observed, self._overlaps)
        except LimitReached as reached:
            self._limit = str(reached)
            await NEXT_ITERATION  # An agent that catches this and retries must not block the event loop.
            raise
        self._limit, self._steps = None, step
        if stored:
            self._timing.model += stored.seconds
            self._replaying += 1
            await NEXT_ITERATION  # This lets the agent's concurrent calls interleave, as they did before.
            self._overlaps |= self._replaying > 1
            self._replaying -= 1
            return self._record_turn(stored.call, stored.response)
        before = self._timing.model
        call, response = await self._ask(request)
        self._record_turn(call, response)
        seconds = self._timing.model - before
        if history and (
            saving := history.store_turn(self._workload.name, step, asked, observed, seconds, call, response)
        ):
            with waiting():  # Other episodes run meanwhile, which must not count towards the agent's deadline.
                await saving
        return response

    async def _ask(self, request: Request) -> tuple[ModelCall, Response]:
        history = self._history
        if history and outcomes.is_censored(history.earlier.stage, history.earlier.type):
            if not self._settings.resample_timeouts:
                raise ReplyTimeout(
                    "The model's reply took too long, and asking again would favour short replies. If the server had "
                    "lost the request, resume with +resample_timeouts=true."
                )
            history.restarts += 1
            history.earlier.type = ""
        if self._holds_replay_lock:
            self._release_replay_lock()
        if secrets := known_secrets():
            request = request_without(request, secrets, self._sent)
            self._sent = list(request.input)
        started, announced = time.monotonic(), RUN.get().policy_version
        version = announced.number if announced else None
        try:
            with Stage(self._timing, "model"):
                await NEXT_ITERATION
                response = await self._threads.call(self._model.respond, request)
            if not isinstance(response, Response):
                raise TypeError(f"A model's respond must return a Response, not {type(response).__name__}.")
        except BaseException as error:
            self._calls.append(call := unanswered_call(POLICY, started, error))
            call.policy_version = version
            if isinstance(error, ModelError):
                self._note_refusal(call, error)
            raise
        if secrets:
            response = response_without(response, secrets)
        call = answered_call(POLICY, started, response)
        call.policy_version = version
        return call, response

    def _note_refusal(self, call: ModelCall, error: ModelError) -> None:
        """Record the limit that a refused call has reached, if any. Raise if the agent can do nothing more."""
        sampling = self._settings.of(self._workload.name).responses_create_params
        if not self._last and (stop := outcomes.refused_setting(error, sampling)):
            raise stop from error
        written = self._latest_turn() if self._last else None
        if stop := outcomes.refused_images(error, written or self._request.input + self._transcript):
            raise stop from error
        reason = outcomes.stop_reason_for(error, written)
        if reason:
            call.refusal = scrub(str(error), known_secrets())[:_LONGEST_REFUSAL]
        if isinstance(error, ContextOverflow):  # This holds until the agent tries again, with less.
            self._limit, self._refusal = "context_overflow", error
        elif reason:
            self._limit = reason
            raise LimitReached(reason) from error

    def _latest_turn(self) -> list[Item]:
        """Return the model's latest turn, with all that the environment has said since."""
        return self._transcript[self._turn_start :]

    def _record_turn(self, call: ModelCall, response: Response) -> Response:
        self._runner.note_turn(call.player)
        self._calls.append(call)
        self._last, self._turn_start, self._calls_in_turn = response, len(self._transcript), 0
        self._transcript += response.output
        if response.output and items.PROMPT in response.output[-1]:
            self._pack_tokens(response.output[-1])
        if usage := response.usage:
            self._usage = self._usage + usage if self._usage else usage
        return response

    def _pack_tokens(self, item: Item) -> None:
        from gym_core.schema.tokens import Packer

        if self._packer:
            self._packer.add(item)
        else:
            self._packer = Packer(item)

    def _observe(self, said: list[Item]) -> Awaitable[None] | None:
        """Add the environment's output to the checksum. Return an awaitable if a model's answer must be stored."""
        if not (history := self._history):
            return None
        if said:
            self._observed = checksum(said, self._observed)
        return history.store_other_answers(self._workload.name) if history.others.new else None

    async def _call(self, call: ToolCall) -> Item:
        self._calls_in_turn += 1
        most = self._settings.max_calls_per_turn
        result: items.Output
        if self._reached_time_limit():
            result = NOT_RUN["time"]
        elif most and self._calls_in_turn > most and self._last and len(self._last.output) > most:
            result = NOT_RUN["calls"]
        else:
            result = await self._runner.observe(call, tool_names(self._request.tools), by_model=bool(self._last))
        self._transcript.append(output := items.call_output(call, result))
        if saving := self._observe([output]):
            await saving
        return output

    async def _reply(self, response: Response) -> list[Item]:
        added = await self._runner.reply(response)
        self._transcript += added
        if saving := self._observe(added):
            await saving
        return added


# These two return the episode's own coroutines. To await those here would cost time at each of a call's wake-ups.


class _AgentModel(Model):
    """The model that an agent is given. It passes each call to the episode."""

    def __init__(self, episode: Episode) -> None:
        self._episode = episode

    def respond(self, request: Request) -> Coroutine[Any, Any, Response]:
        return self._episode._guarded("model", self._episode._respond, request)


class _AgentSession:
    """The `Session` that an agent is given. It passes each call to the episode."""

    def __init__(self, episode: Episode) -> None:
        self._episode = episode

    def call(self, call: ToolCall) -> Coroutine[Any, Any, Item]:
        return self._episode._guarded("tool", self._episode._call, call)

    def reply(self, response: Response) -> Coroutine[Any, Any, list[Item]]:
        return self._episode._guarded("reply", self._episode._reply, response)

    def solve(self) -> Coroutine[Any, Any, None]:
        return self._episode._guarded("tool", self._episode._runner.solve)
