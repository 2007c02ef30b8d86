"""The client classes that make a NeMo Gym resources server, or an agent's server, look like a local environment."""

import re
from collections.abc import Sequence
from typing import Any

from gym_core.contracts.context import waiting
from gym_core.contracts.environment import Environment, FrameworkEnvironment, ServedModels
from gym_core.contracts.rewards import group_reward
from gym_core.errors import GymError, JudgeFailed, ServerFailed, ToolError
from gym_core.http import shapes
from gym_core.http.client import RemoteSession, ServerClient
from gym_core.placement.remote_stub import RemoteStub
from gym_core.schema.items import Item, ToolCall, text_of, user_message
from gym_core.schema.response import Response
from gym_core.schema.rollout import Rollout
from gym_core.schema.task import Task
from gym_core.schema.verdict import Verdict
from gym_core.store.rows import META, PARAMS, RESERVED, fields_of

_TOOL_NAME = re.compile(r"\w[\w.-]*", re.ASCII)
_NOT_REACHED = (429, 502, 503, 504)
_NOT_TOOLS = frozenset("verify seed_session close_session aggregate_metrics reset step close mcp".split())  # noqa: SIM905


def client_class(client: ServerClient, local: type[Environment], route: str | None) -> type[Environment]:
    """Return the class that plays episodes at the server, whose tasks and metrics are those of `local`."""
    route = route or next((path for path in ("/verify", "/step") if client.ask(path).status != 404), None)
    if not route:
        raise GymError(f"{client.address.url} has neither /verify nor /step, so it is no resources server.")
    base = {"/verify": _Seeded, "/step": _Stepped, "/compare": _Compared, "/run": _Agent}[route]
    kept = {
        "client": client,
        "metrics_client": None if base is _Compared else client,
        "tasks": local.tasks,
        "metrics": local.metrics,
        "TaskData": local.TaskData,
    }
    return type(local.__name__, (base,), kept)


class _Seeded(RemoteStub):
    """The client of a server with `/seed_session`, a route for each tool, and `/verify`."""

    plays_without_task = True  # NeMo Gym's agents answer `/v1/responses` with no seeded session.

    async def setup(self, task: Task) -> None:
        self._remote_session, self._row = RemoteSession(), _for_nemo(task)
        answer = await self.client.begin(self._remote_session, "/seed_session", self._row)
        has_task = self._row[PARAMS]["input"] or fields_of(self._row)
        if answer.status != 200 and has_task:
            answer.json()  # This raises `ServerFailed`.

    async def call_tool(self, call: ToolCall) -> str:
        """Post a tool call. As in NeMo Gym, the model sees an error's reply too, since a wrong call gives 500."""
        if call.name in _NOT_TOOLS or not _TOOL_NAME.fullmatch(call.name):
            raise ToolError(f"Unknown tool {call.name[:100]!r}.")
        try:
            arguments = call.parse()
        except ValueError as error:
            raise ToolError(f"Invalid tool call arguments: {error}. You sent: {call.arguments[:500]}") from None
        answer = await self.client.post(self._remote_session, f"/{call.name}", arguments)
        if answer.status in _NOT_REACHED:
            answer.json()  # This raises `ServerFailed`.
        return answer.body.decode(errors="replace")

    async def verify(self, task: Task, response: Response) -> Verdict:
        body = self._row | {"response": shapes.full_response(response.to_dict(), self._row[PARAMS])}
        return verdict_in((await self.client.post(self._remote_session, "/verify", body)).json(), self._row)


class _Compared(_Seeded):
    """The client of a server that ranks the answers to a task against each other, as `genrm_compare` does.

    Its `/verify` would hold each call until a fixed number had come, and so stall on a failed rollout or a low
    concurrency. Its `/compare` takes a group of any size, so the whole reward is a group reward.
    """

    async def verify(self, task: Task, response: Response) -> Verdict:
        return Verdict(0)

    @group_reward(weight=1)
    async def comparison(self, task: Task, rollouts: Sequence[Rollout]) -> list[float]:
        if len(rollouts) < 2:
            raise JudgeFailed("The task's other rollouts have failed, so there is no answer to compare this one with.")
        params = shapes.acceptable_params(rollouts[0].request.to_dict())
        messages = (item for item in rollouts[0].request.input if "role" in item)
        body = {
            "conversation_history": [{"role": one["role"], "content": text_of(one["content"])} for one in messages],
            "response_objs": [shapes.full_response(one.response.to_dict(), params) for one in rollouts],
            "principle": task.get("principle"),
        }
        with waiting():  # The server has the deadlines of its judge.
            reply = (await self.client.begin(RemoteSession(), "/compare", body)).json()
        # A judge ranks in whole numbers. For an answer that it cannot read, the server puts in a 3.5.
        if any(pair["ranking"] % 1 for pair in reply.get("comparison_results") or ()):
            raise JudgeFailed("The judge's answer has no ranking. It should be a generative reward model.")
        return list(reply["rewards"])


