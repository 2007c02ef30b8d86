"""An agent and its environment behind the routes of NeMo Gym's agent servers and environment servers."""

import functools
from collections.abc import Collection
from typing import Any

from gym_core import jsonio
from gym_core.contracts.model import Model
from gym_core.episode.attempts import Attempts
from gym_core.episode.environment_runner import EnvironmentRunner
from gym_core.episode.episode import Episode, new_episode
from gym_core.episode.outcomes import failure_of
from gym_core.episode.workload import Workload
from gym_core.errors import GymError
from gym_core.gateway.routes import request_of
from gym_core.http import bodies, shapes
from gym_core.http.app import ServerMetrics
from gym_core.http.site import NO_SESSION, Call, Crash, Recent, Refusal, Route, check, new_key
from gym_core.nemo.bodies import CloseAgentSession, OpenAgentSession, Scores, TypedRun
from gym_core.nemo.groups import ServedGroups
from gym_core.nemo.resources_routes import HAS_PLAYERS, MCP_HEADER, ResourcesRoutes, judge_failure
from gym_core.schema.rollout import Failure, Rollout, counted_players
from gym_core.store.rows import META, PARAMS, Row, flat_row, is_judge_failure, response_on_the_wire, task_id, to_row
from gym_core.store.turns import EarlierAttempts
from gym_core.store.writer import Job

_STAGES = {"setup": "seed", "grader": "verification"}


class _Stopped(Crash):
    """An episode has met an error that stops a run. `rollout` has its transcript, if only the grading was left."""

    def __init__(self, error: GymError, rollout: Rollout | None) -> None:
        super().__init__(failure_of("run", error), stops_the_run=True)
        self.rollout = rollout


