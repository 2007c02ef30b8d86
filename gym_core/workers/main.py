"""The program of a worker. It builds the run's components again, and plays the episodes that come in."""

import asyncio
import contextlib
import functools
import gc
import logging
import os
import pickle
import signal
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import uvloop

from gym_core import jsonio
from gym_core.contracts.context import EPISODE, RUN, EpisodeContext, RunContext, Traffic
from gym_core.episode.attempts import Attempts
from gym_core.episode.stalls import Watchdog
from gym_core.episode.threads import Threads
from gym_core.errors import GymError, describe
from gym_core.masking import MaskedStream, Secrets, keep_secret
from gym_core.plan.components import Components
from gym_core.plan.models import Models, TypedModel
from gym_core.plan.spec import make_spec
from gym_core.registry import shipping
from gym_core.roots import Roots
from gym_core.run.scheduler import Scheduler, make_room_for
from gym_core.schema.rollout import Rollout
from gym_core.store.writer import Job
from gym_core.workers.launch import versions
from gym_core.workers.model_proxy import Guest, Resident
from gym_core.workers.protocol import Stdio, Wire

_REPORT_SECONDS = 0.5
_EXIT_SECONDS = 5


class _Forwarder(logging.Handler):
    def __init__(self, wire: Wire) -> None:
        super().__init__()
        self._wire = wire
        self._loop = asyncio.get_running_loop()

    def emit(self, record: logging.LogRecord) -> None:
        text = self.format(record) if logging.root.isEnabledFor(logging.DEBUG) else record.getMessage()
        with contextlib.suppress(RuntimeError):  # An abandoned thread may outlive the loop.
            self._loop.call_soon_threadsafe(self._wire.post, "log", record.name, record.levelno, text)


class _Episodes:
    """Plays the jobs that the run sends, and sends it their turns, their rows and their errors."""

    def __init__(self, wire: Wire, components: Components, threads: Threads, retry: bool) -> None:
        self.scheduler = Scheduler[Job, Rollout](self._new_episode, self._finish, self._keep)
        self._wire = wire
        self._components = components
        self._threads = threads
        self._retry = retry

    def begin(self, job: Job) -> None:
        self.scheduler.submit(job).add_done_callback(self._report_error)

    def _new_episode(self, job: Job) -> Attempts:
        EPISODE.set(EpisodeContext(position=job.position))
        self._wire.post("begun")
        return self._components.episode(job, self._threads, self._save_turn, self._retry)

    async def _save_turn(self, position: int, environment: str, model: str, line: bytes) -> None:
        """Send a turn to the run before its tool calls are made, since one of them may take this process down."""
        self._wire.post("turn", position, environment, model, line)
        await self._wire.flush()

    async def _finish(self, job: Job, rollout: Rollout) -> None:
        self._post_row(job, rollout)

    def _keep(self, job: Job, failure: Rollout) -> None:
        """Say that a grader has stopped the run, before the run takes the failure for an ordinary one."""
        self._wire.post("problem", str(self.scheduler.grading_error), True)
        self._post_row(job, failure)

    def _post_row(self, job: Job, rollout: Rollout) -> None:
        self._wire.post("finished", job.position, jsonio.dump_line(self._components.row_of(job, rollout)))

    def _report_error(self, task: "asyncio.Task[Rollout | None]") -> None:
        if task.cancelled():
            if not self.scheduler.is_stopping:  # Otherwise the run would wait for the episode for ever.
                self._wire.post("problem", "A plugin has cancelled the task that plays its episode.", False)
        elif error := task.exception():
            self._wire.post("problem", _text_of(error), False)


def _build_components(orders: Mapping[str, Any], roots: Roots, guest: Guest) -> Components:
    """Build the run's components again, with a proxy for each model that stays in the main process."""
    settings, variables = pickle.loads(orders["setup"])
    spec = make_spec(settings, roots, variables, lambda: list(orders["addressees"]))
    proxies = {name: TypedModel("resident", Resident(name, guest)) for name in orders["residents"]}
    components = Components(spec, Models(spec, ready=proxies))
    components.secrets = Secrets.of(*orders["secrets"])  # They include those of the models that stay there.
    return components


