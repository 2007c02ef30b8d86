"""Recognising a task of one run in another run.

Our rows carry an id that no setting changes. NeMo Gym's carry none, and its inputs have the run's sampling and prompt
laid over the task, so its tasks are recognised by hashes of less and less of the row.
"""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from gym_core.store.rows import META, PARAMS, fields_of, task_id

_SAMPLING = ("temperature", "top_p", "max_output_tokens", "metadata", "reasoning", "top_logprobs", "model")
_SHORTEST_QUESTION = 12


class TaskHashes(NamedTuple):
    """The hashes of a task, from the surest to the weakest. None matches nothing."""

    unsampled: str | None
    """The id that the row had before a run's sampling was laid over it."""
    asked: str | None
    """A hash of the task's fields and the text of its messages."""
    fields: str | None
    """A hash of the fields alone, if a prompt put the question together from them."""
    messages: str
    """A hash of the text of the messages alone, for a run whose inputs are lost."""


def hashes_of_input(row: Mapping[str, Any]) -> TaskHashes:
    fields, messages = fields_of(row), _messages(row)
    prompted = any(len(one) >= _SHORTEST_QUESTION and one in text for one in _strings(fields) for _, text in messages)
    return TaskHashes(
        unsampled=row[META]["task_id"] if META in row else unsampled_id(row),
        asked=task_id({**fields, PARAMS: messages}),
        fields=task_id(fields) if prompted else None,
        messages=task_id({PARAMS: messages}),
    )


def hashes_of_rollout(row: Mapping[str, Any]) -> TaskHashes:
    """Return the hash of a rollout's messages. Its fields are partly its grader's, so they identify nothing."""
    return TaskHashes(None, None, None, task_id({PARAMS: _messages(row)}))


def unsampled_id(row: Mapping[str, Any]) -> str:
    """Return the id that a row had before a run's sampling was laid over it."""
    params = {name: value for name, value in (row.get(PARAMS) or {}).items() if name not in _SAMPLING}
    return task_id({**row, PARAMS: params})


def question_of(row: Mapping[str, Any], length: int = 80) -> str:
    """Return a short text by which a person knows the task.

    That is the task's own question, since a prompt starts alike for all tasks, or else the last user message.
    """
    own = [row[name] for name in ("question", "problem", "input", "prompt") if isinstance(row.get(name), str)]
    asked = [text for role, text in reversed(_messages(row)) if role == "user"]
    text = " ".join(next(filter(None, [*own, *asked]), "").split())
    return text if len(text) <= length else f"{text[: length - 3]}..."


def _messages(row: Mapping[str, Any]) -> list[tuple[str, str]]:
    """Return the role and the text of each message of the request, whichever way they are spelled."""
    params = row.get(PARAMS) or {}
    given = params.get("input") or []
    items = [{"role": "user", "content": given}] if isinstance(given, str) else given
    if params.get("instructions"):
        items = [{"role": "instructions", "content": params["instructions"]}, *items]
    return [(str(item.get("role") or item.get("type")), "".join(_content(item))) for item in items]


def _content(item: Mapping[str, Any]) -> Iterator[str]:
    content = item.get("content")
    for part in content if isinstance(content, list) else [item]:
        names = ("content", "text", "image_url", "file_id", "file_data", "name", "arguments", "output")
        yield from _strings([part.get(name) for name in names] if isinstance(part, dict) else part)


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for child in value.values() if isinstance(value, dict) else value:
            yield from _strings(child)
