"""The agent `textarena_player`."""

from typing import Any

from gym_core import Agent, Model, Request, Response, Session, text_of

CONTINUED = "[...]"
"""Starts a message that has only what an observation adds to the last one, so that no text is stored twice."""


class Player(Agent):
    """Sends the system prompt and the whole current observation for each move, and none of the earlier turns."""

    async def run(self, request: Request, env: Session, model: Model) -> Response:
        system = [item for item in request.input if item.get("role") in ("system", "developer")]
        output: list[dict[str, Any]] = []
        observation, told = "", request.input
        while told:
            for text in (text_of(item["content"]) for item in told if item.get("role") == "user"):
                observation = observation + text.removeprefix(CONTINUED) if text.startswith(CONTINUED) else text
            messages = [*system, {"role": "user", "content": observation}]
            turn = await model.respond(request.model_copy(update={"input": messages}))
            told = [] if turn.incomplete_details else await env.reply(turn)
            output += turn.output + told
        return turn.model_copy(update={"output": output})
