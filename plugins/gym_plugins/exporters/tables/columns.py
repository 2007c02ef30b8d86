"""A run as a flat table. It is read twice: for its columns and their types, and then for its rows."""

import json
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, Literal

from gym_core import TOKEN_FIELDS, Rollout, StoredRun, text_of

Kind = Literal["bool", "int", "float", "text", "json"]

_PHASES = ("queued", "model", "tools", "grader")
_FOR_TRAINERS = (*TOKEN_FIELDS, "routed_experts")
_FIXED: dict[str, Kind] = {
    "environment": "text",
    "task_id": "text",
    "task_index": "int",
    "rollout_index": "int",
    "reward": "float",
    "masked": "bool",
    "truncated": "bool",
    "stop_reason": "text",
    "failure": "text",
    "prompt": "text",
    "response": "text",
    "agent": "text",
    "model": "text",
    "steps": "int",
    "tool_calls": "int",
    "input_tokens": "int",
    "output_tokens": "int",
    **{f"seconds.{phase}": "float" for phase in _PHASES},
}


def columns_of(run: StoredRun) -> dict[str, Kind]:
    """Return the type of each column. A nested field, or one of varying type, is JSON, so `4` and `"4"` stay apart."""
    seen: defaultdict[str, set[str]] = defaultdict(set)
    for rollout in run.rollouts(failures=True):
        for name, value in _fields(rollout).items():
            seen[name].add(_type_of(value))
    return _FIXED | {name: _kind(seen[name] - {"NoneType"}) for name in sorted(seen)} | {"transcript": "json"}


def rows_of(run: StoredRun, columns: dict[str, Kind]) -> Iterator[list[Any]]:
    for rollout in run.rollouts(failures=True):
        values = _fixed(rollout) | _fields(rollout)
        yield [_cell(values.get(name), kind) for name, kind in columns.items()]


def _fixed(rollout: Rollout) -> dict[str, Any]:
    response, failure, usage = rollout.response, rollout.failure, rollout.response.usage
    masked = bool(rollout.verdict and rollout.verdict.masked)
    asked = next((item["content"] for item in reversed(rollout.request.input) if item.get("role") == "user"), None)
    own = ("environment", "task_id", "task_index", "rollout_index", "truncated", "stop_reason", "agent")
    values = {name: getattr(rollout, name) for name in own} | {
        "reward": None if masked else rollout.reward,
        "masked": masked,
        "failure": failure and f"{failure.stage}: {failure.type}: {failure.message}",
        "prompt": None if asked is None else text_of(asked),
        "response": response.text,
        "model": response.model or None,
        "steps": rollout.steps or None,
        "tool_calls": len(response.tool_calls),
        "input_tokens": usage and usage.input_tokens,
        "output_tokens": usage and usage.output_tokens,
        "transcript": [
            {name: value for name, value in item.items() if name not in _FOR_TRAINERS}
            for item in (*rollout.request.input, *response.output)
        ],
    }
    seconds = {f"seconds.{phase}": getattr(rollout.timing, phase) for phase in _PHASES}
    return values | (seconds if any(seconds.values()) else {})  # NeMo Gym's rows have no times.


def _fields(rollout: Rollout) -> dict[str, Any]:
    verdict = rollout.verdict
    groups: dict[str, dict[str, Any]] = {
        "task": dict(rollout.task),
        "details": verdict.details if verdict else {},
        "components": verdict.components if verdict and not verdict.masked else {},
    }
    return {_unicode(f"{group}.{name}"): one for group, fields in groups.items() for name, one in fields.items()}


def _type_of(value: Any) -> str:
    if type(value) is int and abs(value) > 2**53:  # A float would round it.
        return "long" if abs(value) < 2**63 else "huge"
    return type(value).__name__


def _kind(types: set[str]) -> Kind:
    if types <= {"str"}:
        return "text"
    if types == {"bool"}:
        return "bool"
    if types <= {"int", "long"}:
        return "int"
    return "float" if types <= {"int", "float"} else "json"


def _cell(value: Any, kind: Kind) -> Any:
    if value is None or kind in ("bool", "int"):
        return value
    if kind == "float":
        return float(value)
    return _unicode(value if kind == "text" else json.dumps(value, ensure_ascii=False))


def _unicode(text: str) -> str:
    """Replace each half of a surrogate pair, which a model can write and UTF-8 cannot hold."""
    return text if text.isascii() else text.encode(errors="replace").decode()
