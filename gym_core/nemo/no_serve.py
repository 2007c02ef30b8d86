"""The plan of `--no-serve`, in which this process reads the tasks and writes the files, and running servers play."""

import logging
from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel

from gym_core.config.settings import POLICY_MODEL, Settings
from gym_core.contracts.agent import Agent
from gym_core.contracts.model import Model
from gym_core.episode.workload import Workload
from gym_core.errors import UsageError
from gym_core.nemo.blocks import AGENTS, Instance
from gym_core.nemo.head import GROUP_REWARDS, read_directory
from gym_core.nemo.served_episode import ServedEpisode
from gym_core.nemo.translate import Translator, runnables_named, wanted_runnables
from gym_core.placement.remote import group_reward_clients
from gym_core.placement.remote_stub import RemoteStub
from gym_core.plan.components import Components
from gym_core.plan.models import Models, TypedModel
from gym_core.plan.plan import Input, Plan, plan_for
from gym_core.plan.spec import RunSpec, Selection, load_catalog
from gym_core.roots import Roots
from gym_core.store.record import RULES

log = logging.getLogger(__name__)

_INCIDENTAL = {"host", "port", "datasets", "num_workers"}
_SERVER_SETTINGS = {"environment_options", "agent_options", "max_steps", "max_episode_tokens", "skip_verification"}
"""The settings that only the servers can apply. A model's are not listed, since `env.yaml` gives them to both sides."""


class _Served(Model):
    class Config(BaseModel):
        model: str | None


def plan_for_running_servers(settings: Settings, roots: Roots, variables: Mapping[str, Any]) -> Plan:
    """Ask the head server what is running, and return the plan that posts each task to its agent."""
    for key in sorted(_SERVER_SETTINGS & settings.model_fields_set):
        log.warning("With --no-serve, '%s' is that of the running servers. Give it to gym env start.", key)
    directory = read_directory(settings)
    if (served := directory.model) and settings.model and "${" not in served and settings.model != served:
        log.warning("The running servers use the model '%s', not '%s'.", served, settings.model)
    routing = {key: theirs | getattr(settings, key) for key, theirs in directory.routing.items()}
    settings = settings.model_copy(update=routing)
    given, catalog = Input(settings, roots, variables), load_catalog(roots)
    translator = Translator(catalog, settings, directory.instances, variables)
    agents = _chosen_agents(settings, translator, given)
    selections, workloads, clients = [], {}, {}
    for agent in agents:
        name, names = translator.label(agent, agents), translator.names(agent)
        rules = directory.instances[names.agent].fields.get(RULES) or {}
        # The reward's range and direction are taken out of the rules, which a resume must match.
        manifest = {"reward": rules.pop("reward", {})}
        selection = Selection(
            name, RemoteStub, (), "served", names=names, overrides=manifest, is_prepared_later=directory.is_ours
        )
        selections.append(selection)
        clients[name] = directory.client_for(names, settings)
        blocks = [directory.instances[one] for one in (names.resources, names.agent) if one in directory.instances]
        members = {"metrics_client": clients[name], **group_reward_clients(clients[name], rules.get(GROUP_REWARDS, {}))}
        workloads[name] = Workload(
            name=name,
            names=names,
            environment=type("Served", (RemoteStub,), members),
            config=RemoteStub.Config(),
            options={one.type: {key: one.fields[key] for key in one.fields.keys() - _INCIDENTAL} for one in blocks},
            tools={},
            agent_name=agent.implementation.removesuffix("_agent"),
            agent=Agent(),
            reward_scale=selection.reward_scale,
        )
    spec = RunSpec(
        settings=settings, catalog=catalog, variables=variables, selections=selections, model_settings=translator.model
    )
    models = Models(spec, ready={POLICY_MODEL: TypedModel("served", _Served(model=directory.model))})
    plan = plan_for(Components(spec, models, workloads=workloads, clients=list(clients.values())), given)
    plan.new_episode = lambda job, threads: ServedEpisode(job, workloads, clients)
    return plan


def _chosen_agents(settings: Settings, translator: Translator, given: Input) -> list[Instance]:
    agents = [one for one in translator.runnables() if one.type == AGENTS]
    if settings.input is None:
        raise UsageError("--no-serve needs the tasks: give --input.")
    if settings.agent_type or settings.placement or settings.environment_url:
        raise UsageError("With --no-serve, the agent and the placement are those of the running servers.")
    if settings.chosen_rewards:
        raise UsageError("With --no-serve, the rewards are those of the running servers. Give them to gym env start.")
    if not agents:
        raise UsageError("The running servers have no agent to collect from.")
    selected = [*settings.environment, *settings.benchmark, *settings.resources_server]
    known = {name for agent in agents for name in translator.names(agent).all()}
    if unknown := [name for name in selected if not any(str(name) in one for one in known)]:
        log.warning("No running instance is named after '%s'. Rows go where they, or --agent, say.", unknown[0])
    elif not settings.agent and selected and known.issuperset(selected):
        agents = runnables_named(translator, agents, selected)
    return wanted_runnables(None, settings, translator, agents, given.read_addressees)
