"""The transcript that an outside program's calls of the model and of the tools add up to."""

import itertools
from typing import Any

from gym_core.run.outcomes import stop_reason_in
from gym_core.run.seat import names_in
from gym_core.schema.items import Item, ToolCall, from_model
from gym_core.schema.request import Request
from gym_core.schema.response import Response
from gym_core.serve.messages import arguments_of

_RESULT = "function_call_output"


class Recording:
    """Every turn of the model, in the order in which they ended, each after the messages that it answered."""

    def __init__(self) -> None:
        self.items: list[Item] = []
        self.last_turn: Response | None = None
        self._unanswered: list[ToolCall] = []
        self.is_opening = True
        """The next prompt is the program's wording of the task, or of the environment's reply."""
        self.ends_in_mistake = False

    def conversation(self) -> list[Item]:
        """Without the results of calls that the program made by itself, which no model server would take."""
        return [item for item in self.items if not (item.get("type") == _RESULT and "name" in item)]

    def awaits_other_than(self, tools: list[dict[str, Any]] | None) -> bool:
        """Whether the model's last turn has called a tool that is none of these, and has no result yet."""
        latest = self.last_turn.tool_calls if self.last_turn else ()
        return any(one in self._unanswered and not one.name.endswith(tuple(names_in(tools))) for one in latest)

    def add_results(self, prompt: list[Item]) -> None:
        """Those of the program's own tools, which show only when it asks the model again."""
        for item in _latest(prompt):
            asked = (one for one in self._unanswered if one.call_id == item.get("call_id"))
            if item.get("type") == _RESULT and (call := next(asked, None)):
                self._unanswered.remove(call)
                self.items.append(item)

    def add_turn(self, request: Request, turn: Response) -> None:
        if not self.is_opening:
            latest = _latest(request.input)
            self.items += [item for item in latest if item.get("type") != _RESULT]
            if self.items and from_model(self.items[-1]):  # It has asked again. Two answers must not read as one.
                self.items += latest
        self.items += turn.output
        self._unanswered += turn.tool_calls
        self.last_turn, self.is_opening = turn, False
        can_run = all(one.name in names_in(request.tools) and _parses(one) for one in turn.tool_calls)
        self.ends_in_mistake = not can_run or stop_reason_in(turn, None) != "completed"

    def add_reply(self, reply: list[Item]) -> None:
        self.items += reply
        self._unanswered, self.is_opening, self.ends_in_mistake = [], True, False

    def claim(self, call: ToolCall) -> ToolCall | None:
        """The model's call that the program is carrying out, if it is. Programs put a server's name before a tool's."""
        named = [one for one in self._unanswered if one.name == call.name]
        named = named or [one for one in self._unanswered if one.name.endswith(call.name)]
        asked = next((one for one in named if arguments_of(one) == arguments_of(call)), None)
        if asked:
            self._unanswered.remove(asked)
        return asked


def _parses(call: ToolCall) -> bool:
    try:
        call.parse()
    except ValueError:
        return False
    return True


def _latest(prompt: list[Item]) -> list[Item]:
    """What follows the model's last turn in a prompt."""
    return list(itertools.takewhile(lambda item: not from_model(item), reversed(prompt)))[::-1]
