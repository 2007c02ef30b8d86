"""`gym eval prepare`."""

from gym_core.cli.parser import Call
from gym_core.cli.terminal import show, show_json
from gym_core.operations.prepare import prepare_all


def run(call: Call) -> int:
    reports = []
    for report in prepare_all(call.keywords):
        reports.append(report)
        files = report["files"]
        if not call.json:
            where = files[0]["file"] if len(files) == 1 else f"{len(files)} files"
            show(f"{report['name']} is ready: {report['tasks']:,} tasks in {where}")
    if call.json:
        show_json(reports)
    return 0
