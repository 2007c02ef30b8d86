"""All that a run needs, resolved and checked before it touches a file or a model."""

import dataclasses
import functools
import logging
import platform
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from gym_core import __version__, jsonio
from gym_core.config.settings import EPISODE_LIMITS, Settings
from gym_core.contracts.component import Component, decisive_options
from gym_core.contracts.metrics import Metrics, RewardScale
from gym_core.datasets.materialize import Destination, Materializer, Source
from gym_core.datasets.read import read_rows
from gym_core.episode.attempts import Attempts
from gym_core.episode.episode import Episode
from gym_core.episode.history import SaveTurn
from gym_core.episode.threads import Threads
from gym_core.episode.workload import Workload
from gym_core.errors import UsageError
from gym_core.masking import environment_secrets, masked, secrets_in, without
from gym_core.plan import sources
from gym_core.plan.components import Lineup
from gym_core.plan.routing import addressees
from gym_core.plan.sources import download_missing, input_file
from gym_core.roots import Roots
from gym_core.run.scheduler import Local
from gym_core.store.files import RunFiles
from gym_core.store.record import Record, now
from gym_core.store.writer import Job

log = logging.getLogger(__name__)


class Plan(Lineup):
    notes: Sequence[str] = ()
    """For the summary."""
    plays_episodes = True
    """Whether they could be left to workers."""
    addressed: Sequence[str] = ()
    """The names that the input's rows are sent to, if what to run has depended on them."""

    def __init__(self, settings: Settings, roots: Roots, variables: Mapping[str, Any]) -> None:
        given = settings.input
        self._input: Path | Iterable[Any] | None = (
            input_file(given, roots, settings, variables) if isinstance(given, str | Path) else given
        )
        super().__init__(settings, roots, variables, self._addressees)
        if settings.source and (sum(bool(one.holder("source")) for one in self.selections) != 1 or given is not None):
            raise UsageError("--source is a copy of one benchmark's data: give one --benchmark, and no --input.")
        self.prompt = sources.run_prompt(settings, roots)
        self.materializer = Materializer(settings, self.prompt)
        name = "+".join(self.workloads).replace("/", "_")[:200]
        self.files = RunFiles(settings.output or default_output(settings, name))
        if isinstance(self._input, Path) and self._input.resolve() == self.files.rollouts.resolve():
            raise UsageError(f"{self._input} is both the input and the output. Give another --output.")
        if self.plays_policy:
            self.model_named(self.policy)
        sampling = settings.responses_create_params
        if without(sampling, environment_secrets().joined(secrets_in(sampling))) is not sampling:
            raise UsageError(
                "responses_create_params holds a secret, but it is stored with every rollout. Give the secret to the "
                "model instead, in +model_options.extra_body or +model_options.default_headers."
            )

    @property
    def metrics(self) -> dict[str, Metrics]:
        return {one.name: one.metrics(self.settings) for one in self.selections}

    @property
    def reward_scales(self) -> dict[str, RewardScale]:
        return {one.name: RewardScale.of(one.get("reward", {})) for one in self.selections}

    @property
    def destinations(self) -> list[Destination]:
        return [sources.destination(one, self.workloads[one.name]) for one in self.selections]

    def sources(self, split: str | None = None) -> list[Source]:
        """This may download a benchmark or a dataset. A `split` takes the place of the settings' input and split."""
        if self._input is not None and split is None:
            address = self.settings.input
            if self.settings.split and not isinstance(address, str):
                problem = "The input has no splits, so every --split gives the same rows. Leave it out."
                if not self.settings.no_serve:
                    raise UsageError(problem)
                log.warning(problem)  # NeMo Gym's collector may share a config with a command that needs the split.
            given = sources.given_source(self._input, self.destinations, self.prompt, self.settings)
            return [dataclasses.replace(given, name=address) if isinstance(address, str) else given]
        settings = self.settings.model_copy(update={"split": split or self.settings.split})
        for one in self.selections:
            download_missing(sources.chosen_datasets(one, self.catalog, settings), self.catalog, self.variables)
        return [
            source
            for one, target in zip(self.selections, self.destinations, strict=True)
            for source in sources.own_sources(
                one, self.workloads[one.name], target, self.catalog, settings, self.prompt
            )
        ]

    def episode(self, job: Job, threads: Threads, save: SaveTurn | None, retry: bool) -> Local:
        new_episode = functools.partial(Episode, job.line, self.workloads, self.model, self.settings, threads)
        return Attempts(job, new_episode, save, retry)

    def write_beside(self) -> None:
        """Write any further files, now that the run's own are in place."""

    def record(self) -> Record:
        """Call this once the tasks are materialized, and the model has started and so knows its name."""
        plugins = [entry.plugin for selection in self.selections for entry in selection.entries]
        versions = {"gym-core": __version__, "python": platform.python_version()}
        environments = {
            one.name: {
                "requested": self.materializer.requested[one.name],
                "metrics": dataclasses.asdict(one.metrics(self.settings)),
                "higher_is_better": one.higher_is_better,
                "reward_range": self.reward_scales[one.name].range,
            }
            for one in self.selections
        }
        if self.settings.shard:
            for name, one in environments.items():
                one["requested_in_all_shards"] = (
                    self.materializer.requested[name] + self.materializer.requested_elsewhere[name]
                )
        return Record(
            started_at=now(),
            versions=versions | {plugin.origin: plugin.version for plugin in plugins if plugin.version},
            settings=_as_json(masked(self.settings_tree(), self.secrets, checked=self.checked_options)),
            fingerprint=_as_json(self._fingerprint()),
            environments=_as_json(environments),
        )

    def _addressees(self) -> list[str]:
        rows = read_rows(self._input) if isinstance(self._input, Path) and self._input.is_file() else ()
        self.addressed = list(dict.fromkeys(name for row in rows for name in addressees(row, self.settings)))
        return self.addressed

    def _fingerprint(self) -> dict[str, Any]:
        settings, tasks = self.settings, self.materializer
        environments, hide = {}, functools.partial(masked, also=self.secrets)
        for selection, target in zip(self.selections, self.destinations, strict=True):
            workload, prompt = self.workloads[selection.name], self.prompt or target.prompt
            datasets = sources.chosen_datasets(selection, self.catalog, settings) if self._input is None else ()
            environments[workload.name] = {
                "options": hide(workload.options),
                "agent": {"name": workload.agent_name, **hide(_decisive(workload.agent))},
                "prompt": prompt and hide(prompt.templates),
                "num_repeats": settings.num_repeats or target.repeats,
                **_own_rules(workload),
                "datasets": {one.name: sources.dataset_rules(one, self.catalog) for one in datasets},
            }
        return {
            "tasks": {
                "count": tasks.tasks,
                "content_hash": tasks.digest,
                "interleaved": settings.interleave_repeats,
                **({"shard": settings.shard} if settings.shard else {}),
            },
            "model": {"type": self.model_type, **hide(_decisive(self.model))},
            "sampling": {
                **hide(settings.responses_create_params),
                "num_repeats_add_seed": settings.num_repeats_add_seed,
            },
            "limits": {name: getattr(settings, name) for name in EPISODE_LIMITS},
            "models": {role: hide(_decisive(model)) for role, model in self.services.models.items()},
            "environments": environments,
        }


def default_output(settings: Settings, name: str) -> Path:
    shard = f"shard-{settings.shard.replace('/', '-of-')}" if settings.shard else ""
    return settings.results_dir / name / shard / "rollouts.jsonl"


def _own_rules(workload: Workload) -> dict[str, Any]:
    rules = {"max_steps": workload.max_steps, "fixed_reward": workload.fixed_reward}
    return {name: value for name, value in rules.items() if value is not None}


def _decisive(component: Component) -> dict[str, Any]:
    config = getattr(component, "config", None)  # An instance made by the caller may have skipped our __init__.
    return decisive_options(config) if config else {}


def _as_json(tree: dict[str, Any]) -> dict[str, Any]:
    plain: dict[str, Any] = jsonio.loads(jsonio.dumps(tree))
    return plain
