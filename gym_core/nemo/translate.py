"""From NeMo Gym's server blocks to a `RunSpec`. An agent and its resources server become one selection."""

import dataclasses
import logging
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field, ValidationError

from gym_core.config.settings import POLICY_MODEL, ModelSettings, Settings
from gym_core.contracts.agent import Agent
from gym_core.contracts.component import Component
from gym_core.contracts.environment import Environment
from gym_core.contracts.model import Model
from gym_core.errors import GymError, UsageError, did_you_mean, explain
from gym_core.nemo import layout
from gym_core.nemo.blocks import (
    AGENTS,
    ENVIRONMENT_SERVERS,
    JUDGE,
    MODELS,
    RESOURCES,
    Dataset,
    Instance,
    check_refs,
    complete_instances,
    datasets_of,
    judges_in,
    of_type,
)
from gym_core.nemo.configs import SELECTS, SINGLE_TURN_SERVERS, split_agent_ref
from gym_core.nemo.datasets import NEMO_SERVER, DeclaredDatasets
from gym_core.nemo.hosted import Hosting, folder_of, policy_field
from gym_core.nemo.releases import is_released
from gym_core.placement.remote_stub import RemoteStub
from gym_core.plan.loading import load_class
from gym_core.plan.spec import (
    DEFAULT_AGENT,
    HOSTED,
    ReadAddressees,
    RunSpec,
    Selection,
    check_pairing,
    default_agent,
    placement_of,
    role_settings,
    select,
    select_entry,
)
from gym_core.registry.catalog import Catalog
from gym_core.registry.manifest import SELECTOR_KINDS, WORKLOADS
from gym_core.roots import first_file
from gym_core.store.rows import ENVIRONMENT_SERVER_SUFFIX, ServerNames

log = logging.getLogger(__name__)

SET_ASIDE = "_set_aside"
"""The field that marks an environment server for a check, which passes over it. A run would refuse it."""

_ALLOWED = ("allowed_agents", "allowed_model_types")
_OF_ANY_SERVER = (
    "entrypoint",
    "host",
    "port",
    "domain",
    "description",
    "value",
    "verified",
    "verified_url",
    "datasets",
)
_OF_RESOURCES = (*_ALLOWED, SELECTS, "expose_tools_over_mcp")
_MODEL_FIELDS = {"max_http_attempts": "max_attempts"}
_GENRM = "genrm_model"
_HOSTED_STEPS = 1000
"""The limit on a hosted agent's model calls, unless its own `max_steps` is near or above that."""


def with_instances(spec: RunSpec, read_addressees: ReadAddressees | None) -> RunSpec:
    """Add what the spec's server blocks declare. If nothing is selected or declared, add what its rows name."""
    settings, catalog = spec.settings, spec.catalog
    translator = Translator(catalog, settings, complete_instances(spec.variables), spec.variables)
    selections = list(spec.selections)
    if runnables := translator.runnables():
        if read_addressees:
            runnables = wanted_runnables(catalog, settings, translator, runnables, read_addressees)
        selections += [translator.selection(runnable, runnables) for runnable in runnables]
    elif read_addressees and not selections:
        names = _implied(catalog, settings, read_addressees)
        selections = [select(catalog, name, *SELECTOR_KINDS["resources_server"], settings=settings) for name in names]
    return dataclasses.replace(
        spec, selections=selections, model_settings=translator.model, ignored_fields=translator.unused
    )


class _AgentFields(BaseModel):
    resources_server: Any = None
    model_server: Any = None
    max_steps: int | None = Field(None, ge=1)
    skip_verification: bool | None = None
    skip_verification_reward: float | None = Field(None, allow_inf_nan=False)
    execute_tools: bool = True


