"""One rollout, as the page and `gym eval show` present it."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from gym_core.schema.rollout import TRUNCATIONS
from gym_core.store.rows import DAMAGE, PARAMS, StoredRow, from_row
from gym_core.store.stored import StoredRun
from gym_core.view.steps import arguments_of, as_text, steps_of

_EXPECTED = ("expected_answer", "answer", "expected_calls", "expected_action", "ground_truth", "secret")
_GLIMPSE = 160


def outcome_of(row: StoredRow) -> str:
    return "failed" if row.is_failure else "masked" if row.is_masked else "scored"


def cause_of(row: StoredRow) -> str:
    """What kind of failure it is. Empty for a rollout with a verdict."""
    if not row.is_failure:
        return ""
    stage = row.failure("stage") or row.failure("class")
    return f"{stage}: {row.failure('type') or ''}".removesuffix(": ")


def heading(run: StoredRun, row: StoredRow) -> dict[str, Any]:
    """What a list shows of a rollout. Only one that was scored and not masked has a reward."""
    try:
        environment, outcome, stop = row.environment, outcome_of(row), row.stop_reason
        details = row.details
        answer, scale = run.metrics(environment).answer, run.reward_scale(environment)
        extracted, expected = details.get(answer), _expected(row)
        asked = [step.text for step in steps_of(StoredRow({PARAMS: row.get(PARAMS)})) if step.kind == "user"]
        asked = asked[-1:] or [step.text for step in steps_of(row) if step.kind == "user"]
        return {
            "task": row.task_index,
            "repeat": row.rollout_index,
            "environment": environment,
            "outcome": outcome,
            "reward": row["reward"] if outcome == "scored" else None,
            "higher_is_better": scale.higher_is_better,
            "reward_range": list(scale.ends),
            "cause": cause_of(row),
            "stop_reason": stop,
            "truncated": stop in TRUNCATIONS,
            "question": _glimpse(asked[0] if asked else ""),
            "extracts": answer in details,
            "extracted": None if extracted is None else as_text(extracted),
            "expected": None if expected is None else as_text(expected),
            "output_tokens": (row.response.get("usage") or {}).get("output_tokens"),
        }
    except DAMAGE as error:
        raise run.damage_error(row, error) from None


def transcript(run: StoredRun, row: StoredRow, task_id: str) -> dict[str, Any]:
    """The heading, the conversation, and all that explains the verdict or the failure."""
    shown = heading(run, row)
    try:
        rollout = from_row(row)
    except DAMAGE as error:
        raise run.damage_error(row, error) from None
    verdict, usage, meta = rollout.verdict, rollout.response.usage, row.meta
    details = {**verdict.components, **verdict.details} if verdict else {}
    details.pop(run.metrics(rollout.environment).answer, None)
    return shown | {
        "task_id": task_id,
        "model": rollout.response.model,
        "steps": [asdict(step) | {"arguments": arguments_of(step)} for step in steps_of(row)],
        "tools": [as_text(tool.get("name") or tool.get("type")) for tool in rollout.request.tools or ()],
        "failure": rollout.failure and asdict(rollout.failure),
        "details": _pairs(details),
        "fields": _pairs({name: value for name, value in rollout.task if name != "input"}),
        "input_tokens": usage and usage.input_tokens,
        "seconds": meta.get("seconds"),
        "calls": [asdict(call) for call in rollout.calls],
    }


def _expected(row: StoredRow) -> Any:
    places = [one for one in (row, row.get("verifier_metadata")) if isinstance(one, dict)]
    return next((place[name] for name in _EXPECTED for place in places if place.get(name) is not None), None)


def _pairs(values: Mapping[str, Any]) -> list[tuple[str, str]]:
    return [(name, as_text(value)) for name, value in values.items() if value is not None]


def _glimpse(text: str) -> str:
    """The last paragraph that asks something, since instructions and examples come before a question."""
    paragraphs = text.strip().split("\n\n")
    asking = next((one for one in reversed(paragraphs) if "?" in one), None)
    words = " ".join((asking or text)[: 4 * _GLIMPSE].split())
    return words if len(words) <= _GLIMPSE else f"{words[: _GLIMPSE - 1]}…"
