"""Starting the server of an environment that does not run inline, and offering it the run's models."""

import contextlib
import dataclasses
import importlib.metadata
import json
import logging
import math
import os
import secrets
import socket
import sys
import threading
import time
import tomllib
from collections.abc import AsyncIterator, Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement

from gym_core import jsonio
from gym_core.config.settings import ModelSettings, Settings, for_name, is_block
from gym_core.contracts.component import configure
from gym_core.contracts.environment import Environment, HostedEnvironment, Program
from gym_core.contracts.model import Model
from gym_core.contracts.shared import BUILDING
from gym_core.episode.threads import Threads
from gym_core.errors import GymError, UsageError
from gym_core.files import cache_folder
from gym_core.http.client import ServerAddress, ServerClient
from gym_core.http.peers import listener_uid
from gym_core.http.server import LOOPBACK, free_port, listen, port_of, url_of
from gym_core.masking import secrets_in
from gym_core.placement.relay import answering_until_ready, relaying
from gym_core.placement.remote import connect
from gym_core.placement.venvs import cached_venv
from gym_core.plan.spec import HOSTED, Selection, role_settings
from gym_core.processes import NO_TELEMETRY, ServerProcess
from gym_core.roots import Roots
from gym_core.transport.options import KEY_VARIABLES

log = logging.getLogger(__name__)

SPEC_VARIABLE = "GYM_CHILD"
"""The environment variable that tells a child of ours what to serve."""

# Our packages come after the venv's own. So gym-core need not be installed there, whatever it was installed from.
_BOOT = f"""
import json, os, sys
child_spec = json.loads(os.environ.pop({SPEC_VARIABLE!r}))
sys.path += [folder for folder in child_spec["path"] if folder not in sys.path]
from gym_core.placement.main import main
main(child_spec)
"""
_PASSED_ON = {"sandbox", "sandbox_options", "tool_timeout_seconds", "grader_timeout_seconds", "max_body_bytes"}
_RESTART_PAUSES = (0, 1, 4)


