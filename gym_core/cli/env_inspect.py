"""`gym env schema` and `gym env packages`."""

import json

from gym_core.authoring.packages import latest_versions, packages, packages_of, venv_of
from gym_core.authoring.task_schema import task_schema
from gym_core.cli.parser import Call
from gym_core.cli.subject import named_subject, one_subject
from gym_core.cli.table import format_table
from gym_core.cli.terminal import show, show_json, stdout_to_stderr
from gym_core.errors import GymError, UsageError
from gym_core.registry.catalog import open_catalog
from gym_core.registry.manifest import WORKLOADS


def schema(call: Call) -> int:
    catalog = open_catalog(call.keywords)
    entry = one_subject(catalog, dict(call.keywords), "env schema")
    if entry.kind not in WORKLOADS:
        raise UsageError(f"Only environments and benchmarks have tasks, and this is {entry.label}.")
    with stdout_to_stderr():
        fields = task_schema(entry, call.keywords)
    if fields is None:
        raise GymError(f"'{entry.name}' declares no task fields. Give its class a pydantic model called TaskData.")
    show(json.dumps(fields, indent=None if call.json else 2))
    return 0


def list_packages(call: Call) -> int:
    form = "json" if call.json else call.keywords.get("format", "columns")
    if form not in ("columns", "json", "freeze"):
        raise UsageError("'format' should be one of columns, json, freeze.")
    entry = named_subject(open_catalog(call.keywords), dict(call.keywords))
    with stdout_to_stderr():
        python = venv_of(entry, call.keywords) if entry else None
    versions = packages_of(python) if python else packages(None if entry and entry.get("config") else entry)
    rows = [{"name": name, "version": version} for name, version in versions.items()]
    if call.keywords.get("outdated"):
        latest = latest_versions(python)
        rows = [
            row | {"latest_version": latest[name]} for name, row in zip(versions, rows, strict=True) if name in latest
        ]
    if form == "json":
        show_json(rows)
    elif form == "freeze":
        show("\n".join(f"{row['name']}=={row['version']}" for row in rows if row["version"]))
    elif rows:
        show(
            format_table([key.upper() for key in rows[0]], [[one or "missing" for one in row.values()] for row in rows])
        )
    else:
        show("No package has a newer version.")
    return 0