class Translator:
    """Turns the instances of a config into selections and model settings."""

    def __init__(
        self, catalog: Catalog, settings: Settings, instances: Mapping[str, Instance], variables: Mapping[str, Any]
    ) -> None:
        self._replaced: dict[str, ModelSettings | Model] = dict(settings.models)
        """The models that settings give, in place of a config's instances."""
        # NeMo Gym's configs have variables called judge_model and judge_api_key, so these alone replace nothing.
        if settings.judge_url or "judge" in settings.models:
            judges = dict.fromkeys(["judge", *judges_in(instances)], role_settings(settings)["judge"])
            self._replaced = judges | {name: one for name, one in self._replaced.items() if name != "judge"}
        if not settings.no_serve:
            check_refs(instances, self._replaced)
        self.unused: list[str] = []
        """The fields that mean nothing here, as far as instances have been translated."""
        self._catalog = catalog
        self._settings = settings
        self._instances = instances
        self._variables = variables
        self._hosting = Hosting(settings, instances, variables, catalog.roots, JUDGE in self._replaced)
        self._edited: set[Path] = set()

    def runnables(self) -> list[Instance]:
        """Return what can be run: the agents, and the resources servers that have none and so get the default agent.

        Beside agents, a server that does not allow the default one is left out.
        """
        agents = of_type(self._instances, AGENTS)
        used = {one.ref("resources_server") for one in agents}
        alone = [one for one in of_type(self._instances, RESOURCES) if one.name not in used]
        default = f"{DEFAULT_AGENT}_agent"
        return agents + [one for one in alone if not agents or default in (one.fields.get(_ALLOWED[0]) or [default])]

    def names(self, runnable: Instance) -> ServerNames:
        return instance_names(runnable, self._instances)

    def label(self, runnable: Instance, among: Sequence[Instance]) -> str:
        """Return a runnable's name as an environment: that of its resources server, unless several share that."""
        names = self.names(runnable)
        is_own = names.resources and sum(self.names(one).resources == names.resources for one in among) == 1
        return names.resources.removesuffix("_resources_server") if is_own else names.agent

    def is_generated(self, runnable: Instance) -> bool:
        """Return True if a runnable's resources server is a block that was generated for one of our environments."""
        resources = self._instances.get(self.names(runnable).resources)
        return bool(resources and SELECTS in resources.fields)

    def datasets(self, runnable: Instance) -> list[Dataset]:
        resources = self._instances.get(self.names(runnable).resources)
        shared = datasets_of(resources) if resources and resources is not runnable else []
        return datasets_of(runnable) + [one for one in shared if one.agent in (None, runnable.name)]

    def is_only_called(self, runnable: Instance) -> bool:
        """Return True for a resources server that has no agent or datasets, and to which another server refers."""
        named = (name for one in self._instances.values() for _, kind, name in one.refs() if kind == RESOURCES)
        return runnable.type == RESOURCES and not self.datasets(runnable) and runnable.name in named

    def selection(self, runnable: Instance, among: Sequence[Instance]) -> Selection:
        names = self.names(runnable)
        foreign = foreign_environment_servers(self._instances)
        driver = next((one for one in foreign if runnable.name in (name for _, _, name in one.refs())), None)
        if driver and SET_ASIDE not in driver.fields:
            raise GymError(why_foreign(driver))
        if runnable.type == AGENTS and self.is_hosted(runnable):
            return self._with_hosted_agent(runnable, self.label(runnable, among))
        agent = self._catalog.choose("agents", runnable.implementation) if runnable.type == AGENTS else None
        if not names.resources:
            raise GymError(f"{runnable.path} has no resources_server, and that agent plays an environment.")
        resources = self._instances[names.resources]
        selection, options, roles = self._environment(resources, self.label(runnable, among))
        fields = self._agent_fields(runnable if agent else None)
        if agent and not fields.execute_tools:
            agent = self._catalog.find("non_executing_simple_agent", "agents")
        agent_class = load_class(agent, Agent) if agent else Agent
        datasets = self.datasets(runnable)
        if not datasets and selection.placement == HOSTED and options.get("folder"):
            datasets = _examples(Path(options["folder"]))
        return dataclasses.replace(
            selection,
            names=names,
            options=options,
            overrides={key: resources.fields[key] for key in _ALLOWED if resources.fields.get(key)},
            agent=agent.name if agent else default_agent(selection.entries),
            agent_options=self._options(runnable, agent_class, _AgentFields.model_fields) if agent else {},
            policy=runnable.ref("model_server") or POLICY_MODEL,
            roles=roles,
            max_steps=fields.max_steps or default_max_steps(runnable.implementation, agent_class),
            fixed_reward=self._fixed_reward(fields),
            datasets=DeclaredDatasets(selection.name, datasets, self._catalog, self._variables) if datasets else None,
            has_mcp=bool(resources.fields.get("expose_tools_over_mcp")),
            is_prepared_later=selection.is_prepared_later or bool(driver),
        )

    def is_hosted(self, agent: Instance) -> bool:
        """Return True if an agent's own server is to run, because we have no such agent or its code was edited."""
        if not self._catalog.candidates("agents", agent.implementation):
            return True
        resources = self._instances.get(self.names(agent).resources)
        has_server = not resources or folder_of(resources, self._catalog.roots)  # It could not call one of ours.
        return bool(has_server) and self._is_edited(agent, "agents")

    def model(self, name: str) -> ModelSettings | Model:
        """Return the settings of a model by its role or its instance. The policy's block is laid over the run's own."""
        given = role_settings(self._settings)
        if name in given and name not in self._instances:
            return self._as_declared(name, given[name])
        if name != POLICY_MODEL and name in self._replaced:
            return self._as_declared(name, self._replaced[name])
        base = self._settings if name == POLICY_MODEL else ModelSettings.model_construct()
        instance = self._instances.get(name)
        if instance is None or instance.implementation == "dummy_model":
            return base
        fields = {_MODEL_FIELDS.get(key, key.removeprefix("openai_")): one for key, one in instance.fields.items()}
        kind = instance.implementation
        if fields.get("use_completions_api"):
            raise GymError(f"{instance.path}: cannot use use_completions_api, since every model here is sent a chat.")
        if fields.pop("is_responses_native", False):
            if kind == "local_vllm_model":  # The server that we start speaks both, and we use Chat Completions.
                fields["extra_body"] = _for_chat(fields.get("extra_body"))
            elif fields.get("return_token_id_information"):
                raise GymError(f"{instance.path}: token ids need Chat Completions. Remove is_responses_native.")
            else:
                kind = "openai"
        if not self._catalog.candidates("model_types", kind):
            flag = "--judge-url URL" if name in judges_in(self._instances) else f"+models.{name}.model_url=URL"
            fix = "make it a vllm_model or an openai_model" if name == POLICY_MODEL else f"give {flag}"
            raise GymError(f"{instance.path}: there is no model type '{kind}' here. Serve that model, and {fix}.")
        if fields.pop("uses_interleaved_reasoning", True) is False:
            fields["reasoning_field"] = "none"
        fields.pop("uses_reasoning_parser", None)  # Reasoning is always set apart.
        own = {"model": fields.pop("model", None), "model_url": fields.pop("base_url", None)}
        own["model_api_key"] = fields.pop("api_key", None)
        found = load_class(self._catalog.choose("model_types", kind), Model)
        options = self._options(dataclasses.replace(instance, fields=fields), found)
        chosen = {key: getattr(base, key) for key in ModelSettings.model_fields}
        chosen |= {key: one for key, one in own.items() if one} | {"model_options": options | base.model_options}
        try:
            return ModelSettings.model_validate(chosen | {"model_type": kind})
        except ValidationError as error:
            raise GymError(f"Bad fields in {instance.path}: {explain(error)}.") from None

    def _defined(self, roles: Mapping[str, str]) -> dict[str, str]:
        """Leave out a ref to the run's own judge, which the settings must then give."""
        return {role: model for role, model in roles.items() if model != JUDGE or JUDGE in self._instances}

    def _as_declared(self, name: str, given: ModelSettings | Model) -> ModelSettings | Model:
        """Return a model that replaces an instance. It stays a generative reward model unless it names a type."""
        block = self._instances.get(name)
        is_genrm = any(one.ref(f"{_GENRM}_server") == name for one in self._instances.values())
        if isinstance(given, Model) or given.model_type or not (is_genrm or (block and block.implementation == _GENRM)):
            return given
        kept = {key: one for key, one in (block.fields if block else {}).items() if key == "supports_principle_role"}
        return given.model_copy(update={"model_type": _GENRM, "model_options": kept | given.model_options})

    def _is_edited(self, server: Instance, kind: str) -> bool:
        """Return True if a built-in would replace a server whose code is in no release, and say so once."""
        folder, ours = folder_of(server, self._catalog.roots), self._catalog.candidates(kind, server.implementation)
        if not (folder and ours and ours[0].plugin.built_in):
            return False
        if server.fields["entrypoint"] == "app.py" and is_released(folder):
            return False
        if folder not in self._edited:
            self._edited.add(folder)
            log.info("%s differs from NeMo Gym's releases, so it runs in place of our '%s'.", folder, ours[0].name)
        return True

    def _fixed_reward(self, fields: _AgentFields) -> float | None:
        skips = self._settings.skip_verification if fields.skip_verification is None else fields.skip_verification
        fixed = fields.skip_verification_reward
        return (self._settings.skip_verification_reward if fixed is None else fixed) if skips else None

    def _agent_fields(self, agent: Instance | None) -> _AgentFields:
        try:
            return _AgentFields.model_validate(agent.fields if agent else {})
        except ValidationError as error:
            raise GymError(f"Bad fields in {agent and agent.path}: {explain(error)}.") from None

    def _environment(self, server: Instance, name: str) -> tuple[Selection, dict[str, Any], dict[str, str]]:
        """Return a resources server's selection, its options, and the model instance for each role."""
        catalog, script = self._catalog, Path(RESOURCES, server.implementation, str(server.fields["entrypoint"]))
        root = next((root for root in catalog.roots if (root / script).is_file()), None)
        kind, ours = server.fields.get(SELECTS) or (None, server.implementation)
        usual_kinds = ["resources_servers"] if root else ["resources_servers", *WORKLOADS]
        kinds = [kind] if kind else usual_kinds
        kind = next((one for one in kinds if catalog.candidates(one, ours)), None)
        placement = placement_of(self._settings, name)
        models = {field: model for field, kind, model in server.refs() if kind == MODELS}
        if root and placement != "url":
            is_asked_for = SELECTS not in server.fields and (not kind or placement == "venv")
            if is_asked_for or (kind == "resources_servers" and self._is_edited(server, kind)):
                return self._hosted([server], name)
        if placement == "url" and not kind:
            return Selection(name, RemoteStub, placement="url"), {}, {}
        if not kind:
            known = {one.name for one in catalog.entries if one.kind in WORKLOADS}
            hint = did_you_mean(ours, known, 0.8) or " Give NeMo Gym's install or checkout with --search-dir."
            raise GymError(f"{server.path}: no search root has {script}, and there is no such environment here.{hint}")
        selection = select_entry(catalog, catalog.choose(kind, ours), name, self._settings)
        roles = {field.removesuffix("_server").removesuffix("_model"): model for field, model in models.items()}
        roles = self._defined(roles)
        options = self._options(server, selection.environment, (*_OF_RESOURCES, *models))
        folders = [*([root / RESOURCES / server.implementation] if root else []), *catalog.roots]
        return selection, {key: _located(key, value, folders) for key, value in options.items()}, roles

    def _hosted(self, servers: Sequence[Instance], name: str) -> tuple[Selection, dict[str, Any], dict[str, str]]:
        entry = self._catalog.find(NEMO_SERVER, "environments")
        options, roles = self._hosting.options(servers)
        selection = Selection(name, load_class(entry, Environment), [entry], HOSTED)
        return selection, options | {"roots": self._catalog.roots.importable()}, self._defined(roles)

    def _with_hosted_agent(self, agent: Instance, name: str) -> Selection:
        """Return the selection of an agent's own server, which plays whole episodes against NeMo Gym's own servers."""
        settings, names, fields = self._settings, self.names(agent), self._agent_fields(agent)
        if placement_of(settings, name) == "url":
            raise UsageError(f"{agent.path} calls only servers that start with it. Leave out --environment-url.")
        if agent.implementation == "simple_agent_with_compaction":
            raise GymError(
                f"{agent.path} writes its prompts as token ids, which an episode's models do not take from an agent. "
                "Give --agent-type simple_agent."
            )
        asked = settings.agent
        if isinstance(asked, Agent) or (asked and self._catalog.candidates("agents", asked)):
            raise UsageError(f"'{name}' has the agent '{agent.implementation}'. To replace that, give --agent-type.")
        if (fixed := self._fixed_reward(fields)) is not None:
            skipping = {"skip_verification": True, "skip_verification_reward": fixed}
            agent = dataclasses.replace(agent, fields=agent.fields | skipping)
        resources = self._instances.get(names.resources)
        servers = [agent, *([resources] if resources else [])]
        if names.environment_server_type in SINGLE_TURN_SERVERS:  # The second of them takes a plain row.
            driver = self._instances[names.environment_server]
            servers.insert(0, dataclasses.replace(driver, implementation=SINGLE_TURN_SERVERS[1]))
        selection, options, roles = self._hosted(servers, name)
        if not (field := policy_field(agent)):
            raise GymError(why_unrecorded(agent))
        allowed = {key: resources.fields[key] for key in _ALLOWED if resources and resources.fields.get(key)}
        partner = dataclasses.replace(selection.entries[0], kind="agents", name=agent.implementation)
        check_pairing(dataclasses.replace(selection, overrides=allowed), "allowed_agents", partner, settings)
        datasets = self.datasets(agent) or _examples(options["folder"])
        return dataclasses.replace(
            selection,
            names=names,
            options=options,
            overrides=allowed | {"allowed_agents": ()},
            agent=DEFAULT_AGENT,
            policy=agent.ref(field) or POLICY_MODEL,
            roles=roles,
            max_steps=max(_HOSTED_STEPS, 2 * (fields.max_steps or 0)),
            fixed_reward=fixed,
            datasets=DeclaredDatasets(name, datasets, self._catalog, self._variables) if datasets else None,
            is_prepared_later=True,
        )

    def _options(self, instance: Instance, component: type[Component], read: Collection[str] = ()) -> dict[str, Any]:
        """Return the fields that are options of the component. A likely typo is kept, to be refused with a hint."""
        schema, options = component.Config, {}
        for key, value in instance.fields.items():
            if key in (*_OF_ANY_SERVER, *read) or (value is None and key not in schema.model_fields):
                continue
            if key in schema.model_fields and value is None and instance.type == MODELS:
                continue
            is_open = schema.model_config.get("extra") == "allow"
            if is_open or key in schema.model_fields or did_you_mean(str(key), schema.model_fields, 0.9):
                options[key] = value
            elif value:
                self.unused.append(f"{instance.name}.{key}")
        return options


