"""`gym env publish`."""

import os
import shlex

from gym_core.authoring.checks import Result
from gym_core.authoring.publish import build_wheel, project_of, readiness_problems
from gym_core.authoring.trial import case_outcomes, own_tests, roots_for_tests, run_pytest, try_component
from gym_core.cli.env_test import describe_trial
from gym_core.cli.parser import Call
from gym_core.cli.subject import one_subject
from gym_core.cli.terminal import show, show_json, stdout_to_stderr, tell
from gym_core.errors import GymError
from gym_core.registry import listing
from gym_core.registry.catalog import open_catalog


def run(call: Call) -> int:
    keywords = dict(call.keywords)
    catalog = open_catalog(keywords)
    entry = one_subject(catalog, keywords, "env publish")
    project_of(entry)
    if entry.plugin.problem:
        raise GymError(f"The plugin '{entry.plugin.name}' is broken: {entry.plugin.problem}")
    # The wheel carries them all.
    shipped = [one for one in catalog.entries if one.plugin is entry.plugin and one.kind != "commands"]
    with stdout_to_stderr():
        trials = [try_component(one, keywords) for one in shipped]
        named = trials[shipped.index(entry)]
        if named.passed:
            named.results.append(Result("listing", readiness_problems(entry, keywords)))
        if tests := own_tests(entry):
            named.results.append(run_pytest(tests, roots_for_tests(catalog, entry)))
    (tell if call.json else show)("\n".join(map(describe_trial, trials)))
    if not all(trial.passed for trial in trials):
        raise GymError("No wheel was built, because a check failed.")
    wheel = build_wheel(shipped)
    upload = f"twine upload {shlex.quote(os.path.relpath(wheel))}"
    if not call.json:
        show(f"\nBuilt {os.path.relpath(wheel)}. Nothing was uploaded. To upload it:\n  {upload}")
        return 0
    with stdout_to_stderr():
        cases = len(case_outcomes(entry, keywords)[1])
    show_json(
        {
            "name": entry.name,
            "version": wheel.name.split("-")[1],
            "kind": listing.kind_name(entry),
            **listing.status_of(entry),
            "manifest_path": entry.plugin.manifest,
            "verifier_cases": cases,
            "wheel": wheel,
            "upload_command": upload,
        }
    )
    return 0
