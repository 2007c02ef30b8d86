"""One episode's model and tools behind HTTP, for an agent that is another program."""

import contextlib
from collections.abc import AsyncIterator
from typing import Any

from gym_core.contracts.agent import Session
from gym_core.contracts.model import Model
from gym_core.errors import ModelError
from gym_core.run.clock import Stage
from gym_core.run.threads import Threads
from gym_core.schema.request import Request
from gym_core.schema.response import Response
from gym_core.schema.rollout import Timing
from gym_core.serve.app import App
from gym_core.serve.guard import Guard
from gym_core.serve.history import without_tokens
from gym_core.serve.meters import Meters
from gym_core.serve.models import Models
from gym_core.serve.outside_calls import MAX_BODY_BYTES, Calls
from gym_core.serve.ports import LOOPBACK, listen, port_of, url_of
from gym_core.serve.server import serving
from gym_core.serve.sessions import new_key


class Served:
    """Where a program reaches one episode, and what it has done there."""

    def __init__(self, url: str, calls: Calls) -> None:
        self.url = url
        """The base URL for Anthropic's clients. OpenAI's take it with `/v1`, and MCP's with `/mcp`."""
        self.key = new_key()
        """The API key, and the bearer token for MCP."""
        self._calls = calls

    @property
    def request(self) -> Request:
        """The task's request, followed by the conversation so far."""
        return self._calls.task.extended(without_tokens(self._calls.recording.conversation()))

    @property
    def response(self) -> Response:
        """The transcript so far, for the agent to return."""
        recording, limit = self._calls.recording, self._calls.cut_short_by
        cut_short: dict[str, Any] = {"status": "incomplete", "incomplete_details": {"reason": limit}} if limit else {}
        last = recording.last_turn or Response(output=[])
        return last.model_copy(update={"output": list(recording.items), **cut_short})

    @property
    def has_answered(self) -> bool:
        """Whether the model has had a turn since the task, or since the environment's last reply."""
        return self._calls.has_overflowed or not self._calls.recording.is_opening

    @property
    def model_erred(self) -> bool:
        """Whether its last turn overflowed, was empty or cut short, or called a tool in a way that cannot be run."""
        return self._calls.has_overflowed or self._calls.recording.ends_in_mistake

    async def reply(self) -> bool:
        """Have the environment answer the model's last turn. If it has, `request` ends with its answer."""
        calls, turn = self._calls, self._calls.recording.last_turn
        if not turn or calls.cut_short_by or calls.has_given_up or turn.incomplete_details or turn.tool_calls:
            return False
        calls.recording.add_reply(reply := await calls.env.reply(turn))
        return bool(reply)


@contextlib.asynccontextmanager
async def serve_episode(
    request: Request, env: Session, model: Model, *, timeout_seconds: float = 600
) -> AsyncIterator[Served]:
    """In `Agent.run`: serve the model routes, and the environment's tools over MCP, on loopback for this episode alone.

    A spent limit cancels the block and leaves it without an error. A failure of the model or of a tool cancels it and
    is raised. In place of `tool_timeout_seconds`, the block has `timeout_seconds`, not counting the model's calls, the
    tool calls that the model has asked for, or `waiting`. After that it raises `TimeoutError`, unless the program is
    running a tool of its own for the model: then the model has spent the time, as it would a limit.
    """
    with listen(LOOPBACK, 0, "an outside agent") as listener:
        try:
            with Stage(Timing(), None, timeout_seconds, "agent_options.timeout_seconds"):
                calls = Calls(request, env, model)
                served = Served(url_of(LOOPBACK, port_of(listener)), calls)
                site = Models("policy", calls, Threads(), overflow_is_error=True).site()
                site.mounts["/mcp"] = calls.answer_mcp
                app = App({port_of(listener): site}, Guard(served.key), Meters(), MAX_BODY_BYTES, ())
                async with serving(app, [listener]), calls.taken():
                    yield served
        except TimeoutError:
            if not calls.recording.awaits_other_than(request.tools):
                raise
            calls.limit = "max_episode_seconds"
    if calls.failure:
        raise calls.failure
    if calls.has_given_up:
        raise ModelError(
            "The program stopped waiting for the model. If the model is slow, raise the program's timeout."
        )
