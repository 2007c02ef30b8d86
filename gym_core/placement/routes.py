"""The routes under `/gym/`, through which a run plays an environment in another process exactly as it would inline."""

import contextlib
import dataclasses
from collections.abc import AsyncIterator, Mapping
from typing import Any

from gym_core.config.settings import Settings
from gym_core.datasets.materialize import Materializer
from gym_core.datasets.rows import has_input
from gym_core.episode.environment_runner import tool_names
from gym_core.episode.outcomes import ToolRaised, is_interruption
from gym_core.episode.rewards import score_group
from gym_core.episode.threads import Threads
from gym_core.errors import ToolError
from gym_core.http import bodies, shapes
from gym_core.http.app import ServerMetrics
from gym_core.http.site import Call, Crash, Refusal, Route, Site, check
from gym_core.masking import masked
from gym_core.placement.sessions import Session, Sessions
from gym_core.plan import sources
from gym_core.plan.components import Components
from gym_core.plan.spec import Selection
from gym_core.schema.items import ToolCall
from gym_core.store.rows import (
    DAMAGE,
    META,
    PARAMS,
    ROLLOUT_INDEX,
    TASK_INDEX,
    Row,
    fields_of,
    from_row,
    response_as_graded,
    with_whole_prompts,
)


class ServedEnvironment:
    """One environment of a server: its sessions, its handling of task rows, and our own routes to it."""

    def __init__(
        self, components: Components, selection: Selection, threads: Threads, server_metrics: ServerMetrics
    ) -> None:
        self._workload = workload = components.workloads[selection.name]
        self.sessions = Sessions(workload, components.settings, threads)
        self.metrics = selection.metrics(components.settings)
        self._materializer = Materializer(Settings.model_construct(), None)  # Sampling and repeats are the client's.
        self._destination = sources.destination(selection, workload)
        server_metrics.sessions.labels(workload.names.resources).set_function(self.sessions.count)

    def site(self) -> Site:
        """Return a site with only our own routes. It works while `sessions.running` does."""
        return Site(self._workload.names.resources, self.routes(), shortage=self.sessions.shortage)

    async def materialize(self, body: Mapping[str, Any], *, needs_input: bool = True) -> Row:
        """Check a task row, and return it with its first request, as a run would give it to the environment."""
        row = {name: value for name, value in body.items() if name not in ("response", META)}
        row[PARAMS] = shapes.plain_params(row.get(PARAMS) or {})
        if isinstance(row.get("input"), list):
            check(bodies.Params, {"input": row["input"]})
        try:
            bare = not (needs_input or has_input(row))
            if bare:
                checked: Row = row | {PARAMS: {"input": []}}
            elif self._workload.defines("prepare"):  # It may block.
                checked = await self.sessions.threads.call(self._materializer.materialize, row, self._destination)
            else:
                checked = self._materializer.materialize(row, self._destination)
        except ValueError as error:
            raise Refusal.invalid(error) from None
        return checked | {name: body.get(name, 0) for name in (TASK_INDEX, ROLLOUT_INDEX)}

    async def task_of(self, session: Session, body: Row) -> Any:
        """Return the task that `setup` was given, as in a run, unless the row has only now been sent whole."""
        if session.task is not None and session.fingerprint.keys() == fields_of(body).keys() - {"response"}:
            if not session.task[PARAMS]["input"] and body.get(PARAMS):
                vars(session.task)[PARAMS] = shapes.plain_params(body[PARAMS])
            return session.task
        try:
            return self._workload.task(await self.materialize(body, needs_input=False))
        except ValueError as error:
            raise Refusal.invalid(error) from None

    def routes(self) -> list[Route]:
        return [
            Route("/gym/environment", self._describe, "The environment's metrics, options and optional methods."),
            Route("/gym/tasks", self._tasks, "The tasks that it generates for ?split=."),
            Route("/gym/prepare", self._prepare, "Check a task row, and give its first request.", bodies.Row),
            Route("/gym/open", self._open, "Open a session for a materialized row.", bodies.Materialized),
            Route("/gym/call", self._call, "Run a tool, and give what the model is shown.", bodies.SessionCall),
            Route("/gym/reply", self._reply, "The user's answer to a turn.", bodies.SessionResponse),
            Route("/gym/verify", self._verify, "Grade an episode, and close its session.", bodies.SessionResponse),
            Route("/gym/close", self._close, "Close a session, if it is open.", bodies.InSession),
            self.group_route(),
        ]

    def group_route(self) -> Route:
        return Route("/gym/group_reward", self._score_group, "One group reward of a task's rollouts.", bodies.Group)

    async def _describe(self, call: Call) -> dict[str, Any]:
        workload = self._workload
        return {
            "class": workload.environment.__name__,
            "has": sorted(self.sessions.traits.methods),
            "tools": self.sessions.traits.tools,
            "metrics": dataclasses.asdict(self.metrics),
            "options": masked(workload.options),
            "rewards": workload.rewards.weights if workload.rewards else {},
            "group_rewards": workload.group_rewards,
            "players": list(workload.players),
        }

    async def _tasks(self, call: Call) -> dict[str, Any]:
        if not self._workload.defines("tasks"):
            raise Refusal(404, "This environment generates no tasks.")
        split = call.request.query_params.get("split", "validation")
        if split not in sources.SPLITS:
            raise Refusal.invalid(f"'split' should be one of {', '.join(sources.SPLITS)}")
        rows = sources.generated(self._workload, split)
        return {"tasks": await self.sessions.threads.call(lambda: [row for _, row in rows])}

    async def _prepare(self, call: Call) -> Any:
        return (await self.materialize(call.json))[PARAMS]

    async def _open(self, call: Call) -> dict[str, Any]:
        try:
            is_bare = not (fields_of(call.json) or call.json[PARAMS]["input"])  # From a server in front of this one.
            session = await (self.sessions.open_bare() if is_bare else self.sessions.open(call.json))
        except Crash as crash:
            if crash.is_bad_row:
                raise Refusal.invalid(crash.failure.message) from None
            raise crash from None
        call.seconds = session.runner.timing.tools
        return {"session": session.id, "opening": session.opening, "tools": session.runner.tools} | _effects(session)

    @contextlib.asynccontextmanager
    async def _session(self, call: Call, stage: str) -> AsyncIterator[Session]:
        session = self.sessions.get(call.json["session"])
        timing = session.runner.timing
        before = timing.tools + timing.grader
        try:
            async with self.sessions.use(session, stage):
                yield session
        finally:
            call.seconds = timing.tools + timing.grader - before

    async def _call(self, call: Call) -> dict[str, Any]:
        """Run a tool. The caller has already checked that the model was offered it."""
        made = ToolCall(*(call.json[key] for key in ("name", "arguments", "call_id")))
        async with self._session(call, "tool") as session:
            offered, result = dict.fromkeys([*tool_names(session.runner.tools), made.name]), dict[str, Any]()
            try:
                result["output"], _ = await session.runner.call(made, offered)
            except ToolError as error:
                result["error"] = str(error)
                if isinstance(error, ToolRaised):
                    result["raised"] = dataclasses.asdict(error.record)
            return result | _effects(session)

    async def _reply(self, call: Call) -> dict[str, Any]:
        async with self._session(call, "reply") as session:
            return {"turn": await session.runner.reply(shapes.response_in(call.json))} | _effects(session)

    async def _verify(self, call: Call) -> dict[str, Any]:
        try:
            async with self._session(call, "grader") as session:
                row = call.json.get("row")
                task = await self.task_of(session, row) if row else session.task
                if task is None:
                    raise Refusal.invalid("This session was opened without a row, so send that as 'row'.")
                response = shapes.response_in(call.json)
                response.output = with_whole_prompts(response.output)
                verdict = await session.runner.grade(task, response)
                return verdict.to_dict()
        finally:
            await self._close(call)

    async def _score_group(self, call: Call) -> dict[str, Any]:
        name, sessions = call.json["name"], self.sessions
        if name not in self._workload.group_rewards:
            raise Refusal.invalid(f"This environment has no group reward '{name[:100]}'.")
        try:
            rollouts = list(map(from_row, call.json["rollouts"]))
        except DAMAGE:
            raise Refusal.invalid("'rollouts' should be rows as a run stores them.") from None
        for rollout in rollouts:
            rollout.response = response_as_graded(rollout)
        try:
            return {"scores": await score_group(name, rollouts, self._workload, sessions.settings, sessions.threads)}
        except BaseException as error:
            raise error if is_interruption(error) else Crash.of("grader", error) from None

    async def _close(self, call: Call) -> dict[str, Any]:
        if session := self.sessions.find(call.json["session"]):
            await self.sessions.close(session)
        return {}


def _effects(session: Session) -> dict[str, Any]:
    """Return what a call did besides giving its result, which the client repeats on its own instance.

    The client knows the model's turns, so it keeps the step rewards, and this session forgets them.
    """
    runner = session.runner
    effects = {
        "step_rewards": list(map(list, runner.take_step_rewards())),
        "has_ended": runner.has_ended,
        "player": runner.player,
    }
    effects = {name: value for name, value in effects.items() if value}
    return {"effects": effects} if effects else {}
