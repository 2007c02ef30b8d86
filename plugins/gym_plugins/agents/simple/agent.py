"""The tool loop."""

from gym_core import Agent, FinalItems, Model, Request, Response, Session


class Simple(Agent):
    async def run(self, request: Request, env: Session, model: Model) -> Response:
        output = FinalItems()
        while True:
            turn = await model.respond(request.extended(output))
            output += turn.output
            if turn.incomplete_details:  # Its calls may be cut off, so they are not run.
                break
            added = [await env.call(call) for call in turn.tool_calls] or await env.reply(turn)
            if not added:
                break
            output += added
        return turn.model_copy(update={"output": list(output)})
