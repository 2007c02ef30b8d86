"""`gym dataset validate TARGET`, for a target that is no task file."""

import dataclasses
import textwrap
from collections import Counter

from gym_core.cli.parser import Call
from gym_core.cli.progress import progress_display
from gym_core.cli.terminal import show, show_json, stdout_to_stderr, tell
from gym_core.run.solving import solve_tasks

_LAST_LINES = 10


def run(call: Call) -> int:
    with stdout_to_stderr(), progress_display() as on_progress:
        outcomes = solve_tasks(call.keywords, on_progress)
    if call.json:
        show_json([dataclasses.asdict(one) for one in outcomes])
    for one in () if call.json else outcomes:
        show(f"{one.task_id}\t{one.status}\t{'-' if one.reward is None else one.reward}")
        if one.reason:
            tell(textwrap.indent("\n".join(one.reason.splitlines()[-_LAST_LINES:]), "    "))
    tell(", ".join(f"{count:,} {status}" for status, count in Counter(one.status for one in outcomes).items()))
    excused = ("unloadable",) if call.keywords.get("skip_unloadable") else ()
    return int(any(one.is_bad and one.status not in excused for one in outcomes))
