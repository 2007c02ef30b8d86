"""`gym eval profile`."""

import math
from collections.abc import Iterator, Mapping
from textwrap import indent
from typing import Any

from gym_core.cli.parser import Call
from gym_core.cli.table import format_table
from gym_core.cli.terminal import show, show_json
from gym_core.errors import UsageError
from gym_core.operations.profile import profile_run
from gym_core.results.compare.text import number, probability, span
from gym_core.results.profile import Band
from gym_core.results.summary import RewardRange
from gym_core.store.stored import StoredRun

_BAR = 40


def run(call: Call) -> int:
    given = call.keywords
    report = profile_run(
        StoredRun(call.stored_run(), given.get("inputs")),
        partial=bool(given.get("allow_partial_rollouts")),
        folder=given.get("output_dir"),
        training=given.get("output"),
        band=_band(given),
    )
    if call.json:
        show_json(report)
    else:
        show("\n".join(_describe(report)))
    return 0


def _band(given: Mapping[str, Any]) -> Band:
    low, high = given.get("min_pass_rate"), given.get("max_pass_rate")
    bounds = [bound for bound in (low, high) if bound is not None]
    if not all(map(math.isfinite, bounds)) or bounds != sorted(bounds):
        raise UsageError("--min-pass-rate and --max-pass-rate should be numbers, the first no higher than the second.")
    if bounds and not given.get("output"):
        raise UsageError("A band of pass rates chooses the tasks of a training file. Name that with --output.")
    return Band(low, high)


def _describe(report: Mapping[str, Any]) -> Iterator[str]:
    for name, part in report["environments"].items():
        masked = f", and {part['masked']:,} masked" if part["masked"] else ""
        direction = "" if part["higher_is_better"] else "; lower is better"
        yield f"{name}: {part['tasks']:,} tasks, {part['rollouts']:,} rollouts{masked}{direction}"
        if part["tasks"]:
            yield indent("\n".join([*_spread(part), "", *_signal(part)]), "  ")
        yield ""
    if report["failed"] or report["missing"]:
        yield f"Left out: {report['failed']:,} rollout(s) that failed, and {report['missing']:,} that were not run."
    if report["skipped"]:
        yield f"--probe-repeats skipped {report['skipped']:,} rollout(s), so a rare signal may have been missed."
    yield from (f"Wrote {file}" for file in report["files"])
    if training := report["training_file"]:
        yield f"Wrote {training['tasks']:,} task(s) to {training['path']}"


def _spread(part: Mapping[str, Any]) -> Iterator[str]:
    yield "Reward per task: " + ", ".join(f"{name} {number(value)}" for name, value in part["task_reward"].items())
    if part["mean_bounds"]:
        low, high = part["reward_range"]
        rewards = RewardRange(low, high, part["reward_range_source"])
        yield f"With the missing rollouts, the mean is {span(part['mean_bounds'])}, for rewards of {rewards}"
    most = max(one["tasks"] for one in part["histogram"])
    rows = [
        (
            " to ".join(dict.fromkeys((number(one["from"]), number(one["to"])))),
            f"{one['tasks']:,}",
            "#" * math.ceil(_BAR * one["tasks"] / most),
        )
        for one in part["histogram"]
    ]
    yield indent(format_table(("reward", "tasks", ""), rows), "  ")


def _signal(part: Mapping[str, Any]) -> Iterator[str]:
    signal = part["signal"]
    if not signal["repeated_tasks"]:
        yield "No task has two rollouts, so its learning signal is unknown. Run with --num-repeats."
        return
    yield (
        f"No learning signal: {signal['no_signal_tasks']:,} of {signal['repeated_tasks']:,} repeated tasks "
        f"({signal['no_signal_share']:.0%}); {signal['always_lowest']:,} always get the lowest reward "
        f"and {signal['always_highest']:,} the highest"
    )
    rows, constant = [], []
    for trait, found in part["within_task"].items():
        if found:
            means = number(found["in_better_rollouts"]), number(found["in_worse_rollouts"])
            rows.append(
                (trait.replace("_", " "), *means, f"{found['correlation']:+.2f}", probability(found["p_value"]))
            )
        else:
            constant.append(trait.replace("_", " "))
    if rows:
        yield ""
        yield format_table(("Within a task", "better reward", "worse reward", "correlation", "p"), rows)
    if constant and signal["no_signal_tasks"] < signal["repeated_tasks"]:
        yield f"Unknown, or the same whatever the reward: {', '.join(constant)}"
