"""An episode that the environment's own code plays, by calling the run's models over HTTP. See `FrameworkEnvironment`.

No framework can be told to stop and grade, but each can cope with a prompt that is too long. So a call past one of the
run's limits is answered as such a prompt is, and the framework grades what it has.
"""

import asyncio
import contextlib
import dataclasses
import functools
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from typing import Any

from gym_core.config.settings import EPISODE_LIMITS, Settings
from gym_core.contracts.context import RUN
from gym_core.contracts.environment import FrameworkEnvironment, Grade, ServedModels
from gym_core.contracts.model import Model
from gym_core.episode import outcomes
from gym_core.episode.calls import model_for
from gym_core.episode.clock import Stage
from gym_core.episode.episode import Episode, _AgentSession
from gym_core.episode.multiplayer import MultiplayerEpisode
from gym_core.episode.outcomes import LimitReached
from gym_core.episode.threads import Threads
from gym_core.episode.workload import Workload
from gym_core.errors import ContextOverflow, GymError, ModelError, ServerFailed, Unavailable
from gym_core.gateway.external_agent import MAX_BODY_BYTES, EpisodeProxy, without_tokens
from gym_core.gateway.framework_worker import has_obeyed
from gym_core.gateway.routes import ModelRoutes
from gym_core.http.app import App, Guard, ServerMetrics
from gym_core.http.server import LOOPBACK, listen, port_of, serving, url_of
from gym_core.http.site import new_key
from gym_core.schema.items import PLAYER, Item, from_model, text_of, user_message
from gym_core.schema.request import Request
from gym_core.schema.response import Response
from gym_core.schema.rollout import POLICY, Failure, ModelCall, Rollout, Timing
from gym_core.schema.task import Task
from gym_core.schema.verdict import Verdict
from gym_core.store.rows import to_row
from gym_core.store.turns import turns_in

_AGENT = "framework"
"""What a rollout names as its agent."""
_MOST_REFUSALS = 200
"""A framework that goes on asking after this many refused calls in a row is stopped."""
_REORDER_SECONDS = 30
"""How long a replayed call waits for that of another player, which came first before."""


def framework_episode(workload: Workload) -> "type[FrameworkEpisode]":
    return _WithPlayers if workload.players else FrameworkEpisode


