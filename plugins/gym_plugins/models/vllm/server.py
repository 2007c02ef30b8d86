"""One `vllm serve` process: private to this run, and never left behind."""

import asyncio
import contextlib
import logging
import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from collections import deque
from collections.abc import Awaitable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import yaml

from gym_core import GymError

log = logging.getLogger(__name__)

Result = TypeVar("Result")

_LOOPBACK = "127.0.0.1"
_LONGEST_TEMP_PATH = 70  # The whole path of a Unix socket has about 100 bytes at most.
_GRACE_SECONDS = 8  # vLLM frees its GPUs and shared memory on SIGTERM.
# The watcher reads a pipe that closes however we end, and then ends the process group, with vLLM's workers in it.
_LIFELINE = f"""
exec 3<&0
(trap '' TERM; read _ <&3; kill -TERM 0; n=0
 while kill -0 $$ && [ $n -lt {10 * _GRACE_SECONDS} ]; do sleep 0.1; n=$((n + 1)); done; kill -KILL 0) >/dev/null 2>&1 &
exec "$@" </dev/null 3<&-
"""


class Server:
    def __init__(self, model: str, options: Mapping[str, Any], variables: Mapping[str, str]) -> None:
        """Starts it, from within an event loop. `variables` is its environment."""
        program = _find_program(variables)
        self.key = secrets.token_urlsafe(24)
        # vLLM checks its key on some routes only, and answers /invocations for anyone who can reach its port.
        is_short = len(os.fsencode(tempfile.gettempdir())) <= _LONGEST_TEMP_PATH
        self._folder = tempfile.TemporaryDirectory(prefix="gym-vllm-", dir=None if is_short else "/tmp")
        self.socket = f"{self._folder.name}/socket"
        """The path of its Unix socket, in a folder that only this user can enter."""
        self._tail: deque[str] = deque(maxlen=40)
        # From a file, vLLM itself turns lists, mappings and false into flags.
        options_file = Path(self._folder.name, "options.yaml")
        options_file.write_text(yaml.safe_dump(dict(options)))
        flags = ["--config", str(options_file), "--uds", self.socket]
        ours = {
            "VLLM_API_KEY": self.key,
            "PATH": f"{program.parent}{os.pathsep}{variables.get('PATH', os.defpath)}",  # It compiles with its `ninja`.
            **dict.fromkeys(("VLLM_NO_USAGE_STATS", "DO_NOT_TRACK", "HF_HUB_DISABLE_TELEMETRY"), "1"),
            "RAY_USAGE_STATS_ENABLED": "0",
            "PYTHONUNBUFFERED": "1",
        }
        self._process = subprocess.Popen(
            ["/bin/sh", "-c", _LIFELINE, "sh", program, "serve", model, *flags],
            env={"VLLM_HOST_IP": _LOOPBACK, **variables, **ours},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
            start_new_session=True,
        )
        self._reader = threading.Thread(target=self._read, name="gym-vllm-output", daemon=True)
        self._reader.start()
        self._ended = asyncio.create_task(self._watch())

    async def wait_until_listening(self, seconds: float) -> None:
        """vLLM listens once it has loaded the model. Raises `GymError` if it ends first, or `seconds` pass."""
        try:
            await self.while_alive(asyncio.wait_for(self._listening(), seconds or None))
        except TimeoutError:
            raise GymError(
                f"vLLM was not ready within {seconds:g} s. To wait longer, raise "
                f"+model_options.readiness_timeout_seconds.{self._last_words()}"
            ) from None

    async def while_alive(self, work: Awaitable[Result]) -> Result:
        """The result of `work`. Raises `GymError`, with the server's last output, if the server ends first."""
        task = asyncio.ensure_future(work)
        try:
            await asyncio.wait([task, self._ended], return_when=asyncio.FIRST_COMPLETED)
            if task.done():
                return task.result()
        finally:
            task.cancel()
        status = self._process.returncode
        how = f"signal {-status}" if status < 0 else f"status {status}"
        raise GymError(f"vLLM ended with {how}.{self._last_words()}")

    def stop(self) -> None:
        """End it and all that it has started. This blocks."""
        assert self._process.stdin
        if self._process.stdin.closed:  # Until then the watcher holds the group's id, so that it is no other's.
            return
        self._signal(signal.SIGTERM)
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(_GRACE_SECONDS)
        self._signal(signal.SIGKILL)
        self._process.wait()
        self._process.stdin.close()
        self._folder.cleanup()

    def _signal(self, number: int) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, number)

    async def _listening(self) -> None:
        while True:
            with socket.socket(socket.AF_UNIX) as probe:
                if probe.connect_ex(self.socket) == 0:
                    return
            await asyncio.sleep(0.1)

    async def _watch(self) -> None:
        while self._process.poll() is None:
            await asyncio.sleep(0.1)
        await asyncio.to_thread(self._reader.join, 1)

    def _read(self) -> None:
        assert self._process.stdout
        with self._process.stdout as output:
            while line := output.readline(2000):
                self._tail.append(line.rstrip().replace(self.key, "****"))
                log.debug("(vllm) %s", self._tail[-1])

    def _last_words(self) -> str:
        lines = "".join(f"\n  {line}" for line in list(self._tail) if line)
        return f" Its last output, of which -v shows all:{lines}" if lines else ""


def _find_program(variables: Mapping[str, str]) -> Path:
    folders = f"{variables.get('PATH', os.defpath)}{os.pathsep}{Path(sys.executable).parent}"
    if found := shutil.which("vllm", path=folders):
        return Path(found).absolute()
    raise GymError(
        "There is no program 'vllm' on the PATH. Install it with: pip install vllm. It may be in another virtual "
        "environment, if that one's bin folder is on the PATH."
    )
