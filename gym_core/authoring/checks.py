"""Testing a component: its contract checks, its verifier cases, and its project's own pytest suite."""

import os
import subprocess
import sys
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gym_core.authoring import agent_checks, environment_checks, validate
from gym_core.authoring.cases import Outcome, cases_file, play_cases
from gym_core.authoring.environment_checks import Unchecked
from gym_core.authoring.harness import Bench
from gym_core.authoring.lookup import find_component
from gym_core.authoring.scripted import ScriptedModel, Turn
from gym_core.contracts.environment import Environment
from gym_core.errors import GymError
from gym_core.plan.environments import HOSTED
from gym_core.registry.catalog import Catalog, open_catalog
from gym_core.registry.manifest import WORKLOADS, Entry
from gym_core.roots import is_install
from gym_core.schema.rollout import Rollout

Subject = Entry | type[Environment]


@dataclass
class Result:
    name: str
    problems: list[str] = field(default_factory=list)
    skipped: str | None = None
    """Why it could not be checked."""


def check_names(subject: Subject) -> list[str]:
    """A model type is not started, since that may need a server or a download."""
    if isinstance(subject, type) or subject.kind in WORKLOADS:
        return list(environment_checks.CHECKS)
    return ["schemas", *(agent_checks.CHECKS if subject.kind == "agents" else ())]


def run_check(subject: Subject, name: str, keywords: Mapping[str, Any]) -> Result:
    try:
        return Result(name, _problems(subject, name, keywords))
    except Unchecked as reason:
        return Result(name, skipped=str(reason))
    except GymError as error:
        lacks_extra = isinstance(subject, Entry) and subject.plugin.installed and subject.get("extra")
        if lacks_extra and isinstance(error.__cause__, ModuleNotFoundError):
            return Result(name, skipped=str(error))
        return Result(name, [str(error)])


def _problems(subject: Subject, name: str, keywords: Mapping[str, Any]) -> list[str]:
    if isinstance(subject, type) or subject.kind in WORKLOADS:
        return environment_checks.CHECKS[name](Bench(subject, keywords))
    if name == "schemas":
        return validate.schema_problems(validate.component_class(subject)) + validate.option_problems(subject)
    options = validate.component_class(subject).Config.model_fields
    given = {**subject.get("options", {}), **keywords.get("agent_options", {})}
    if missing := [key for key, one in options.items() if one.is_required() and (one.alias or key) not in given]:
        raise Unchecked(f"its option '{missing[0]}' has no default; give one under `options` in gym.yaml")
    return agent_checks.CHECKS[name](Bench(agent_checks.Proving, {**keywords, "agent": subject.name}))


_NO_TESTS_COLLECTED = 5
"""The exit status of pytest when it finds no test."""


@dataclass
class Trial:
    entry: Entry
    results: list[Result] = field(default_factory=list)

    @property
    def passed(self) -> bool:
        return not any(result.problems for result in self.results)


def try_component(entry: Entry, keywords: Mapping[str, Any], without: Collection[str] = ()) -> Trial:
    if entry.get("config") and (results := _try_config(entry, keywords)):
        return Trial(entry, results)
    trial = Trial(entry)
    for name in check_names(entry):
        if name not in without:
            result = run_check(entry, name, keywords)
            if earlier := next((one for one in trial.results if one.problems == result.problems != []), None):
                result = Result(name, skipped=f"It stops at the problem under '{earlier.name}'.")
            trial.results.append(result)
    return trial


def _try_config(entry: Entry, keywords: Mapping[str, Any]) -> list[Result]:
    """For a config of NeMo Gym's: its validation, and its server's own tests. Empty if that server runs inline."""
    if errors := validate.validate(entry, keywords).errors:
        return [Result("validate", errors)]
    bench = Bench(entry, keywords)
    if bench.selection.placement != HOSTED:
        return []
    tests = Path(bench.workload.config.model_dump()["folder"], "tests")
    if not tests.is_dir():
        return [Result("validate"), Result("pytest", skipped=f"There is no {tests}.")]
    python = bench.plan.placed(bench.selection).python(also=("pytest", "pytest-asyncio"))
    roots = [root for root in bench.plan.catalog.roots.importable() if not is_install(root)]
    return [Result("validate"), run_pytest(tests, roots, python)]


def case_outcomes(entry: Entry, keywords: Mapping[str, Any]) -> tuple[Path | None, list[Outcome]]:
    if entry.kind not in WORKLOADS:
        return None, []
    bench = Bench(entry, keywords)
    return cases_file(bench.selection), play_cases(bench)


def own_tests(entry: Entry) -> Path | None:
    """The plugin's `tests` folder. The built-ins' tests belong to `gym dev test`."""
    plugin = entry.plugin
    if plugin.built_in or entry.get("config"):
        return None
    home = plugin.project() or (None if plugin.installed else plugin.folder)
    return home / "tests" if home and (home / "tests").is_dir() else None


def roots_for_tests(catalog: Catalog, entry: Entry) -> list[Path]:
    """Return the named roots, and the folders of the plugins under the working directory that an entry is made of."""
    entries = [entry] if entry.problem else catalog.lineage(entry)
    agents = [agent for one in entries for agent in catalog.candidates("agents", one.get("agent", ""))]
    local = [one.plugin.folder for one in (*entries, *agents) if one.plugin.is_unnamed and one.plugin.folder]
    return [*catalog.roots.named, *local]


def run_pytest(tests: Path, roots: Sequence[Path], python: Path | None = None) -> Result:
    """It runs in the plugin's folder, and still finds what `roots` offer."""
    environment = os.environ | {"NEMO_GYM_EXTRA_ROOTS": os.pathsep.join(map(str, roots))}
    command = [str(python or sys.executable), "-m", "pytest", "-q", "-p", "no:cacheprovider", str(tests)]
    if python:  # A server of NeMo Gym's imports itself from its root, and has async tests with no mark.
        environment["PYTHONPATH"] = environment["NEMO_GYM_EXTRA_ROOTS"]
        command += ["-o", "asyncio_mode=auto"]
    done = subprocess.run(
        command,
        cwd=tests.parent,
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
        check=False,
    )
    if done.returncode == _NO_TESTS_COLLECTED:
        return Result("pytest", skipped=f"There are no tests in {tests}.")
    return Result("pytest", [done.stdout.strip()] if done.returncode else [])


def play(
    environment: str | type[Environment], /, *turns: Turn, task: int | Mapping[str, Any] = 0, **settings: Any
) -> Rollout:
    """Play one episode in which the model takes these turns, and return its rollout. No file is written.

    `task` is a row, or the index of one of the environment's own. The other keywords are those of `evaluate`, such
    as `environment_options` and `agent`.
    """
    if "model" in settings:
        raise TypeError("play() brings its own model. To try another, use gym_core.evaluate().")
    subject = open_catalog(settings).find(environment, *WORKLOADS) if isinstance(environment, str) else environment
    bench = Bench(subject, settings)
    return bench.play_each([(bench.line(task if isinstance(task, int) else dict(task)), ScriptedModel(*turns))])[0]


def check_contracts(component: str | type[Environment], /, **settings: Any) -> None:
    """Raise `AssertionError` unless a component passes the checks that pytest runs for each one in a `gym.yaml`."""
    subject: Subject = find_component(open_catalog(settings), component) if isinstance(component, str) else component
    results = [run_check(subject, name, settings) for name in check_names(subject)]
    if problems := [f"{result.name}: {problem}" for result in results for problem in result.problems]:
        raise AssertionError("\n".join(problems))
