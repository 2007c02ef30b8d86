"""Reading the evidence for health checks from `ng_trajectory`, which NeMo Gym stores when its observability is on."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, NonNegativeInt, PositiveInt, model_validator

from gym_core.results.health_checks import Call, Evidence, TurnEvidence, has_text
from gym_core.store.rows import Row

_CALLS_LOST = frozenset(
    {
        "model_calls_unavailable",
        "model_call_capture_incomplete",
        "model_call_capture_unreadable",
        "model_call_capture_records_unreadable",
    }
)
_MISSING, _DUPLICATED = "missing_captured_call", "duplicated_captured_call"
_CONTRADICTIONS = {
    "model_call_reference_unmatched": _MISSING,
    "model_call_reference_ambiguous": _DUPLICATED,
    "model_call_reference_conflict": "conflicting_call_ownership",
}


class _Part(BaseModel):
    """A part of a trajectory. Fields that no check reads are ignored, so that a later release's can be read too."""

    model_config = ConfigDict(frozen=True, protected_namespaces=())


class _Server(_Part):
    type: str
    name: str


class _Reference(_Part):
    model_call_id: str | None = None
    model_ref: _Server | None = None
    response_id: str | None = None

    @model_validator(mode="after")
    def _names_a_call(self) -> Self:
        if not (self.model_call_id or (self.model_ref and self.response_id)):
            raise ValueError("it names no call")
        return self

    @property
    def name(self) -> str:
        return _last_part(self.model_call_id or self.response_id)


class _Answer(_Part):
    response_id: str | None = None
    model_ref: _Server | None = None
    status_code: int | None = None
    response_status: str | None = None
    finish_reason: str | None = None
    error_category: str | None = None


class _Tokens(_Part):
    prompt_tokens: NonNegativeInt | None = None
    completion_tokens: NonNegativeInt | None = None


class _Capture(_Part):
    model_call_id: str | None = None
    started_at: float | None = None
    response: Any = None
    response_metadata: _Answer = _Answer()
    token_stats: _Tokens = _Tokens()


class _Invocation(_Part):
    invocation_id: str
    model_calls: list[_Reference] = []


class _Turn(_Invocation):
    turn_no: PositiveInt
    answer: Any = None
    reasoning_content: Any = None


class _Gap(_Part):
    code: str
    invocation_id: str | None = None
    detail: str | None = None


class _Trajectory(_Part):
    schema_version: Literal["1.0"] = "1.0"
    task_id: str
    rollout_id: str
    invocations: list[_Invocation] = []
    turns: list[_Turn] = []
    model_calls: list[_Capture] = []
    gaps: list[_Gap] = []

    @model_validator(mode="after")
    def _nothing_twice(self) -> Self:
        listings: list[list[Any]] = [
            [one.invocation_id for one in self.invocations],
            [(one.invocation_id, one.turn_no) for one in self.turns],
            [one.model_call_id for one in self.model_calls if one.model_call_id],
        ]
        if any(len(set(keys)) < len(keys) for keys in listings):
            raise ValueError("an invocation, a turn or a call is there twice")
        return self


def trajectory_evidence(stored: Any) -> Evidence:
    """Return the evidence in a stored trajectory, or raise `ValueError` if it is no trajectory."""
    trajectory = _Trajectory.model_validate(stored)
    gaps = {gap.code for gap in trajectory.gaps}
    if "trajectory_projection_failed" in gaps:
        return Evidence()
    calls = [_call(position, capture) for position, capture in enumerate(trajectory.model_calls)]
    matches = _matches([*trajectory.turns, *trajectory.invocations], trajectory.model_calls, calls)
    of_turns = [matches[reference] for turn in trajectory.turns for reference in turn.model_calls]
    mismatches = list(_mismatches(matches, trajectory.gaps))
    return Evidence(
        turns=None if "turns_unavailable" in gaps else list(map(_turn, trajectory.turns)),
        calls=calls,
        calls_are_all=not gaps & _CALLS_LOST,
        owned=_matched(matches.values()),
        owned_are_all=_are_whole(list(matches.values())),
        in_turns=_matched(of_turns),
        in_turns_are_all=_are_whole(of_turns) and "turn_model_call_scope_incomplete" not in gaps,
        mismatches=mismatches if matches or mismatches else None,
    )


