"""`gym env audit`."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from gym_core.authoring.audit import Attempt, Report, audit
from gym_core.authoring.harness import Bench
from gym_core.cli.parser import Call
from gym_core.cli.subject import one_subject
from gym_core.cli.terminal import show, show_json, stdout_to_stderr
from gym_core.errors import UsageError
from gym_core.registry.catalog import open_catalog
from gym_core.registry.manifest import WORKLOADS

_LONGEST_EXAMPLE = 200


def run(call: Call) -> int:
    keywords = dict(call.keywords)
    limit = keywords.pop("limit", 30)
    if limit < 1:
        raise UsageError("--limit should be a whole number, 1 or more.")
    entry = one_subject(open_catalog(keywords), keywords, "env audit")
    if entry.kind not in WORKLOADS:
        raise UsageError(f"Only environments and benchmarks have a grader, and this is {entry.label}.")
    with stdout_to_stderr():
        report = audit(Bench(entry, keywords), limit)
    findings = {"false_accepts": report.false_accepts, "false_rejects": report.false_rejects, "crashes": report.crashes}
    right = sum(one.must_pass for one in report.attempts)
    counts = {"tasks": report.tasks, "right_answers": right, "cheats": len(report.attempts) - right}
    if call.json:
        listed = {kind: [_as_json(one) for one in attempts] for kind, attempts in findings.items()}
        show_json({"name": entry.name, **counts, **listed, "unchecked": report.unchecked})
    else:
        show("\n".join(_describe(entry.name, report, counts, findings)))
    return 1 if any(findings.values()) else 0 if report.attempts else 2


def _as_json(attempt: Attempt) -> dict[str, Any]:
    fields = {"task_index": attempt.task_index, "name": attempt.name, "reply": attempt.script}
    return fields | {"reward": attempt.reward, "failure": attempt.failure}


def _describe(name: str, report: Report, counts: dict[str, int], findings: dict[str, list[Attempt]]) -> Iterator[str]:
    if not report.attempts:
        yield f"{name}: nothing could be checked"
    else:
        yield f"{name}: tried " + "{right_answers} right answers and {cheats} cheats on {tasks} tasks".format(**counts)
        for kind, attempts in findings.items():
            yield f"  {kind.replace('_', ' ')}: {len(attempts)}"
            yield from _examples(attempts)
    yield from (f"  not checked: {note}" for note in report.unchecked)


def _examples(attempts: Sequence[Attempt]) -> Iterator[str]:
    by_name = defaultdict(list)
    for attempt in attempts:
        by_name[attempt.name].append(attempt)
    for name, (first, *more) in by_name.items():
        reply = json.dumps(first.script, ensure_ascii=False, default=str)
        if len(reply) > _LONGEST_EXAMPLE:
            reply = f"{reply[: _LONGEST_EXAMPLE // 2]} ... {reply[-_LONGEST_EXAMPLE // 2 :]}"
        outcome = f"reward {first.reward:g}" if first.reward is not None else first.failure
        yield f"    {1 + len(more)} x {name}. On task {first.task_index}, {outcome}, for:"
        yield f"        {reply}"
