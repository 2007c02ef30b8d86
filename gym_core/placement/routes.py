"""The routes under `/gym/`, through which a run plays an environment in another process exactly as it would inline."""

import contextlib
import dataclasses
from collections.abc import AsyncIterator, Callable
from typing import Any

from gym_core.episode.environment_runner import names_in
from gym_core.episode.outcomes import ToolRaised
from gym_core.errors import ToolError
from gym_core.http import bodies, shapes
from gym_core.http.site import Call, Crash, Refusal, Route
from gym_core.masking import masked
from gym_core.nemo.resources_routes import Resources
from gym_core.placement.sessions import Session
from gym_core.schema.items import ToolCall
from gym_core.store.rows import PARAMS, fields_of


class Native:
    def __init__(self, resources: Resources, generate: Callable[[str], list[Any]]) -> None:
        """`generate` gives the rows of the environment's `tasks` for a split."""
        self._resources = resources
        self._sessions = resources.sessions
        self._workload = resources.workload
        self._generate = generate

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
        ]

    async def _describe(self, call: Call) -> dict[str, Any]:
        workload = self._workload
        return {
            "class": workload.environment.__name__,
            "has": sorted(self._sessions.traits.methods),
            "tools": self._sessions.traits.tools,
            "metrics": dataclasses.asdict(self._resources.metrics),
            "options": masked(workload.options),
        }

    async def _tasks(self, call: Call) -> dict[str, Any]:
        if not self._workload.defines("tasks"):
            raise Refusal(404, "This environment generates no tasks.")
        split = call.request.query_params.get("split", "validation")
        try:
            return {"tasks": await self._sessions.threads.call(self._generate, split)}
        except ValueError as error:
            raise Refusal.invalid(error) from None

    async def _prepare(self, call: Call) -> Any:
        return (await self._resources.materialize(call.json))[PARAMS]

    async def _open(self, call: Call) -> dict[str, Any]:
        try:
            is_bare = not (fields_of(call.json) or call.json[PARAMS]["input"])  # From a server in front of this one.
            session = await (self._sessions.open_bare() if is_bare else self._sessions.open(call.json))
        except Crash as crash:
            raise Refusal.invalid(crash.failure.message) if crash.is_bad_row else crash from None
        call.seconds = session.seat.timing.tools
        return {"session": session.id, "opening": session.opening, "tools": session.seat.tools}

    @contextlib.asynccontextmanager
    async def _session(self, call: Call, stage: str) -> AsyncIterator[Session]:
        session = self._sessions.get(call.json["session"])
        timing = session.seat.timing
        before = timing.tools + timing.grader
        try:
            async with self._sessions.use(session, stage):
                yield session
        finally:
            call.seconds = timing.tools + timing.grader - before

    async def _call(self, call: Call) -> dict[str, Any]:
        """The caller has checked that the model was offered the tool."""
        made = ToolCall(*(call.json[key] for key in ("name", "arguments", "call_id")))
        try:
            async with self._session(call, "tool") as session:
                offered = dict.fromkeys([*names_in(session.seat.tools), made.name])
                output, _ = await session.seat.call(made, offered)
                return {"output": output}
        except ToolRaised as error:
            return {"error": str(error), "raised": dataclasses.asdict(error.record)}
        except ToolError as error:
            return {"error": str(error)}

    async def _reply(self, call: Call) -> dict[str, Any]:
        async with self._session(call, "reply") as session:
            return {"turn": await session.seat.reply(shapes.response_in(call.json))}

    async def _verify(self, call: Call) -> dict[str, Any]:
        try:
            async with self._session(call, "grader") as session:
                row = call.json.get("row")
                task = await self._resources.task_of(session, row) if row else session.task
                if task is None:
                    raise Refusal.invalid("This session was opened without a row, so send that as 'row'.")
                verdict = await session.seat.grade(task, shapes.response_in(call.json))
                return dataclasses.asdict(verdict)
        finally:
            await self._close(call)

    async def _close(self, call: Call) -> dict[str, Any]:
        if session := self._sessions.find(call.json["session"]):
            await self._sessions.close(session)
        return {}
