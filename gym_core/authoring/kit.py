"""The functions behind `gym_core.testing` and the pytest fixtures."""

from collections.abc import Mapping
from typing import Any

from gym_core.authoring.checks import Subject, check_names, run_check
from gym_core.authoring.harness import Bench
from gym_core.authoring.scripted import ScriptedModel, Turn
from gym_core.authoring.subjects import find_subject
from gym_core.contracts.environment import Environment
from gym_core.registry.catalog import open_catalog
from gym_core.registry.manifest import WORKLOADS
from gym_core.schema.rollout import Rollout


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
    subject: Subject = find_subject(open_catalog(settings), component) if isinstance(component, str) else component
    results = [run_check(subject, name, settings) for name in check_names(subject)]
    if problems := [f"{result.name}: {problem}" for result in results for problem in result.problems]:
        raise AssertionError("\n".join(problems))