def _matches(
    owners: Iterable[_Invocation], captures: Sequence[_Capture], calls: Sequence[Call]
) -> dict[_Reference, list[Call]]:
    """Return the calls that each reference fits. In a sound trajectory, each fits exactly one."""
    candidates: defaultdict[object, list[int]] = defaultdict(list)
    for position, capture in enumerate(captures):
        answer = capture.response_metadata
        candidates[capture.model_call_id].append(position)
        candidates[answer.model_ref, answer.response_id].append(position)
    return {
        reference: [
            calls[position]
            for position in candidates[reference.model_call_id or (reference.model_ref, reference.response_id)]
            if reference.model_ref in (None, captures[position].response_metadata.model_ref)
            and reference.response_id in (None, captures[position].response_metadata.response_id)
        ]
        for owner in owners
        for reference in owner.model_calls
    }


def _matched(matches: Iterable[list[Call]]) -> list[Call]:
    return sorted({found[0] for found in matches if len(found) == 1}, key=lambda call: call.position)


def _are_whole(matches: Sequence[list[Call]]) -> bool:
    return {len(found) for found in matches} == {1}


def _mismatches(matches: dict[_Reference, list[Call]], gaps: Iterable[_Gap]) -> Iterator[tuple[str, Row]]:
    found: dict[tuple[str, str], Row] = {(one.name, _MISSING): {} for one, calls in matches.items() if not calls}
    for reference, calls in matches.items():
        if len(calls) > 1:
            found.setdefault((reference.name, _DUPLICATED), {"count": len(calls)})
    yield from ((name, {"kind": kind, **more}) for (name, kind), more in found.items())
    for gap in gaps:
        name = _last_part(gap.detail)
        if (said := _CONTRADICTIONS.get(gap.code)) and (name, said) not in found:
            yield name, {"kind": said, "observation_gap": gap.code, "invocation_id": gap.invocation_id}


def _last_part(name: str | None) -> str:
    return (name or "unknown").rpartition(":")[2]


def _call(position: int, capture: _Capture) -> Call:
    answer, response = capture.response_metadata, capture.response
    model = f"{answer.model_ref.type}/{answer.model_ref.name}" if answer.model_ref else None
    is_refused = (answer.status_code or 0) >= 400 or answer.response_status in ("failed", "error", "cancelled")
    return Call(
        position=position,
        name=capture.model_call_id or answer.response_id,
        identity=capture.model_call_id or (f"{model} {answer.response_id}" if answer.response_id else None),
        model=model,
        started=capture.started_at,
        status=answer.status_code,
        error=answer.error_category,
        failed=is_refused or bool(answer.error_category),
        prompt_tokens=capture.token_stats.prompt_tokens,
        completion_tokens=capture.token_stats.completion_tokens,
        cut_off_by=answer.finish_reason
        if answer.finish_reason in ("length", "max_output_tokens", "max_tokens")
        else None,
        has_content=None if response is None else isinstance(response, dict) and _has_content(response),
    )


def _has_content(response: Row) -> bool:
    """Return True if a reply of the Responses, Chat Completions, Completions or Messages API has any text."""
    choices = [one for one in response.get("choices") or () if isinstance(one, dict)]
    texts = [[one.get("text"), (one.get("message") or {}).get("content")] for one in choices]
    return has_text([response.get("output"), response.get("output_text"), response.get("content"), texts])


def _turn(turn: _Turn) -> TurnEvidence:
    is_hollow = not (has_text([turn.answer, turn.reasoning_content]) or _calls_a_tool(turn.answer))
    return TurnEvidence(turn.turn_no, is_hollow, bool(turn.model_calls))


def _calls_a_tool(answer: Any) -> bool:
    if not isinstance(answer, dict):
        return isinstance(answer, list) and any(map(_calls_a_tool, answer))
    kind = str(answer.get("type"))
    is_call = kind.endswith("_call") or kind in ("tool_use", "mcp_list_tools", "mcp_approval_request")
    return is_call or bool(answer.get("tool_calls"))
