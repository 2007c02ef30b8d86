"""Giving a conversation back what an outside client has dropped from the model's turns: token ids, ids, reasoning."""

import hashlib
import itertools
from typing import Any

from gym_core import jsonio
from gym_core.gateway.chat_completions import TRAINING_FIELDS
from gym_core.gateway.messages import arguments_of
from gym_core.schema.items import Item, from_model
from gym_core.schema.request import Request
from gym_core.schema.response import Response


class History:
    """Knows each turn of the model by what it said, and by everything that the model had been given.

    A turn's token ids stand for all that came before it. Restored after a part that the client has rewritten, they
    would show the model the old text. So such a turn is left as the client sent it.
    """

    def __init__(self) -> None:
        self._turns: dict[bytes, list[Item]] = {}

    def restore(self, request: Request) -> tuple[Request, bytes]:
        """The request with the turns that are known, and the mark under which to `remember` its answer."""
        mark = _extended(b"", [request.instructions, request.tools or None])
        restored: list[Item] = []
        for is_turn, run in itertools.groupby(request.input, from_model):
            sent = without_tokens(list(run))
            mark = _extended(mark, _gist_of_turn(sent) if is_turn else [_gist(item) for item in sent])
            restored += self._turns.get(mark) or sent
        return request.model_copy(update={"input": restored}), mark

    def remember(self, mark: bytes, turn: list[Item]) -> None:
        self._turns[_extended(mark, _gist_of_turn(turn))] = turn


def without_tokens(items: list[Item]) -> list[Item]:
    return [{name: value for name, value in item.items() if name not in TRAINING_FIELDS} for item in items]


def _extended(mark: bytes, gist: Any) -> bytes:
    return hashlib.sha256(mark + jsonio.dumps(gist, sort_keys=True)).digest()


def _gist_of_turn(output: list[Item]) -> Any:
    """What is left of a turn after a trip through any of the three APIs."""
    turn = Response(output=output)
    return {"text": turn.text.strip(), "calls": [[one.call_id, one.name, arguments_of(one)] for one in turn.tool_calls]}


def _gist(item: Item) -> Any:
    content = item.get("content", item.get("output"))
    parts = [part.get("text", part) for part in content] if isinstance(content, list) else [content]
    return [item.get("role"), item.get("call_id"), parts]