def foreign_environment_servers(instances: Mapping[str, Instance]) -> list[Instance]:
    """Return the environment servers that play episodes by rules of their own, which nothing here can."""
    known = ("legacy_agent", *SINGLE_TURN_SERVERS)
    return [one for one in of_type(instances, ENVIRONMENT_SERVERS) if one.implementation not in known]


def why_foreign(server: Instance) -> str:
    return f"The environment server '{server.implementation}' of {server.name} runs only in NeMo Gym."


def why_unrecorded(agent: Instance) -> str:
    return (
        f"{agent.path} names no model_server, so it would call a model that this run cannot record. If that agent "
        f"takes one, give '++{agent.path}.model_server={{type:{MODELS},name:{POLICY_MODEL}}}'."
    )


def instance_names(runnable: Instance, instances: Mapping[str, Instance]) -> ServerNames:
    """Return the instance names of an agent, or of a resources server that has none. Missing ones are generated."""
    if runnable.type == RESOURCES:
        usual = ServerNames.usual(runnable.name.removesuffix("_resources_server"), DEFAULT_AGENT)
        return dataclasses.replace(usual, resources=runnable.name)
    candidates = (one for one in of_type(instances, ENVIRONMENT_SERVERS) if one.ref("agent_server") == runnable.name)
    environment_server = next(candidates, None)
    resources = runnable.ref("resources_server") or ""
    if environment_server is None:
        stem = runnable.stem or runnable.implementation
        return ServerNames(resources, runnable.name, stem + ENVIRONMENT_SERVER_SUFFIX)
    resources = resources or environment_server.ref("resources_server") or ""
    return ServerNames(resources, runnable.name, environment_server.name, environment_server.implementation)


