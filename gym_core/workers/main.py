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
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import uvloop

from gym_core import jsonio
from gym_core.contracts.context import TRAFFIC, Traffic
from gym_core.contracts.model import Model
from gym_core.contracts.sandbox import CORES
from gym_core.episode.attempts import Attempts
from gym_core.episode.calls import STRAYS
from gym_core.episode.episode import Episode
from gym_core.episode.stalls import Watchdog
from gym_core.episode.threads import Threads
from gym_core.errors import GymError, describe
from gym_core.masking import MaskedStream, Secrets, keep_secret
from gym_core.plan.components import Lineup
from gym_core.plan.starting import running
from gym_core.registry import shipping
from gym_core.roots import Roots
from gym_core.run.scheduler import GRACE_SECONDS, make_room_for
from gym_core.schema.rollout import Rollout
from gym_core.store.rows import to_row
from gym_core.store.writer import Job
from gym_core.workers.launch import versions
from gym_core.workers.model_proxy import POSITION, Guest, Resident
from gym_core.workers.protocol import Stdio, Wire

_REPORT_SECONDS = 0.5
_EXIT_SECONDS = 5


class _Lineup(Lineup):
    def __init__(self, orders: Mapping[str, Any], roots: Roots, guest: Guest) -> None:
        self._away = {name: Resident(name, guest) for name in orders["residents"]}
        settings, variables = pickle.loads(orders["setup"])
        self.secrets = Secrets.of(*orders["secrets"])  # They include those of models that stay in the main process.
        super().__init__(settings, roots, variables, lambda: list(orders["addressees"]))

    def _model(self, name: str) -> tuple[str, Model]:
        if name in self._away:
            self._models[name] = "resident", self._away[name]
        return super()._model(name)


class _Forwarder(logging.Handler):
    def __init__(self, wire: Wire) -> None:
        super().__init__()
        self._wire = wire
        self._loop = asyncio.get_running_loop()

    def emit(self, record: logging.LogRecord) -> None:
        text = self.format(record) if logging.root.isEnabledFor(logging.DEBUG) else record.getMessage()
        with contextlib.suppress(RuntimeError):  # An abandoned thread may outlive the loop.
            self._loop.call_soon_threadsafe(self._wire.post, "log", record.name, record.levelno, text)


class _Player:
    def __init__(self, wire: Wire, lineup: Lineup, secrets: Collection[str], threads: Threads, retry: bool) -> None:
        self._wire = wire
        self._lineup = lineup
        self._secrets = secrets
        self._threads = threads
        self._retry = retry
        self.grading_error: GymError | None = None
        """Set when a grader has stopped the run. The episodes that are being graded then keep their transcripts."""
        self._playing: dict[asyncio.Task[None], Attempts] = {}
        self._cancelled: set[asyncio.Task[None] | None] = set()
        self._is_stopping = False

    def begin(self, job: Job) -> None:
        lineup = self._lineup
        new_episode = functools.partial(
            Episode, job.line, lineup.workloads, lineup.model, lineup.settings, self._threads
        )
        episode = Attempts(job, new_episode, self._save_turn, self._retry)
        task = asyncio.create_task(self._play(episode, job))
        self._playing[task] = episode
        task.add_done_callback(self._playing.pop)

    async def stop(self) -> None:
        """An episode that has only to clean up is finished."""
        self._is_stopping = True
        for task, episode in self._playing.items():
            if not episode.closing:
                self._cancelled.add(task)
                task.cancel()
        if self._playing:
            await asyncio.wait(self._playing, timeout=GRACE_SECONDS)

    async def _play(self, episode: Attempts, job: Job) -> None:
        POSITION.set(job.position)
        self._wire.post("begun")
        try:
            rollout = await episode.play()
            if asyncio.current_task() not in self._cancelled:  # Or a plugin has swallowed the cancellation.
                self._post(job, rollout)
        except asyncio.CancelledError:
            if self.grading_error and (kept := episode.as_failure(self.grading_error)):
                self._post(job, kept)
            if not self._is_stopping:  # Or the run would wait for it for ever.
                self._wire.post("problem", "A plugin has cancelled the task that plays its episode.", False)
            raise
        except Exception as error:
            kept = episode.as_failure(error) if isinstance(error, GymError) else None
            self._wire.post("problem", _text_of(error), bool(kept))
            if kept:
                self._post(job, kept)

    def _post(self, job: Job, rollout: Rollout) -> None:
        workload = self._lineup.workloads[rollout.environment]
        row = to_row(rollout, job.position, job.attempt, self._secrets, workload.names, workload.reward_scale)
        self._wire.post("finished", job.position, jsonio.dump_line(row))

    async def _save_turn(self, position: int, environment: str, model: str, line: bytes) -> None:
        """The turn leaves this process before its tool calls run, since one of them may take the process down."""
        self._wire.post("turn", position, environment, model, line)
        await self._wire.flush()


async def _work(wire: Wire, stack: contextlib.AsyncExitStack) -> None:
    if not (first := await wire.receive()):
        return
    orders, guest, threads, traffic = first[1], Guest(wire), Threads(), Traffic()
    roots = await _settle_in(orders, wire, Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="gym-"))))
    _check_versions(orders["versions"])
    loop = asyncio.get_running_loop()
    CORES.set(orders["cores"])
    TRAFFIC.set(traffic)
    STRAYS.set(functools.partial(loop.call_soon_threadsafe, wire.post, "stray"))
    keep_secret(orders["secrets"][0])
    lineup = _Lineup(orders, roots, guest)
    make_room_for(lineup.settings.concurrency, required=False)
    start = await stack.enter_async_context(running(lineup, threads))
    await start()
    logging.basicConfig(level=orders["log_level"], handlers=[_Forwarder(wire)], force=True)
    stack.callback(asyncio.create_task(_report(traffic, wire)).cancel)
    stack.callback(_post_retries, traffic, wire)
    player = _Player(wire, lineup, lineup.secrets, threads, orders["retry"])
    stack.push_async_callback(player.stop)
    seconds = lineup.settings.tool_timeout_seconds
    watchdog = stack.enter_context(Watchdog.started(Path(orders["stalls"]), seconds, "worker"))
    stack.callback(asyncio.create_task(watchdog.beat()).cancel)
    gc.freeze()
    wire.post("ready")
    while (message := await wire.receive()) and message[0] != "stop":
        (player.begin if message[0] == "play" else guest.settle)(*message[1:])
    if message and message[1]:
        player.grading_error = GymError(message[1])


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