class AgentRoutes:
    """The routes of one agent server, and of the environment server in front of it."""

    def __init__(
        self,
        workload: Workload,
        policy: Model,
        resources: ResourcesRoutes,
        server_metrics: ServerMetrics,
        secrets: Collection[str],
    ) -> None:
        self._workload = workload
        self._policy = policy
        self._resources = resources
        self._sessions = resources.sessions
        self._server_metrics = server_metrics
        self._secrets = secrets
        self._groups = ServedGroups(workload, self._sessions.settings, self._sessions.threads)
        size = self._sessions.settings.max_sessions
        self._named: Recent[tuple[Any, str | None]] = Recent(size)
        """For each id that a caller gave an agent session, its episode and our cookie, which is None once closed."""
        self._granted: Recent[str] = Recent(size)
        """For each of our cookies, the resources session that it may use."""

    def agent_routes(self) -> list[Route]:
        return [
            *self.run_routes(typed=False),
            Route("/v1/responses", self._respond, "Play an episode, and do not grade it.", bodies.Params),
            Route("/v1/agent_sessions", self._open, "Open a typed agent session.", OpenAgentSession),
            Route("/v1/agent_sessions/close", self._close, "Close one.", CloseAgentSession),
        ]

    def run_routes(self, typed: bool) -> list[Route]:
        handler, body = (self._run_typed, TypedRun) if typed else (self._run, bodies.Row)
        return [
            Route("/run", handler, "Play and grade one episode.", body),
            Route("/aggregate_metrics", self._resources.aggregate, "The metrics of graded rollouts.", Scores),
            self._resources.served.group_route(),
        ]

    async def _run(self, call: Call) -> Row:
        try:
            rollout = await self._rollout(call.json)
        except _Stopped as crash:
            if META in call.json:
                kept = crash.rollout and self._row(crash.rollout)
                return {META: {"stop": crash.failure.message, "kept": kept}}
            raise
        if META in call.json:  # The caller is one of our own runs, which stores the whole row.
            return self._row(rollout)
        if rollout.failure and not is_judge_failure(rollout.failure):
            raise _http_error(rollout.failure)
        return self._result(rollout)

    def _row(self, rollout: Rollout) -> Row:
        return to_row(
            rollout, 0, 0, self._secrets, self._workload.names, self._workload.reward_scale, whole_prompts=True
        )

    async def _run_typed(self, call: Call) -> Row:
        ids = {"episode_id": call.json["episode_id"], "task_id": call.json["task"]["task_id"]}
        row = dict(flat_row(call.json["task"]))
        check(bodies.Row, row)
        rollout = await self._rollout(row)
        if not (failure := rollout.failure):
            return ids | {"result": self._result(rollout), "failure": None}
        report = {
            "failure_reason": f"{failure.type}: {failure.message}"[:2000],
            "terminal": False,
            "stage": _STAGES.get(failure.stage, "agent"),
            "partial_response": self._echo(rollout)["response"],
        }
        kind = {"failure_kind": "judge_failed"} if is_judge_failure(failure) else {}
        return ids | {"result": None, "failure": report | kind}

    async def _rollout(self, body: Row) -> Rollout:
        row = await self._resources.served.materialize(body)

        async def play_one() -> Rollout:
            with self._sessions.place():
                return await self._play(row, task_id(body), None, body.get(META))

        is_grouped_here = self._workload.group_rewards and META not in body  # A run of ours gathers its own groups.
        rollout = await (self._groups.play(row, play_one) if is_grouped_here else play_one())
        name = self._workload.names.agent
        self._server_metrics.rollouts.labels(name, "failed" if rollout.failure else "scored").inc()
        if rollout.verdict and not rollout.verdict.masked:
            self._server_metrics.rewards.labels(name).inc(rollout.verdict.reward)
        return rollout

    async def _play(self, row: Row, identity: str, runner: EnvironmentRunner | None, meta: Any = None) -> Rollout:
        """Play one episode. `meta` comes from a run of ours, and has what earlier attempts at the rollout have left."""
        workload, sessions = self._workload, self._sessions
        line = jsonio.dumps(row | {META: {"task_id": identity, "environment": workload.name}})
        arguments = (line, {workload.name: workload}, self._policy, sessions.settings, sessions.threads)
        episode: Episode | Attempts
        if isinstance(meta, dict):
            try:
                job = Job(line, -1, int(meta.get("attempt", 0)), EarlierAttempts.from_dict(meta.get("earlier") or {}))
            except (ValueError, TypeError, LookupError, AttributeError):
                raise Refusal.invalid(f"The turns under {META}.earlier are not those that a run stores.") from None
            episode = Attempts(job, functools.partial(new_episode, *arguments), None)
        else:
            episode = new_episode(*arguments, None, runner)
        try:
            return await episode.play()
        except GymError as error:
            raise _Stopped(error, episode.as_failure(error)) from None

    def _echo(self, rollout: Rollout) -> Row:
        params = shapes.full_params(rollout.request.to_dict())
        return {PARAMS: params, "response": shapes.full_response(response_on_the_wire(rollout, params), params)}

    def _result(self, rollout: Rollout) -> Row:
        """Return a rollout as NeMo Gym's clients read it, which is as one conversation with one reward.

        With several players, that is the first one that the policy played, and `players` has each of them.
        """
        if rollout.players:
            results = {name: self._result(rollout.of_player(name)) for name in counted_players(rollout.players)}
            return {**next(iter(results.values())), "player": next(iter(results)), "players": results}
        if rollout.failure:
            return judge_failure(self._echo(rollout), rollout.failure.message)
        assert rollout.verdict
        return self._echo(rollout) | self._resources.verdict_fields(rollout.verdict, dict(rollout.task))

    async def _respond(self, call: Call) -> Any:
        """Play an episode without grading it, in the resources session of the caller's cookies or else in a new one."""
        if call.json.get("stream"):
            raise Refusal.invalid("An agent's reply cannot be streamed. The model server's can.")
        if self._workload.players:
            raise Refusal(409, HAS_PLAYERS)
        key = self._granted.get(call.cookie) or call.request.cookies.get(self._resources.cookie, NO_SESSION)
        row = {
            PARAMS: request_of(shapes.plain_params(call.json)).to_dict(),
            "_ng_task_index": 0,
            "_ng_rollout_index": 0,
        }
        session = await self._sessions.open_bare(is_graded=False) if key == NO_SESSION else self._sessions.get(key)
        try:
            async with self._sessions.use(session, "agent"):
                rollout = await self._play(row, session.identity.task_id, session.runner)
                if rollout.failure:
                    raise _http_error(rollout.failure)
        finally:
            if key == NO_SESSION:
                await self._sessions.close(session)
        return self._echo(rollout)["response"]

    async def _open(self, call: Call) -> dict[str, str]:
        """Open an agent session. It may use only this agent's environment, so a request cannot make us call out."""
        asked = check(OpenAgentSession, call.json)
        keys = [
            one.connection.headers.get(MCP_HEADER) if one.connection else one.cookies.get(self._resources.cookie)
            for one in asked.tool_accesses
        ]
        if not all(key and self._sessions.find(key) for key in keys):
            raise Refusal.invalid(f"Each tool access must be to an open session of '{self._resources.name}'.")
        name = asked.agent_session_id
        episode, cookie = self._named.get(name) or self._named.put(name, (asked.episode_id, new_key()))
        if cookie is None or episode != asked.episode_id:
            raise Refusal(409, f"The session '{name}' was closed, or belongs to another episode.")
        call.cookie = cookie
        self._granted.put(cookie, next(filter(None, keys), NO_SESSION))
        return {"agent_session_id": name}

    async def _close(self, call: Call) -> dict[str, Any]:
        asked = check(CloseAgentSession, call.json)
        episode, cookie = self._named.get(asked.agent_session_id) or (asked.episode_id, None)
        if episode != asked.episode_id:
            raise Refusal(409, f"The session '{asked.agent_session_id}' belongs to another episode.")
        self._named.put(asked.agent_session_id, (episode, None))
        self._granted.forget(cookie or "")
        call.cookie = NO_SESSION
        return {"agent_session_id": asked.agent_session_id, "agent_observations": None, "resources_cookies": None}


def _http_error(failure: Failure) -> Exception:
    """Return the error for a failure. A request that the model type refuses to send is the caller's mistake."""
    is_unsent = failure.stage == "model" and failure.http_status == 400 and failure.response_body is None
    return Refusal.invalid(failure.message) if is_unsent else Crash(failure)
