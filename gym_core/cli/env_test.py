"""`gym env test`."""

import textwrap
from pathlib import Path
from typing import Any

from gym_core.authoring.cases import update_expected
from gym_core.authoring.checks import Result
from gym_core.authoring.harness import Bench
from gym_core.authoring.packages import venv_of
from gym_core.authoring.subjects import local_subjects
from gym_core.authoring.trial import Trial, case_outcomes, own_tests, roots_for_tests, run_pytest, try_component
from gym_core.cli.parser import Call
from gym_core.cli.subject import named_subject
from gym_core.cli.terminal import show, show_json, stdout_to_stderr, tell
from gym_core.errors import GymError, UsageError
from gym_core.registry import listing
from gym_core.registry.catalog import Catalog, open_catalog
from gym_core.registry.manifest import WORKLOADS, Entry

_MOST_PROBLEMS = 5


def run(call: Call) -> int:
    keywords = dict(call.keywords)
    own = {
        key: keywords.pop(key, None) for key in call.command.keys.values() if key not in ("name", "kind", "entrypoint")
    }
    everything, catalog = bool(own["all"]), open_catalog(keywords)
    entries = _entries(catalog, keywords, everything)
    if own["update_expected"] and (everything or len(entries) != 1 or entries[0].kind not in WORKLOADS):
        raise UsageError("--update-expected needs the name of one environment or benchmark.")
    entries = _shard(entries, own["num_shards"], own["shard_index"])
    if own["setup_only"]:
        return _set_up(entries, keywords, call.json)
    suites: dict[Path, Result] = {}
    trials, reports = [], []
    for entry in entries:
        with stdout_to_stderr():
            for change in update_expected(Bench(entry, keywords)) if own["update_expected"] else ():
                tell(f"Updated {change}")
            trial = try_component(entry, keywords, ["tasks"] if own["should_validate_data"] is False else [])
            if tests := own_tests(entry):
                suites[tests] = suites.get(tests) or run_pytest(tests, roots_for_tests(catalog, entry))
                trial.results.append(suites[tests])
            elif own["fail_on_total_and_test_mismatch"] and entry.kind in WORKLOADS and not entry.get("cases"):
                trial.results.append(Result("pytest", ["It has neither tests nor verifier cases."]))
            reports += [_report(trial, keywords)] if call.json else []
        trials.append(trial)
        if not call.json:
            show(describe_trial(trial))
    failed = [trial.entry.name for trial in trials if not trial.passed]
    failed += [f"the plugin {plugin.name}" for plugin in catalog.plugins if everything and plugin.problem]
    if call.json:
        show_json(reports[0] if len(reports) == 1 and not everything else reports)
    elif everything or len(trials) != 1:
        show(f"\n{len(trials)} tested. " + (f"Failed: {', '.join(failed)}" if failed else "All passed."))
    return int(bool(failed))


def _set_up(entries: list[Entry], keywords: dict[str, Any], as_json: bool) -> int:
    with stdout_to_stderr():
        built = {one.name: python for one in entries if one.kind in WORKLOADS and (python := venv_of(one, keywords))}
    if as_json:
        show_json(built)
    else:
        show("\n".join(f"{name}: {python}" for name, python in built.items()) or "Nothing needs a venv.")
    return 0


def describe_trial(trial: Trial) -> str:
    lines = [f"{trial.entry.name} ({listing.kind_name(trial.entry)}): {'passed' if trial.passed else 'FAILED'}"]
    for result in trial.results:
        state = "FAILED" if result.problems else "skipped" if result.skipped else "ok"
        lines.append(f"  {result.name:<11} {state}" + (f": {result.skipped}" if result.skipped else ""))
        lines += [textwrap.indent(problem, "      ") for problem in result.problems[:_MOST_PROBLEMS]]
        if len(result.problems) > _MOST_PROBLEMS:
            lines.append(f"      and {len(result.problems) - _MOST_PROBLEMS} more")
    return "\n".join(lines)


def _entries(catalog: Catalog, keywords: dict[str, Any], everything: bool) -> list[Entry]:
    named = named_subject(catalog, keywords)
    if named and everything:
        raise UsageError("Give a name or --all, not both.")
    if everything:
        catalog.warn_of_broken_plugins()
    if named:
        return [named]
    entries = [one for one in (catalog.visible() if everything else local_subjects(catalog)) if not one.is_plain_flavor]
    entries = [one for one in entries if one.kind != "commands"]
    if not entries:
        raise UsageError("There is no plugin in this folder. Name a component to test, or give --all.")
    return entries


def _shard(entries: list[Entry], shards: Any, index: Any) -> list[Entry]:
    shards, index = 1 if shards is None else shards, index or 0
    if not (isinstance(shards, int) and isinstance(index, int) and 0 <= index < shards):
        raise UsageError("shard_index should be a whole number from 0 to one less than num_shards.")
    return entries[index::shards]


def _report(trial: Trial, keywords: dict[str, Any]) -> dict[str, Any]:
    entry = trial.entry
    try:
        path, outcomes = case_outcomes(entry, keywords)
    except GymError:  # The checks have reported it.
        path, outcomes = None, []
    return {
        "name": entry.name,
        "kind": listing.kind_name(entry),
        "resources_server": entry.get("environment", entry.name) if entry.kind in WORKLOADS else None,
        "manifest_path": entry.plugin.manifest,
        "fixture_path": path,
        "cases": [
            {
                "name": one.case.name,
                "kind": one.case.kind,
                "observed_rewards": [] if one.reward is None else [one.reward],
            }
            for one in outcomes
        ],
        "passed": trial.passed,
        "checks": [vars(result) for result in trial.results],
    }
