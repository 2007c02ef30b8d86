"""A baseline against its candidates, as the report that NeMo Gym's readers know, with `paired` added."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from gym_core.errors import GymError
from gym_core.results.aggregate import Values
from gym_core.results.identity import question_of
from gym_core.results.metric_rows import metric_rows, read_aggregate
from gym_core.results.pairing import Outcomes, Pairing, counterparts, is_binary, measured, pair_within
from gym_core.results.probing import Skips, probe_repeats_of
from gym_core.results.significance import LEVEL, holm, paired_difference
from gym_core.store.record import differences
from gym_core.store.rows import environment_of
from gym_core.store.stored import StoredRun

FLIPS_SHOWN = 10
"""Each way, in a terminal and in Markdown. Only these have their rewards and their question in the JSON."""
_MOST_CHANGES = 4


class Side:
    """One run of a comparison."""

    def __init__(self, run: StoredRun, label: str, agent: str | None = None, metrics: Path | None = None) -> None:
        """`agent` picks one environment. `metrics` is its aggregate file, if that does not lie beside it."""
        self.run, self.label = run, label
        self.outcomes = Outcomes(run)
        if not any(measured(tasks.values()) for tasks in self.outcomes.tasks.values()):
            raise GymError(f"{run.path} has no reward to compare: its rollouts all failed, or are masked.")
        self.chosen = self.outcomes.environment(agent) if agent else None
        self.metrics_file = metrics or (run._files.metrics if run._files.metrics.is_file() else None)
        self.metrics = read_aggregate(self.metrics_file) if self.metrics_file else {}
        self.failed = Counter(map(environment_of, run.failure_rows()))

    def describe(self, role: str, index: int) -> Values:
        return {
            "role": role,
            "index": index,
            "label": self.label,
            "rollouts_jsonl_fpath": str(self.run.path),
            "aggregate_metrics_fpath": self.metrics_file and str(self.metrics_file),
            "agent_names": sorted(self.outcomes.agents.values()),
        }

    def tasks(self, environment: str) -> int:
        return measured(self.outcomes.tasks[environment].values())

    def missing(self) -> int:
        """The rollouts that were requested, and never tried."""
        skips, tasks = Skips(self.run), self.outcomes.tasks.values()
        scored = sum(one.rollouts + one.masked for outcomes in tasks for one in outcomes.values())
        return max(0, sum(not skips.holds(row) for row in self.run.inputs()) - scored - self.failed.total())

    def repeats(self, environment: str) -> int:
        return max(one.rollouts + one.masked for one in self.outcomes.tasks[environment].values())


@dataclass(frozen=True)
class _Match:
    """A candidate's part in one environment of the baseline."""

    side: Side
    environment: str
    pairing: Pairing

    @property
    def binary(self) -> bool:
        return is_binary(outcome for task in self.pairing.tasks for outcome in (task.baseline, task.candidate))


def compare(baseline: Side, candidates: Sequence[Side], lower_is_better: bool = False) -> Values:
    """Raises `GymError` for a candidate that has no task in common with the baseline."""
    found = [_matches(baseline, candidate) for candidate in candidates]
    tests = sum(map(len, found))
    comparisons = [
        _comparison(baseline, name, [one.get(name) for one in found], tests, lower_is_better)
        for name in sorted({name for one in found for name in one})
    ]
    results = [one for comparison in comparisons for one in comparison["paired"] if one]
    for result, p_value in zip(results, holm([one["p_value"] for one in results]), strict=True):
        verdict = "better" if (result["difference"] > 0) == result["higher_is_better"] else "worse"
        result |= {"p_corrected": p_value, "verdict": verdict if p_value < LEVEL else "no significant difference"}
    used = [{name for one in found for name in one}, *({match.environment for match in one.values()} for one in found)]
    skipped = {
        side.label: sorted(agent for name, agent in side.outcomes.agents.items() if name not in names)
        for side, names in zip((baseline, *candidates), used, strict=True)
    }
    return {
        "baseline": baseline.describe("baseline", 0),
        "candidates": [side.describe("candidate", index) for index, side in enumerate(candidates)],
        "comparisons": comparisons,
        "tests": tests,
        "regression": any(result["verdict"] == "worse" for result in results),
        "skipped_agents": {label: agents for label, agents in skipped.items() if agents},
        "warnings": [warning for side in (baseline, *candidates) for warning in _warnings(side, skipped[side.label])],
    }


