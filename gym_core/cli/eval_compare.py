"""`gym eval compare`."""

import shlex
from collections.abc import Iterator, Mapping
from textwrap import indent
from typing import Any

from gym_core.cli.parser import Call
from gym_core.cli.table import format_table
from gym_core.cli.terminal import show, show_json, tell
from gym_core.errors import UsageError
from gym_core.operations.compare import compare_runs, save_comparison
from gym_core.results.compare.text import flip_counts, flip_list, verdicts

_FLIPS_SHOWN = 5


def run(call: Call) -> int:
    given = call.keywords
    first = [given["baseline"]] if "baseline" in given else []
    paths = [*first, *_listed(given.get("runs", [])), *_listed(given.get("candidates", []))]
    if len(paths) < 2:
        raise UsageError("Give a baseline and at least one candidate: gym eval compare BASELINE CANDIDATE...")
    agents = [given.get("baseline_agent"), *_one_each(given, "candidate_agents", len(paths) - 1)]
    report = compare_runs(
        paths,
        [agent or given.get("agent") for agent in agents],
        [given.get("baseline_agg_metrics"), *_one_each(given, "candidates_agg_metrics", len(paths) - 1)],
        lower_is_better=bool(given.get("lower_is_better")),
        command=shlex.join(["gym", *call.words]),
    )
    files = save_comparison(report, given.get("output_dir"), given.get("report_format", "both"))
    for warning in report["warnings"]:
        tell(f"Warning: {warning}")
    if call.json:
        show_json(report)
    else:
        show("\n".join([*_describe(report), *(f"Wrote {file}" for file in files)]))
    if given.get("fail_on_regression") and report["regression"]:
        tell("A candidate is significantly worse than the baseline.")
        return 1
    if given.get("fail_on_regression") and report["inconclusive"]:
        tell("A comparison is inconclusive, because missing rollouts could change its verdict. Resume the runs.")
        return 1
    return 0


def _listed(value: str | list[str]) -> list[str]:
    """An override gives a list, and a flag words with commas between them."""
    return value if isinstance(value, list) else [one.strip() for one in value.split(",")]


def _one_each(given: Mapping[str, Any], key: str, candidates: int) -> list[str | None]:
    values: list[str | None] = [*_listed(given[key])] if given.get(key) else [None] * candidates
    if len(values) != candidates:
        raise UsageError(f"--{key.replace('_', '-')} has {len(values)} entries for {candidates} candidate(s).")
    return values


def _describe(report: Mapping[str, Any]) -> Iterator[str]:
    for comparison in report["comparisons"]:
        yield f"{comparison['environment']}: mean reward against {report['baseline']['label']}, task by task"
        header, *rows = verdicts(dict(report), comparison)
        yield indent(format_table(header, rows), "  ")
        yield from (f"  {note}" for note in comparison["notes"])
        for candidate, summary in zip(report["candidates"], comparison["flips"], strict=True):
            if summary["mode"] != "unavailable":
                yield f"\nFlips in {candidate['label']}: {flip_counts(summary)}"
                header, *rows = flip_list(summary, _FLIPS_SHOWN)
                yield from [indent(format_table(header, rows), "  ")] if rows else []
                if more := len(summary["flips"]) - len(rows):
                    yield f"  and {more:,} more, in the JSON report"
        yield ""
