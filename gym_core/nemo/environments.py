"""The environments of a configuration, for checking and collating their rows. No model, agent or server is needed."""

import builtins
import dataclasses
import functools
import logging
import runpy
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from pydantic import BaseModel, TypeAdapter, ValidationError

from gym_core.config.compose import gather, to_settings
from gym_core.contracts.environment import Environment
from gym_core.datasets.materialize import Destination, Materializer, Source
from gym_core.datasets.read import format_suffix
from gym_core.episode.workload import Workload
from gym_core.errors import GymError, UsageError, describe, explain
from gym_core.nemo.blocks import AGENTS, RESOURCES, Dataset, Instance, complete_instances, datasets_of, of_type
from gym_core.nemo.dataset_metrics import declaration
from gym_core.nemo.datasets import dataset_source, download_missing, located
from gym_core.nemo.keys import REFUSED
from gym_core.nemo.translate import Translator
from gym_core.plan import sources
from gym_core.plan.benchmarks import is_prepared
from gym_core.plan.components import build_workload
from gym_core.plan.spec import DEFAULT_AGENT, HOSTED, Selection, load_catalog
from gym_core.roots import first_file
from gym_core.store.rows import Row, fields_of, flat_row

log = logging.getLogger(__name__)

_NESTED = "verifier_metadata"


class TaskData:
    """The schema of a NeMo Gym server's task fields, from its `task_data.py`, which checks rows.

    By NeMo Gym's rules that file imports only pydantic and other such files, so it runs here without the server's venv.
    """

    def __init__(self, schema: Any, file: Path) -> None:
        self._adapter: TypeAdapter[Any] = TypeAdapter(schema)
        self._file = file
        self._undeclared: set[str] = set()

    @classmethod
    def find(cls, folder: Path, roots: Sequence[Path]) -> "TaskData | None":
        """Return the schema of the server in `folder`, below any root. If its file cannot be run, only warn."""
        if not (file := first_file(folder / "task_data.py", roots)):
            return None
        try:
            return cls(_run(file, roots)["TaskData"], file)
        except Exception as error:
            log.warning("Rows are not checked against %s, which cannot be run here: %s", file, describe(error))
            return None

    def check(self, row: Mapping[str, Any]) -> None:
        """Raise `ValueError` for a flat row that does not fit, and warn once of each field that is not declared."""
        fields = {name: value for name, value in fields_of(row).items() if name != "task_source"}
        nested = fields.pop(_NESTED) if isinstance(fields.get(_NESTED), dict) else {}
        for name in fields.keys() & nested.keys():
            if fields[name] != nested[name]:
                raise ValueError(f"'{name}' has one value at the top level and another in {_NESTED}")
        try:
            task = self._adapter.validate_python(
                {name: one for name, one in (nested | fields).items() if name != _NESTED}
            )
        except ValidationError as error:
            raise ValueError(explain(error)) from None
        if not isinstance(task, BaseModel):
            return
        for name, field in type(task).model_fields.items():
            hints = field.json_schema_extra if isinstance(field.json_schema_extra, dict) else {}
            if hints.get("legacy_location") == _NESTED and name in fields and name not in nested:
                raise ValueError(f"the server looks for '{name}' only in {_NESTED}. Move it there")
        for name in sorted((task.model_extra or {}).keys() - self._undeclared):
            self._undeclared.add(name)
            log.warning("Rows have the field '%s', which %s does not declare.", name, self._file)


def _run(file: Path, roots: Sequence[Path]) -> dict[str, Any]:
    """Run a file, and return its names. Any `task_data` that it imports comes from the roots, not the import path."""

    def importer(name: str, *arguments: Any) -> Any:
        other = name.endswith(".task_data") and first_file(name.replace(".", "/") + ".py", roots)
        return SimpleNamespace(**_run(other, roots)) if other else __import__(name, *arguments)

    names = {"__builtins__": vars(builtins) | {"__import__": importer}}
    return runpy.run_path(str(file), names, f"{file.parent.name}_task_data")


@dataclass(frozen=True)
class ConfiguredEnvironment:
    """Where rows go and how they are checked, for a resources server or for an agent that has none."""

    destination: Destination
    agents: Sequence[str]
    task_data: TaskData | None
    ours: tuple[Selection, Workload] | None

    def check(self, materializer: Materializer, row: Row, destination: Destination) -> None:
        """Raise `ValueError` for a row that the environment would refuse."""
        flat = dict(flat_row(row))
        materializer.materialize(flat, destination)
        if self.task_data:
            self.task_data.check(flat)


