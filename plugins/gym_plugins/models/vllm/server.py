"""One `vllm serve` process: private to this run, and never left behind."""

import asyncio
import logging
import os
import secrets
import shutil
import socket
import sys
import tempfile
from collections.abc import Awaitable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import yaml

from gym_core import GymError, ServerProcess

log = logging.getLogger(__name__)

Result = TypeVar("Result")

_LOOPBACK = "127.0.0.1"
_LONGEST_TEMP_PATH = 70  # The whole path of a Unix socket has about 100 bytes at most.
_GRACE_SECONDS = 8  # vLLM frees its GPUs and shared memory on SIGTERM.


class Server:
    def __init__(self, model: str, options: Mapping[str, Any], variables: Mapping[str, str]) -> None:
        """Start the server, with `variables` as its environment. Call this from within an event loop."""
        program = _find_program(variables)
        self.key = secrets.token_urlsafe(24)
        # vLLM checks its key on some routes only, and answers /invocations for anyone who can reach its port.
        is_short = len(os.fsencode(tempfile.gettempdir())) <= _LONGEST_TEMP_PATH
        self._folder = tempfile.TemporaryDirectory(prefix="gym-vllm-", dir=None if is_short else "/tmp")
        self.socket = f"{self._folder.name}/socket"
        """The path of its Unix socket, in a folder that only this user can enter."""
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
        self._process = ServerProcess(
            [program, "serve", model, *flags],
            lambda line: log.debug("(vllm) %s", self._masked(line)),
            _GRACE_SECONDS,
            env={"VLLM_HOST_IP": _LOOPBACK, **variables, **ours},
        )
        self._ended = asyncio.create_task(self._watch())

    async def wait_until_listening(self, seconds: float) -> None:
        """Wait until vLLM has loaded the model. Raises `GymError` if it ends first, or `seconds` pass."""
        try:
            await self.while_alive(asyncio.wait_for(self._listening(), seconds or None))
        except TimeoutError:
            raise GymError(
                f"vLLM was not ready within {seconds:g} s. To wait longer, raise "
                f"+model_options.readiness_timeout_seconds.{self._last_output()}"
            ) from None

    async def while_alive(self, work: Awaitable[Result]) -> Result:
        """Return the result of `work`. Raises `GymError`, with the server's last output, if the server ends first."""
        task = asyncio.ensure_future(work)
        try:
            await asyncio.wait([task, self._ended], return_when=asyncio.FIRST_COMPLETED)
            if task.done():
                return task.result()
        finally:
            task.cancel()
        status = self._ended.result()
        how = f"signal {-status}" if status < 0 else f"status {status}"
        raise GymError(f"vLLM ended with {how}.{self._last_output()}")

    def stop(self) -> None:
        """End the server and all that it has started. This blocks."""
        self._process.stop(_GRACE_SECONDS)
        self._folder.cleanup()

    async def _listening(self) -> None:
        while True:
            with socket.socket(socket.AF_UNIX) as probe:
                if probe.connect_ex(self.socket) == 0:
                    return
            await asyncio.sleep(0.1)

    async def _watch(self) -> int:
        while (status := self._process.poll()) is None:  # `ended` would wake the run's loop ten times as often.
            await asyncio.sleep(0.1)
        return status

    def _masked(self, text: str) -> str:
        return text.replace(self.key, "****")

    def _last_output(self) -> str:
        lines = self._masked(self._process.last_output(40))
        return f" Its last output, of which -v shows all:{lines}" if lines else ""


def _find_program(variables: Mapping[str, str]) -> Path:
    folders = f"{variables.get('PATH', os.defpath)}{os.pathsep}{Path(sys.executable).parent}"
    if found := shutil.which("vllm", path=folders):
        return Path(found).absolute()
    raise GymError(
        "There is no program 'vllm' on the PATH. Install it with: pip install vllm. It may be in another virtual "
        "environment, if that one's bin folder is on the PATH."
    )