class FrameworkEpisode(Episode):
    """Plays one rollout of a `FrameworkEnvironment`. The rollout's request is the first that the framework sends."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._proxies: dict[str, EpisodeProxy] = {}
        """What stands behind the URL of the policy or of each player, and behind that of each other role."""
        self._answered: set[str] = set()
        self._cut_short: dict[str, ModelError] = {}
        """The refusal for the policy or for each player, if its latest call got one."""
        self._stop_reason = ""
        self._refusals = 0
        seconds, setting = max(
            (self._settings.tool_timeout_seconds, "tool_timeout_seconds"),
            (self._settings.grader_timeout_seconds, "grader_timeout_seconds"),
        )
        self._silence = Stage(Timing(), None, None if self._settings.pdb else seconds, setting)
        """Times the framework's work since its latest model call."""

    async def _set_up(self) -> Task:
        self._task = await Episode._set_up(self)
        return self._task

    async def _run_agent(self, so_far: Sequence[Item] = ()) -> tuple[Response, str]:
        environment = self._runner.environment
        assert isinstance(environment, FrameworkEnvironment)
        grade: Grade | None = None
        cancellation = BaseException()
        try:
            async with self._serving(environment.overflow_is_error) as models:
                try:
                    grade = await environment.play(self._task, models)
                except asyncio.CancelledError as error:
                    cancellation = error
                    raise
                if grade is None:
                    raise TypeError("play must return a reward. If the episode has none, it must raise.")
        except TimeoutError:
            if not await self._is_stuck_in_tool(cancellation):
                raise
        except Exception as error:
            if not self._cut_short or isinstance(error, GymError | ServerFailed):
                raise
        finally:
            self._count_own_time()
            self._collect_transcript()
        self._check_calls()
        environment._gym_grade = self._worst_grade() if grade is None else grade
        if self._cut_short:
            cut_short = self._whole_response(status="incomplete", incomplete_details={"reason": self._stop_reason})
            return cut_short, self._stop_reason
        response = self._final_response()
        return response, outcomes.stop_reason_in(response, self._last)

    @contextlib.asynccontextmanager
    async def _serving(self, overflow_is_error: bool) -> AsyncIterator[ServedModels]:
        """Serve each model on a port of its own. A call that fails cancels the block, so no framework can hide it."""
        services, session = RUN.get().services, _AgentSession(self)
        for role in services.roles.get(self._workload.name, ()) if services else ():
            in_role = _Calling(functools.partial(self._answer_in_role, role))
            self._proxies[role] = EpisodeProxy(Request(input=[]), session, in_role)
        for name in self._workload.players or [POLICY]:
            self._proxies[name] = EpisodeProxy(self._request, session, _Calling(functools.partial(self._answer, name)))
        async with contextlib.AsyncExitStack() as stack:
            listeners = {name: stack.enter_context(listen(LOOPBACK, 0, "a framework")) for name in self._proxies}
            ports = {name: port_of(listener) for name, listener in listeners.items()}
            sites = {
                ports[name]: ModelRoutes(name, proxy, Threads(), overflow_is_error).site()
                for name, proxy in self._proxies.items()
            }
            stack.enter_context(self._silence)
            app = App(sites, Guard(key := new_key()), ServerMetrics(), MAX_BODY_BYTES, ())
            await stack.enter_async_context(serving(app, listeners.values()))
            for proxy in self._proxies.values():
                await stack.enter_async_context(proxy.accepting())
            urls = {name: url_of(LOOPBACK, port) for name, port in ports.items()}
            yield ServedModels(urls=urls, key=key, model_erred=lambda name: self._proxies[name].model_erred)

    async def _is_stuck_in_tool(self, cancellation: BaseException) -> bool:
        """Return True, and cut the episode short, if a live worker has spent its time on the model's tool call."""
        callers = [name for name in self._answered if self._proxies[name].recording.awaits_other_than(None)]
        with Stage(Timing(), None):
            if not (callers and await has_obeyed(cancellation)):
                return False
        self._stop_reason = "max_tool_seconds"
        self._cut_short |= dict.fromkeys(callers, ModelError("A tool call did not end."))
        return True

    def _check_calls(self) -> None:
        """Raise if the framework's reward does not measure the policy, because a call failed or none was answered."""
        for proxy in self._proxies.values():
            proxy.raise_failure()
        if refusal := next((error for name, error in self._cut_short.items() if name not in self._answered), None):
            self._note_crash("model", refusal)
            raise refusal
        if not self._answered:
            raise Unavailable("The framework ended the episode without asking the model anything.")

    def _worst_grade(self) -> Grade:
        """Return the grade of an episode that was cut short, and that the framework would not grade as it stood."""
        scale = self._workload.reward_scale
        worst = scale.ends[0] if scale.higher_is_better else scale.ends[1]
        return {name: Verdict(worst) for name in self._workload.players} or worst

    async def _answer(self, name: str, request: Request) -> Response:
        """Answer a call of the policy or of a player."""
        self._count_own_time()
        if name not in self._answered:
            self._note_opening(name, request)
        if history := self._history:
            # A simulated user's answers are kept only once a turn depends on them, so a retry asks a judge anew.
            await history.store_other_answers(self._workload.name)
            if stored := history.stored_turn(self._steps + 1):
                self._observed = stored.observed  # All that the framework has said is in its request.
        try:
            turn: Response = await self._guarded("model", self._respond, request)
        except (LimitReached, ContextOverflow) as error:
            is_overflow = isinstance(error, ContextOverflow)
            self._stop_reason = "context_overflow" if is_overflow else str(error)
            refusal = error if isinstance(error, ContextOverflow) else ContextOverflow("The episode is at its limit.")
            self._cut_short[name] = refusal
            self._refusals += 1
            if self._refusals > _MOST_REFUSALS:
                raise LimitReached(self._stop_reason) from None
            raise refusal from None
        self._answered.add(name)
        self._cut_short.pop(name, None)
        self._refusals = 0
        return turn

    async def _answer_in_role(self, role: str, request: Request) -> Response:
        self._count_own_time()
        try:
            with Stage(Timing(), "tools"):  # This has the answer kept for a replay.
                return await model_for(role).respond(request)
        except ContextOverflow as error:  # The framework would grade without that answer.
            raise ModelError(f"The {role}'s context is too short. {error}") from None

    def _count_own_time(self) -> None:
        """Add the framework's latest work to the episode's timing, and start its deadline anew."""
        with contextlib.suppress(AttributeError):  # Nothing was served.
            worked, _ = self._silence.read()
            self._silence.discount(worked)
            self._timing.tools += worked

    def _reached_time_limit(self) -> str | None:
        """A framework's own time includes its wait for a core, so only a limit that someone has chosen counts it."""
        is_chosen = self._runner.max_episode_seconds or "max_tool_seconds" in self._settings.model_fields_set
        return super()._reached_time_limit() if is_chosen else None

    def _rollout(self, verdict: Verdict | None, failure: Failure | None, stop_reason: str) -> Rollout:
        return dataclasses.replace(super()._rollout(verdict, failure, stop_reason), agent=_AGENT)

    def _note_opening(self, name: str, request: Request) -> None:
        self._request = self._runner.request = request.model_copy(update={"input": without_tokens(request.input)})

    def _collect_transcript(self) -> None:
        if proxy := self._proxies.get(POLICY):
            self._transcript = proxy.recording.items

    def _whole_response(self, **fields: Any) -> Response:
        return self._response_so_far(**fields)

    def _final_response(self) -> Response:
        last = self._last or Response(output=[])
        return self._whole_response(status=last.status, incomplete_details=last.incomplete_details)


