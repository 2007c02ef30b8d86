"""`gym eval aggregate`."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from gym_core.cli.parser import Call
from gym_core.cli.summary import describe_summary
from gym_core.cli.table import format_table
from gym_core.cli.terminal import show, show_json, stdout_to_stderr
from gym_core.config.keys import REFUSED
from gym_core.config.settings import HealthSettings
from gym_core.errors import UsageError
from gym_core.operations.aggregate import Aggregation, Order
from gym_core.results.summary import Summary
from gym_core.roots import as_list, find_file, search_roots

_MOST_SHARDS, _MOST_EXAMPLES = 20, 3


def run(call: Call) -> int:
    roots = search_roots(as_list(call.keywords.get("search_dir")))
    given = _from_configs(call, roots) | call.keywords
    for key in filter(given.get, REFUSED):
        raise UsageError(f"{key} is not supported: a failure is never scored as 0 here. Resume the shard to retry it.")
    globs = [one.strip() for text in as_list(given.get("input_glob")) for one in text.split(",") if one.strip()]
    order = Order(
        patterns=[*as_list(given.get("shards")), *globs],
        output=given.get("output"),
        merge=bool(given.get("merge_shards", True)),
        as_repeats=bool(given.get("as_repeats")),
        per_task=given.get("per_task_metrics"),
        roots=roots,
        health=HealthSettings.among(given),
    )
    with stdout_to_stderr():
        aggregation = Aggregation(order)
        summary, report = aggregation.execute()
    if call.json:
        show_json(summary.to_dict() | report)
    else:
        show("\n".join([*_describe(report, summary), "", describe_summary(summary, "Joined")]))
    return 1 if summary.status != "finished" or (summary.failed and not aggregation.tolerates_failures) else 0


def _from_configs(call: Call, roots: list[Path]) -> dict[str, Any]:
    """This command's own keys. NeMo Gym also wants the servers from these files, and we need none."""
    keys = {flag.key: flag.key for flag in call.command.flags} | dict(call.command.keys)
    values: dict[str, Any] = {}
    for name in as_list(call.keywords.get("config")):
        from gym_core.config.compose import read_config

        layer = read_config(find_file(name, roots, "config"))
        values |= {keys[key]: value for key, value in layer.items() if key in keys}
    return values


def _describe(report: Mapping[str, Any], summary: Summary) -> Iterator[str]:
    counts, shards = ("scored", "duplicates", "failed", "missing"), report["shards"]
    shown = shards if len(shards) <= _MOST_SHARDS else [one for one in shards if any(map(one.get, counts[1:]))]
    if shown:
        yield format_table((*counts, "shard"), [[*(f"{one[name]:,}" for name in counts), one["path"]] for one in shown])
    if len(shown) < len(shards):
        yield f"{len(shards) - len(shown):,} shards are complete."
    if report["duplicates"]:
        yield f"Duplicates: {report['duplicates']:,} left out, for the first of each stands. --as-repeats keeps them."
        yield from _examples(report["first_duplicates"])
    if gaps := report["failed"] + report["missing"]:
        yield f"Gaps: {gaps:,} rollout(s) have no reward and are in no mean. Resume those shards, and aggregate again."
        yield from _examples(report["first_gaps"])
    if absent := report["absent_shards"]:
        named = ", ".join(absent[:_MOST_SHARDS]) + ", ..." * (len(absent) > _MOST_SHARDS)
        yield f"Gaps: the tasks of {len(absent):,} shard(s) are in no mean. Run --shard {named}, and aggregate again."
    elif unlisted := summary.requested - summary.scored - gaps:
        yield f"Gaps: {unlisted:,} rollout(s) that the run record requests are in none of these files, and in no mean."
    elif not (report["duplicates"] or gaps):
        yield "No duplicates and no gaps."


def _examples(examples: list[dict[str, Any]]) -> Iterator[str]:
    for one in examples[:_MOST_EXAMPLES]:
        yield f"  rollout {one['rollout_index']} of task {one['task_id']} in {one['shard']}"
