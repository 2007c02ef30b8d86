"""The health checks of one rollout, and the evidence of its model calls that they read."""

import logging
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from gym_core import jsonio
from gym_core.config.settings import CHECKS, EXECUTION_ERROR, ROLLOUT_CHECKS, UNREADABLE
from gym_core.errors import describe
from gym_core.masking import kept_secrets, scrub
from gym_core.schema.items import PLAYER, Item, from_model
from gym_core.schema.rollout import POLICY, UNANSWERED, with_token_lists
from gym_core.store.rows import DAMAGE, META, Row, StoredRow, from_row

if TYPE_CHECKING:
    from gym_core.hookspecs import HealthCheck

log = logging.getLogger(__name__)

_LONGEST_REASON = 1000
_OTHER_TEXTS = (
    *("content", "output_text", "answer", "refusal"),
    *("summary", "reasoning", "reasoning_content", "encrypted_content"),
)
Findings = list[Row] | None
"""What one check found, or None if the row does not show enough to tell."""


@dataclass(slots=True, kw_only=True, eq=False)
class Call:
    """One model call, as the checks see it."""

    position: int
    name: str | None = None
    identity: str | None = None
    """An id that two calls share only if they are the same call, stored twice."""
    model: str | None
    started: float | None
    status: int | None
    error: str | None
    failed: bool
    prompt_tokens: int | None
    completion_tokens: int | None
    owes_counts: bool = True
    """Whether the call should have token counts."""
    cut_off_by: str | None = None
    """The reason that the model gave, if it ran out of tokens."""
    has_content: bool | None = None
    """Whether the answer has text or a tool call. None if the answer was not kept."""

    @property
    def succeeded(self) -> bool:
        return not self.failed and (self.status is None or self.status >= 200)


class TurnEvidence(NamedTuple):
    number: int
    is_hollow: bool
    called_a_model: bool


@dataclass(slots=True, kw_only=True)
class Evidence:
    """What a row shows of its turns and model calls. None stands for what it cannot show."""

    turns: Sequence[TurnEvidence] | None = None
    turns_are_read: bool = True
    """Whether it is known what each turn holds."""
    calls: Sequence[Call] = ()
    """The calls of every model. The flag after each list of calls says whether the list is complete."""
    calls_are_all: bool = False
    owned: Sequence[Call] = ()
    """The calls that the agent made."""
    owned_are_all: bool = False
    in_turns: Sequence[Call] = ()
    """The calls that the transcript came from."""
    in_turns_are_all: bool = False
    mismatches: Sequence[tuple[str | None, Row]] | None = None
    """Where the transcript disagrees with the recorded calls. Each is a call's name and a finding's details."""


@dataclass(slots=True)
class RowReport:
    """The findings on one row, and the checks for which the row showed too little."""

    evidence: Evidence
    findings: list[Row] = field(default_factory=list)
    unobserved: list[str] = field(default_factory=list)


def examine(row: StoredRow, ignored: Collection[str]) -> RowReport:
    """Run on a row every check that needs no other row."""
    report = RowReport(Evidence())
    try:
        report.evidence = _evidence(row)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        detail = {"reason": "its record of model calls cannot be read", "error": type(error).__name__}
        if UNREADABLE not in ignored:
            report.findings.append({"check": UNREADABLE, "detail": detail})
    for name, check in _CHECKS.items():
        if name in ignored:
            continue
        try:
            found = check(report.evidence, row)
        except Exception as error:
            found = None
            detail = {"reason": "a check has crashed", "failed_check": name, "error": type(error).__name__}
            if EXECUTION_ERROR not in ignored:
                report.findings.append({"check": EXECUTION_ERROR, "detail": detail})
        if found is None:
            report.unobserved.append(name)
        elif found:
            report.findings += ({"check": name, **finding} for finding in found)
    return report


class AddedChecks:
    """The checks that plugins give. One that raises is reported, and has observed no rollout from then on."""

    def __init__(self, checks: "Mapping[str, HealthCheck]", ignored: Collection[str]) -> None:
        for name in checks.keys() & CHECKS:
            log.warning("A plugin's health check '%s' is left out, because gym-core has one with that name.", name)
        self.names = [name for name in checks if name not in CHECKS]
        self._checks = {name: checks[name] for name in self.names if name not in ignored}
        self._crashed: set[str] = set()

    def examine(self, row: StoredRow) -> RowReport:
        report = RowReport(Evidence())
        try:
            copy = jsonio.loads(jsonio.dumps(row))  # The row is yet to be counted.
            rollout = with_token_lists(from_row(copy))
        except DAMAGE:
            return RowReport(Evidence(), unobserved=list(self._checks))
        for name, check in self._checks.items():
            try:
                found = None if name in self._crashed else check(rollout)
                if not isinstance(found, str | None):
                    raise TypeError(f"it should return a text or None, not {found!r:.40}")
            except (Exception, SystemExit) as error:
                self._crashed.add(name)
                log.warning("The health check '%s' is left out from %s on: %s", name, row.label, describe(error))
            if name in self._crashed:
                report.unobserved.append(name)
            elif found:
                report.findings.append(
                    {"check": name, "detail": {"reason": scrub(found, kept_secrets())[:_LONGEST_REASON]}}
                )
        return report


