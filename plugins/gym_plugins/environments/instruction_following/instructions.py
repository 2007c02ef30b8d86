"""Reading a row's instructions, and checking a reply against them."""

import difflib
import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError, create_model

from gym_core import WorkerKilled, run_killable
from gym_plugins.environments.instruction_following.ifeval import LANGUAGE_CHECKERS, Checkers

Instruction = functools.partial[bool]
"""A checker with its arguments bound, so that it takes only the reply."""

_QUICK_CHARACTERS = 20_000
_SECONDS = 60


def read_instructions(
    ids: Sequence[str], kwargs: Sequence[dict[str, Any] | None], checkers: Checkers
) -> list[Instruction]:
    """Bind each instruction's checker to its arguments. A null argument counts as absent.

    Raises `ValueError` for an unknown id or invalid arguments.
    """
    if len(ids) != len(kwargs):
        raise ValueError(f"'kwargs' needs one entry for each of the {len(ids)} instructions, and has {len(kwargs)}")
    return [_read(name, given or {}, checkers) for name, given in zip(ids, kwargs, strict=True)]


def _read(name: str, given: dict[str, Any], checkers: Checkers) -> Instruction:
    if name not in checkers:
        (nearest,) = difflib.get_close_matches(name, checkers, n=1, cutoff=0)
        raise ValueError(f"unknown instruction id '{name}' (the nearest is '{nearest}')")
    model = _arguments_of(checkers[name])
    try:
        arguments = dict(model.model_validate({key: value for key, value in given.items() if value is not None}))
    except ValidationError as error:
        problems = "; ".join(f"{one['loc'][0]}: {one['msg']}" for one in error.errors())
        takes = ", ".join(model.model_fields) or "none"
        raise ValueError(f"bad kwargs for '{name}', which takes {takes}: {problems}") from None
    if arguments.get("nth_paragraph", 0) > arguments.get("num_paragraphs", 0):
        raise ValueError(f"bad kwargs for '{name}': nth_paragraph is greater than num_paragraphs")
    return functools.partial(checkers[name], **arguments)


@functools.cache
def _arguments_of(checker: Callable[..., bool]) -> type[BaseModel]:
    _, *parameters = inspect.signature(checker).parameters.values()
    fields: dict[str, Any] = {
        one.name: (one.annotation, ... if one.default is one.empty else one.default) for one in parameters
    }
    return create_model(checker.__name__, __config__=ConfigDict(extra="forbid"), **fields)


def loose_readings(text: str) -> list[str]:
    """Return IFEval's loose forms of a reply.

    They are the reply itself, the reply without its first line, its last or both, and each of those without asterisks.
    """
    lines = text.split("\n")
    cuts = [text, *("\n".join(kept).strip() for kept in (lines[1:], lines[:-1], lines[1:-1]))]
    return [one for one in dict.fromkeys([*cuts, *(cut.replace("*", "") for cut in cuts)]) if one.strip()]


async def first_followed(instructions: Sequence[Instruction], readings: Sequence[str]) -> list[int | None]:
    """Return, for each instruction, the index of the first reading that follows it, or None if none does."""
    if not readings or (
        len(readings[0]) <= _QUICK_CHARACTERS and all(one.func not in LANGUAGE_CHECKERS for one in instructions)
    ):
        return _first_followed(instructions, readings)
    try:  # A slow check runs in a worker process, so that it does not block other episodes.
        indexes: list[int | None] = await run_killable(_first_followed, instructions, readings, timeout=_SECONDS)
    except WorkerKilled:
        return [None] * len(instructions)
    return indexes


def _first_followed(instructions: Sequence[Instruction], readings: Sequence[str]) -> list[int | None]:
    return [next((index for index, text in enumerate(readings) if follows(text)), None) for follows in instructions]