def wanted_runnables(
    catalog: Catalog | None,
    settings: Settings,
    translator: Translator,
    runnables: list[Instance],
    read_addressees: ReadAddressees,
) -> list[Instance]:
    """Return those that the run uses. A config may declare others, which are not started and need not work here."""
    agent = settings.agent_map.get(settings.agent, settings.agent) if isinstance(settings.agent, str) else None
    if agent and not (catalog and catalog.candidates("agents", agent)):
        is_instance = any(agent in translator.names(one).all() for one in runnables)
        if catalog and not is_instance and layout.find("agents", agent, catalog.roots):
            raise UsageError(f"'{agent}' is an agent of NeMo Gym's. Give --agent-type {agent}.")
        return runnables_named(translator, runnables, [agent])
    if len(leading := [one for one in runnables if not translator.is_only_called(one)]) == 1:
        return leading
    if settings.input is not None:
        return runnables_named(translator, runnables, read_addressees()) or runnables
    with_tasks = [
        one
        for one in runnables
        if any(settings.split in (None, dataset.type) for dataset in translator.datasets(one))
        or (translator.is_generated(one) and not translator.datasets(one))
    ]
    return with_tasks or leading or runnables


def runnables_named(translator: Translator, runnables: Sequence[Instance], wanted: Sequence[str]) -> list[Instance]:
    known = {name: runnable for runnable in reversed(runnables) for name in translator.names(runnable).all()}
    for name in wanted:
        if name not in known:
            agents = ", ".join(translator.names(runnable).agent for runnable in runnables)
            raise UsageError(f"There is no agent '{name}'.{did_you_mean(name, known) or f' There are: {agents}.'}")
    return list({known[name].name: known[name] for name in wanted}.values())