class _Stepped(RemoteStub):
    """The client of a server with `/reset` and `/step`. The reward is the sum of the steps' rewards."""

    _closes = False

    async def setup(self, task: Task) -> str | None:
        self._remote_session, self._row = RemoteSession(), _for_nemo(task)
        self._reward, self._step = 0.0, dict[str, Any]()
        opened = (await self.client.begin(self._remote_session, "/reset", self._row)).json()
        self._closes = (opened.get("info") or {}).get("supports_explicit_close") is True
        return opened.get("observation") or None

    async def call_tool(self, call: ToolCall) -> None:
        raise GymError(f"'{self.client.address.name}' takes a model's calls in /step. Give --agent gymnasium.")

    async def reply(self, response: Response) -> list[Item] | None:
        body = self._row | {"response": shapes.full_response(response.to_dict(), self._row[PARAMS])}
        step = self._step = (await self.client.post(self._remote_session, "/step", body)).json()
        self._reward += step.get("reward", 0)
        if step.get("terminated") or step.get("truncated"):
            return None
        outputs = [{"type": "function_call_output", **one} for one in (step.get("info") or {}).get("tool_outputs", ())]
        if step.get("observation") or not outputs:
            outputs.append(user_message(step.get("observation") or ""))
        return outputs

    async def verify(self, task: Task, response: Response) -> Verdict:
        terminated = bool(self._step.get("terminated"))
        details = {"terminated": terminated, "truncated": bool(self._step.get("truncated")) or not terminated}
        return Verdict(self._reward, details=details | {"info": self._step.get("info") or {}})

    async def close(self) -> None:
        if self._closes and self._remote_session.base == self.client.address.url:
            await self.client.post(self._remote_session, "/close", {})


class _Agent(RemoteStub, FrameworkEnvironment):
    """The client of an agent's server, whose `/run` plays a whole episode. The row says where the models answer."""

    overflow_is_error = False

    async def play(self, task: Task, models: ServedModels) -> Verdict:
        row = _for_nemo(task)
        body = row | {META: {"urls": dict(models.urls), "key": models.key}}
        return verdict_in((await self.client.begin(RemoteSession(), "/run", body)).json(), body)


def _for_nemo(task: Task) -> dict[str, Any]:
    row = {name: value for name, value in task if name != META}
    return row | {PARAMS: shapes.acceptable_params(row[PARAMS])}


def verdict_in(reply: dict[str, Any], row: dict[str, Any]) -> Verdict:
    """Return the verdict in NeMo Gym's reply to a row. Raises if the reply reports a failure."""
    inner = reply.get("delegated_response")  # `ns_tools` passes on another server's reward, but not its failure.
    for part in (reply, inner if isinstance(inner, dict) else {}):
        kind = "judge_failed" if part.get("failure_kind") == "judge_failed" else part.get("_ng_failure_class")
        if kind:
            reason = str(part.get("failure_reason") or part.get("_ng_failure_message") or kind)
            raise JudgeFailed(reason) if kind == "judge_failed" else ServerFailed(reason)
    if not isinstance(reply.get("reward"), int | float):
        raise ServerFailed("The server's reply has no reward.")
    details = {
        name: value
        for name, value in fields_of(reply).items()
        # Echoed fields are stored anyway, but numbers are kept, since NeMo Gym's metrics include them.
        if name not in RESERVED and (isinstance(value, int | float) or name not in row or row[name] != value)
    }
    details |= {f"reported_{name}": reply[name] for name in ("failure_kind", "failure_reason") if reply.get(name)}
    config = reply.get("instance_config")
    masked = bool(reply.get("mask_sample") or (isinstance(config, dict) and config.get("mask_sample")))
    return Verdict(reply["reward"], components=reply.get("reward_components") or {}, details=details, masked=masked)
