"""The contract of an agent."""

from collections.abc import Collection
from typing import ClassVar, Protocol

from gym_core.contracts.component import Component
from gym_core.contracts.model import Model
from gym_core.schema.items import Item, ToolCall
from gym_core.schema.request import Request
from gym_core.schema.response import Response


class Session(Protocol):
    """An agent's view of the environment: its tools and its user, not its task or its grader."""

    async def call(self, call: ToolCall) -> Item:
        """Run a tool and return the `function_call_output` item. A call that is wrong gives an error as its output."""

    async def reply(self, response: Response) -> list[Item]:
        """Return the user's answer to the model's turn, or an empty list when the episode is over."""

    async def solve(self) -> None:
        """Have the environment carry out its reference solution. No tool call leads here."""


class Agent(Component):
    """Drives the model through an episode. One instance serves a whole run, so keep state in local variables."""

    uses_model: ClassVar[bool] = True
    """If this is False, a run neither loads nor contacts the policy model."""

    @property
    def needs(self) -> Collection[str]:
        """What the agent uses besides the policy. See `Environment.needs`."""
        return ()

    async def run(self, request: Request, env: Session, model: Model) -> Response:
        """Play one episode, and return a response whose `output` holds everything after `request.input`.

        `request.tools` lists the tools. When a limit is spent, `model.respond` raises; let that pass, and the
        transcript so far is graded.
        """
        raise NotImplementedError