async def _work(wire: Wire, stack: contextlib.AsyncExitStack) -> None:
    if not (first := await wire.receive()):
        return
    orders, guest, threads, traffic = first[1], Guest(wire), Threads(), Traffic()
    roots = await _settle_in(orders, wire, Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="gym-"))))
    _check_versions(orders["versions"])
    loop = asyncio.get_running_loop()
    count_unrecorded = functools.partial(loop.call_soon_threadsafe, wire.post, "stray")
    RUN.set(RunContext(traffic=traffic, count_unrecorded=count_unrecorded, cores=orders["cores"]))
    keep_secret(orders["secrets"][0])
    components = _build_components(orders, roots, guest)
    make_room_for(components.settings.concurrency, required=False)
    await stack.enter_async_context(components.running(threads))
    logging.basicConfig(level=orders["log_level"], handlers=[_Forwarder(wire)], force=True)
    stack.callback(asyncio.create_task(_report(traffic, wire)).cancel)
    stack.callback(_post_retries, traffic, wire)
    episodes = _Episodes(wire, components, threads, orders["retry"])
    stack.push_async_callback(episodes.scheduler.stop)
    seconds = components.settings.tool_timeout_seconds
    watchdog = stack.enter_context(Watchdog.started(Path(orders["stalls"]), seconds, "worker"))
    stack.callback(asyncio.create_task(watchdog.beat()).cancel)
    gc.freeze()
    wire.post("ready")
    while (message := await wire.receive()) and message[0] != "stop":
        if message[0] == "play":
            episodes.begin(*message[1:])
        else:
            guest.settle(*message[1:])
    if message and message[1]:
        episodes.scheduler.grading_error = GymError(message[1])


def _check_versions(wanted: Mapping[str, str]) -> None:
    found = versions(wanted)
    for name, version in wanted.items():
        if found.get(name) != version:
            has = f"{name} {found[name]}" if name in found else f"no {name}"
            raise GymError(f"Its machine has {has}, and the run has {version}. Install the same on every node.")


async def _settle_in(orders: Mapping[str, Any], wire: Wire, scratch: Path) -> Roots:
    """Take the run's folder and import path, and fetch the plugins that this machine lacks. Returns the roots."""
    if Path(orders["folder"]).is_dir():
        os.chdir(orders["folder"])
    (named, unnamed), stale = orders["roots"], set[str]()
    for number, folder in enumerate(shipping.missing_folders(orders["plugins"])):
        wire.post("lacks", folder)
        if not (answer := await wire.receive()):
            raise asyncio.CancelledError
        copy = scratch / str(number) / Path(folder).name
        shipping.unpack(answer[1], copy)
        (unnamed if folder in orders["unnamed_plugins"] else named).insert(0, copy)
        stale |= {folder, str(Path(folder).parent)}
    theirs = [folder for folder in orders["path"] if folder not in stale]
    sys.path[:] = dict.fromkeys([*theirs, *sys.path] if sys.prefix == orders["prefix"] else [*sys.path, *theirs])
    return Roots(named, unnamed)


async def _report(traffic: Traffic, wire: Wire) -> None:
    while True:
        await asyncio.sleep(_REPORT_SECONDS)
        wire.post("alive")
        _post_retries(traffic, wire)


def _post_retries(traffic: Traffic, wire: Wire) -> None:
    if traffic.retries:
        wire.post("retries", traffic.retries)
        traffic.retries = 0


def _text_of(error: BaseException) -> str:
    return str(error) if isinstance(error, GymError) else describe(error)


async def _main() -> None:
    wire, task = Wire(await Stdio.take()), asyncio.current_task()
    assert task
    with contextlib.suppress(asyncio.CancelledError):
        async with contextlib.AsyncExitStack() as stack:
            loop = asyncio.get_running_loop()
            loop.add_signal_handler(signal.SIGTERM, task.cancel)
            try:
                await _work(wire, stack)
            except Exception as error:
                wire.post("problem", _text_of(error), False)
            finally:
                loop.add_signal_handler(signal.SIGTERM, lambda: None)  # It is stopping already.
    await asyncio.sleep(0)
    await wire.flush()
    signal.alarm(_EXIT_SECONDS)  # Python waits for every thread, and the run may be past ending us.


if __name__ == "__main__":
    gc.set_threshold(50_000, 10, 10)
    logging.basicConfig(handlers=[logging.NullHandler()])  # What starting has to say, the run has said.
    sys.stdout, sys.stderr = MaskedStream(sys.stdout), MaskedStream(sys.stderr)
    uvloop.run(_main())
