"""The checks of one rollout. Each gives its findings, or None where the row cannot show."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field

from gym_core.config.health import DUPLICATE, EXECUTION_ERROR, ROLLOUT_CHECKS, UNREADABLE
from gym_core.datasets.read import Row
from gym_core.datasets.rows import META
from gym_core.results.health.evidence import Call, Evidence, transcript_tokens
from gym_core.results.health.recorded import recorded_evidence

Findings = list[Row] | None


@dataclass(slots=True)
class Outcome:
    evidence: Evidence
    findings: list[Row] = field(default_factory=list)
    unobserved: list[str] = field(default_factory=list)


def examine(row: Row, ignored: Collection[str]) -> Outcome:
    """Every check that one row is enough for."""
    outcome = Outcome(Evidence())
    try:
        outcome.evidence = _evidence(row)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        detail = {"reason": "its record of model calls cannot be read", "error": type(error).__name__}
        outcome.findings += [] if UNREADABLE in ignored else [{"check": UNREADABLE, "detail": detail}]
    for name, check in _CHECKS.items():
        if name in ignored:
            continue
        try:
            found = check(outcome.evidence, row)
        except Exception as error:
            found = None
            detail = {"reason": "a check has crashed", "failed_check": name, "error": type(error).__name__}
            outcome.findings += [] if EXECUTION_ERROR in ignored else [{"check": EXECUTION_ERROR, "detail": detail}]
        if found is None:
            outcome.unobserved.append(name)
        elif found:
            outcome.findings += ({"check": name, **finding} for finding in found)
    return outcome


def unreadable(locator: Row, error: str, ignored: Collection[str]) -> Outcome:
    finding = {"check": UNREADABLE, "locator": locator, "detail": {"reason": "the line is no row", "error": error}}
    unobserved = [name for name in ROLLOUT_CHECKS if name != UNREADABLE and name not in ignored]
    return Outcome(Evidence(), [] if UNREADABLE in ignored else [finding], unobserved)


def duplicate(copies: int) -> Row:
    return {"check": DUPLICATE, "detail": {"duplicate_count": copies}}


def ended_badly(calls: Sequence[Call]) -> list[list[Call]]:
    """The calls of each model whose last one failed, in order. A judge's success does not make up for the policy."""
    by_model: defaultdict[str | None, list[Call]] = defaultdict(list)
    for call in calls:
        by_model[call.model].append(call)
    chains = [sorted(chain, key=lambda call: call.started or 0) for chain in by_model.values()]
    return [
        chain
        for chain in chains
        # Without times, the last in the list need not be the last that was made.
        if chain[-1].failed and (all(call.started is not None for call in chain) or all(call.failed for call in chain))
    ]


def _evidence(row: Row) -> Evidence:
    ours = recorded_evidence(row) if "steps" in row.get(META, ()) else None
    if ours or row.get("ng_trajectory") is None:
        return ours or Evidence()
    from gym_core.results.health.trajectory import trajectory_evidence  # Its models take a while to build.

    return trajectory_evidence(row["ng_trajectory"])


def _at(call: Call, **detail: object) -> Row:
    return {"locator": {"call_id": call.name or str(call.position)}, "detail": detail}


def _owned(evidence: Evidence) -> Sequence[Call]:
    return evidence.owned if evidence.calls_are_all else ()


def _missing_turns(evidence: Evidence, row: Row) -> Findings:
    if evidence.turns is None:
        return None
    is_active = any(turn.called_a_model or not turn.is_hollow for turn in evidence.turns)
    return [] if is_active else [{"detail": {"reason": "the model took no turn"}}]


def _ended_on_failure(evidence: Evidence, row: Row) -> Findings:
    if not (evidence.calls and evidence.calls_are_all):
        return None
    return [
        _at(
            chain[-1],
            model_ref=chain[-1].model,
            status=chain[-1].status,
            error_category=chain[-1].error,
            observed_calls=len(chain),
            successful_calls=sum(call.succeeded for call in chain),
        )
        for chain in (ended_badly(evidence.calls) if any(call.failed for call in evidence.calls) else ())
    ]


def _hollow_turns(evidence: Evidence, row: Row) -> Findings:
    if evidence.turns is None or not evidence.turns_are_read:
        return None
    detail = {"reason": "the turn has no text, reasoning or tool call"}
    return [{"locator": {"turn": turn.number}, "detail": detail} for turn in evidence.turns if turn.is_hollow]


def _zero_tokens(evidence: Evidence, row: Row) -> Findings:
    calls = _owned(evidence)
    empty = (call for call in calls if call.owes_counts and call.completion_tokens == 0)
    return [_at(call, completion_tokens=0) for call in empty] if calls else None


def _missing_counts(evidence: Evidence, row: Row) -> Findings:
    calls, names = _owned(evidence), ("prompt_tokens", "completion_tokens")
    lacking = ((call, [name for name in names if getattr(call, name) is None]) for call in calls if call.owes_counts)
    return [_at(call, missing=missing) for call, missing in lacking if missing] if calls else None


def _capture_mismatch(evidence: Evidence, row: Row) -> Findings:
    if evidence.mismatches is None or not evidence.calls_are_all:
        return None
    return [
        {"detail": detail} if name is None else {"locator": {"call_id": name}, "detail": detail}
        for name, detail in evidence.mismatches
    ]


def _failed_calls(evidence: Evidence, row: Row) -> Findings:
    if not (calls := _owned(evidence)):
        return None
    return [
        _at(call, status=call.status, error_category=call.error, terminal=evidence.owned_are_all and call is calls[-1])
        for call in calls
        if call.failed
    ]


def _count_mismatch(evidence: Evidence, row: Row) -> Findings:
    calls, reported = evidence.in_turns, transcript_tokens(row)
    counts = (*reported, *(call.prompt_tokens for call in calls), *(call.completion_tokens for call in calls))
    if not (calls and evidence.calls_are_all and evidence.in_turns_are_all) or None in counts:
        return None
    summed = sum(call.prompt_tokens or 0 for call in calls), sum(call.completion_tokens or 0 for call in calls)
    names = ("transcript_prompt", "transcript_completion", "capture_prompt", "capture_completion")
    return [] if summed == reported else [{"detail": dict(zip(names, (*reported, *summed), strict=True))}]


def _runaways(evidence: Evidence, row: Row) -> Findings:
    calls = _owned(evidence)
    cut_off = [call for call in calls if call.cut_off_by]
    if not calls or any(call.has_content is None for call in cut_off):
        return None
    return [_at(call, finish_reason=call.cut_off_by) for call in cut_off if not call.has_content]


_CHECKS: Mapping[str, Callable[[Evidence, Row], Findings]] = {
    "rollout_missing_agent_turns": _missing_turns,
    "rollout_ended_on_failed_model_call": _ended_on_failure,
    "agent_turn_hollow": _hollow_turns,
    "model_call_zero_completion_tokens": _zero_tokens,
    "model_call_missing_token_counts": _missing_counts,
    "trajectory_capture_mismatch": _capture_mismatch,
    "model_call_failed": _failed_calls,
    "rollout_token_count_mismatch": _count_mismatch,
    "model_call_runaway_generation": _runaways,
}
