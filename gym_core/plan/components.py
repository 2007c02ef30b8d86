"""The components of a run or a server, resolved and checked before anything starts."""

import contextlib
import dataclasses
import functools
import logging
from collections.abc import AsyncIterator, Callable, Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel

from gym_core.config.settings import ModelSettings, Settings
from gym_core.contracts.component import configure
from gym_core.contracts.executor import Executor
from gym_core.contracts.model import Model
from gym_core.episode.services import SANDBOX, Services
from gym_core.episode.threads import Threads
from gym_core.episode.workload import Workload
from gym_core.masking import Secrets, environment_secrets, keep_secret, leaves, secrets_in
from gym_core.nemo.blocks import POLICY, Instance, complete_instances, is_block
from gym_core.nemo.instances import Translator
from gym_core.plan import building as components
from gym_core.plan.choosing import Addressees, choose
from gym_core.plan.environments import HOSTED, Selection, load_class
from gym_core.plan.services import MissingModel, declared_needs, listed, parts_of, role_settings, running
from gym_core.registry.catalog import Catalog
from gym_core.roots import Roots

if TYPE_CHECKING:
    from gym_core.placement.launch import Placed

log = logging.getLogger(__name__)

DEFAULT_SANDBOX = "bubblewrap"


class Lineup:
    def __init__(
        self,
        settings: Settings,
        roots: Roots,
        variables: Mapping[str, Any],
        named: Addressees | None = None,
    ) -> None:
        """`variables` is the whole configuration. It has the server blocks, and may have copies of secrets."""
        self.settings = settings
        self.variables = variables
        self.catalog = Catalog(roots, with_configs=False)
        self.catalog.warn_of_broken_plugins()
        self.instances = self._instances()
        self.translator = Translator(self.catalog, settings, self.instances, variables)
        self.selections = choose(self.catalog, settings, self.translator, named)
        self._models: dict[str, tuple[str, Model]] = {}
        self.residents: dict[str, Model] = {}
        """The models of which no worker may start a copy, by role or instance."""
        self._placed: dict[str, Placed] = {}
        policies = [one.wiring.policy if one.wiring else POLICY for one in self.selections]
        self.policy = POLICY if POLICY in policies or isinstance(settings.model, Model) else policies[0]
        """The name of the model that plays wherever a workload has none of its own."""
        self.workloads = {one.name: self._workload(one) for one in self.selections}

    @property
    def model_type(self) -> str:
        return self._policy[0]

    @property
    def model(self) -> Model:
        return self._policy[1]

    def expect_repeats(self) -> None:
        """Tell each policy that a task may be played several times. A judge is not told."""
        for model in (self.model, *(one.policy for one in self.workloads.values() if one.policy)):
            model.repeated = True

    @property
    def plays_policy(self) -> bool:
        return any(one.agent.uses_model for one in self.workloads.values())

    @functools.cached_property
    def _policy(self) -> tuple[str, Model]:
        """Where no agent calls it, one that does nothing, unless it has another role too."""
        if self.plays_policy:
            return self._model(self.policy)
        in_roles = [model for cast in self.services.casts.values() for model in cast.values()]
        known = self._models.get(self.policy)
        return known if known and any(model is known[1] for model in in_roles) else ("none", Model())

    def model_named(self, name: str) -> Model:
        return self._model(name)[1]

    def needs(self, selection: Selection) -> list[str]:
        """What we are to provide. A child process has a sandbox of its own, and a server at a URL has all it needs."""
        if selection.placement == "venv":  # Its class cannot be asked.
            return list({**role_settings(self.settings), **(selection.wiring.roles if selection.wiring else {})})
        needs = self._declared_needs[selection.name]
        return [need for need in needs if need != SANDBOX or selection.placement == "inline"]

    @functools.cached_property
    def services(self) -> Services:
        """Built on first use, since validating an environment calls for no judge."""
        services = self.build_services()
        if self.translator.unused:
            log.info("These fields have no effect here: %s", ", ".join(dict.fromkeys(self.translator.unused)))
        return services

    def build_services(self, without: Collection[str] = ()) -> Services:
        needs = {
            one.name: {*self.needs(one), *listed(self.workloads[one.name].agent.needs)} - {*without}
            for one in self.selections
        }
        casts = {
            one.name: {role: self._in_role(one, role) for role in sorted(needs[one.name]) if role != SANDBOX}
            for one in self.selections
        }
        models = {name: model for name, (_, model) in self._models.items() if name != self.policy}
        if not any(SANDBOX in one for one in needs.values()):
            return Services(models, None, casts)
        name, options = self.settings.sandbox or DEFAULT_SANDBOX, self.settings.sandbox_options
        sandbox = components.build_sandbox(self.catalog, name, options)
        return Services(models, sandbox, casts, is_sandbox_chosen=bool(self.settings.sandbox))

    @functools.cached_property
    def secrets(self) -> Secrets:
        """The texts to keep out of files, logs, replies and what a model is sent.

        A free variable has no type, so its name decides. One that only passes a value to a plain option is no secret.
        """
        free = {key: one for key, one in self.variables.items() if not (key in Settings.model_fields or is_block(one))}
        options = [{**one, "variables": None} for one in self.checked_options]  # A hosted server gets them all.
        named = secrets_in(free, guess=True)
        guessed = Secrets.of(named - {str(value) for _, value in leaves(options)}, named.certain)
        variables = {**self.variables, "input": None}  # A task's field called `password` is a part of the task.
        declared = [variables, self.settings_tree(), self.checked_options, {"token": self.settings.token}]
        return environment_secrets().joined(guessed).joined(secrets_in(declared))

    @functools.cached_property
    def checked_options(self) -> list[dict[str, Any]]:
        """The options of every component, with the types that it declares."""
        workloads = self.workloads.values()
        policies = [self.model, *(one.policy for one in workloads)]
        parts = [*policies, *parts_of(self.services).values(), *workloads, *(one.agent for one in workloads)]
        # An instance made by the caller may have skipped our __init__, and so have no config.
        configs = [getattr(part, "config", None) for part in parts]
        if self.settings.chosen_executor and self.settings.executor_options:
            entry = self.catalog.find(self.settings.chosen_executor, "executors")
            options = entry.get("options") | self.settings.executor_options
            configs.append(configure(load_class(entry, Executor), options, entry.label))
        return [config.model_dump(by_alias=True) for config in configs if isinstance(config, BaseModel)]

    def settings_tree(self) -> dict[str, Any]:
        tree = dict(self.settings) | {"head_server": dict(self.settings.head_server)}
        tree["environment"] = [getattr(one, "__name__", one) for one in self.settings.environment]
        roles = self.settings.models.items()
        tree["models"] = {
            role: dict(one) if isinstance(one, ModelSettings) else f"<{type(one).__name__}>" for role, one in roles
        }
        for key in ("agent", "model", "input"):
            if not isinstance(tree[key], str | Path | None):
                tree[key] = f"<{type(tree[key]).__name__}>"
        return tree

    def placed(self, selection: Selection) -> "Placed":
        """The server of an environment that does not run inline. Agents that share one in a config share it here."""
        from gym_core.placement.launch import Placed

        workload = self.workloads[selection.name]
        if workload.names.resources not in self._placed:
            options = components.environment_options(selection, self.settings.environment_options, self.selections)
            roles = self.needs(selection)
            self._placed[workload.names.resources] = Placed(
                selection, options, roles, self.settings, self.catalog.roots
            )
        return self._placed[workload.names.resources]

    def prefetch(self) -> dict[str, Path]:
        """Build the venvs, and return the interpreter of each environment that has one."""
        return {one.name: self.placed(one).python() for one in self.selections if one.placement in ("venv", HOSTED)}

    def place(self, hosted: bool = True) -> None:
        """Start the servers, and put their clients in the environments' places. This blocks.

        A hosted one has no say in what its tasks are, so it can be left until those have been checked.
        """
        kinds = ("process", "venv", "url", *([HOSTED] if hosted else []))
        waiting = [one for one in self.selections if one.placement in kinds and not self.workloads[one.name].is_remote]
        if not waiting:
            return
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(lambda placed: placed.start(), dict.fromkeys(map(self.placed, waiting))))
        for selection in waiting:
            workload, (client, options) = self.workloads[selection.name], self.placed(selection).client
            changes: dict[str, Any] = {"tools": {}, "options": workload.options if options is None else options}
            self.workloads[selection.name] = dataclasses.replace(
                workload, environment=client, is_remote=True, **changes
            )
            self.selections[self.selections.index(selection)] = dataclasses.replace(selection, environment=client)

    @contextlib.asynccontextmanager
    async def running(self, services: Services, threads: Threads) -> AsyncIterator[None]:
        """Start the services, and connect to the servers that `place` has started."""
        async with contextlib.AsyncExitStack() as stack:
            if services is vars(self).get("services"):
                secrets = self.secrets
            else:  # A check has built services of its own, and may have no judge whose options could be read.
                options = [one.config.model_dump() for one in self.workloads.values()]
                secrets = environment_secrets().joined(secrets_in([self.settings_tree(), options]))
            keep_secret(secrets)
            services = dataclasses.replace(services, secrets=secrets)
            await stack.enter_async_context(running(services, threads))
            for placed in self._placed.values():
                await stack.enter_async_context(placed.running(services.cast_of(placed.name), threads))
            yield

    def problem(self) -> str | None:
        """Why one of those servers will not come back."""
        return next(filter(None, (placed.problem for placed in list(self._placed.values()))), None)

    def close(self) -> None:
        """Stop those servers. This blocks."""
        while self._placed:
            self._placed.popitem()[1].stop()

    def _instances(self) -> Mapping[str, Instance]:
        return complete_instances(self.variables)

    def _workload(self, selection: Selection) -> Workload:
        workload = components.build_workload(self.catalog, self.settings, selection, self.selections)
        own = selection.wiring.policy if selection.wiring else POLICY
        if own == self.policy or isinstance(self.settings.model, Model):
            return workload
        return dataclasses.replace(workload, policy=self.model_named(own))

    @functools.cached_property
    def _declared_needs(self) -> dict[str, list[str]]:
        return {name: declared_needs(workload) for name, workload in self.workloads.items()}

    def _in_role(self, selection: Selection, role: str) -> Model:
        """`--judge-url` and `models` win over a config's ref. NeMo Gym's `judge_*` variables alone do not."""
        given, named = role_settings(self.settings), selection.wiring.roles.get(role) if selection.wiring else None
        is_explicit = role in self.settings.models or (role == "judge" and self.settings.judge_url)
        if named and not is_explicit:
            return self.model_named(named)
        if role in given:
            return self.model_named(role)
        raise MissingModel.of(role, selection.name)

    def _model(self, name: str) -> tuple[str, Model]:
        """A model and its type, by its role or its instance."""
        if name not in self._models:
            given = role_settings(self.settings)
            chosen = given[name] if name in given and name not in self.instances else self.translator.model(name)
            own = chosen if isinstance(chosen, Model) else chosen.model
            if isinstance(own, Model):
                self._models[name] = type(own).__name__, own
            else:
                assert isinstance(chosen, ModelSettings)
                self._models[name] = self._new_model(name, chosen)
            if isinstance(own, Model) or self._models[name][1].resident:
                self.residents[name] = self._models[name][1]
        return self._models[name]

    def _new_model(self, name: str, chosen: ModelSettings) -> tuple[str, Model]:
        entry = components.model_entry(self.catalog, chosen)
        for selection in self.selections:
            if name == (selection.wiring.policy if selection.wiring else POLICY):
                components.check_policy(selection, entry, self.settings)
        return entry.name, self._build(functools.partial(components.build_model, entry), chosen)

    def _build(self, build: Callable[[ModelSettings], Model], chosen: ModelSettings) -> Model:
        return build(chosen)
