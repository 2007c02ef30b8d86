"""From selections, names and options to configured components."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import BaseModel

from gym_core.config.settings import ModelSettings, Settings
from gym_core.contracts.agent import Agent
from gym_core.contracts.component import configure, decisive_options
from gym_core.contracts.metrics import RewardScale
from gym_core.contracts.model import Model
from gym_core.contracts.sandbox import Sandbox
from gym_core.contracts.tools import tools_of
from gym_core.episode.workload import Workload
from gym_core.errors import GymError, describe
from gym_core.nemo.library import default_agent, names_of
from gym_core.plan.environments import Kind, Selection, checked, load_class
from gym_core.registry.catalog import Catalog
from gym_core.registry.manifest import Entry
from gym_core.store.rows import Names


def split_agent_ref(catalog: Catalog, name: str) -> tuple[str, str] | None:
    """The environment and the agent in one of NeMo Gym's instance names, such as `mcqa_simple_agent`."""
    for entry in catalog.entries:
        if entry.get("instances", {}).get("agent") == name:
            return entry.name, default_agent([entry])
    agents = sorted({entry.name for entry in catalog.entries if entry.kind == "agents"}, key=len, reverse=True)
    agent = next((one for one in agents if name.endswith(f"_{one}_agent")), None)
    return (name.removesuffix(f"_{agent}_agent"), agent) if agent else None


def build_workload(catalog: Catalog, settings: Settings, selection: Selection, among: Sequence[Selection]) -> Workload:
    agent_name, agent = _build_agent(catalog, settings, selection)
    config = environment_config(selection, settings.environment_options, among)
    wiring = selection.wiring
    usual = names_of(selection.entries[0], agent_name) if selection.entries else Names.usual(selection.name, agent_name)
    skipped = settings.skip_verification_reward if settings.skip_verification else None
    return Workload(
        name=selection.name,
        names=wiring.names if wiring else usual,
        environment=selection.environment,
        config=config,
        options=decisive_options(config),
        tools=tools_of(selection.environment),
        agent_name=agent_name,
        agent=agent,
        max_steps=wiring.max_steps if wiring and "max_steps" not in settings.model_fields_set else None,
        fixed_reward=wiring.fixed_reward if wiring else skipped,
        reward_scale=RewardScale.of(selection.get("reward", {})),
    )


def environment_config(selection: Selection, given: Mapping[str, Any], selections: Sequence[Selection]) -> BaseModel:
    options = environment_options(selection, given, selections)
    return configure(selection.environment, options, f"the environment '{selection.name}'")


def environment_options(
    selection: Selection, given: Mapping[str, Any], selections: Sequence[Selection]
) -> dict[str, Any]:
    """An option goes to each selected environment that has it; a block under an environment's name, to that alone."""
    blocks = {one.name for one in selections if isinstance(given.get(one.name), dict)}
    own = selection.environment.Config.model_fields if len(selections) > 1 else {}
    elsewhere = {key for one in selections if one is not selection for key in one.environment.Config.model_fields}
    options: dict[str, Any] = {}
    for entry in reversed(selection.entries):
        options |= entry.get("options")
    options |= selection.wiring.options if selection.wiring else {}
    options |= {key: one for key, one in given.items() if key not in blocks and (key in own or key not in elsewhere)}
    return options | (given[selection.name] if selection.name in blocks else {})


def _build_agent(catalog: Catalog, settings: Settings, selection: Selection) -> tuple[str, Agent]:
    if isinstance(settings.agent, Agent):
        name = type(settings.agent).__name__
        checked(type(settings.agent), Agent, name)
        return name, settings.agent
    wiring, asked = selection.wiring, settings.agent_type or settings.agent
    if wiring and wiring.agent and not (asked and catalog.candidates("agents", asked)):  # Else it named an instance.
        name, options = wiring.agent, wiring.agent_options
    else:
        name, options = asked or default_agent(selection.entries), {}
    if not catalog.candidates("agents", name) and (pair := split_agent_ref(catalog, name)):
        name = pair[1]
    entry = catalog.find(name, "agents")
    _check_pairing(selection, "allowed_agents", entry, settings)
    options = {**entry.get("options"), **options, **settings.agent_options}
    return entry.name, instantiate(load_class(entry, Agent), entry, options)


def _check_pairing(selection: Selection, key: str, partner: Entry, settings: Settings) -> None:
    allowed = selection.get(key)
    waived = settings.allow_unsupported_pairing or os.environ.get("NEMO_GYM_ALLOW_UNSUPPORTED_PAIRING") == "1"
    names = {partner.name, partner.name.partition("/")[0], *partner.get("aliases", ())}
    if allowed and not waived and names.isdisjoint(allowed):
        raise GymError(
            f"'{selection.name}' does not support {partner.label}; its {key} are {', '.join(allowed)}. "
            "Choose one of those, or try anyway with --allow-unsupported-pairing."
        )


def model_entry(catalog: Catalog, chosen: ModelSettings) -> Entry:
    has_url = chosen.model_url or chosen.model_options.get("base_url")
    return catalog.find(chosen.model_type or ("chat" if has_url else "local"), "model_types")


def check_policy(selection: Selection, entry: Entry, settings: Settings) -> None:
    _check_pairing(selection, "allowed_model_types", entry, settings)


def build_model(entry: Entry, chosen: ModelSettings) -> Model:
    try:
        kind = load_class(entry, Model)
    except GymError as error:
        advice = "" if chosen.model_type or chosen.model_url else "\nOr name a model server with --model-url."
        raise GymError(f"{error}{advice}") from error.__cause__
    flags = {
        "model": chosen.model,
        "base_url": _one_or_all(chosen.model_url),
        "api_key": chosen.model_api_key and chosen.model_api_key.get_secret_value(),
        "readiness_timeout_seconds": chosen.model_endpoint_readiness_timeout_seconds,
    }
    known = getattr(kind.Config, "model_fields", ())
    taken = {name: value for name, value in flags.items() if value is not None and name in known}
    return instantiate(kind, entry, entry.get("options") | chosen.model_options | taken)


def build_sandbox(catalog: Catalog, name: str, options: Mapping[str, Any]) -> Sandbox:
    entry = catalog.find(name, "sandboxes")
    return instantiate(load_class(entry, Sandbox), entry, {**entry.get("options"), **options})


def _one_or_all(urls: list[str]) -> str | list[str] | None:
    return urls if len(urls) > 1 else next(iter(urls), None)


def instantiate(kind: type[Kind], entry: Entry, options: Mapping[str, Any]) -> Kind:
    config = configure(kind, options, entry.label)
    try:
        return kind._create(config)
    except GymError:
        raise
    except Exception as error:
        raise GymError(f"Cannot create {entry.label}: {describe(error)}") from error
