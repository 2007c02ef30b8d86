"""The two agents that test a task, not a model."""

from gym_core import Agent, Model, Request, Response, Session


class Oracle(Agent):
    uses_model = False

    async def run(self, request: Request, env: Session, model: Model) -> Response:
        await env.solve()
        return Response.of("Ran the reference solution.")


class Noop(Agent):
    uses_model = False

    async def run(self, request: Request, env: Session, model: Model) -> Response:
        return Response.of("Did nothing.")
