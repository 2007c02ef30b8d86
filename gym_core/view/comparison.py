"""The tasks on which two runs differ, for reading side by side."""

from typing import Any

from gym_core.errors import UsageError
from gym_core.results.compare.pairing import PairedTask, Pairing, TaskRewards, pair
from gym_core.results.compare.report import INCONCLUSIVE, breakdown_notes, breakdown_result, decide, paired_result
from gym_core.store.stored import StoredRun
from gym_core.view.listing import Filter, entries, headings
from gym_core.view.runs import ViewedRun


def pair_runs(baseline: ViewedRun, candidate: ViewedRun) -> Pairing:
    pairing = pair(StoredRun(baseline.files.rollouts), StoredRun(candidate.files.rollouts))
    if not pairing.tasks:
        raise UsageError(f"{baseline.name} and {candidate.name} have no scored task in common.")
    return pairing


def flipped_tasks(pairing: Pairing, way: str | None = None) -> list[PairedTask]:
    """Return the tasks whose reward went this way, or else those that went down and then those that went up."""
    ways = [way] if way else ["down", "up"]
    return [task for one in ways for task in pairing.tasks if task.flip == one]


def summarize_pairing(pairing: Pairing) -> dict[str, Any]:
    """Return the means of `verify`'s reward over the tasks in common, and for a single environment their test."""
    breakdowns = [
        {"environment": name, "notes": list(breakdown_notes(one)), **breakdown_result(one)}
        for name, one in pairing.breakdowns.items()
    ]
    result, test = paired_result(pairing, higher_is_better=True), None  # The page names no side as the better one.
    if len({task.environment for task in pairing.tasks}) == 1:
        decide([result])
        is_inconclusive = result["verdict"] == INCONCLUSIVE
        test = {"interval": result["ci95"], "p_value": result["p_value"], "inconclusive": is_inconclusive}
    return {
        "test": test,
        "breakdowns": breakdowns,
        **{name: result[name] for name in ("tasks", "baseline_mean", "candidate_mean", "bounds")},
        "baseline_only": pairing.baseline_only,
        "candidate_only": pairing.candidate_only,
        "down": len(flipped_tasks(pairing, "down")),
        "up": len(flipped_tasks(pairing, "up")),
    }


def describe_tasks(baseline: ViewedRun, tasks: list[PairedTask]) -> list[dict[str, Any]]:
    described = []
    with baseline.index() as index:
        for task in tasks:
            first = next(entries(index, Filter(environment=task.environment, task=task.baseline.task_index)), None)
            described.append(
                {
                    "way": task.flip,
                    "environment": task.environment,
                    "higher_is_better": index.run.reward_scale(task.environment).higher_is_better,
                    "question": headings(index, [first])[0]["question"] if first else "",
                    "baseline": _side(task.baseline),
                    "candidate": _side(task.candidate),
                }
            )
    return described


def _side(task: TaskRewards) -> dict[str, Any]:
    return {"task": task.task_index, "mean": task.mean, "rollouts": task.rollouts}
