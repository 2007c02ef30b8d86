"""The contract checks of an agent, played on a stub environment. Each check returns the problems that it finds."""

import asyncio
from collections.abc import Callable

from gym_core.authoring.cases import describe_failure
from gym_core.authoring.harness import Harness, Play
from gym_core.authoring.scripted import ScriptedModel, call
from gym_core.contracts.environment import Environment
from gym_core.contracts.model import Model
from gym_core.contracts.tools import tool
from gym_core.schema.items import text_of
from gym_core.schema.request import Request
from gym_core.schema.response import Response
from gym_core.schema.task import Task


class StubEnvironment(Environment):
    @tool
    async def look(self) -> str:
        """Look around."""
        return "nothing"

    async def solve(self) -> None:
        """Do nothing. The method is here because an agent may call it."""

    async def verify(self, task: Task, response: Response) -> float:
        return 0.0


class _EchoModel(Model):
    async def respond(self, request: Request) -> Response:
        await asyncio.sleep(0)
        return Response.of(" ".join(text_of(item.get("content")) for item in request.input)[:1000])


def finishes(harness: Harness) -> list[str]:
    """Check that an episode gets a verdict whatever the model does."""
    models = {
        "answers at once": _EchoModel(),
        "says nothing": ScriptedModel(*[""] * 100),
        "calls an unknown tool": ScriptedModel(call("no_such_tool"), *["Done."] * 100),
        "never stops calling tools": ScriptedModel(*[call("look")] * 100),
    }
    rollouts = harness.play_each([(harness.line({"input": "Say hello."}), model) for model in models.values()])
    return [
        f"With a model that {behaviour}, {describe_failure(failure)}"
        for behaviour, rollout in zip(models, rollouts, strict=True)
        if (failure := rollout.failure)
    ]


def transcript(harness: Harness) -> list[str]:
    """Check that the tool calls of an episode are in its response, where graders look for them."""
    model = ScriptedModel(call("look"), *["Done."] * 100)
    (rollout,) = harness.play_each([(harness.line({"input": "Look around."}), model)])
    if not model.requests or rollout.failure or rollout.response.tool_calls:
        return []
    return ["The model's tool call is missing from the response. Return every item after request.input, not one turn."]


def isolated(harness: Harness) -> list[str]:
    """Check that an episode goes the same way alone and among others."""
    lines = [harness.line({"input": f"Say {word}."}) for word in ("one", "two", "three")]

    async def is_the_same(play: Play) -> bool:
        alone = [await play(line, _EchoModel()) for line in lines]
        together = await asyncio.gather(*(play(line, _EchoModel()) for line in lines))
        return all(
            first.response.text == second.response.text and len(first.response.output) == len(second.response.output)
            for first, second in zip(alone, together, strict=True)
        )

    if harness.run(is_the_same):
        return []
    return ["Episodes differ when they run at once. One agent serves them all, so keep state in local variables."]


CHECKS: dict[str, Callable[[Harness], list[str]]] = {
    "finishes": finishes,
    "transcript": transcript,
    "isolated": isolated,
}
