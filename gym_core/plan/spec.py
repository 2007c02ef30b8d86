"""`RunSpec`: what a run or a server is to play, as selected by flags or by NeMo Gym's server blocks."""

import dataclasses
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from gym_core.config.settings import POLICY_MODEL, ModelSettings, Settings, for_name, is_block
from gym_core.contracts.environment import Environment, FrameworkEnvironment, HostedEnvironment
from gym_core.contracts.metrics import Metrics, RewardScale
from gym_core.contracts.model import Model
from gym_core.errors import GymError, UsageError, did_you_mean
from gym_core.plan.loading import checked, load_class
from gym_core.registry.catalog import Catalog
from gym_core.registry.manifest import PLACEMENTS, SELECTOR_KINDS, WORKLOADS, Entry
from gym_core.roots import Roots
from gym_core.store.rows import ServerNames

if TYPE_CHECKING:
    from gym_core.nemo.datasets import DeclaredDatasets

HOSTED = "hosted"
"""The placement of a `HostedEnvironment`, which has no other."""
DEFAULT_AGENT = "simple"

ReadAddressees = Callable[[], list[str]]
"""A function that reads a run's input, and returns the names that its rows are sent to."""


@dataclass(frozen=True)
class Selection:
    """An environment or a benchmark that is to be played: its class, where it runs, and who plays it."""

    name: str
    environment: type[Environment]
    entries: Sequence[Entry] = ()
    """Its own manifest entry, and then those that it builds on."""
    placement: str = "inline"
    fixed_reward: float | None = None
    """The reward that every episode gets in place of a verdict, if verification is skipped."""

    # A config can set the rest for each environment. With flags alone, the run's settings decide.
    names: ServerNames | None = None
    """What the config calls the environment and its agent. It is None where no config has declared them."""
    options: Mapping[str, Any] = field(default_factory=dict)
    overrides: Mapping[str, Any] = field(default_factory=dict)
    """Manifest fields, such as `allowed_agents`, that a config or a running server has set. `get` prefers these."""
    agent: str | None = None
    agent_options: Mapping[str, Any] = field(default_factory=dict)
    policy: str = POLICY_MODEL
    roles: Mapping[str, str] = field(default_factory=dict)
    """The name of the model in each role."""
    max_steps: int | None = None
    datasets: "DeclaredDatasets | None" = None
    has_mcp: bool = False
    is_prepared_later: bool = False
    """True if a server or a framework makes the first request of each task, so that a row needs no input."""

    @property
    def is_hosted_agent(self) -> bool:
        """True for a `HostedEnvironment` whose program is an agent, which plays whole episodes at its `/run`."""
        return self.placement == HOSTED and self.is_prepared_later

    def get(self, key: str, default: Any = None) -> Any:
        """Return a field of the manifest. Its own entry wins over that of an environment that it builds on."""
        if key in self.overrides:
            return self.overrides[key]
        return entry.get(key) if (entry := self.entry_with(key)) else default

    def entry_with(self, key: str) -> Entry | None:
        """Return the entry that `get` takes a field from. Paths in the field start from that plugin's folder."""
        return next((entry for entry in self.entries if key in entry.fields), None)

    @property
    def reward_scale(self) -> RewardScale:
        return RewardScale.of(self.get("reward", {}))

    def metrics(self, settings: Settings) -> Metrics:
        """Return what the environment asks of its metrics, with the subsets of its manifest and of the run."""
        own = self.environment.metrics
        subsets = dict.fromkeys([*own.subsets, *self.get("subsets", ()), *settings.subsets])
        return dataclasses.replace(own, subsets=tuple(subsets))


@dataclass(frozen=True, kw_only=True)
class RunSpec:
    """All that is needed to build a run's components."""

    settings: Settings
    catalog: Catalog
    variables: Mapping[str, Any]
    """The whole configuration, which may hold copies of secrets and the options of storages."""
    selections: Sequence[Selection]
    model_settings: Callable[[str], ModelSettings | Model]
    """Returns a model's settings by its name. Only the models that a run uses are asked for, and must be valid."""
    ignored_fields: Sequence[str] = ()
    """The fields of a config that have no effect here. `model_settings` may add to them."""

    def __post_init__(self) -> None:
        names = [selection.name for selection in self.selections]
        if twice := next((name for name in names if names.count(name) > 1), None):
            raise UsageError(f"'{twice}' is selected twice. To run its tasks twice, give --num-repeats 2.")


def make_spec(
    settings: Settings, roots: Roots, variables: Mapping[str, Any], read_addressees: ReadAddressees | None = None
) -> RunSpec:
    """Work out what the settings select. Without `read_addressees`, as for serving, all of a config is selected."""
    catalog = load_catalog(roots)
    selections = [
        select(catalog, one, *kinds, settings=settings)
        for key, kinds in SELECTOR_KINDS.items()
        for one in getattr(settings, key)
    ]
    models = {POLICY_MODEL: settings, **role_settings(settings)}
    spec = RunSpec(
        settings=settings,
        catalog=catalog,
        variables=variables,
        selections=selections,
        model_settings=models.__getitem__,
    )
    if not selections or any(map(is_block, variables.values())):
        from gym_core.nemo.translate import with_instances

        spec = with_instances(spec, read_addressees)
    names = [selection.name for selection in spec.selections]
    if not names:
        example = "--environment calculator --limit 8" if read_addressees else "--environment calculator"
        raise UsageError(f"Name what to run with --environment or --benchmark. Try: {example}")
    for key in ("placement", "environment_url"):
        by_name = getattr(settings, key)
        if isinstance(by_name, dict) and (unknown := [name for name in by_name if name not in names]):
            raise UsageError(f"'{key}' names '{unknown[0]}', which is not selected.{did_you_mean(unknown[0], names)}")
    return spec


