"""The head server, which tells clients where every server is, and the ways to find the servers that are running."""

import contextlib
import json
import os
import socket
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import filelock
import httpx
import yaml

from gym_core import __version__, jsonio
from gym_core.config.compose import gather, to_settings
from gym_core.config.settings import Settings
from gym_core.errors import GymError
from gym_core.http.client import ServerAddress, ServerClient, Unreachable
from gym_core.http.server import url_of
from gym_core.http.site import Call, Route, Site
from gym_core.nemo.blocks import Instance, instances_in
from gym_core.store.rows import ServerNames

GROUP_REWARDS = "group_rewards"
"""The key among an agent's `RULES` for the weight of each group reward, which a run must ask the server for."""
_OURS = "gym_core_version"

_SHOWN = ("process_name", "server_type", "name", "host", "port", "url", "entrypoint", "pid")

FORMAT_VERSION = 1


def address_of(instance: Instance) -> str:
    return url_of(str(instance.fields["host"]), int(instance.fields["port"]))


def head_site(tree: Callable[[], Mapping[str, Any]], is_ready: Callable[[], bool]) -> Site:
    """Return the head server's site. `tree` gives the masked configuration, with every instance's host and port."""
    started = time.time()

    async def config(call: Call) -> str:
        whole = jsonio.loads(jsonio.dumps({**tree(), _OURS: __version__}))
        return yaml.dump(_literal(whole), Dumper=yaml.CSafeDumper)

    async def instances(call: Call) -> list[dict[str, Any]]:
        return [_described(one, started) for one in instances_in(tree()).values()]

    routes = [
        Route("/global_config_dict_yaml", config, "The configuration, as a string of YAML, without its secrets."),
        Route("/server_instances", instances, "Every instance, with its address."),
    ]
    return Site("head", routes, is_ready=is_ready)


def _described(instance: Instance, started: float) -> dict[str, Any]:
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
    """Escape every `${`, since clients read the YAML with OmegaConf, which must not resolve anything again."""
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
    """The head server's settings that say where rows go."""

    def client_for(self, names: ServerNames, settings: Settings) -> ServerClient:
        """Return the client for an agent's rows. A server on every address is reached at the head server's host."""
        instance = self.instances.get(names.environment_server) or self.instances[names.agent]
        host = str(instance.fields["host"])
        url = url_of(self.host if host in ("0.0.0.0", "::") else host, int(instance.fields["port"]))
        return ServerClient(ServerAddress(names.agent, url), settings.token, settings.grader_timeout_seconds)


def ask_head(settings: Settings, path: str) -> Any:
    url = url_of(settings.head_server.host or settings.host, settings.head_server.port)
    client = ServerClient(ServerAddress("the head server", url), settings.token, silence_seconds=30)
    try:
        answer = client.ask(path)
        if answer.status != 200:
            raise ValueError
        return jsonio.loads(answer.body)
    except ValueError:
        raise _no_head_server(url) from None
    finally:
        client.close()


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


def statuses(settings: Settings) -> list[dict[str, Any]]:
    """Return each server's status as NeMo Gym's `gym env status --json` does, or nothing if no head server answers."""
    try:
        instances = ask_head(settings, "/server_instances")
    except Unreachable:
        return []
    with httpx.Client(timeout=5, trust_env=False) as client, ThreadPoolExecutor(16) as pool:
        found = list(pool.map(lambda one: _status(client, one["url"]), instances))
    return [
        {key: one.get(key) for key in _SHOWN}
        | dict.fromkeys(("config_path", "dir_path", "start_time"))
        | {"uptime_seconds": time.time() - (one.get("start_time") or time.time()), "status": status}
        for one, status in zip(instances, found, strict=True)
    ]


def _status(client: httpx.Client, url: str) -> str:
    try:
        client.get(url)
    except httpx.ConnectError:
        return "connection_error"
    except httpx.TimeoutException:
        return "timeout"
    except httpx.HTTPError:
        return "unknown_error"
    return "success"


class ServerProcesses:
    """The list of this machine's `gym env start` processes. An entry counts only while its process holds its lock."""

    def __init__(self, cache: Path) -> None:
        self._folder = cache / "servers" / socket.gethostname()  # A home folder may be shared by a whole cluster.

    def log_file(self, port: int) -> Path:
        self._folder.mkdir(parents=True, exist_ok=True)
        return self._folder / f"{port}.log"

    @contextlib.contextmanager
    def entered(self, port: int) -> Iterator[None]:
        self._folder.mkdir(parents=True, exist_ok=True)
        entry = self._folder / f"{port}-{os.getpid()}.json"
        with filelock.FileLock(entry.with_suffix(".lock")):
            entry.write_text(json.dumps({"format_version": FORMAT_VERSION, "pid": os.getpid(), "port": port}))
            try:
                yield
            finally:
                entry.unlink(missing_ok=True)
        entry.with_suffix(".lock").unlink(missing_ok=True)

    def running(self) -> dict[int, int]:
        """Return the head server's port for each process id, and remove the entries of dead processes."""
        found = {}
        for entry in self._folder.glob("*.json"):
            try:
                with filelock.FileLock(entry.with_suffix(".lock"), blocking=False):
                    entry.unlink(missing_ok=True)
                    entry.with_suffix(".lock").unlink(missing_ok=True)
            except filelock.Timeout:
                port, pid = entry.stem.split("-")
                found[int(pid)] = int(port)
        return found


def collector_settings(keywords: Mapping[str, Any]) -> Settings:
    """Return the settings of a command that only talks to running servers."""
    return to_settings(gather({**keywords, "no_serve": True})[0])
