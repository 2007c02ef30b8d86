"""`gym env start` and `gym env prefetch`."""

import contextlib
import gc
import os
import select
import signal
import subprocess
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

from gym_core.cli.parser import Call
from gym_core.cli.table import format_table
from gym_core.cli.terminal import show, stdout_to_stderr, tell
from gym_core.config.check import to_settings
from gym_core.files import cache_folder
from gym_core.masking import keep_secret
from gym_core.nemo.blocks import Instance
from gym_core.nemo.head import Register, address_of
from gym_core.nemo.servers import Servers
from gym_core.plan.components import Lineup
from gym_core.plan.configuration import gather
from gym_core.run.background import Background

_READY = "GYM_READY_FD"
"""Set for a detached server: where it says that it is ready."""


def start(call: Call) -> int:
    keywords = dict(call.keywords)
    detaches = keywords.pop("detach", False) and _READY not in os.environ
    with stdout_to_stderr():
        servers = Servers(*gather(keywords, as_instances=True))
    keep_secret(servers.secrets)
    settings = servers.settings
    if settings.dry_run:
        servers.lineup.prefetch()
        show(f"{_table(servers.instances.values())}\nThis was a dry run: nothing was started.")
        return 0
    register = Register(cache_folder(settings.cache_dir))
    servers.bind()
    if detaches:
        servers.release()
        return _detach(call.words, register.log_file(settings.head_server.port))
    if ready := os.environ.pop(_READY, None):
        os.set_inheritable(int(ready), False)

    def announce() -> None:
        gc.freeze()  # What is loaded by now stays, so no collection need look at it.
        count = len(servers.instances)
        text = f"{_table(servers.instances.values())}\nAll {count} / {count} servers ready! Head: {servers.head_url}"
        if ready is None:
            show(text)
        else:
            with os.fdopen(int(ready), "w", encoding="utf-8") as pipe:
                pipe.write(text)

    with register.entered(settings.head_server.port):
        background = Background(servers.run(announce))
        try:
            background.outcome.result()
        except KeyboardInterrupt:
            background.stop()
    tell("The servers have stopped.")
    return 0


def prefetch(call: Call) -> int:
    with stdout_to_stderr():
        composed, roots = gather(call.keywords)
        built = Lineup(to_settings(composed), roots, composed.values).prefetch()
    show("\n".join(f"{name}: {python}" for name, python in built.items()) or "Nothing needs a venv.")
    return 0


def _table(instances: Iterable[Instance]) -> str:
    rows = [
        (
            one.name,
            one.type,
            one.implementation,
            address_of(one) if one.fields.get("host") and one.fields.get("port") else "",
        )
        for one in instances
    ]
    return format_table(("NAME", "TYPE", "IMPLEMENTATION", "URL"), rows)


def _detach(words: Sequence[str], log: Path) -> int:
    """Start the same command in a session of its own, and pass on what it says until it is ready."""
    reading, writing = os.pipe()
    with log.open("wb") as output:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "gym_core", *words],
            env=os.environ | {_READY: str(writing), "PYTHONUNBUFFERED": "1"},
            pass_fds=[writing],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    os.close(writing)
    with log.open(encoding="utf-8", errors="replace") as said, os.fdopen(reading, encoding="utf-8") as pipe:
        try:
            while not select.select([pipe], [], [], 0.2)[0]:
                _pass_on(said)
        except KeyboardInterrupt:
            process.send_signal(signal.SIGTERM)
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(30)
            raise
        announcement = pipe.read()
        status = 0 if announcement else process.wait() or 1
        _pass_on(said)
    if announcement:
        show(announcement)
        tell(f"They run as process {process.pid}, with their messages in {log}. To stop them: gym env stop")
    return status


def _pass_on(lines: Iterable[str]) -> None:
    for line in lines:
        tell(line.rstrip("\n"))