def unreadable(locator: Row, error: str, ignored: Collection[str]) -> RowReport:
    """Return the report on a line that is no row."""
    finding = {"check": UNREADABLE, "locator": locator, "detail": {"reason": "the line is no row", "error": error}}
    unobserved = [name for name in ROLLOUT_CHECKS if name != UNREADABLE and name not in ignored]
    return RowReport(Evidence(), [] if UNREADABLE in ignored else [finding], unobserved)


def plain_tokens(meta: Row, response: Row) -> tuple[int, int, int, int] | None:
    """Return the token counts of a row on which every check is sure to pass, and None for any other row.

    Nearly every row of a run is such a row, and this tells so without building its evidence. The counts are the
    policy's input and output tokens, and then those of all calls.
    """
    said = list(filter(from_model, response["output"]))
    end = steps = prompt = completion = other_prompt = other_completion = 0
    for call in meta["calls"]:
        given, made = call.get("input_tokens"), call.get("output_tokens")
        if call["ended"] != "completed" or not made or given is None:
            return None
        if items := call.get("items"):
            end += items
            if end > len(said) or not _is_answer(said[end - 1]):
                return None
            steps += 1
            prompt += given
            completion += made
        elif items is None:
            other_prompt += given
            other_completion += made
        else:
            return None
    usage = response.get("usage")
    if not (usage and steps and steps == meta["steps"] and end == len(said)):
        return None
    if usage.get("input_tokens") != prompt or usage.get("output_tokens") != completion:
        return None
    return prompt, completion, prompt + other_prompt, completion + other_completion


def _evidence(row: StoredRow) -> Evidence:
    ours = _recorded_evidence(row) if "steps" in row.get(META, ()) else None
    if ours or row.get("ng_trajectory") is None:
        return ours or Evidence()
    from gym_core.nemo.trajectory import trajectory_evidence  # Only NeMo Gym's rows need it, and it is slow to import.

    return trajectory_evidence(row["ng_trajectory"])


def _recorded_evidence(row: StoredRow) -> Evidence | None:
    """Return the evidence in one of our rows, or None if the row does not record the policy's calls."""
    stored, steps = row[META].get("calls", ()), row[META]["steps"]
    said = [item for item in row["response"]["output"] if from_model(item)]
    if players := row[META].get("players"):  # The others may be scripts, which count no tokens.
        others = {name for name, role in players.items() if role != POLICY}
        stored = [one for one in stored if one.get("player") not in others]
        said = [item for item in said if item.get(PLAYER) not in others]
        if not steps:  # The policy played no one, or the episode ended before its turn.
            return None
    made = [one["items"] for one in stored if "items" in one]
    if not made:
        return None if said or steps else Evidence(turns=())
    is_split = sum(made) == len(said)  # Or the agent has returned something else than all that the model said.
    is_replayed = row["response"].get("model") == "replay"  # No model was called, so none has counted tokens.
    turns: list[TurnEvidence] = []
    calls, owned, start = [], [], 0
    for position, one in enumerate(stored):
        if one["ended"] == "cancelled":  # Its caller had lost interest.
            continue
        call = _call(position, one)
        calls.append(call)
        if "items" not in one:  # Only the policy's calls have it.
            continue
        owned.append(call)
        if is_replayed:
            call.owes_counts = False
        if not call.failed:
            output, start = said[start : start + one["items"]], start + one["items"]
            call.has_content = any(map(_is_answer, output)) if is_split else None
            turns.append(TurnEvidence(len(turns) + 1, is_split and not (call.has_content or has_text(output)), True))
    miscount = {"kind": "missing_captured_call", "steps": steps, "calls": len(made)}
    return Evidence(
        turns=turns,
        turns_are_read=is_split,
        calls=calls,
        calls_are_all=True,
        owned=owned,
        owned_are_all=True,
        in_turns=[call for call in owned if not call.failed],
        in_turns_are_all=True,
        mismatches=[] if steps == len(made) else [(None, miscount)],
    )


def _call(position: int, stored: Row) -> Call:
    ended = stored["ended"]
    failed = ended in UNANSWERED
    return Call(
        position=position,
        name=str(position),
        model=stored["role"],
        started=position,
        status=stored.get("http_status"),
        error=ended if failed else None,
        failed=failed,
        prompt_tokens=stored.get("input_tokens"),
        completion_tokens=stored.get("output_tokens"),
        owes_counts=not failed,
        cut_off_by=ended if ended == "max_output_tokens" else None,
    )


def _is_answer(item: Item) -> bool:
    """Return True for text that is meant for the user, and for a call of any kind."""
    kind = item.get("type", "message")
    if kind != "message":
        return bool(kind != "reasoning")
    content = item.get("content")
    first = content[0] if type(content) is list and content else None
    if type(first) is dict and type(text := first.get("text")) is str and text and not text.isspace():
        return True  # The usual case, which is on the path of every row, needs no search.
    return has_text(content)


