"""A container engine, through the command line that Docker and Podman share."""

import asyncio
import contextlib
import json
import os
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from typing import IO, Any

from gym_core import GymError

_ANSWER_SECONDS = 120
_GRACE_SECONDS = 20
# When its input closes, as after kill -9 too, the job gets SIGHUP. On SIGTERM, Podman leaves a build's step running.
_TETHER = """
exec 3<&0
"$@" </dev/null 3<&- & job=$!
{ read -r _ <&3; kill -HUP $job; } &
wait $job; code=$?
kill $!; exit $code
"""


@dataclass(frozen=True)
class Facts:
    """What an engine says of itself."""

    identity: str
    """The same for all who share its containers."""
    processors: int
    limits: frozenset[str]
    """Those of cpu, memory and pids that it can set."""


class Engine:
    """Whatever goes wrong with it is a `GymError`."""

    def __init__(self, name: str, arguments: Sequence[str]) -> None:
        if not (program := shutil.which(name)):
            raise GymError(f"there is no {name} on the PATH")
        self.name, self.line = name, [program, *arguments]
        answer = self._ask("info", "--format", "{{json .}}")
        try:
            self.facts = _facts(json.loads(answer))
        except (ValueError, LookupError, TypeError):
            raise GymError(f"`{name} info` did not describe an engine: {answer[:300].strip()}") from None

    async def ask(self, *arguments: str, stdin: IO[bytes] | None = None) -> str:
        """What a short command prints. It runs to its end even if this is cancelled."""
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

    async def work(self, *arguments: str, seconds: float) -> None:
        """Run a long command, such as a build. It does not outlive the caller."""
        with tempfile.TemporaryFile() as log:
            line = ["/bin/sh", "-c", _TETHER, "sh", *self.line, *arguments]
            job = subprocess.Popen(line, stdin=subprocess.PIPE, stdout=log, stderr=log, start_new_session=True)
            assert job.stdin
            try:
                in_time = await _ends(job, seconds)
            finally:
                job.stdin.close()
                if not await _ends(job, _GRACE_SECONDS):
                    os.killpg(job.pid, signal.SIGKILL)
                    job.wait()
            if job.returncode or not in_time:
                log.seek(max(0, log.seek(0, os.SEEK_END) - 4000))
                problem = "failed" if in_time else f"took more than {seconds:g} s"
                raise GymError(f"`{self.name} {arguments[0]}` {problem}: {_tail(log.read())}")


async def _ends(job: subprocess.Popen[bytes], seconds: float) -> bool:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            while job.poll() is None:
                await asyncio.sleep(0.05)
    return job.returncode is not None


def _facts(info: dict[str, Any]) -> Facts:
    """By the answer's shape, since `docker` is often a name for Podman."""
    if host := info.get("host"):
        place = f"{host['hostname']} {info['store']['graphRoot']}"
        return Facts(place, host["cpus"], frozenset(host["cgroupControllers"] or ()))
    if errors := info.get("ServerErrors"):  # Older clients exit with 0.
        raise GymError(errors[0])
    keys = {"cpu": "CpuCfsQuota", "memory": "MemoryLimit", "pids": "PidsLimit"}
    limits = frozenset(limit for limit, key in keys.items() if info.get(key))
    return Facts(f"{info['Name']} {info['DockerRootDir']}", info["NCPU"], limits)


def _tail(output: bytes) -> str:
    return output.decode(errors="replace").strip()[-1500:] or "no reason given"