class PlacedEnvironment:
    """The server of an environment in a child process, a venv or at a URL, and the run's client for it."""

    def __init__(
        self,
        selection: Selection,
        options: Mapping[str, Any],
        roles: Sequence[str],
        settings: Settings,
        roots: Roots,
        variables: Mapping[str, Any],
    ) -> None:
        """`variables` is the whole configuration."""
        self.name = selection.name
        self._selection = selection
        self._options = options
        self._roles = roles
        self._settings = settings
        self._roots = roots
        self._model_listeners: dict[str, socket.socket] = {}
        silence_seconds = max(settings.grader_timeout_seconds, settings.tool_timeout_seconds)
        self._token = None if selection.placement == HOSTED else secrets.token_urlsafe(24)
        if selection.placement == "url":
            from_manifest = {key for entry in selection.entries for key in entry.get("options")}
            if options.keys() - from_manifest and not selection.names:
                raise UsageError(f"The options of '{self.name}' are those of its server. Set them there.")
            address = ServerAddress(self.name, str(for_name(settings.environment_url, self.name)).rstrip("/"))
            self._client = ServerClient(address, settings.token, silence_seconds)
        else:
            spinup = settings.server_spinup_timeout_seconds
            hidden = _model_key_variables(settings, variables) if selection.placement == HOSTED else ()
            child = SupervisedServer(self.name, self._program, spinup, selection.placement != HOSTED, hidden)
            self._client = ServerClient(child, self._token, silence_seconds)
        self.remote: tuple[type[Environment], dict[str, Any] | None]
        """After `start`, the class that plays its episodes, and the options that its server reports."""

    @property
    def problem(self) -> str | None:
        return self._client.address.problem

    @property
    def grades_groups(self) -> bool:
        return self._selection.placement == HOSTED and self._hosted().grades_groups

    def python(self, also: Sequence[str] = ()) -> Path:
        """Return the interpreter that the server runs on, after building its venv if need be."""
        cache = cache_folder(self._settings.cache_dir).resolve()
        if self._selection.placement == HOSTED:
            return self._hosted().python(cache, also)
        if self._selection.placement != "venv":
            return Path(sys.executable)
        if self._selection.entries and (own := self._selection.entries[-1].plugin.venv):
            return own / "bin/python"
        requirements, folder = requirements_of(self._selection)
        return cached_venv(cache, [*requirements, *also], constraints=core_requirements(), folder=folder)

    def start(self) -> None:
        if isinstance(child := self._client.address, SupervisedServer):
            self._python = self.python()
            self._model_listeners = {role: listen(LOOPBACK, 0, f"the {role} of '{self.name}'") for role in self._roles}
            with answering_until_ready(self._model_listeners.values()):
                child.start()
        route = "/run" if self._selection.is_hosted_agent else "/compare" if self.grades_groups else None
        self.remote = connect(self._client, self._selection.environment, route)
        if self._selection.placement == "url" and self._selection.entries and self.remote[1] is not None:
            expected, found = self._selection.entries[-1].get("target").rpartition(":")[2], self.remote[0].__name__
            if found != expected.rpartition(".")[2]:
                raise UsageError(
                    f"That server has the environment {found}, not the {expected} of '{self.name}'. Check the URL, or "
                    "select it under a name that is no environment here."
                )

    @contextlib.asynccontextmanager
    async def running(self, models_by_role: Mapping[str, Model], threads: Threads) -> AsyncIterator[None]:
        async with contextlib.AsyncExitStack() as stack:
            if listeners := self._model_listeners:
                relay = relaying(models_by_role, listeners, threads, self._token, self._settings.max_body_bytes)
                await stack.enter_async_context(relay)
            await stack.enter_async_context(self._client.running())
            yield

    def stop(self) -> None:
        self._client.close()
        if isinstance(self._client.address, SupervisedServer):
            self._client.address.stop()
        for listener in self._model_listeners.values():
            listener.close()

    def _hosted(self) -> HostedEnvironment:
        kind = self._selection.environment
        assert issubclass(kind, HostedEnvironment)
        return kind._create(configure(kind, self._options, f"the environment '{self.name}'"))

    def _program(self, port: int) -> Program:
        models = {role: port_of(listener) for role, listener in self._model_listeners.items()}
        if self._selection.placement == HOSTED:
            program = self._hosted().program(self._python, port, models)
            return dataclasses.replace(program, variables={**NO_TELEMETRY, **program.variables})
        settings = self._settings.model_dump(include=_PASSED_ON) | {"environment_options": self._options}
        child_spec: dict[str, Any] = {"port": port, "token": self._token, "models": models, "settings": settings}
        child_spec |= {"roots": [self._roots.named, self._roots.unnamed]}
        child_spec |= {"path": [folder or str(Path.cwd()) for folder in sys.path], **self._environment_ref()}
        text = json.dumps(jsonio.loads(jsonio.dumps(child_spec)))
        return Program(command=[str(self._python), "-P", "-c", _BOOT], variables={SPEC_VARIABLE: text})

    def _environment_ref(self) -> dict[str, Any]:
        if entries := self._selection.entries:
            return {"entry": [entries[0].kind, entries[0].name]}
        kind = self._selection.environment
        if kind.__module__ == "__main__" or "<locals>" in kind.__qualname__:
            raise UsageError(f"Another process cannot import {kind.__name__}. Define it at the top of a module.")
        return {"target": f"{kind.__module__}:{kind.__qualname__}"}


def _model_key_variables(settings: Settings, variables: Mapping[str, Any]) -> set[str]:
    """Return the environment variables that hold a model's key or our servers' token. No hosted program gets them."""
    models = (settings, *role_settings(settings).values())
    given = [[one.model_api_key, one.model_options] for one in models if isinstance(one, ModelSettings)]
    keys = secrets_in([given, [one.get("responses_api_models") for one in variables.values() if is_block(one)]])
    return {*KEY_VARIABLES, "GYM_SERVER_TOKEN", *(name for name, value in os.environ.items() if value.strip() in keys)}


def core_requirements() -> list[str]:
    """Return gym-core's requirements, which the packages of a venv must meet if our code is to run there."""
    return [one for one in importlib.metadata.requires("gym-core") or () if "extra ==" not in one]


def requirements_of(selection: Selection) -> tuple[list[str], Path]:
    """Return an environment's requirements, and the folder in which their relative paths start.

    They come from its manifest, or else from a requirements.txt beside that, or else from its project.
    """
    if not selection.entries:
        raise UsageError(f"A venv is built from a plugin's requirements, and {selection.name} is a bare class.")
    declaring = selection.entry_with("requirements") or selection.entries[-1]
    folder, project = declaring.path(""), declaring.plugin.project()
    if "requirements" in declaring.fields:
        lines = declaring.get("requirements")
    elif (folder / "requirements.txt").is_file():
        lines = (folder / "requirements.txt").read_text(encoding="utf-8-sig").splitlines()
    elif declaring.plugin.installed:
        declared = map(Requirement, importlib.metadata.requires(declaring.plugin.origin) or ())
        extra = {"extra": declaring.get("extra", "")}
        wanted = [
            one for one in declared if (one.marker.evaluate(extra) if one.marker else not declaring.plugin.built_in)
        ]
        lines = [str(one).partition(";")[0] for one in wanted]
    else:
        lines = project_dependencies(project) if project else []
    return [line for line in lines if not _is_gym_core(line)], folder


