"""Runs a NeMo Gym server's script so that only this user can reach the server, and any Ray that it starts.

An agent's calls also say which episode they belong to, so that group.py can send them to that episode's models.

This file runs as a script on the server's own Python, which does not have gym-core.
"""

import asyncio
import contextlib
import contextvars
import functools
import http.client
import importlib
import importlib.machinery
import importlib.util
import json
import multiprocessing.spawn
import os
import runpy
import secrets
import subprocess
import sys
import tempfile
import threading
import traceback
import types
import urllib.parse
from collections.abc import Callable, Collection
from concurrent.futures import Future
from pathlib import Path
from typing import Any

_LONGEST_TEMP_PATH = 24  # Ray adds about 80 bytes to name a Unix socket, whose path has 107 at most.
# The pipe closes however the server ends, even by kill -9. The pause lets Ray's processes end first.
_REMOVE_AT_THE_END = 'read _; sleep 2; rm -rf -- "$0"'
_STARTS_A_PROGRAM = ("subprocess.Popen", "os.system", "os.exec", "os.posix_spawn", "pty.spawn")
_ISOLATING = ("apptainer", "bwrap", "docker", "enroot", "podman", "singularity")
_HARMLESS_CALLERS = ("importlib", "platform", "distro", "ctypes", "uuid", "ray._private.services")
"""These start programs of their own, such as `uname`, and never one that a model has written."""
_has_episodes = threading.Event()
_EPISODE_HEADER = "x-gym-episode"
_EPISODE: contextvars.ContextVar[str | None] = contextvars.ContextVar("episode", default=None)


def prepare(settings: dict[str, Any]) -> None:
    """Set up one process of the server, before any of the server's own code is imported."""
    # The venv has its own copy of each shipped server, but the data that a user downloads lies beside the roots' copy.
    for name in ("resources_servers", "responses_api_agents", "environment_servers"):
        package = sys.modules[name] = types.ModuleType(name)
        package.__path__ = [str(Path(root, name)) for root in settings["roots"] + sys.path]
    if not settings["cluster"]:
        # Ray reads these when it is imported. The last one's name misleads: it makes a node listen on loopback.
        os.environ.update(RAY_AUTH_MODE="token", RAY_AUTH_TOKEN=secrets.token_hex(32))
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
    sys.meta_path.insert(0, _RayFinder(settings["cluster"]))
    _start_ray_only_if_used()
    _refuse_other_users(settings["port"], settings["peers"])
    if settings["episode_ports"]:
        _note_episodes(settings["port"])
        _name_the_episode_in_calls(settings["episode_ports"])
    if settings["refusal_port"]:
        _refuse_programs(settings["refusal_port"])
    _prepare_workers_too(settings)


class _RayFinder:
    """Replaces `ray.init` when Ray is imported. Ray calls it too, on the first use of a Ray that is not running."""

    def __init__(self, cluster: str | None) -> None:
        self._cluster = cluster

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> importlib.machinery.ModuleSpec | None:
        if name != "ray" or not (spec := importlib.machinery.PathFinder.find_spec(name)):
            return None
        loader: Any = spec.loader
        execute = loader.exec_module

        def execute_and_patch(ray: Any) -> None:
            execute(ray)
            ray.init = functools.partial(_init_ray, ray, ray.init, self._cluster)

        loader.exec_module = execute_and_patch
        return spec


def _init_ray(ray: Any, init: Callable[..., Any], cluster: str | None, address: Any = None, **options: Any) -> Any:
    address = address or cluster
    if ray.is_initialized() or address not in (None, "local"):
        return init(address, **options)
    # Even with include_dashboard=False, Ray starts the dashboard's process, which asks cloud metadata services.
    ray._private.node.Node.start_api_server = lambda *arguments, **keywords: None
    options |= {"include_dashboard": False, "_temp_dir": str(_private_folder() / "ray")}  # Ray opens its own to all.
    return _in_lasting_thread(functools.partial(init, "local", **options))


