"""The plan of a run that is given a TARGET, such as a folder of tasks, in place of an environment and a task file."""

import logging
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gym_core import jsonio
from gym_core.api.components import build_sandbox, instantiate
from gym_core.api.lineup import DEFAULT_SANDBOX
from gym_core.api.plan import Plan, default_output
from gym_core.api.selection import load_class
from gym_core.config.settings import Settings
from gym_core.contracts.sandbox import Machine
from gym_core.contracts.task_source import TaskSet, TaskSource
from gym_core.datasets.picking import Picker
from gym_core.errors import GymError, UsageError
from gym_core.files import replacing, write_json
from gym_core.registry.catalog import Catalog
from gym_core.registry.entry import SELECTORS

log = logging.getLogger(__name__)

SKIPPED_VERSION = 1
_RIVALS = ("environment", "benchmark", "resources_server", "input", "split", "source", "no_serve")
_MOST_SHOWN = 10


@dataclass
class Fit:
    """How well one sandbox suits the machines that the tasks ask for."""

    sandbox: str | None
    refusals: dict[str, str] = field(default_factory=dict)
    shortfalls: Counter[str] = field(default_factory=Counter)


class Target:
    """The tasks of `settings.target`, each found to load and to have a sandbox, or else set apart with the reason."""

    def __init__(self, settings: Settings, roots: Sequence[Path]) -> None:
        for key in _RIVALS:
            if getattr(settings, key):
                raise UsageError(f"The target {settings.target} has its own tasks. Drop --{key.replace('_', '-')}.")
        catalog = Catalog(roots, with_configs=False)
        if settings.sandbox:  # Before any download.
            build_sandbox(catalog, settings.sandbox, settings.sandbox_options)
        self.tasks = _load(catalog, settings)
        self._fit = _best_fit(catalog, settings, self.tasks.machines)
        self._given = settings
        self.unloadable = {**self.tasks.unloadable, **self._fit.refusals}
        self.rows = {name: row for name, row in self.tasks.rows.items() if name not in self.unloadable}

    @property
    def notes(self) -> list[str]:
        """What the sandbox cannot give."""
        return [
            f"{self._fit.sandbox}, {count:,} of {len(self.rows):,} tasks: {sentence}"
            for sentence, count in self._fit.shortfalls.items()
        ]

    def settings(self) -> Settings:
        """Those of the same run, with its environment and its tasks spelt out."""
        given = {key: getattr(self._given, key) for key in self._given.model_fields_set}
        for key, default in self.tasks.settings.items():
            given[key] = default | given.get(key, {}) if isinstance(default, dict) else given.get(key, default)
        given.setdefault("output", default_output(self._given, self.tasks.name))
        spelt = {"environment": self.tasks.environment, "input": list(self.rows.values()), "sandbox": self._fit.sandbox}
        return Settings.model_validate(given | spelt)


class TargetPlan(Plan):
    def __init__(
        self, settings: Settings, roots: Sequence[Path], variables: Mapping[str, Any], target: Target | None = None
    ) -> None:
        self._target = target = target or Target(settings, roots)
        if target.unloadable and not (settings.skip_unloadable and target.rows):
            advice = "\n--skip-unloadable runs the others." if target.rows else ""
            raise GymError(f"{_count(target)} cannot be run:{_listing(target.unloadable)}{advice}")
        if not target.rows:
            raise GymError(f"{settings.target} holds no tasks.")
        super().__init__(target.settings(), roots, variables)
        self._tasks_file, self._skipped_file = map(self.files.sibling, ("tasks.jsonl", "skipped.json"))
        if self._tasks_file.exists() and not self._skipped_file.exists():
            raise UsageError(f"The run would replace {self._tasks_file}, which no run wrote. Give another --output.")
        if target.unloadable:
            log.warning("%s are skipped:%s", _count(target), _listing(target.unloadable))
        for note in target.notes:
            log.warning("%s", note)
        self.notes = target.notes + [f"{_count(target)} were skipped: see {self._skipped_file}"] * bool(
            target.unloadable
        )

    def write_beside(self) -> None:
        skipped = [{"task_id": name, "reason": reason} for name, reason in self._target.unloadable.items()]
        write_json(self._skipped_file, {"format_version": SKIPPED_VERSION, "skipped": skipped})
        with replacing(self._tasks_file) as file:
            file.writelines(map(jsonio.dump_line, self._target.rows.values()))

    def _fingerprint(self) -> dict[str, Any]:
        return super()._fingerprint() | {"sandbox": self.settings.sandbox}


def _load(catalog: Catalog, settings: Settings) -> TaskSet:
    target, picker = str(settings.target), Picker(settings.only_tasks, settings.exclude_tasks)
    for name in dict.fromkeys(one.name for one in catalog.entries if one.kind == "task_sources"):
        entry = catalog.choose("task_sources", name)
        if tasks := instantiate(load_class(entry, TaskSource), entry, entry.get("options")).load(target, picker.wants):
            picker.conclude()
            return tasks
    if Path(target).is_file():
        raise UsageError(f"{target} is a file. Give a task file as: --environment NAME --input {target}")
    flag = next((flag for kind, flag in SELECTORS.items() if catalog.candidates(kind, target)), None)
    hint = f"Did you mean {flag} {target}?" if flag else "gym list task-sources shows what a target can be."
    raise UsageError(f"There are no tasks at '{target}'. {hint}")


def _best_fit(catalog: Catalog, settings: Settings, machines: Mapping[str, Collection[Machine]]) -> Fit:
    """That of the chosen sandbox. With none chosen: of the default or a container engine, whichever runs the most."""
    if not machines:
        return Fit(settings.sandbox)
    engines = [one.name for one in catalog.entries if one.kind == "sandboxes" and "container" in one.get("tags", ())]
    fits = []
    for name in [settings.sandbox] if settings.sandbox else [DEFAULT_SANDBOX, *engines]:
        fits.append(_fit(catalog, name, settings, machines))
        if not fits[-1].refusals:
            return fits[-1]
    best = min(fits, key=lambda fit: len(fit.refusals))
    for task in best.refusals:
        best.refusals[task] = " ".join(fit.refusals[task] for fit in fits if task in fit.refusals)
    return best


def _fit(catalog: Catalog, name: str, settings: Settings, machines: Mapping[str, Collection[Machine]]) -> Fit:
    fit, sandbox = Fit(name), None
    for task, asked in machines.items():
        try:
            sandbox = sandbox or build_sandbox(catalog, name, settings.sandbox_options)
            fit.shortfalls.update({note: 1 for machine in asked for note in sandbox.check(machine)})
        except GymError as error:
            fit.refusals[task] = f"Not in {name}: {str(error).rstrip('.')}."
    return fit


def _count(target: Target) -> str:
    return f"{len(target.unloadable):,} of {len(target.unloadable) + len(target.rows):,} tasks"


def _listing(reasons: Mapping[str, str]) -> str:
    lines = [f"\n  {name}: {reason}" for name, reason in list(reasons.items())[:_MOST_SHOWN]]
    return "".join(lines) + f"\n  and {len(reasons) - _MOST_SHOWN:,} more" * (len(reasons) > _MOST_SHOWN)