def project_dependencies(project: Path) -> list[str]:
    try:
        declared = tomllib.loads((project / "pyproject.toml").read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise GymError(f"{project / 'pyproject.toml'} is not valid TOML: {error}.") from None
    return list(declared.get("project", {}).get("dependencies", ()))


def _is_gym_core(line: str) -> bool:
    try:
        return Requirement(line).name.replace("_", "-").lower() == "gym-core"
    except InvalidRequirement:
        return False


class SupervisedServer(ServerAddress):
    """The address of a child process's server, with a thread that restarts that process."""

    def __init__(
        self,
        name: str,
        program: Callable[[int], Program],
        start_seconds: float,
        shows_output: bool,
        hidden: Collection[str] = (),
    ) -> None:
        """`program` is given the port. Unless `shows_output` is set, what the server prints is shown only with -v.

        The server gets our environment variables, except the `hidden` ones.
        """
        super().__init__(name, None)
        self._program, self._hidden = program, hidden
        self._start_seconds = start_seconds
        self._level = logging.INFO if shows_output else logging.DEBUG
        self._process: ServerProcess | None = None
        self._lock = threading.Lock()
        self._stopped = False
        self._deadline = math.inf

    def start(self) -> None:
        """Return once the server accepts connections. Raises `GymError` with its last output if it never does."""
        self._launch()
        threading.Thread(target=self._supervise, name="gym-child", daemon=True).start()

    def stop(self) -> None:
        self.problem = self.problem or f"The server of '{self.name}' was stopped."
        with self._lock:
            self._stopped, process = True, self._process
        if process:
            process.stop()

    def give_up(self) -> None:
        if self._process and self.url:
            self._process.kill()

    def _launch(self) -> None:
        port = free_port()
        program = self._program(port)
        inherited = {name: value for name, value in os.environ.items() if name not in self._hidden}
        variables = inherited | {"PYTHONUNBUFFERED": "1"} | dict(program.variables)
        self._deadline = time.monotonic() + (self._start_seconds or math.inf)
        with self._lock:
            if self._stopped:
                raise GymError(self.problem)
            process = self._process = ServerProcess(program.command, self._log, cwd=program.folder, env=variables)
        while not _accepts(port):
            if process.poll() is not None:
                problem = "ended before it answered"
            elif time.monotonic() >= self._deadline:
                problem = (
                    f"did not answer within {self._start_seconds:g} s; +server_spinup_timeout_seconds sets the limit"
                )
            else:
                time.sleep(0.03)
                continue
            process.stop(0)
            raise GymError(f"The server of '{self.name}' {problem}.{process.last_output()}")
        self.url = url_of(LOOPBACK, port)

    def _supervise(self) -> None:
        while process := self._process:
            status = process.wait() or 0
            self.url = None
            if self._stopped:
                return
            process.stop(0)
            how = f"signal {-status}" if status < 0 else f"status {status}"
            output = process.last_output() if self._level == logging.DEBUG else ""
            log.warning("The server of '%s' ended with %s, and is started again.%s", self.name, how, output)
            if problem := self._relaunch():
                self.problem = problem
                return

    def _relaunch(self) -> str | None:
        """Try several times to start the server again. Return None on success, and otherwise the last error."""
        for pause in _RESTART_PAUSES:
            time.sleep(0 if self._stopped else pause)
            try:
                self._launch()
                return None
            except GymError as error:
                problem = str(error)
        return problem

    def _log(self, line: str) -> None:
        if line.startswith(BUILDING):  # A shared resource is built outside every deadline.
            self._deadline = math.inf
        log.log(self._level if self.url else logging.DEBUG, "(%s) %s", self.name, line)


def _accepts(port: int) -> bool:
    """Return True if the port accepts connections, and its listener is not known to be another user's.

    Another user could bind the port before the child does, and would then be sent the child's token and tasks.
    """
    with socket.socket() as probe:
        is_open = probe.connect_ex((LOOPBACK, port)) == 0 and probe.getsockname()[1] != port
    return is_open and listener_uid(LOOPBACK, port) in (None, 0, os.geteuid())  # A container engine listens as root.