def has_text(value: Any) -> bool:
    if isinstance(value, str):
        return bool(value) and not value.isspace()
    if isinstance(value, list):
        return any(map(has_text, value))
    if isinstance(value, dict):
        return has_text(value.get("text")) or any(has_text(value[name]) for name in _OTHER_TEXTS if name in value)
    return False


def transcript_tokens(row: StoredRow) -> tuple[int | None, int | None]:
    """Return the input and output tokens that the row's response reports."""
    response = row.get("response")
    usage = response.get("usage") if isinstance(response, dict) else None
    if not isinstance(usage, dict):
        return None, None
    prompt = usage.get("input_tokens", usage.get("prompt_tokens"))
    completion = usage.get("output_tokens", usage.get("completion_tokens"))
    return _count(prompt), _count(completion)


def _count(value: Any) -> int | None:
    return value if type(value) is int and value >= 0 else None


def ended_badly(calls: Sequence[Call]) -> list[list[Call]]:
    """Return the calls, in order, of each model whose last call failed.

    Each model counts alone, so that a judge's success does not hide the policy's failure.
    """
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


def _finding_at(call: Call, **detail: object) -> Row:
    return {"locator": {"call_id": call.name or str(call.position)}, "detail": detail}


def _owned(evidence: Evidence) -> Sequence[Call]:
    return evidence.owned if evidence.calls_are_all else ()


def _missing_turns(evidence: Evidence, row: StoredRow) -> Findings:
    if evidence.turns is None:
        return None
    is_active = any(turn.called_a_model or not turn.is_hollow for turn in evidence.turns)
    return [] if is_active else [{"detail": {"reason": "the model took no turn"}}]


def _ended_on_failure(evidence: Evidence, row: StoredRow) -> Findings:
    if not (evidence.calls and evidence.calls_are_all):
        return None
    if not any(call.failed for call in evidence.calls):
        return []
    return [
        _finding_at(
            chain[-1],
            model_ref=chain[-1].model,
            status=chain[-1].status,
            error_category=chain[-1].error,
            observed_calls=len(chain),
            successful_calls=sum(call.succeeded for call in chain),
        )
        for chain in ended_badly(evidence.calls)
    ]


def _hollow_turns(evidence: Evidence, row: StoredRow) -> Findings:
    if evidence.turns is None or not evidence.turns_are_read:
        return None
    detail = {"reason": "the turn has no text, reasoning or tool call"}
    return [{"locator": {"turn": turn.number}, "detail": detail} for turn in evidence.turns if turn.is_hollow]


def _zero_tokens(evidence: Evidence, row: StoredRow) -> Findings:
    calls = _owned(evidence)
    empty = (call for call in calls if call.owes_counts and call.completion_tokens == 0)
    return [_finding_at(call, completion_tokens=0) for call in empty] if calls else None


def _missing_counts(evidence: Evidence, row: StoredRow) -> Findings:
    calls, names = _owned(evidence), ("prompt_tokens", "completion_tokens")
    lacking = ((call, [name for name in names if getattr(call, name) is None]) for call in calls if call.owes_counts)
    return [_finding_at(call, missing=missing) for call, missing in lacking if missing] if calls else None


def _capture_mismatch(evidence: Evidence, row: StoredRow) -> Findings:
    if evidence.mismatches is None or not evidence.calls_are_all:
        return None
    return [
        {"detail": detail} if name is None else {"locator": {"call_id": name}, "detail": detail}
        for name, detail in evidence.mismatches
    ]


def _failed_calls(evidence: Evidence, row: StoredRow) -> Findings:
    if not (calls := _owned(evidence)):
        return None
    return [
        _finding_at(
            call, status=call.status, error_category=call.error, terminal=evidence.owned_are_all and call is calls[-1]
        )
        for call in calls
        if call.failed
    ]


def _count_mismatch(evidence: Evidence, row: StoredRow) -> Findings:
    calls, reported = evidence.in_turns, transcript_tokens(row)
    counts = (*reported, *(call.prompt_tokens for call in calls), *(call.completion_tokens for call in calls))
    if not (calls and evidence.calls_are_all and evidence.in_turns_are_all) or None in counts:
        return None
    summed = sum(call.prompt_tokens or 0 for call in calls), sum(call.completion_tokens or 0 for call in calls)
    names = ("transcript_prompt", "transcript_completion", "capture_prompt", "capture_completion")
    return [] if summed == reported else [{"detail": dict(zip(names, (*reported, *summed), strict=True))}]


def _runaways(evidence: Evidence, row: StoredRow) -> Findings:
    calls = _owned(evidence)
    cut_off = [call for call in calls if call.cut_off_by]
    if not calls or any(call.has_content is None for call in cut_off):
        return None
    return [_finding_at(call, finish_reason=call.cut_off_by) for call in cut_off if not call.has_content]


_CHECKS: Mapping[str, Callable[[Evidence, StoredRow], Findings]] = {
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
