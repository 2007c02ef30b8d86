"""The program of an environment that is placed in a process or a venv. It serves that one environment to its parent."""

import asyncio
import contextlib
import logging
import math
import pkgutil
import signal
import sys
from typing import Any

import uvloop

from gym_core.config.settings import Settings
from gym_core.contracts import shared
from gym_core.contracts.model import Model
from gym_core.episode.stalls import Watchdog
from gym_core.episode.threads import Threads
from gym_core.errors import GymError
from gym_core.http.app import App, Guard, ServerMetrics
from gym_core.http.server import LOOPBACK, listen, serving
from gym_core.placement.relay import ParentModel
from gym_core.placement.routes import ServedEnvironment
from gym_core.plan.components import Components
from gym_core.plan.spec import make_spec
from gym_core.registry.manifest import SELECTOR_KINDS
from gym_core.roots import Roots
from gym_core.run.scheduler import make_room_for

_UNLIMITED = {"max_sessions": sys.maxsize, "session_idle_seconds": math.inf}  # The parent has its own limits.


def main(child_spec: dict[str, Any]) -> None:
    logging.basicConfig(format="%(message)s")
    logging.getLogger(shared.__name__).setLevel(logging.INFO)  # The parent waits for as long as a resource takes.
    try:
        with contextlib.suppress(asyncio.CancelledError):
            uvloop.run(_serve(child_spec))
    except GymError as error:
        sys.exit(str(error))


def _components(child_spec: dict[str, Any]) -> Components:
    if "target" in child_spec:
        chosen = {"environment": pkgutil.resolve_name(child_spec["target"])}
    else:
        kind, name = child_spec["entry"]
        chosen = {key: name for key, kinds in SELECTOR_KINDS.items() if kinds[0] == kind}
    models = {role: ParentModel(role, port, child_spec["token"]) for role, port in child_spec["models"].items()}
    own = {"placement": "inline", "models": models, "model": Model(), "allow_unsupported_pairing": True}
    settings = Settings.model_validate({**child_spec["settings"], **chosen, **own, **_UNLIMITED})
    return Components(make_spec(settings, Roots(*child_spec["roots"]), {}), with_policy=False)


async def _serve(child_spec: dict[str, Any]) -> None:
    task = asyncio.current_task()
    assert task

    def stop() -> None:
        if not task.cancelling():  # A second cancellation would interrupt the cleanup.
            task.cancel()

    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stop)
    components, threads, server_metrics = _components(child_spec), Threads(), ServerMetrics()
    make_room_for(2**16, required=False)
    async with contextlib.AsyncExitStack() as stack:
        await stack.enter_async_context(components.running(threads))
        served = ServedEnvironment(components, components.selections[0], threads, server_metrics)
        await stack.enter_async_context(served.sessions.running())
        settings, sites = components.settings, {child_spec["port"]: served.site()}
        app = App(sites, Guard(child_spec["token"]), server_metrics, settings.max_body_bytes, components.secrets)
        listener = stack.enter_context(listen(LOOPBACK, child_spec["port"], "the environment"))
        await stack.enter_async_context(serving(app, [listener]))
        watchdog = stack.enter_context(Watchdog.started(None, settings.tool_timeout_seconds, "worker"))
        await watchdog.beat()
