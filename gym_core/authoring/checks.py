"""Testing a component: its contract checks, its verifier cases, and its project's own pytest suite."""

import asyncio
import logging
import os
import subprocess
import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gym_core.authoring import environment_checks, validate
from gym_core.authoring.cases import CaseResult, cases_file, describe_failure, play_cases
from gym_core.authoring.environment_checks import SkipCheck
from gym_core.authoring.harness import Harness, Play
from gym_core.authoring.lookup import find_component
from gym_core.authoring.scripted import ScriptedModel, ScriptedTurn, call
from gym_core.authoring.server_tests import ServerTests
from gym_core.config.trees import UnsetValue
from gym_core.contracts.environment import Environment
from gym_core.contracts.model import Model
from gym_core.contracts.tools import tool
from gym_core.datasets.read import Faults
from gym_core.errors import GymError
from gym_core.nemo.environments import ConfiguredEnvironments
from gym_core.plan.spec import HOSTED
from gym_core.registry.catalog import Catalog, open_catalog
from gym_core.registry.manifest import WORKLOADS, Entry
from gym_core.roots import is_install
from gym_core.schema.items import text_of
from gym_core.schema.request import Request
from gym_core.schema.response import Response
from gym_core.schema.rollout import Rollout
from gym_core.schema.task import Task

log = logging.getLogger(__name__)

_NO_TESTS_COLLECTED = 5
"""The exit status of pytest when it finds no test."""


class StubEnvironment(Environment):
    @tool
    async def look(self) -> str:
        """Look around."""
        return "nothing"

    async def solve(self) -> None:
        """Do nothing. The method is here because an agent may call it."""

    async def verify(self, task: Task, response: Response) -> float:
        return 0.0


class _EchoModel(Model):
    async def respond(self, request: Request) -> Response:
        await asyncio.sleep(0)
        return Response.of(" ".join(text_of(item.get("content")) for item in request.input)[:1000])


def finishes(harness: Harness) -> list[str]:
    """Check that an episode gets a verdict whatever the model does."""
    models = {
        "answers at once": _EchoModel(),
        "says nothing": ScriptedModel(*[""] * 100),
        "calls an unknown tool": ScriptedModel(call("no_such_tool"), *["Done."] * 100),
        "never stops calling tools": ScriptedModel(*[call("look")] * 100),
    }
    rollouts = harness.play_each([(harness.line({"input": "Say hello."}), model) for model in models.values()])
    return [
        f"With a model that {behaviour}, {describe_failure(failure)}"
        for behaviour, rollout in zip(models, rollouts, strict=True)
        if (failure := rollout.failure)
    ]


def transcript(harness: Harness) -> list[str]:
    """Check that the tool calls of an episode are in its response, where graders look for them."""
    model = ScriptedModel(call("look"), *["Done."] * 100)
    (rollout,) = harness.play_each([(harness.line({"input": "Look around."}), model)])
    if not model.requests or rollout.failure or rollout.response.tool_calls:
        return []
    return ["The model's tool call is missing from the response. Return every item after request.input, not one turn."]


def isolated(harness: Harness) -> list[str]:
    """Check that an episode goes the same way alone and among others."""
    lines = [harness.line({"input": f"Say {word}."}) for word in ("one", "two", "three")]

    async def is_the_same(play: Play) -> bool:
        alone = [await play(line, _EchoModel()) for line in lines]
        together = await asyncio.gather(*(play(line, _EchoModel()) for line in lines))
        return all(
            first.response.text == second.response.text and len(first.response.output) == len(second.response.output)
            for first, second in zip(alone, together, strict=True)
        )

    if harness.run(is_the_same):
        return []
    return ["Episodes differ when they run at once. One agent serves them all, so keep state in local variables."]


_AGENT_CHECKS: dict[str, Callable[[Harness], list[str]]] = {
    "finishes": finishes,
    "transcript": transcript,
    "isolated": isolated,
}


Checkable = Entry | type[Environment]


@dataclass
class CheckResult:
    name: str
    problems: list[str] = field(default_factory=list)
    skipped: str | None = None
    """The reason why the check could not be made."""


def check_names(component: Checkable) -> list[str]:
    """Return the names of the checks that fit a component's kind.

    A model type is not started, since that may need a server or a download.
    """
    if isinstance(component, type) or component.kind in WORKLOADS:
        return list(environment_checks.CHECKS)
    if component.kind == "plugins":
        return ["hooks"]
    return ["schemas", *(_AGENT_CHECKS if component.kind == "agents" else ())]


def run_check(component: Checkable, name: str, keywords: Mapping[str, Any]) -> CheckResult:
    try:
        return CheckResult(name, _problems(component, name, keywords))
    except SkipCheck as reason:
        return CheckResult(name, skipped=str(reason))
    except GymError as error:
        lacks_extra = isinstance(component, Entry) and component.plugin.installed and component.get("extra")
        if lacks_extra and isinstance(error.__cause__, ModuleNotFoundError):
            return CheckResult(name, skipped=str(error))
        return CheckResult(name, [str(error)])


