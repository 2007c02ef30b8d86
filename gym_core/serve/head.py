"""The head server, from which clients learn where everything is; and what a client reads there."""

import os
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import yaml

from gym_core import jsonio
from gym_core.config.servers import Instance, instances_in
from gym_core.config.settings import Settings
from gym_core.errors import GymError
from gym_core.serve.link import Link, Origin, Unreachable
from gym_core.serve.ports import url_of
from gym_core.serve.site import Call, Route, Site
from gym_core.store.rows import Names
from gym_core.version import __version__

RULES = "gym_core_rules"
"""The field of an agent of ours that holds what decides its rollouts."""
_OURS = "gym_core_version"


def address_of(instance: Instance) -> str:
    return url_of(str(instance.fields["host"]), int(instance.fields["port"]))


def head_site(tree: Callable[[], Mapping[str, Any]], is_ready: Callable[[], bool]) -> Site:
    """`tree` gives the whole configuration, with its secrets masked, and a host and a port in every instance."""
    started = time.time()

    async def config(call: Call) -> str:
        whole = jsonio.loads(jsonio.dumps({**tree(), _OURS: __version__}))
        return yaml.dump(_literal(whole), Dumper=yaml.CSafeDumper)

    async def instances(call: Call) -> list[dict[str, Any]]:
        return [describe_instance(one, started) for one in instances_in(tree()).values()]

    routes = [
        Route("/global_config_dict_yaml", config, "The configuration, as a string of YAML, without its secrets."),
        Route("/server_instances", instances, "Every instance, with its address."),
    ]
    return Site("head", routes, is_ready=is_ready)


def describe_instance(instance: Instance, started: float) -> dict[str, Any]:
    return {
        **dict.fromkeys(("process_name", "config_path"), instance.name),
        "server_type": instance.type,
        "name": instance.implementation,
        "dir_path": None,
        **{key: instance.fields.get(key) for key in ("entrypoint", "host", "port")},
        "url": address_of(instance),
        "pid": os.getpid(),
        "start_time": started,
        "status": None,
        "uptime_seconds": None,
    }


def _literal(value: Any) -> Any:
    """Clients read the YAML with OmegaConf, which must not resolve anything a second time."""
    if isinstance(value, dict):
        return {key: _literal(child) for key, child in value.items()}
    if isinstance(value, list):
        return list(map(_literal, value))
    return value.replace("${", "\\${") if isinstance(value, str) else value


@dataclass(frozen=True)
class Directory:
    """What a head server, ours or NeMo Gym's, says is running."""

    host: str
    instances: dict[str, Instance]
    is_ours: bool
    model: str | None
    routing: dict[str, Any]
    """Its settings that say where rows go."""

    def entrance(self, names: Names) -> str:
        """Where an agent's rows are posted. A server that listens on every address is where the head server was."""
        instance = self.instances.get(names.relay) or self.instances[names.agent]
        host = str(instance.fields["host"])
        return url_of(self.host if host in ("0.0.0.0", "::") else host, int(instance.fields["port"]))


def ask_head(settings: Settings, path: str) -> Any:
    url = url_of(settings.head_server.host or settings.host, settings.head_server.port)
    link = Link(Origin("the head server", url), settings.token, patience=30)
    try:
        answer = link.ask(path)
        if answer.status != 200:
            raise ValueError
        return jsonio.loads(answer.body)
    except ValueError:
        raise _no_head_server(url) from None
    finally:
        link.close()


def _no_head_server(url: str) -> GymError:
    return GymError(f"What answers at {url} is no head server. +head_server.port names another port.")


def read_directory(settings: Settings) -> Directory:
    host = settings.head_server.host or settings.host
    url = url_of(host, settings.head_server.port)
    try:
        tree = yaml.load(str(ask_head(settings, "/global_config_dict_yaml")), yaml.CSafeLoader)
    except Unreachable as error:
        raise GymError(f"{error} Start the servers with: gym env start") from None
    except yaml.YAMLError:
        tree = None
    if not isinstance(tree, dict):
        raise _no_head_server(url)
    running = {name: one for name, one in instances_in(tree).items() if {"host", "port"} <= one.fields.keys()}
    routing = {key: tree[key] for key in ("agent_map", "environment_server_routes") if tree.get(key)}
    model = tree.get("policy_model_name")
    return Directory(host, running, _OURS in tree, None if model is None else str(model), routing)
