"""`gym env start`: a lineup behind NeMo Gym's routes, in one process, with a port for each instance."""

import asyncio
import contextlib
import dataclasses
import logging
import socket
from collections.abc import Callable, Mapping
from typing import Any

from pydantic import BaseModel

from gym_core.config.check import to_settings
from gym_core.config.compose import Composed
from gym_core.config.settings import EPISODE_LIMITS, ModelSettings, Settings
from gym_core.contracts.component import decisive_options
from gym_core.contracts.model import Model
from gym_core.episode.killable import POOL, Pool
from gym_core.episode.threads import Threads
from gym_core.episode.workload import Workload
from gym_core.errors import GymError, UsageError
from gym_core.gateway.restarting_model import RestartingModel
from gym_core.gateway.routes import ModelRoutes
from gym_core.http.app import App, Guard, ServerMetrics
from gym_core.http.server import is_loopback, listen, listen_in_range, port_of, serving, url_of
from gym_core.http.site import Site
from gym_core.masking import masked
from gym_core.nemo.agent_routes import Agents
from gym_core.nemo.blocks import AGENTS, MODELS, POLICY, RELAYS, RESOURCES, Instance, is_block
from gym_core.nemo.head import RULES, head_site
from gym_core.nemo.library import DEFAULT_AGENT
from gym_core.nemo.resources_routes import cookie_name
from gym_core.nemo.served_episode import TYPED_RELAY
from gym_core.placement.sites import resources_site, unreachable_tools, wants_mcp
from gym_core.plan.components import Lineup
from gym_core.roots import Roots
from gym_core.run.scheduler import make_room_for

log = logging.getLogger(__name__)

_HEAD = "head_server"
_PUBLIC = ("agent_map", "allow_unsupported_pairing", "environment_server_routes", "skip_verification")
_READINESS_SECONDS = 600  # A model server is often started at the same moment.


class _ServedLineup(Lineup):
    def __init__(self, settings: Settings, roots: Roots, variables: Mapping[str, Any], threads: Threads):
        self._threads = threads
        super().__init__(settings, roots, variables)
        for name, instance in self.instances.items():
            if instance.type == MODELS:
                self.model_named(name)

    def _build(self, build: Callable[[ModelSettings], Model], chosen: ModelSettings) -> Model:
        """With no model named, the embedded one is loaded only if it is ever asked."""
        if chosen.model_endpoint_readiness_timeout_seconds is None:
            chosen = chosen.model_copy(update={"model_endpoint_readiness_timeout_seconds": _READINESS_SECONDS})
        return RestartingModel(
            lambda: build(chosen), self._threads, eager=bool(chosen.model or chosen.model_url or chosen.model_type)
        )


