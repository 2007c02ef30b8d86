"""The agent for an environment that takes whole turns."""

from typing import Any

from gym_core import Agent, Model, Request, Response, Session


class WholeTurns(Agent):
    nemo_gym_max_steps = 10
    """The default of `max_steps` in a config that names this agent as NeMo Gym does."""

    async def run(self, request: Request, env: Session, model: Model) -> Response:
        output: list[dict[str, Any]] = []
        while True:
            turn = await model.respond(request.extended(output))
            added = await env.reply(turn)
            output += [*turn.output, *added]
            if not added:
                return turn.model_copy(update={"output": output})
