"""Bringing a fresh instance of an environment to the state in which a stored episode ended."""

import contextlib
import itertools
from collections.abc import AsyncGenerator, Collection
from dataclasses import dataclass

from gym_core import jsonio
from gym_core.run.seat import NOT_RUN, Seat
from gym_core.schema.items import Item, from_model, text_of
from gym_core.schema.response import Response


@dataclass(frozen=True)
class Divergence:
    """Something that the environment says differently now."""

    turn: int
    """The model's, from 1. The environment's opening is in turn 0."""
    source: str
    """A tool's name, `reply` or `setup`."""
    stored: str | None
    now: str | None
    """None where the episode ends."""


async def replay(seat: Seat, response: Response, offered: Collection[str], to_end: bool = False) -> Divergence | None:
    """Send the stored tool calls and turns again, as the agent `simple` sent them. The seat must be set up.

    Returns the first divergence. It stops there, unless `to_end`.
    """
    first = None
    async with contextlib.aclosing(_divergences(seat, response, offered)) as divergences:
        async for divergence in divergences:
            first = first or divergence
            if not to_end:
                break
    return first


def said_in(items: list[Item]) -> str | None:
    """A turn of the environment's, as text."""
    return "\n".join(text_of(item.get("content", item.get("output"))) for item in items) if items else None


async def _divergences(seat: Seat, response: Response, offered: Collection[str]) -> AsyncGenerator[Divergence, None]:
    groups = [list(items) for _, items in itertools.groupby(response.output, from_model)]
    turns = [index for index, group in enumerate(groups) if from_model(group[0])]
    for number, index in enumerate(turns, 1):
        turn, answers = response.model_copy(update={"output": groups[index]}), groups[index + 1 : index + 2] or [[]]
        # In order, and not by id alone: some servers give every call the same one.
        outputs = [one for one in answers[0] if one.get("type") == "function_call_output"]
        for call in turn.tool_calls:
            if output := next((one for one in outputs if one.get("call_id") == call.call_id), None):
                outputs.remove(output)
                stored = text_of(output.get("output"))
                if _gave_a_result(stored) and not _alike(stored, now := await seat.observe(call, offered)):
                    yield Divergence(number, call.name, stored, now)
        was_cut_off = not answers[0] and response.incomplete_details
        if not (turn.tool_calls or was_cut_off):
            reply = await seat.reply(turn.model_copy(update={"incomplete_details": None}))
            if (said := said_in(answers[0])) != (says := said_in(reply)):
                yield Divergence(number, "reply", said, says)


def _gave_a_result(stored: str) -> bool:
    """Return False for a call that was not run, or that passed its deadline and may freeze the process if it is."""
    return stored not in NOT_RUN.values() and not stored.startswith('{"error":"TimeoutError: no result within ')


def _alike(stored: str, now: str) -> bool:
    """The spacing of JSON and the order of its keys are those of whatever wrote it, and not the environment's."""
    if stored == now or not stored.startswith(("{", "[")):
        return stored == now
    try:
        return jsonio.dumps(jsonio.loads(stored), sort_keys=True) == jsonio.dumps(jsonio.loads(now), sort_keys=True)
    except ValueError:
        return False