def _matches(baseline: Side, candidate: Side) -> dict[str, _Match]:
    names = counterparts(baseline.outcomes, candidate.outcomes)
    if baseline.chosen or candidate.chosen:
        ours = [baseline.chosen] if baseline.chosen else list(baseline.outcomes.tasks)
        theirs = [candidate.chosen] if candidate.chosen else list(candidate.outcomes.tasks)
        kept = {one: other for one, other in names.items() if one in ours and other in theirs}
        names = {ours[0]: theirs[0]} if len(ours) == len(theirs) == 1 else kept
    pairings = {name: pair_within(baseline.outcomes, candidate.outcomes, name, other) for name, other in names.items()}
    if not any(pairing.tasks for pairing in pairings.values()):
        fix = "Run both on the same tasks" if names else "Name an agent of each: --baseline-agent, --candidate-agents"
        raise GymError(f"{baseline.run.path} and {candidate.run.path} have no scored task in common. {fix}.")
    return {name: _Match(candidate, names[name], pairing) for name, pairing in pairings.items() if pairing.tasks}


def _comparison(baseline: Side, name: str, matches: Sequence[_Match | None], tests: int, lower: bool) -> Values:
    recorded = baseline.run._record.environments.get(name, {}) if baseline.run._record else {}
    higher = not lower and recorded.get("higher_is_better", True)
    flips = [_flips(index, match) for index, match in enumerate(matches)]
    _add_questions(baseline.run, name, [flip for one in flips for flip in one["flips"] if flip["baseline_rewards"]])
    metrics = [match.side.metrics.get(match.environment) if match else None for match in matches]
    return {
        "environment": name,
        "baseline_agent": baseline.outcomes.agents[name],
        "candidate_agents": [match and match.side.outcomes.agents[match.environment] for match in matches],
        "baseline_task_count": baseline.tasks(name),
        "candidate_task_counts": [match.side.tasks(match.environment) if match else 0 for match in matches],
        "baseline_repeat_count": baseline.repeats(name),
        "candidate_repeat_counts": [match and match.side.repeats(match.environment) for match in matches],
        "paired": [match and _paired(match, tests, higher) for match in matches],
        "metrics": list(metric_rows(baseline.metrics.get(name), metrics)),
        "flips": flips,
        "notes": [note for match in matches if match for note in _notes(baseline, name, match)],
    }


def _paired(match: _Match, tests: int, higher_is_better: bool) -> Values:
    tasks = match.pairing.tasks
    result = paired_difference([task.difference if task.changed else 0.0 for task in tasks], match.binary, tests)
    return {
        "tasks": len(tasks),
        "baseline_mean": math.fsum(task.baseline.mean for task in tasks) / len(tasks),
        "candidate_mean": math.fsum(task.candidate.mean for task in tasks) / len(tasks),
        "difference": result.mean,
        "ci95": result.interval and list(result.interval),
        "p_value": result.p_value,
        "method": result.method,
        "detectable_difference": result.detectable,
        "higher_is_better": higher_is_better,
    }


