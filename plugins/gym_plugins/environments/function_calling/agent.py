"""The agent for tasks whose tool calls are the answer."""

from gym_core import Agent, Model, Request, Response, Session


class SingleTurn(Agent):
    """An agent that calls the model once. It runs no tool, and does not ask the environment for a reply."""

    async def run(self, request: Request, env: Session, model: Model) -> Response:
        return await model.respond(request)
