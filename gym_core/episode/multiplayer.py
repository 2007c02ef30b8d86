"""An episode in which several players take turns, each in a conversation of its own.

The agent is run once for each move, on the conversation of the player whose turn it is. So any agent can play, and no
request ever holds what another player was told.
"""

import contextlib
import dataclasses
import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from gym_core.contracts.context import RUN
from gym_core.episode.calls import served_name, with_flags_of
from gym_core.episode.episode import ENDED, Episode
from gym_core.errors import GymError
from gym_core.schema.items import PLAYER, Item, ToolCall, call_output
from gym_core.schema.request import Request
from gym_core.schema.response import USAGE_BY_PLAYER, Response, Usage
from gym_core.schema.rollout import POLICY, TRUNCATIONS, Failure, ModelCall, Rollout
from gym_core.schema.task import Task
from gym_core.schema.verdict import Verdict

_SEED_STEP = 100_000_007
"""How far apart two players' seeds are. A rollout's own seed is its index, which is smaller."""


@dataclass
class _Conversation:
    """What one player has seen and said after the task's input."""

    items: list[Item] = field(default_factory=list)
    last_turn: Response | None = None
    since_last_turn: list[Item] = field(default_factory=list)
    """The player's latest turn, and what it has been told since."""
    usage: Usage | None = None
    spent: tuple[int, float, float] = (0, 0.0, 0.0)
    """The model calls of the player's moves, and their seconds in the model and in tools."""