def load_catalog(roots: Roots) -> Catalog:
    """Return the catalog for a configuration that has been composed, and warn of any broken plugin."""
    catalog = Catalog(roots, with_configs=False)
    catalog.warn_of_broken_plugins()
    return catalog


def select(
    catalog: Catalog, chosen: str | type[Environment], *kinds: str, settings: Settings | None = None
) -> Selection:
    """Select an environment by its class, or by its name in the first of `kinds` that has that name."""
    settings = settings or Settings.model_construct()
    if isinstance(chosen, type):
        name = chosen.__name__
        return _selection(settings, name, checked(chosen, Environment, name), (), placement_of(settings, name))
    if placement_of(settings, chosen) == "url" and not any(catalog.candidates(kind, chosen) for kind in WORKLOADS):
        return _selection(settings, chosen, remote_stub(), (), "url")  # The name is only a label.
    entry = catalog.find(chosen, *kinds)
    return select_entry(catalog, entry, entry.name, settings)


def select_entry(catalog: Catalog, entry: Entry, name: str, settings: Settings) -> Selection:
    entries = catalog.lineage(entry)
    usual = next((one.get("placement") for one in entries if one.get("placement")), "inline")
    placement = placement_of(settings, name, "venv" if entries[-1].plugin.venv else usual)
    is_importable = placement not in ("venv", "url")  # Otherwise its dependencies need not be installed here.
    environment = load_class(entries[-1], Environment) if is_importable else remote_stub()
    return _selection(settings, name, environment, entries, placement)


def _selection(
    settings: Settings, name: str, environment: type[Environment], entries: Sequence[Entry], placement: str
) -> Selection:
    if issubclass(environment, HostedEnvironment) and placement != "url":
        placement = HOSTED
    is_framework = issubclass(environment, FrameworkEnvironment)
    if is_framework and placement != "inline":
        raise UsageError(f"'{name}' starts the processes that it needs by itself. Leave out --placement.")
    fixed_reward = settings.skip_verification_reward if settings.skip_verification else None
    return Selection(name, environment, entries, placement, fixed_reward, is_prepared_later=is_framework)


def remote_stub() -> type[Environment]:
    """Return the class that stands for an environment whose code is not imported in this process."""
    from gym_core.placement.remote_stub import RemoteStub

    return RemoteStub


def placement_of(settings: Settings, name: str, usual: str = "inline") -> str:
    url = for_name(settings.environment_url, name)
    usual = "inline" if settings.pdb and usual == "process" else usual
    placement = str(for_name(settings.placement, name) or ("url" if url else usual))
    if placement not in PLACEMENTS:
        hint = did_you_mean(placement, PLACEMENTS) or f" Known: {', '.join(PLACEMENTS)}."
        raise UsageError(f"Unknown placement '{placement[:40]}'.{hint}")
    if (placement == "url") != bool(url):
        raise UsageError(f"To play '{name}' at a server, give --environment-url, and no other --placement than url.")
    return placement


def check_pairing(selection: Selection, key: str, partner: Entry, settings: Settings) -> None:
    """Refuse an agent or a model type that is not among those which the manifest lists under `key`."""
    allowed = selection.get(key)
    waived = settings.allow_unsupported_pairing or os.environ.get("NEMO_GYM_ALLOW_UNSUPPORTED_PAIRING") == "1"
    names = {partner.name, partner.name.partition("/")[0], *partner.get("aliases", ())}
    if allowed and not waived and names.isdisjoint(allowed):
        raise GymError(
            f"'{selection.name}' does not support {partner.label}; its {key} are {', '.join(allowed)}. "
            "Choose one of those, or try anyway with --allow-unsupported-pairing."
        )


def role_settings(settings: Settings) -> dict[str, ModelSettings | Model]:
    """Return the model that the settings give for each role. The `judge_*` settings are short for one of them."""
    roles = dict(settings.models)
    short = {"model": settings.judge_model, "model_url": settings.judge_url, "model_api_key": settings.judge_api_key}
    if given := {key: value for key, value in short.items() if value}:
        judge = roles.get("judge")
        roles["judge"] = ModelSettings.model_validate((dict(judge) if isinstance(judge, ModelSettings) else {}) | given)
    return roles


def names_a_model(settings: Settings, role: str) -> bool:
    """Return True if the settings give a model for a role. A judge's key alone is none."""
    return role in settings.models or (role == "judge" and bool(settings.judge_url or settings.judge_model))


def default_agent(chain: Sequence[Entry]) -> str:
    """Return the default agent of an entry. `chain` is that entry and those that it builds on."""
    named = (one.get("agent") for one in chain if one.get("agent"))
    allowed = (one.get("allowed_agents")[0] for one in chain if one.get("allowed_agents"))
    return str(next(named, None) or next(allowed, DEFAULT_AGENT))


def names_of(entry: Entry, agent: str) -> ServerNames:
    """Return the names that rows give an environment and its agent. A manifest gives those that follow no rule."""
    usual, own = ServerNames.usual(entry.name, agent), entry.get("instances", {})
    agent_name = own.get("agent") if agent == default_agent([entry]) else None
    return ServerNames(
        own.get("resources", usual.resources), agent_name or usual.agent, own.get("relay", usual.environment_server)
    )
