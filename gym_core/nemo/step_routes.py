"""An environment behind `/reset` and `/step`, which take a whole turn of the model's at a time."""

from typing import Any

from gym_core.episode.environment_runner import NOT_RUN
from gym_core.http import bodies, shapes
from gym_core.http.site import Call, Crash, Route
from gym_core.nemo.bodies import Played
from gym_core.nemo.resources_routes import ResourcesRoutes
from gym_core.schema import items
from gym_core.store.rows import PARAMS


class StepRoutes:
    def __init__(self, resources: ResourcesRoutes) -> None:
        self._resources = resources
        self._sessions = resources.sessions

    def routes(self) -> list[Route]:
        return [
            Route("/reset", self._reset, "Open a session, and give its first observation.", bodies.Row),
            Route("/step", self._step, "Play one turn of the model's.", Played),
            Route("/close", self._close, "Close the cookie's session.", bodies.Body),
        ]

    async def _reset(self, call: Call) -> dict[str, Any]:
        session = await self._resources.open_for(call, needs_input=True)
        assert session.task
        sent = shapes.full_params(call.json.get(PARAMS) or {"input": call.json.get("input")})["input"]
        known, prepared = _text(sent), _text([*session.task[PARAMS]["input"], *session.opening])
        return {"observation": prepared.removeprefix(known).strip() or None, "info": {"supports_explicit_close": True}}

    async def _step(self, call: Call) -> dict[str, Any]:
        """Play one turn. The whole reward comes with the last step."""
        turn = shapes.response_in(call.json)
        session = self._resources.session_of(call)
        runner, step = session.runner, {"observation": None, "reward": 0.0, "terminated": False, "truncated": False}
        try:
            async with self._sessions.use(session, "reply"):
                calls = () if turn.incomplete_details else turn.tool_calls
                allowed = calls[: self._sessions.settings.max_calls_per_turn]
                outputs = [
                    items.call_output(one, await runner.observe(one, session.offers(one.name))) for one in allowed
                ]
                outputs += [items.call_output(one, NOT_RUN["calls"]) for one in calls[len(allowed) :]]
                said = [] if outputs or turn.incomplete_details else await runner.reply(turn)
                session.transcript += [*turn.output, *outputs, *said]
                if outputs or said:
                    return step | {"observation": _text(said) or None, "info": {"tool_outputs": outputs}}
                whole = turn.model_copy(update={"output": session.transcript})
                verdict = await runner.grade(await self._resources.served.task_of(session, call.json), whole)
        except Crash:
            await self._close(call)
            raise
        await self._close(call)
        truncated = bool(turn.incomplete_details or verdict.details.get("truncated"))
        ending = {"reward": verdict.reward, "terminated": not truncated, "truncated": truncated}
        return step | ending | {"mask_sample": verdict.masked, "info": self._resources.verdict_fields(verdict, {})}

    async def _close(self, call: Call) -> dict[str, Any]:
        if session := self._sessions.find(call.cookie):
            await self._sessions.close(session)
        return {}


def _text(turn: list[items.Item]) -> str:
    return "\n\n".join(items.text_of(item.get("content")) for item in turn)
