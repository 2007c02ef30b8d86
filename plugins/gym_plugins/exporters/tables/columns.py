"""A run as a flat table. It is read twice: for its columns and their types, and then for its rows."""

import json
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, Literal

from gym_core import TOKEN_FIELDS, Rollout, StoredRun, Verdict, text_of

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
        for name, value in _fields(rollout, with_absent_parts=False).items():
            seen[name].add(_type_of(value))
        for player in rollout.players:  # The column holds numbers even if every rollout has failed.
            seen[_unicode(f"players.{player}.reward")].add("float")
    return _FIXED | {name: _kind(seen[name] - {"NoneType"}) for name in sorted(seen)} | {"transcript": "json"}


def rows_of(run: StoredRun, columns: dict[str, Kind]) -> Iterator[list[Any]]:
    for rollout in run.rollouts(failures=True):
        values = _fixed(rollout) | _fields(rollout, with_absent_parts=True)
        yield [_cell(values.get(name), kind) for name, kind in columns.items()]


def _fixed(rollout: Rollout) -> dict[str, Any]:
    response, failure, usage = rollout.response, rollout.failure, rollout.response.usage
    masked = bool(rollout.verdict and rollout.verdict.masked)
    own = ("environment", "task_id", "task_index", "rollout_index", "truncated", "stop_reason", "agent")
    values = {name: getattr(rollout, name) for name in own} | {
        "reward": None if masked else rollout.reward,
        "masked": masked,
        "failure": failure and f"{failure.stage}: {failure.type}: {failure.message}",
        "prompt": _prompt(rollout),
        "response": None if rollout.players else response.text,
        "model": response.model or None,
        "steps": rollout.steps or None,
        "tool_calls": sum(len(one.response.tool_calls) for one in rollout.by_player().values()),
        "input_tokens": usage and usage.input_tokens,
        "output_tokens": usage and usage.output_tokens,
        "transcript": [
            {name: value for name, value in item.items() if name not in _FOR_TRAINERS}
            for item in (*rollout.request.input, *response.output)
        ],
    }
    seconds = {f"seconds.{phase}": getattr(rollout.timing, phase) for phase in _PHASES}
    return values | (seconds if any(seconds.values()) else {})  # NeMo Gym's rows have no times.


def _prompt(rollout: Rollout) -> str | None:
    asked = next((item["content"] for item in reversed(rollout.request.input) if item.get("role") == "user"), None)
    return None if asked is None else text_of(asked)


def _fields(rollout: Rollout, with_absent_parts: bool) -> dict[str, Any]:
    """Return the values of the columns that depend on the run: the task's, the verdict's and each player's."""
    fields = _under("task", dict(rollout.task)) | _verdict_fields(rollout.verdict, with_absent_parts)
    for player, role in rollout.players.items():
        own = rollout.of_player(player)
        reward = own.verdict.reward if own.verdict and not own.verdict.masked else None
        values = {"role": role, "reward": reward, "prompt": _prompt(own), "response": own.response.text}
        fields |= _under(f"players.{player}", values | _verdict_fields(own.verdict, with_absent_parts))
    return fields


def _verdict_fields(verdict: Verdict | None, with_absent_parts: bool) -> dict[str, Any]:
    """Return a verdict's columns. A rollout with no step reward stores no `steps`, and may store no parts at all."""
    if not verdict:
        return {}
    fields = _under("details", verdict.details)
    if verdict.masked:
        return fields
    fields |= _under(
        "components", {name: one for name, one in verdict.components.items() if name not in verdict.weights}
    )
    if with_absent_parts:
        fields |= _under("parts", {"steps": 0.0} | verdict.parts)
    elif verdict.weights:
        fields |= _under("parts", verdict.parts)
    return fields | ({"step_rewards": verdict.step_rewards} if verdict.step_rewards else {})


def _under(group: str, fields: dict[str, Any]) -> dict[str, Any]:
    return {_unicode(f"{group}.{name}"): one for name, one in fields.items()}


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
