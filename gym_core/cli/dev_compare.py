"""`gym dev compare`."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from textwrap import indent
from typing import Any

from gym_core.cli.parser import Call, parse
from gym_core.cli.terminal import show, show_json
from gym_core.errors import GymError, UsageError
from gym_core.operations.outputs import apart_from, write_whole
from gym_core.results.compare.parity import parity
from gym_core.results.damage import blaming
from gym_core.results.verifier_output import VerifierOutput
from gym_core.store.stored import StoredRun

_MOST_LISTED = 50


def run(call: Call) -> int:
    # Before the command --json is the usual switch, and after it takes a path.
    start = call.words.index("compare")
    given = parse(["dev", *call.words[start:]]).keywords
    summary_file = given.get("summary_file")
    if len(paths := given.get("runs", ())) != 2:
        raise UsageError("Give two runs: gym dev compare OLD NEW [--json PATH]")
    try:
        runs = [StoredRun(path) for path in paths]
    except UsageError as error:  # Here a file that cannot be read has the status 1, whatever the cause.
        raise GymError(str(error)) from None
    with blaming(runs):
        report = parity(runs[0], runs[1], given.get("key"), _verifier_output(given))
    if summary_file:
        write_whole(apart_from(runs, summary_file), [json.dumps(report, indent=2).encode(), b"\n"])
    if "--json" in call.words[:start] or summary_file == "":
        show_json(report)
    else:
        show("\n".join(_describe(report)))
    return 0


def _verifier_output(given: Mapping[str, Any]) -> VerifierOutput:
    tail, root = given.get("tail", 20), Path(given["logs_root"]).expanduser() if "logs_root" in given else None
    if tail < 0:
        raise UsageError("--tail should be a number of lines, 0 or more.")
    if root and not root.is_dir():
        raise UsageError(f"--logs-root {root} is not a folder.")
    return VerifierOutput(tail, root)


def _describe(report: Mapping[str, Any]) -> Iterator[str]:
    for status in ("flipped", "masked", "missing"):
        tasks = [task for task in report["tasks"] if task["status"] == status]
        for task in tasks[:_MOST_LISTED]:
            yield f"{status:<8} {' '.join(task['task_id'].split())}  {_reward(task['old'])} -> {_reward(task['new'])}"
            if task["verifier_output"]:
                yield indent(task["verifier_output"], f"    {task['loser']} | ", lambda line: True)
        if len(tasks) > _MOST_LISTED:
            yield f"and {len(tasks) - _MOST_LISTED:,} more {status}: --json lists them all"
    counts = ", ".join(f"{count:,} {status}" for status, count in report["counts"].items())
    yield f"{len(report['tasks']):,} tasks, joined by {report['key'] or 'their content'}: {counts}"


def _reward(side: Mapping[str, Any] | None) -> str:
    return "none" if side is None else "masked" if side["reward"] is None else f"{side['reward']:g}"
