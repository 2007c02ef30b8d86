"""The loop of BFCL's harness for models that call functions natively."""

from typing import Any

from gym_core import Agent, Model, Request, Response, Session

FROM_TURN = "from_turn"
"""The key of a tool that is held back. Its value is the number of the user's turn, from 0, in which it is offered."""
_MOST_STEPS = 21
"""BFCL's limit is 20, and it stops a model that has passed it."""


class BfclAgent(Agent):
    """A tool loop that offers each held-back tool from its turn on, and limits the steps after each user message."""

    async def run(self, request: Request, env: Session, model: Model) -> Response:
        output: list[dict[str, Any]] = []
        turn = steps = 0
        while True:
            step = await model.respond(request.extended(output).model_copy(update={"tools": _offered(request, turn)}))
            output += step.output
            if not _can_go_on(step):
                break
            if step.tool_calls:
                output += [await env.call(call) for call in step.tool_calls]
                if (steps := steps + 1) == _MOST_STEPS:
                    ending = {"status": "incomplete", "incomplete_details": {"reason": "max_steps"}}
                    return step.model_copy(update={"output": output, **ending})
            elif added := await env.reply(step):
                output += added
                turn, steps = turn + 1, 0
            else:
                break
        return step.model_copy(update={"output": output})


def _offered(request: Request, turn: int) -> list[dict[str, Any]] | None:
    due = [tool for tool in request.tools or () if tool.get(FROM_TURN, 0) <= turn]
    return [{key: value for key, value in tool.items() if key != FROM_TURN} for tool in due] or None


def _can_go_on(step: Response) -> bool:
    """Return False for a step that was cut off before any output, or that has a call with unreadable arguments.

    BFCL runs no call of such a step, and a conversation with unanswered calls is not a valid request.
    """
    try:
        for call in step.tool_calls:
            call.parse()
    except ValueError:
        return False
    return bool(step.output) or not step.incomplete_details