class Servers:
    """Making one checks everything but the ports. `bind` takes those, and `run` serves until it is cancelled."""

    def __init__(self, composed: Composed, roots: Roots, *, only_this_machine: bool = False) -> None:
        """With `only_this_machine`, any address may be listened on without a token, but other machines are refused."""
        self.settings = settings = to_settings(composed)
        if settings.no_serve:
            raise UsageError("no_serve is a setting of gym eval run.")
        self._threads = Threads()
        self.lineup = _ServedLineup(settings, roots, composed.values, self._threads)
        self.secrets = self.lineup.secrets
        self.instances = self._all_instances()
        self.head_host = settings.head_server.host or settings.host
        self.is_ready = False
        self._listeners: dict[str, socket.socket] = {}
        if settings.responses_create_params:
            log.warning("Sampling settings belong to each request, not to a server. Give them to gym eval run.")
        for selection in self.lineup.selections:
            wants_mcp(self.lineup, selection)
        hosts = {self.head_host, *(str(one.fields.get("host") or settings.host) for one in self.instances.values())}
        self._guard = Guard(settings.token, settings.allow_unauthenticated, frozenset(map(str.lower, hosts)))
        is_settled = settings.token or settings.allow_unauthenticated or only_this_machine
        for host in () if is_settled else sorted(one for one in hosts if not is_loopback(one)):
            raise UsageError(
                f"On {host}, anyone who can reach this machine could use its environments and its model. Set "
                "GYM_SERVER_TOKEN to a secret that clients must send, or give +allow_unauthenticated=true."
            )

    @property
    def head_url(self) -> str:
        return url_of(self.head_host, self.settings.head_server.port)

    def bind(self) -> None:
        """Instances that name their port come first, so that no random one takes it."""
        settings = self.settings
        try:
            what = "the head server (gym env status shows what runs there, and +head_server.port moves it)"
            self._listeners[_HEAD] = listen(self.head_host, settings.head_server.port, what)
            for one in sorted(self.instances.values(), key=lambda one: not one.fields.get("port")):
                host, port = str(one.fields.get("host") or settings.host), one.fields.get("port")
                low, high, what = settings.port_range_low, settings.port_range_high, f"'{one.name}'"
                listener = listen(host, int(port), what) if port else listen_in_range(host, low, high, what)
                self._listeners[one.name] = listener
                address = {"host": host, "port": port_of(listener)}
                self.instances[one.name] = dataclasses.replace(one, fields=one.fields | address)
            if len({port_of(one) for one in self._listeners.values()}) < len(self._listeners):
                raise UsageError("Two instances have the same port on different addresses. Give each its own.")
        except GymError:
            self.release()
            raise

    async def run(self, on_ready: Callable[[], None]) -> None:
        lineup, threads, pool, meters = self.lineup, self._threads, Pool(), ServerMetrics()
        POOL.set(pool)
        make_room_for(self.settings.max_sessions, required=False)
        async with contextlib.AsyncExitStack() as stack:
            stack.callback(self.release)
            stack.callback(threads.close)
            stack.push_async_callback(pool.close)
            await self._serve(stack, {_HEAD: head_site(self._public_tree, lambda: self.is_ready)}, meters)
            stack.push_async_callback(threads.call, lineup.close)
            await threads.call(lineup.place)
            stack.push_async_callback(lineup.model.close)
            lineup.expect_repeats()
            await lineup.model.start()
            await stack.enter_async_context(lineup.running(lineup.services, threads))
            await self._serve(stack, await self._sites(stack, meters), meters)
            self.is_ready = True
            try:
                on_ready()
                while not (problem := lineup.problem()):
                    await asyncio.sleep(0.5)
                raise GymError(problem)
            finally:
                self.is_ready = False

    async def _serve(self, stack: contextlib.AsyncExitStack, sites: Mapping[str, Site], meters: ServerMetrics) -> None:
        by_port = {port_of(self._listeners[name]): site for name, site in sites.items()}
        app = App(by_port, self._guard, meters, self.settings.max_body_bytes, self.secrets)
        await stack.enter_async_context(serving(app, [self._listeners[name] for name in sites]))

    async def _sites(self, stack: contextlib.AsyncExitStack, meters: ServerMetrics) -> dict[str, Site]:
        lineup, sites, served, agents = self.lineup, {}, {}, {}
        for selection in lineup.selections:
            workload = lineup.workloads[selection.name]
            names = workload.names
            if names.resources not in served:
                opened = resources_site(lineup, selection, self._threads, meters)
                sites[names.resources], served[names.resources] = await stack.enter_async_context(opened)
                if hidden := unreachable_tools(served[names.resources], sites[names.resources]):
                    log.warning(
                        "'%s' has routes with the names of its tools %s. Only /run can call those.",
                        names.resources,
                        hidden,
                    )
            agent = agents[names.agent] = Agents(workload, lineup.model, served[names.resources], meters, self.secrets)
            cookie, shortage = cookie_name("Agent", names.agent), sites[names.resources].shortage
            sites[names.agent] = Site(names.agent, agent.agent_routes(), cookie, shortage=shortage)
        for name, instance in self.instances.items():
            if instance.type == RELAYS:
                typed = instance.implementation == TYPED_RELAY
                behind = instance.ref("agent_server") or ""
                sites[name] = dataclasses.replace(sites[behind], name=name, routes=agents[behind].relay_routes(typed))
            elif instance.type == MODELS:
                strict = bool(instance.fields.get("propagate_context_overflow_errors"))
                sites[name] = ModelRoutes(name, lineup.model_named(name), self._threads, strict).site()
        return sites

    def _all_instances(self) -> dict[str, Instance]:
        """Those that are declared, and those that NeMo Gym's clients expect beside them."""
        lineup, instances = self.lineup, dict(self.lineup.instances)

        def add(name: str, kind: str, implementation: str, **refs: tuple[str, str]) -> None:
            fields = {field: {"type": kind, "name": name} for field, (kind, name) in refs.items()}
            instances.setdefault(name, Instance(name, kind, implementation, {"entrypoint": "app.py", **fields}))

        for names in (workload.names for workload in lineup.workloads.values()):
            refs = {"resources_server": (RESOURCES, names.resources), "model_server": (MODELS, POLICY)}
            add(names.agent, AGENTS, f"{DEFAULT_AGENT}_agent", **refs)
            add(names.relay, RELAYS, names.relay_type, agent_server=(AGENTS, names.agent))
        add(lineup.policy, MODELS, lineup.model_type)
        for one in instances.values():
            if (port := one.fields.get("port")) and not (str(port).isdecimal() and int(port) < 2**16):
                raise UsageError(f"{one.path}.port should be a number from 1 to 65535.")
            if one.type == RELAYS and not one.ref("agent_server"):
                raise GymError(f"{one.path} names no agent_server, so there is nothing for it to run.")
        return instances

    def _public_tree(self) -> dict[str, Any]:
        """The settings that NeMo Gym's clients read. Free variables are left out, since any may be a secret."""
        tree = {key: one for key, one in self.lineup.variables.items() if key in _PUBLIC and not is_block(one)}
        rules = {one.names.agent: self._rules(one) for one in self.lineup.workloads.values()}
        for name, instance in self.instances.items():
            fields = {key: value for key, value in instance.fields.items() if not key.startswith("_")}
            fields |= {RULES: rules[name]} if name in rules else {}
            tree[name] = masked(dataclasses.replace(instance, fields=fields).block(), self.secrets)
        head = {"host": self.head_host, "port": self.settings.head_server.port}
        return tree | {_HEAD: head, "dry_run": False, "policy_model_name": self._policy_options().get("model")}

    def _rules(self, workload: Workload) -> dict[str, Any]:
        """What decides the rollouts of `/run`, so that a collector can refuse to resume under other rules."""
        limits = self.settings.model_dump(include=set(EPISODE_LIMITS))
        own = {"own_max_steps": workload.max_steps, "fixed_reward": workload.fixed_reward}
        return {"options": workload.options, "model": self._policy_options(), **limits, **own}

    def _policy_options(self) -> dict[str, Any]:
        """None of a model that is loaded on first use, since they would appear in the middle of a run."""
        policy = self.lineup.model
        config = policy.config if isinstance(policy, RestartingModel) and policy.eager else None
        return masked(decisive_options(config), self.secrets) if isinstance(config, BaseModel) else {}

    def release(self) -> None:
        while self._listeners:
            self._listeners.popitem()[1].close()
