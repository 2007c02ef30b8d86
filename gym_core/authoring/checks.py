"""Running the contract checks that fit a component's kind."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from gym_core.authoring import agent_checks, environment_checks, validate
from gym_core.authoring.environment_checks import Unchecked
from gym_core.authoring.harness import Bench
from gym_core.contracts.environment import Environment
from gym_core.errors import GymError
from gym_core.registry.manifest import WORKLOADS, Entry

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