def _flips(index: int, match: _Match | None) -> Values:
    if match is None:
        reason = "it has none of these tasks"
        return {"candidate_index": index, "mode": "unavailable", "reason": reason, "field": "reward", "flips": []}
    pairing, binary = match.pairing, match.binary
    flipped = [task for task in pairing.tasks if task.flip]
    flipped.sort(key=lambda task: (binary and task.flip == "up", -abs(task.difference)))
    ways: Counter[str | None] = Counter()
    flips = []
    for task in flipped:
        ways[task.flip] += 1
        shown = ways[task.flip] <= FLIPS_SHOWN
        flips.append(
            {
                "task_id": task.task_id,
                "task_index": task.baseline.task_index,
                "candidate_task_index": task.candidate.task_index,
                "baseline_score": task.baseline.mean,
                "candidate_score": task.candidate.mean,
                "delta": task.difference,
                "direction": ("fail_to_pass" if task.flip == "up" else "pass_to_fail") if binary else "changed",
                "baseline_rewards": task.baseline.rewards if shown else None,
                "candidate_rewards": task.candidate.rewards if shown else None,
                "question": None,
            }
        )
    tied = sum(0.5 in (task.baseline.mean, task.candidate.mean) for task in pairing.tasks) if binary else 0
    counts = {"pass_to_fail_count": ways["down"], "fail_to_pass_count": ways["up"], "tied_count": tied}
    counts["net"] = ways["up"] - ways["down"]
    return {
        "candidate_index": index,
        "mode": "binary" if binary else "continuous",
        "reason": None,
        "field": "reward",
        "common_task_count": len(pairing.tasks),
        "baseline_only_task_count": pairing.baseline_only,
        "candidate_only_task_count": pairing.candidate_only,
        **(counts if binary else dict.fromkeys(counts)),
        "unchanged_count": len(pairing.tasks) - len(flips) - tied,
        "flips": flips,
    }


def _add_questions(run: StoredRun, environment: str, flips: Sequence[Values]) -> None:
    wanted, questions = {flip["task_index"] for flip in flips}, {}
    for row in run.rows() if wanted else ():
        if row["_ng_task_index"] in wanted and environment_of(row) == environment:
            questions[row["_ng_task_index"]] = question_of(row)
            if len(questions) == len(wanted):
                break
    for flip in flips:
        flip["question"] = questions.get(flip["task_index"])


def _notes(baseline: Side, name: str, match: _Match) -> Iterator[str]:
    label, pairing = match.side.label, match.pairing
    if pairing.baseline_only or pairing.candidate_only:
        yield (
            f"Left out: {pairing.baseline_only:,} task(s) with a reward only in {baseline.label}, "
            f"and {pairing.candidate_only:,} only in {label}."
        )
    if match.environment != name:
        yield f"{label} ran these tasks in '{match.environment}', whose grader may be another."
    if (old := baseline.run._record) and (new := match.side.run._record):
        changes = list(differences(_setup(old.fingerprint, name), _setup(new.fingerprint, match.environment)))
        more = f"; and {len(changes) - _MOST_CHANGES} more" if len(changes) > _MOST_CHANGES else ""
        if changes:
            yield f"In {label}, {'; '.join(changes[:_MOST_CHANGES])}{more}."


def _setup(fingerprint: Mapping[str, Values], environment: str) -> Values:
    shared = {part: value for part, value in fingerprint.items() if part not in ("tasks", "environments")}
    return shared | {"environment": fingerprint.get("environments", {}).get(environment)}


def _warnings(side: Side, skipped: Sequence[str]) -> Iterator[str]:
    if failed := side.failed.total():
        yield f"{failed:,} rollout(s) of {side.label} failed and are left out, which may bias its mean."
    if side.run._record and side.run._record.status != "finished":
        yield f"{side.label} has not finished: it is {side.run._record.status}."
    elif missing := side.missing():
        yield f"{missing:,} rollout(s) of {side.label} were never run, which may bias its mean."
    if size := probe_repeats_of(side.run):
        yield f"{side.label} ran with --probe-repeats {size}, which biases the means of its tasks."
    if not (side.outcomes.exact or side.outcomes.has_inputs):
        yield f"{side.label} has no materialized inputs, so its tasks are known by their messages alone."
    if skipped and not side.chosen:
        yield f"Not compared, since {side.label} alone has them: {', '.join(skipped)}."
