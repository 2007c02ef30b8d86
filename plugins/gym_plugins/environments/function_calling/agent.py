"""The agent for tasks whose tool calls are the answer."""

from gym_core import Agent, Model, Request, Response, Session


class SingleTurn(Agent):
    """Calls the model once. No tool is run, and the environment is asked for no reply."""

    async def run(self, request: Request, env: Session, model: Model) -> Response:
        return await model.respond(request)