def default_max_steps(implementation: str, agent: type[Agent]) -> int | None:
    """Return the limit that NeMo Gym gives this agent. It holds only under NeMo Gym's name for the agent."""
    return getattr(agent, "nemo_gym_max_steps", None) if implementation.endswith("_agent") else None


def _for_chat(extra_body: Any) -> Any:
    """Rename the Responses API's fields for vLLM's chat route, which would otherwise ignore them silently."""
    if not isinstance(extra_body, dict):
        return extra_body
    body = dict(extra_body)
    body["max_tokens"] = body.pop("max_output_tokens", None)
    if isinstance(body.get("reasoning"), dict):
        body["reasoning_effort"] = body.pop("reasoning").get("effort")
    return {name: value for name, value in body.items() if value is not None}


def _examples(folder: Path) -> list[Dataset]:
    """Return the example tasks that a NeMo Gym server has, whether or not its config names them."""
    path = folder / "data/example.jsonl"
    return [Dataset(name="example", type="example", jsonl_fpath=str(path), num_repeats=1)] if path.is_file() else []


def _located(key: str, value: Any, folders: Sequence[Path]) -> Any:
    """Resolve a relative `_fpath` option as a NeMo Gym server does: from its own folder, or from a root."""
    if not (key.endswith("_fpath") and isinstance(value, str)):
        return value
    return str(first_file(value, folders) or value)


def _implied(catalog: Catalog, settings: Settings, read_addressees: ReadAddressees) -> list[str]:
    """Return the environments implied by agent names such as `mcqa_simple_agent`, in the settings or in the rows."""
    if isinstance(settings.agent, str) and (pair := split_agent_ref(catalog, settings.agent)):
        return [pair[0]]
    return list(dict.fromkeys((split_agent_ref(catalog, name) or [name])[0] for name in read_addressees()))