def _private_folder() -> Path:
    """Return a new folder that only this user can enter, and that is removed once this process has ended."""
    parent = os.environ.get("RAY_TMPDIR") or tempfile.gettempdir()
    is_usable = len(os.fsencode(parent)) <= _LONGEST_TEMP_PATH and Path(parent).is_dir()
    folder = tempfile.mkdtemp(prefix="gym-", dir=parent if is_usable else "/tmp")
    reading, _ = os.pipe()
    subprocess.Popen(
        ["/bin/sh", "-c", _REMOVE_AT_THE_END, folder],
        stdin=reading,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    os.close(reading)
    return Path(folder)


def _in_lasting_thread(function: Callable[[], Any]) -> Any:
    """Call a function in a thread that never ends, since Ray's processes die with the thread that started them."""
    outcome: Future[Any] = Future()

    def run() -> None:
        try:
            outcome.set_result(function())
        except BaseException as error:
            outcome.set_exception(error)
        threading.Event().wait()

    threading.Thread(target=run, name="gym-ray", daemon=True).start()
    return outcome.result()


def _start_ray_only_if_used() -> None:
    """Keep a server from starting a Ray that it does not use.

    NeMo Gym 0.5 starts one for every server, and 0.7 for each that does not set `ray_enabled`.
    """
    nemo: Any = importlib.import_module("nemo_gym.server_utils")
    initialize, run = nemo.initialize_ray, nemo.SimpleServer.run_webserver.__func__

    def run_webserver(cls: Any) -> Any:
        # Ray would start on first use anyway, but then within the time limit of a tool or a grader.
        if getattr(cls, "ray_enabled", None) is None:
            cls.ray_enabled = _defines_ray_tasks()
        nemo.initialize_ray = initialize if cls.ray_enabled else lambda: None
        return run(cls)

    nemo.SimpleServer.run_webserver = classmethod(run_webserver)


def _defines_ray_tasks() -> bool:
    """Return True if a module that is imported, and is not Ray's own, holds a remote function or an actor class."""
    if not (ray := sys.modules.get("ray")):
        return False
    kinds = (ray.remote_function.RemoteFunction, ray.actor.ActorClass)
    modules = [module for name, module in list(sys.modules.items()) if name.partition(".")[0] != "ray"]
    values = [value for module in modules for value in list(getattr(module, "__dict__", {}).values())]
    return any(issubclass(type(value), kinds) for value in values)


def _refuse_other_users(port: int, peers_file: str) -> None:
    """Have uvicorn close each connection to the server's port that is not this user's, before it reads anything."""
    uvicorn: Any = importlib.import_module("uvicorn")
    peer_uid, load = runpy.run_path(peers_file)["peer_uid"], uvicorn.Config.load

    def checked(make_protocol: Callable[..., Any], **keywords: Any) -> Any:
        protocol = make_protocol(**keywords)
        accept = protocol.connection_made

        def connection_made(transport: asyncio.Transport) -> None:
            client, server = transport.get_extra_info("peername"), transport.get_extra_info("sockname")
            accept(transport)
            if not client or peer_uid(client, server) != os.geteuid():
                transport.abort()

        protocol.connection_made = connection_made
        return protocol

    def load_with_check(config: Any) -> None:
        load(config)
        if config.port == port:
            config.http_protocol_class = functools.partial(checked, config.http_protocol_class)

    uvicorn.Config.load = load_with_check


def _note_episodes(port: int) -> None:
    """Keep the episode that a request names for as long as it is handled, and make that the agent's rollout id.

    An agent puts its rollout id in the model's URL wherever the caller is another thread or another program.
    """
    uvicorn: Any = importlib.import_module("uvicorn")
    load = uvicorn.Config.load

    async def in_episode(app: Any, scope: dict[str, Any], receive: Any, send: Any) -> None:
        _EPISODE.set(dict(scope.get("headers", ())).get(_EPISODE_HEADER.encode(), b"").decode() or None)
        if _EPISODE.get():
            _has_episodes.set()
        await app(scope, receive, send)

    def load_with_episodes(config: Any) -> None:
        load(config)
        if config.port == port:
            config.loaded_app = functools.partial(in_episode, config.loaded_app)

    uvicorn.Config.load = load_with_episodes
    correlation: Any = importlib.import_module("nemo_gym.rollout_correlation")
    correlation.maybe_rollout_id_from_run_body = lambda body: _EPISODE.get()  # An environment server asks this.
    agents: Any = importlib.import_module("nemo_gym.base_responses_api_agent")
    agents.SimpleResponsesAPIAgent.rollout_id_from_run = lambda self, body: _EPISODE.get()


def _name_the_episode_in_calls(ports: Collection[int]) -> None:
    """Add the episode to each request for these ports, in NeMo Gym's HTTP client and in those of the models' SDKs."""

    def header_for(url: Any) -> dict[str, str]:
        address, episode = urllib.parse.urlsplit(str(url)), _EPISODE.get()
        is_ours = address.hostname in ("127.0.0.1", "localhost") and address.port in ports
        return {_EPISODE_HEADER: episode} if episode and is_ours else {}

    aiohttp: Any = importlib.import_module("aiohttp")
    request = aiohttp.ClientSession._request

    def request_with_header(self: Any, method: str, url: Any, **options: Any) -> Any:
        if header := header_for(url):
            options["headers"] = dict(options.get("headers") or {}) | header
        return request(self, method, url, **options)

    def with_header(send: Callable[..., Any]) -> Callable[..., Any]:
        def send_with_header(self: Any, request: Any, **options: Any) -> Any:
            request.headers.update(header_for(request.url))
            return send(self, request, **options)

        return send_with_header

    aiohttp.ClientSession._request = request_with_header
    for name in filter(importlib.util.find_spec, ("httpx", "httpx2")):
        httpx: Any = importlib.import_module(name)
        for client in (httpx.Client, httpx.AsyncClient):
            client.send = with_header(client.send)


def _refuse_programs(port: int) -> None:
    """Keep an agent from starting a program outside a container once episodes have begun, since the model drives it.

    The agent may swallow the error, so group.py is told at `port`, and fails the open episodes.
    """

    def audit(event: str, arguments: tuple[Any, ...]) -> None:
        if event not in _STARTS_A_PROGRAM or not _has_episodes.is_set():
            return
        command = arguments[0] or arguments[1]
        program = Path(os.fsdecode(command[0] if isinstance(command, list | tuple) else command).split()[0]).name
        callers = (str(frame.f_globals.get("__name__")) for frame, _ in traceback.walk_stack(None))
        if program in _ISOLATING or any(
            f"{name}.".startswith(f"{one}.") for name in callers for one in _HARMLESS_CALLERS
        ):
            return
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
            connection.request("POST", f"/unsandboxed/{urllib.parse.quote(program)}")
            connection.getresponse()
        raise PermissionError(f"{program} may not run outside a sandbox.")

    sys.addaudithook(audit)


class _Preparation:
    """Unpickling this runs `prepare`."""

    def __init__(self, settings: dict[str, Any]) -> None:
        self._settings = settings

    def __reduce__(self) -> tuple[Any, ...]:
        return runpy.run_path, (__file__, {"WORKER_SETTINGS": self._settings})


def _prepare_workers_too(settings: dict[str, Any]) -> None:
    """Make the interpreters that uvicorn spawns for `num_workers` run `prepare` before they import the server."""
    spawn: Any = multiprocessing.spawn
    data_for = spawn.get_preparation_data

    def data_with_preparation(name: str) -> Any:
        is_worker = os.environ.get("IS_NEMO_GYM_FASTAPI_WORKER") == "1"
        return data_for(name) | ({"gym_core": _Preparation(settings)} if is_worker else {})

    spawn.get_preparation_data = data_with_preparation


def main() -> None:
    _, script, settings = sys.argv
    sys.argv, sys.path[0] = [script], str(Path(script).parent)
    prepare(json.loads(settings))
    runpy.run_path(script, run_name="__main__")


if __name__ == "__main__":
    main()
elif "WORKER_SETTINGS" in globals():
    prepare(globals()["WORKER_SETTINGS"])