@dataclass(frozen=True, kw_only=True)
class DatasetPart:
    """One dataset of a collation."""

    name: str
    type: str
    source: Source
    destination: Destination
    task_source: str
    agents: Sequence[str]
    """The agents that could play its rows."""
    check: Callable[[Row, Destination], None]
    """A function that raises `ValueError` for a row that the environment would refuse."""
    dataset: Dataset | None = None
    """The dataset's entry in a config. If it has one, it gets files of its own."""

    @property
    def repeats(self) -> int:
        return self.source.repeats * self.destination.repeats

    @property
    def taskset(self) -> str | None:
        return getattr(self.dataset, "taskset", None)

    def declaration(self, with_preparation: bool) -> dict[str, Any]:
        own = {"name": self.name, "type": self.type, "num_repeats": self.repeats}
        return declaration(self.dataset, with_preparation) if self.dataset else own

    def beside(self, ending: str) -> Path:
        """Return a path beside the dataset's. As in NeMo Gym, a relative one starts in the working directory."""
        assert self.dataset
        path = Path(self.dataset.jsonl_fpath).expanduser()
        return path.with_name(path.name[: len(path.name) - len(format_suffix(path.name))] + ending)


class ConfiguredEnvironments:
    """All environments that a command's keywords select, and their datasets."""

    def __init__(self, keywords: Mapping[str, Any], own_keys: Collection[str] = ()) -> None:
        """`own_keys` are options of the caller and no settings. Their values, from any layer, are put in `own`."""
        # With a judge given, the variables of a config's own judge need not be set. Nothing is sent to it.
        self.composed, roots = gather({**keywords, "judge_url": "unused"}, as_instances=True)
        values = self.composed.values
        self.own = {key: values.pop(key) for key in own_keys if key in values}
        for key in REFUSED:  # They concern playing episodes, which nothing here does.
            values.pop(key, None)
        self.settings = to_settings(self.composed)
        self.catalog = load_catalog(roots)
        self._instances = complete_instances(values)
        unwired = self.settings.model_copy(update={"no_serve": True})  # So that a ref to a model may dangle.
        self._translator = Translator(self.catalog, unwired, self._instances, values)
        self._materializer = Materializer(self.settings, None)
        self._environments: dict[str, ConfiguredEnvironment] = {}

    def all(self) -> list[ConfiguredEnvironment]:
        return [self._environment(one) for one in self._instances.values() if self._server_of(one) is one]

    def parts(self, types: Collection[str], download: bool) -> list[DatasetPart]:
        """Return the datasets of these types: those that configs declare, and the tasks of our own environments."""
        declared = [(one, dataset) for one in self._instances.values() for dataset in datasets_of(one)]
        wanted = [(one, dataset) for one, dataset in declared if dataset.type in types]
        absent = [one for _, one in wanted if not located(one, self.catalog.roots)]
        if absent and not (download and all(one.remotes or one.prepare_script for one in absent)):
            raise GymError("These datasets have no file:" + "".join(f"\n  {_how_to_get(one)}" for one in absent))
        served = [self._server_of(one) for one, _ in declared]
        servers = of_type(self._instances, RESOURCES)
        ours = [one for one in servers if self._translator.is_generated(one) and one not in served]
        benchmarks = [one for one in ours if (pair := self._environment(one).ours) and pair[0].entry_with("source")]
        if self.settings.source and len(benchmarks) != 1:
            raise UsageError("--source is a copy of one benchmark's data: name one benchmark, which has no prepare.py.")
        download_missing(absent, self.catalog, self.composed.values)
        parts = [self._declared(*pair) for pair in wanted]
        return parts + [part for one in ours for part in self._own_tasks(one, types, download)]

    def present_parts(self) -> list[DatasetPart]:
        """Return the datasets that configs declare and that have a file. Nothing is downloaded or prepared."""
        declared = [(one, dataset) for one in self._instances.values() for dataset in datasets_of(one)]
        return [self._declared(one, dataset) for one, dataset in declared if located(dataset, self.catalog.roots)]

    def _declared(self, instance: Instance, dataset: Dataset) -> DatasetPart:
        if not (server := self._server_of(instance)):
            raise GymError(f"{instance.path} has datasets. Move them to a resources server or an agent.")
        environment = self._environment(server)
        if instance.type == AGENTS:
            agents: Sequence[str] = [instance.name]
        else:
            agents = [dataset.agent] if dataset.agent else environment.agents
        if instance.type == RESOURCES and not set(agents) <= set(environment.agents):
            raise GymError(
                f"The agent of the dataset '{dataset.name}' should be one of: {', '.join(environment.agents)}."
            )
        if len(agents) > 1:
            log.warning(
                "Several agents use '%s', so rows of '%s' that name none of them get no agent_ref. To choose, give "
                "the dataset: agent: %s",
                *(instance.name, dataset.name, agents[0]),
            )
        target = dataclasses.replace(environment.destination, repeats=1)
        source = dataset_source(dataset, target, self.catalog, self.settings, None)
        return DatasetPart(
            name=dataset.name,
            type=dataset.type,
            source=source,
            destination=source.route({}),
            task_source=instance.name,
            agents=agents,
            check=functools.partial(environment.check, self._materializer),
            dataset=dataset,
        )

    def _own_tasks(self, server: Instance, types: Collection[str], download: bool) -> list[DatasetPart]:
        environment = self._environment(server)
        if not environment.ours:
            return []
        selection, workload = environment.ours
        splits = {kind: split for kind, split in _splits(selection).items() if kind in types}
        if (
            splits
            and selection.entry_with("source")
            and not (download or is_prepared(selection.entries, self.settings))
        ):
            raise GymError(f"The data of '{selection.name}' is not here yet. Give --download, or a copy with --source.")
        return [
            DatasetPart(
                name=selection.name,
                type=kind,
                source=source,
                destination=environment.destination,
                task_source=server.name,
                agents=environment.agents[:1],
                check=functools.partial(environment.check, self._materializer),
            )
            for kind, split in splits.items()
            for source in sources.own_sources(
                selection, workload, environment.destination, self.settings.model_copy(update={"split": split}), None
            )
        ]

    def _server_of(self, instance: Instance) -> Instance | None:
        if instance.type == AGENTS:
            return self._instances.get(self._translator.names(instance).resources, instance)
        return instance if instance.type == RESOURCES else None

    def _environment(self, server: Instance) -> ConfiguredEnvironment:
        if server.name not in self._environments:
            runnables = [one for one in of_type(self._instances, AGENTS) if self._server_of(one) is server] or [server]
            names = [self._translator.names(one) for one in runnables]
            task_data = TaskData.find(Path(server.type, server.implementation), self.catalog.roots)
            if ours := self._ours(server):
                destination = sources.destination(*ours)
            else:  # Its own code may build the first request.
                destination = Destination(
                    name=server.name, agent_ref="", schema=None, prompt=None, repeats=1, is_prepared_later=True
                )
            aliases = [name for one in names for name in one.all()]
            destination = dataclasses.replace(destination, agent_ref=names[0].agent, aliases=aliases)
            self._environments[server.name] = ConfiguredEnvironment(
                destination, [one.agent for one in names], task_data, ours
            )
        return self._environments[server.name]

    def _ours(self, server: Instance) -> tuple[Selection, Workload] | None:
        """Return our selection and workload for a server, or None if only NeMo Gym has it."""
        kinds = ("resources_servers", "environments", "benchmarks")
        is_known = any(self.catalog.candidates(kind, server.implementation) for kind in kinds)
        if server.type != RESOURCES or not (is_known or self._translator.is_generated(server)):
            return None
        selection = self._translator.selection(server, [server])
        if selection.placement == HOSTED:
            return None
        plain: dict[str, Any]
        plain = {"agent": None, "agent_type": DEFAULT_AGENT, "agent_options": {}, "allow_unsupported_pairing": True}
        return selection, build_workload(self.catalog, self.settings.model_copy(update=plain), selection, [selection])


def _splits(selection: Selection) -> dict[str, str]:
    """Return the split for each type of dataset that one of our environments has."""
    if selection.entry_with("source"):
        return {"benchmark": "benchmark"}
    if isinstance(data := selection.get("data"), dict):
        return {"benchmark" if split == "test" else split: split for split in data}
    if data:  # One file must not be both what is trained on and what is validated on.
        kind = selection.entries[0].kind
        kinds = {"resources_servers": ["example"], "benchmarks": ["benchmark"]}.get(kind, ["train", "example"])
        return {one: one for one in kinds}
    if selection.environment.tasks is Environment.tasks:
        return {}
    return {one: one for one in ("train", "validation", "example")}


def _how_to_get(dataset: Dataset) -> str:
    fetch = "Give --download." if dataset.remotes else "It has no source to download it from."
    advice = "Run gym eval prepare with the same config." if dataset.prepare_script else fetch
    return f"{dataset.name}: {dataset.jsonl_fpath}. {advice}"
