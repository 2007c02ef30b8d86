"""`gym dataset validate`."""

import dataclasses
from collections.abc import Iterator, Sequence

from gym_core.cli.parser import Call
from gym_core.cli.terminal import show, show_json, stdout_to_stderr
from gym_core.errors import UsageError
from gym_core.operations.validate import Report, check_file, is_task_file
from gym_core.registry.catalog import open_catalog

_MOST_SHOWN = 5
_FOR_FILES = ("against", "strict", "prompt_config", "columns")
_FOR_FOLDERS = ("sandbox", "skip_unloadable")


def run(call: Call) -> int:
    keywords = dict(call.keywords)
    if not (target := keywords.pop("target", None)):
        raise UsageError("Name a task file or a folder of tasks, as in: gym dataset validate tasks.jsonl")
    is_file = is_task_file(target, open_catalog(keywords))
    for key in keywords.keys() & set(_FOR_FOLDERS if is_file else _FOR_FILES):
        raise UsageError(f"{target} is {'a' if is_file else 'no'} task file, so drop --{key.replace('_', '-')}.")
    if not is_file:
        from gym_core.cli import dataset_solve  # It loads all that a run needs.

        return dataset_solve.run(call)
    strict = keywords.pop("strict", False)
    with stdout_to_stderr():
        report = check_file(target, keywords)
    has_errors = report.faults.count or any(one.exact for one in report.overlap)
    has_warnings = report.duplicates or any(one.near for one in report.overlap)
    is_valid = not (has_errors or (strict and has_warnings))
    if call.json:
        faults = {"faulty_rows": report.faults.count, "errors": report.faults.first}
        fields = {name: one for name, one in dataclasses.asdict(report).items() if name != "faults"}
        show_json({"valid": is_valid, **fields, **faults})
    else:
        show("\n".join(_describe(report, is_valid)))
    return int(not is_valid)


def _describe(report: Report, is_valid: bool) -> Iterator[str]:
    scope = f" for {', '.join(report.environments)}" if report.environments else "; --environment checks their fields"
    yield f"{report.path} is {'' if is_valid else 'not '}valid ({report.rows:,} rows checked{scope})"
    if report.faults.count:
        yield f"  error: {report.faults.count:,} faulty row(s)"
        yield from (f"    {line}" for line in report.faults.lines())
    same = [f"{one['place']}: the same {one['same']} as {one['first']}" for one in report.duplicates]
    yield from _section("warning", "duplicate(s)", same)
    for overlap in report.overlap:
        name = overlap.against
        exact = [f"{one['place']}: {name}, {one['test_place']}" for one in overlap.exact]
        near = [f"{one['place']}: {one['share']:.0%} of {name}, {one['test_place']}" for one in overlap.near]
        yield from _section("error", f"row(s) are in {name}", exact)
        yield from _section("warning", f"row(s) are near copies of tasks in {name}", near)
        if not (exact or near):
            yield f"  no overlap with the {overlap.tasks:,} tasks of {name}"


def _section(level: str, what: str, lines: Sequence[str]) -> Iterator[str]:
    if lines:
        yield f"  {level}: {len(lines):,} {what}"
    yield from (f"    {line}" for line in lines[:_MOST_SHOWN])
    if len(lines) > _MOST_SHOWN:
        yield f"    and {len(lines) - _MOST_SHOWN:,} more, which --json lists"
