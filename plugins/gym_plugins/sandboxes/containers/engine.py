"""A container engine, through the command line that Docker and Podman share."""

import asyncio
import contextlib
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import IO, Any

from gym_core import GymError

_ANSWER_SECONDS = 120
_GRACE_SECONDS = 20
_REGISTRY_SECONDS = 15
"""The wait for a registry's first answer. It is Docker's own limit; Podman would wait minutes behind a firewall."""
_ASKING_A_REGISTRY = re.compile(rb"^Trying to pull \S+\.\.\.\n(.*(level=warning|WARN).*\n)*\Z", re.MULTILINE)
# When its input closes, as after kill -9 too, the job gets SIGHUP. On SIGTERM, Podman leaves a build's step running.
_HANG_UP_WITH_PARENT = """
exec 3<&0
"$@" </dev/null 3<&- & job=$!
{ read -r _ <&3; kill -HUP $job; } &
wait $job; code=$?
kill $!; exit $code
"""


@dataclass(frozen=True)
class EngineInfo:
    """What an engine says of itself."""

    identity: str
    """A string that is the same for all who share the engine's containers."""
    processors: int
    limits: frozenset[str]
    """Which of the limits cpu, memory and pids the engine can set."""
    is_podman: bool
    network: str | None
    """A network that does not lead to the host's loopback, whatever default is configured. None if it has none."""


class Engine:
    """Runs the engine's commands, and raises `GymError` for whatever goes wrong."""

    def __init__(self, name: str, arguments: Sequence[str]) -> None:
        if not (program := shutil.which(name)):
            raise GymError(f"there is no {name} on the PATH")
        self.name, self.line = name, [program, *arguments]
        answer = self._ask("info", "--format", "{{json .}}")
        try:
            self.facts = read_facts(json.loads(answer))
        except (ValueError, LookupError, TypeError):
            raise GymError(f"`{name} info` did not describe an engine: {answer[:300].strip()}") from None

    async def ask(self, *arguments: str, stdin: IO[bytes] | None = None) -> str:
        """Run a short command and return what it prints. It runs to its end even if this is cancelled."""
        return await asyncio.to_thread(self._ask, *arguments, stdin=stdin)

    def _ask(self, *arguments: str, stdin: IO[bytes] | None = None) -> str:
        try:
            done = subprocess.run(
                [*self.line, *arguments],
                stdin=stdin or subprocess.DEVNULL,
                capture_output=True,
                timeout=_ANSWER_SECONDS,
                start_new_session=True,
            )
        except subprocess.TimeoutExpired:
            raise GymError(f"`{self.name} {arguments[0]}` did not answer in {_ANSWER_SECONDS} s") from None
        if done.returncode:
            raise GymError(f"`{self.name} {arguments[0]}` failed: {_tail(done.stderr)}")
        return done.stdout.decode(errors="replace")

    async def run_long(self, *arguments: str, seconds: float) -> None:
        """Run a long command, such as a build. It does not outlive the caller."""
        with tempfile.TemporaryFile() as log:
            line = ["/bin/sh", "-c", _HANG_UP_WITH_PARENT, "sh", *self.line, *arguments]
            job = subprocess.Popen(line, stdin=subprocess.PIPE, stdout=log, stderr=log, start_new_session=True)
            assert job.stdin
            try:
                problem = await _follow(job, log, seconds)
            finally:
                job.stdin.close()
                if not await _ends(job, _GRACE_SECONDS):
                    os.killpg(job.pid, signal.SIGKILL)
                    job.wait()
            if problem:
                log.seek(max(0, log.seek(0, os.SEEK_END) - 4000))
                raise GymError(f"`{self.name} {arguments[0]}` {problem}: {_tail(log.read())}")


async def _follow(job: subprocess.Popen[bytes], log: IO[bytes], seconds: float) -> str | None:
    """Wait for a job. Return what is wrong with it, or None if it has succeeded."""
    started = answered = time.monotonic()
    while not await _ends(job, min(1, seconds)):
        size = os.fstat(log.fileno()).st_size
        if not _ASKING_A_REGISTRY.search(os.pread(log.fileno(), 4000, max(0, size - 4000))):
            answered = time.monotonic()
        if time.monotonic() > answered + _REGISTRY_SECONDS:
            return f"had no answer from the registry in {_REGISTRY_SECONDS} s"
        if time.monotonic() > started + seconds:
            return f"took more than {seconds:g} s"
    return "failed" if job.returncode else None


async def _ends(job: subprocess.Popen[bytes], seconds: float) -> bool:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            while job.poll() is None:
                await asyncio.sleep(0.05)
    return job.returncode is not None


def read_facts(info: dict[str, Any]) -> EngineInfo:
    """Read the answer to `info` by its shape, since `docker` is often a name for Podman."""
    # An engine in a desktop's virtual machine forwards one address of every network to the desktop's loopback.
    is_desktop = sys.platform != "linux" or info.get("OperatingSystem") == "Docker Desktop"
    if host := info.get("host"):
        place, limits = f"{host['hostname']} {info['store']['graphRoot']}", frozenset(host["cgroupControllers"] or ())
        network = "bridge"
        if host.get("security", {}).get("rootless"):
            network = "pasta" if host.get("rootlessNetworkCmd") == "pasta" else "slirp4netns:allow_host_loopback=false"
        return EngineInfo(place, host["cpus"], limits, True, None if is_desktop else network)
    if errors := info.get("ServerErrors"):  # Older clients exit with 0.
        raise GymError(errors[0])
    keys = {"cpu": "CpuCfsQuota", "memory": "MemoryLimit", "pids": "PidsLimit"}
    limits = frozenset(limit for limit, key in keys.items() if info.get(key))
    return EngineInfo(
        f"{info['Name']} {info['DockerRootDir']}", info["NCPU"], limits, False, None if is_desktop else "bridge"
    )


def _tail(output: bytes) -> str:
    return output.decode(errors="replace").strip()[-1500:] or "no reason given"
