"""`gym dataset collate` and `gym dataset render`."""

import dataclasses

from gym_core.cli.parser import Call
from gym_core.cli.terminal import show, show_json, stdout_to_stderr
from gym_core.nemo import collate as collating


def collate(call: Call) -> int:
    with stdout_to_stderr():
        results = collating.collate(call.keywords)
    if call.json:
        show_json([dataclasses.asdict(one) for one in results])
    for one in () if call.json else results:
        names = ", ".join(dataset["name"] for dataset in one.datasets)
        show(f"{one.path}: {one.rows:,} rows of {one.tasks:,} tasks, from {names}")
    return 0


def render(call: Call) -> int:
    output, count = collating.render(call.keywords)
    if call.json:
        show_json({"path": output, "rows": count})
    else:
        show(f"{output}: {count:,} rows")
    return 0