class MultiplayerEpisode(Episode):
    """Plays one rollout of a `MultiplayerEnvironment`.

    In the base class, the transcript is that of the current move. The usage and the limits are the current player's, so
    that no player can use up another's.
    """

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._policy = self._model
        self._conversations = {name: _Conversation() for name in self._workload.players}
        self._player = next(iter(self._conversations))
        self._all_moves: list[Item] = []
        """The items of the moves that have ended, in order. Each names its player."""
        self._next_move: tuple[str, list[Item]] | None = None
        """The player to whom the environment has passed the turn, and what it told that player."""
        self._has_moved = False
        """True once the player's move is over. The environment would take a further call for the next player's."""
        self._last_of_policy: Response | None = None

    async def _set_up(self) -> Task:
        length = len(self._request.input)
        task = await super()._set_up()
        self._pass_turn(self._request.input[length:])
        del self._request.input[length:]  # The opening is for one player alone.
        return task

    async def _run_agent(self, so_far: Sequence[Item] = ()) -> tuple[Response, str]:
        while self._next_move:
            conversation = self._begin_move(*self._next_move)
            response, reason = await super()._run_agent(conversation.items)
            if not (self._has_moved or reason in TRUNCATIONS):
                await self._make_move()
            conversation.since_last_turn, conversation.spent = (
                self._latest_turn(),
                self._spent_beside(self._spent_by_others),
            )
            self._add_to_conversation(response.output)
            self._transcript, self._turn_start = [], 0
        return self._whole_response(status=response.status, incomplete_details=response.incomplete_details), reason

    async def _make_move(self) -> None:
        """Give the environment the model's answer, for an agent that has stopped there and not asked for a reply."""
        if not (self._transcript and self._last) or self._last.tool_calls:
            return
        if said := await self._guarded("reply", self._reply, self._last):  # The same player is to go on.
            del self._transcript[-len(said) :]
            self._pass_turn(said)

    def _pass_turn(self, said: list[Item]) -> None:
        self._next_move = self._runner.player or "", said

    def _begin_move(self, player: str, said: list[Item]) -> _Conversation:
        self._player, self._next_move, self._limit, self._refusal = player, None, None, None
        conversation, self._has_moved = self._conversations[player], False
        self._add_to_conversation(said)
        conversation.since_last_turn += said
        self._last, self._usage, self._sent = conversation.last_turn, conversation.usage, []
        self._spent_by_others = self._spent_beside(conversation.spent)
        services = RUN.get().services
        self._model = (
            services.player_model(self._workload.name, player) if services and self._is_other else self._policy
        )
        return conversation

    def _spent_beside(self, part: tuple[int, float, float]) -> tuple[int, float, float]:
        """Return the model calls and the seconds that the episode has used so far, less this part of them."""
        return self._steps - part[0], self._timing.model - part[1], self._timing.tools - part[2]

    @property
    def _is_other(self) -> bool:
        """True if another model than the policy plays the current player."""
        return self._workload.players[self._player] != POLICY

    def _add_to_conversation(self, items: list[Item]) -> None:
        self._conversations[self._player].items += items
        self._all_moves += self._named(items)

    def _named(self, items: list[Item]) -> list[Item]:
        return [item | {PLAYER: self._player} for item in items]

    def _latest_turn(self) -> list[Item]:
        return super()._latest_turn() or self._conversations[self._player].since_last_turn

    def _whole_response(self, **fields: Any) -> Response:
        """Return the response with every player's items. Its `usage` and its `model` are the policy's."""
        usages = {name: one.usage for name, one in self._conversations.items() if one.usage}
        of_policy = [usage for name, usage in usages.items() if self._workload.players[name] == POLICY]
        output = self._all_moves + self._named(self._transcript)
        fields |= {"output": output, "usage": sum(of_policy[1:], of_policy[0]) if of_policy else None}
        fields[USAGE_BY_PLAYER] = {name: usage.to_dict() for name, usage in usages.items()}
        return self._last_of_policy.model_copy(update=fields) if self._last_of_policy else Response(**fields)

    def _rollout(self, verdict: Verdict | None, failure: Failure | None, stop_reason: str) -> Rollout:
        return dataclasses.replace(
            super()._rollout(verdict, failure, stop_reason),
            response=self._response or self._whole_response(),
            steps=sum(call.role == POLICY and call.items is not None for call in self._calls),
            players=dict(self._workload.players),
        )

    def _reached_limit(self) -> str | None:
        return ENDED if self._has_moved else super()._reached_limit()

    async def _ask(self, request: Request) -> tuple[ModelCall, Response]:
        role, earlier = self._workload.players[self._player], len(self._calls)
        try:
            call, response = await super()._ask(_with_own_seed(request, list(self._conversations).index(self._player)))
        except BaseException as error:
            for unanswered in self._calls[earlier:]:
                self._assign(unanswered)
            if self._is_other and isinstance(error, GymError):
                raise GymError(f"The player '{role}' cannot go on. {with_flags_of(role, str(error))}") from error
            raise
        self._assign(call)
        if self._is_other:
            call.model = served_name(response.model, response.__pydantic_extra__) or None
        return call, response

    def _assign(self, call: ModelCall) -> None:
        """Mark a call as the current player's."""
        call.role, call.player = self._workload.players[self._player], self._player
        if self._is_other:
            call.policy_version = None

    def _record_turn(self, call: ModelCall, response: Response) -> Response:
        conversation = self._conversations[self._player]
        conversation.last_turn, conversation.usage = super()._record_turn(call, response), self._usage
        if not self._is_other:
            self._last_of_policy = response
        return response

    async def _call(self, call: ToolCall) -> Item:
        if self._has_moved:
            return call_output(call, '{"error":"This call was not run, because the turn has passed."}')
        output = await super()._call(call)
        if self._runner.player != self._player:
            raise ValueError(f"The tool '{call.name}' has changed self.player. Only setup and reply can pass the turn.")
        return output

    async def _reply(self, response: Response) -> list[Item]:
        said = [] if self._has_moved else await super()._reply(response)
        if said and self._runner.player == self._player:
            return said
        self._has_moved = True
        if said:
            del self._transcript[-len(said) :]
            self._pass_turn(said)
        return []


def _with_own_seed(request: Request, player_number: int) -> Request:
    """Return a request whose sampling seed, if it has one, is no other player's. Theirs would draw the same moves."""
    with contextlib.suppress(KeyError, TypeError, ValueError):
        metadata = request.metadata or {}
        extra = json.loads(metadata["extra_body"])
        extra["seed"] = (extra["seed"] + player_number * _SEED_STEP) % 2**31
        return request.model_copy(update={"metadata": metadata | {"extra_body": json.dumps(extra)}})
    return request