class _WithPlayers(FrameworkEpisode, MultiplayerEpisode):
    """A framework's episode with several players. Their calls are answered one at a time."""

    _whole_response = MultiplayerEpisode._whole_response

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._next_call = asyncio.Condition()
        self._openings: dict[str, list[Item]] = {}
        self._collected = dict.fromkeys(self._workload.players, 0)
        """How many of each player's recorded items are in the transcript."""

    async def _answer(self, name: str, request: Request) -> Response:
        async with self._next_call:
            with contextlib.suppress(TimeoutError), Stage(Timing(), None):
                async with asyncio.timeout(_REORDER_SECONDS):
                    await self._next_call.wait_for(lambda: self._player_due() in (None, name))
            self._collect_transcript()
            conversation = self._begin_move(name, [])
            try:
                return await super()._answer(name, request)
            finally:
                conversation.since_last_turn = self._latest_turn()
                conversation.spent = self._spent_beside(self._spent_by_others)
                self._transcript, self._turn_start = [], 0
                self._next_call.notify_all()

    def _player_due(self) -> str | None:
        """Return the player of the next stored turn, if there is one."""
        stored = self._history.stored_turn(self._steps + 1) if self._history else None
        return stored.call.player if stored else None

    def _record_turn(self, call: ModelCall, response: Response) -> Response:
        self._assign(call)
        return super()._record_turn(call, response)

    def _note_opening(self, name: str, request: Request) -> None:
        """Keep what a player is told first. An example of the assistant's in it must not read as the player's turn."""
        opening = [{"role": "system", "content": request.instructions}] if request.instructions else []
        self._openings[name] = opening + [
            user_message(f"Assistant: {text_of(item.get('content', item.get('arguments')))}")
            if from_model(item)
            else item
            for item in request.input
        ]
        self._request.tools = self._request.tools or request.tools

    def _collect_transcript(self) -> None:
        """Add the latest move to the transcript."""
        if proxy := self._proxies.get(name := self._player):
            new = [*self._openings.pop(name, ()), *proxy.recording.items[self._collected[name] :]]
            self._collected[name] = len(proxy.recording.items)
            self._all_moves += [item | {PLAYER: name} for item in new]


class _Calling(Model):
    """A model that passes each request to a function."""

    def __init__(self, answer: Callable[[Request], Awaitable[Response]]) -> None:
        self._answer = answer

    async def respond(self, request: Request) -> Response:
        return await self._answer(request)


async def replayed(line: bytes, saved: Rollout, workload: Workload, settings: Settings, threads: Threads) -> Rollout:
    """Have a framework play a stored episode again, with the stored turns in place of the policy and the players."""
    turns: dict[str | None, deque[Response]] = {name: deque() for name in saved.players or [None]}
    for turn in turns_in(to_row(saved, 0, 0, (), workload.names, workload.reward_scale)):
        turns[turn.call.player].append(
            turn.response.model_copy(update={"output": without_tokens(turn.response.output)})
        )

    async def answer(request: Request) -> Response:
        if left := turns.get(episode._player if isinstance(episode, _WithPlayers) else None):
            return left.popleft()
        raise LimitReached(saved.stop_reason if saved.truncated else "incomplete")

    players = dict.fromkeys(workload.players, POLICY)
    workload = dataclasses.replace(workload, policy=None, max_steps=None, players=players)
    unlimited = settings.model_copy(update=dict.fromkeys(EPISODE_LIMITS))
    episode = framework_episode(workload)(line, {workload.name: workload}, _Calling(answer), unlimited, threads)
    episode._runner.players = saved.players or players
    return await episode.play()