def _problems(component: Checkable, name: str, keywords: Mapping[str, Any]) -> list[str]:
    if isinstance(component, Entry) and component.get("framework") and not component.get("options").get("task"):
        raise SkipCheck(f"it hosts the tasks of a framework. Name one, as in {component.name}/TASK")
    if isinstance(component, type) or component.kind in WORKLOADS:
        return environment_checks.CHECKS[name](Harness(component, keywords, for_cases=name not in ("schemas", "tasks")))
    if name == "hooks":
        return validate.hook_problems(component.plugin)
    if name == "schemas":
        return validate.schema_problems(validate.component_class(component)) + validate.option_problems(component)
    options = validate.component_class(component).Config.model_fields
    given = {**component.get("options", {}), **keywords.get("agent_options", {})}
    if missing := [key for key, one in options.items() if one.is_required() and (one.alias or key) not in given]:
        raise SkipCheck(f"its option '{missing[0]}' has no default; give one under `options` in gym.yaml")
    return _AGENT_CHECKS[name](Harness(StubEnvironment, {**keywords, "agent": component.name}))


@dataclass
class ComponentResults:
    entry: Entry
    results: list[CheckResult]

    @property
    def passed(self) -> bool:
        return not any(result.problems for result in self.results)


def check_component(entry: Entry, keywords: Mapping[str, Any], without: Collection[str] = ()) -> ComponentResults:
    if entry.get("config") and (results := _check_config(entry, keywords, without)):
        return ComponentResults(entry, results)
    results = []
    for name in check_names(entry):
        if name not in without:
            result = run_check(entry, name, keywords)
            earlier = [one.name for one in results if one.problems == result.problems]
            if result.problems and earlier:
                result = CheckResult(name, skipped=f"It stops at the problem under '{earlier[0]}'.")
            results.append(result)
    return ComponentResults(entry, results)


def _check_config(entry: Entry, keywords: Mapping[str, Any], without: Collection[str]) -> list[CheckResult]:
    """Validate a config of NeMo Gym's, and run its servers' own tests. Return nothing for a valid one of a preset."""
    try:
        servers = ServerTests.of(entry, keywords)
    except GymError as error:
        return [CheckResult("validate", [str(error)])]
    if servers.folders and entry.kind == "resources_servers":
        results = [] if "tasks" in without else [_check_server_rows(entry, keywords)]
    else:
        results = [CheckResult("validate", validate.validate(entry, keywords, needs_files=False).errors)]
        if not (servers.folders or results[0].problems or Harness(entry, keywords).selection.placement == HOSTED):
            return []
    roots = [root for root in servers.catalog.roots.importable() if not is_install(root)]
    for folder in servers.folders:
        if not (tests := folder / "tests").is_dir():
            results.append(CheckResult("pytest", skipped=f"There is no {tests}."))
            continue
        servers.link_venv(folder, python := servers.python(folder))
        results.append(run_pytest(tests, roots, python))
    return results


def _check_server_rows(entry: Entry, keywords: Mapping[str, Any]) -> CheckResult:
    """Check the rows of a server's datasets. Like its tests, that needs none of its agents, judges or keys."""
    problems = []
    try:
        if not (parts := ConfiguredEnvironments({**keywords, "config": entry.get("config")}).present_parts()):
            return CheckResult("tasks", skipped="None of its datasets has a file here.")
        for part in parts:
            for place, row in part.source.rows:
                try:
                    part.check(row, part.destination)
                except ValueError as error:
                    problems.append(Faults.sentence(part.source.name, place, error))
    except UnsetValue as error:
        return CheckResult("tasks", skipped=str(error))
    except GymError as error:
        problems.append(str(error))
    return CheckResult("tasks", problems)


def case_results(entry: Entry, keywords: Mapping[str, Any]) -> tuple[Path | None, list[CaseResult]]:
    if entry.kind not in WORKLOADS:
        return None, []
    harness = Harness(entry, keywords, for_cases=True)
    return cases_file(harness.selection), play_cases(harness)


def own_tests(entry: Entry) -> Path | None:
    """Return the plugin's `tests` folder, if it has one. The built-ins' tests belong to `gym dev test`."""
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


def run_pytest(tests: Path, roots: Sequence[Path], python: Path | None = None) -> CheckResult:
    """Run a plugin's tests in its own folder, where they still find the plugins in `roots`."""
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
        return CheckResult("pytest", skipped=f"There are no tests in {tests}.")
    return CheckResult("pytest", [done.stdout.strip()] if done.returncode else [])


def play(
    environment: str | type[Environment], /, *turns: ScriptedTurn, task: int | Mapping[str, Any] = 0, **settings: Any
) -> Rollout:
    """Play one episode in which the model takes these turns, and return its rollout. No file is written.

    `task` is a row, or the index of one of the environment's own. The other keywords are those of `evaluate`, such
    as `environment_options` and `agent`. The environment's exceptions are logged, so pytest shows them when a test
    fails.
    """
    if "model" in settings:
        raise TypeError("play() brings its own model. To try another, use gym_core.evaluate().")
    component = open_catalog(settings).find(environment, *WORKLOADS) if isinstance(environment, str) else environment
    harness = Harness(component, settings)
    (rollout,) = harness.play_each(
        [(harness.line(task if isinstance(task, int) else dict(task)), ScriptedModel(*turns))]
    )
    for error in rollout.tool_errors:
        log.warning("The tool '%s' raised %s at %s.", error.tool, error.type, error.place)
    if failure := rollout.failure:
        log.warning("The episode failed in the %s:\n%s", failure.stage, failure.traceback or failure.message)
    return rollout


def check_contracts(component: str | type[Environment], /, **settings: Any) -> None:
    """Raise `AssertionError` unless a component passes the checks that pytest runs for each one in a `gym.yaml`."""
    found: Checkable = find_component(open_catalog(settings), component) if isinstance(component, str) else component
    results = [run_check(found, name, settings) for name in check_names(found)]
    if problems := [f"{result.name}: {problem}" for result in results for problem in result.problems]:
        raise AssertionError("\n".join(problems))
