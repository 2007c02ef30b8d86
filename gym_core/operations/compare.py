"""Comparing stored runs, and writing the reports."""

import json
from collections.abc import Sequence
from pathlib import Path

from gym_core import __version__
from gym_core.errors import UsageError
from gym_core.operations.outputs import write_reports
from gym_core.results.aggregate import Values
from gym_core.results.compare.report import Side, compare
from gym_core.results.compare.text import markdown
from gym_core.store.record import now
from gym_core.store.stored import StoredRun, reporting_damage


def compare_runs(
    paths: Sequence[str],
    agents: Sequence[str | None],
    metrics: Sequence[str | None],
    *,
    lower_is_better: bool,
    command: str,
) -> Values:
    """The three lists have an element for each run, with the baseline first."""
    runs = [StoredRun(path) for path in paths]
    with reporting_damage(runs):
        baseline, *candidates = (
            Side(run, label, agent, Path(file).expanduser() if file else None)
            for run, label, agent, file in zip(runs, _labels(runs), agents, metrics, strict=True)
        )
        found = compare(baseline, candidates, lower_is_better)
    return {
        "schema_version": "1",
        "generated_at": now(),
        "nemo_gym_version": __version__,
        "command": command,
        **found,
    }


def save_comparison(report: Values, folder: str | None, form: str) -> list[Path]:
    """`form` is md, json or both. Without a folder, the files go beside the first candidate."""
    forms = {"md": markdown, "json": _as_json}
    if form not in (*forms, "both"):
        raise UsageError(f"The report format should be md, json or both, not '{form}'.")
    files = {
        f"compare_report.{name}": [text(report).encode()] for name, text in forms.items() if form in (name, "both")
    }
    return write_reports(files, folder, Path(report["candidates"][0]["rollouts_jsonl_fpath"]).parent)


def _as_json(report: Values) -> str:
    return json.dumps(report, indent=2) + "\n"


def _labels(runs: Sequence[StoredRun]) -> list[str]:
    """The shortest names that tell the runs apart."""
    places = [run.path.absolute() for run in runs]
    parts = [(place.parent if place.stem == "rollouts" else place.with_suffix("")).parts for place in places]
    for length in range(1, max(map(len, parts)) + 1):
        if len(set(labels := [str(Path(*one[-length:])) for one in parts])) == len(runs):
            return labels
    return [f"{run.name} ({number})" for number, run in enumerate(runs, 1)]
