"""Runs a task's `[environment.healthcheck]` command until the task's services are ready."""

import asyncio
import shlex
import time

from gym_core import Unavailable
from gym_plugins.hosts.harbor.config import HealthcheckTable
from gym_plugins.hosts.harbor.shell import Shell


async def wait_until_healthy(shell: Shell, check: HealthcheckTable) -> None:
    """Return once the command succeeds. Raises `Unavailable` where Harbor gives up.

    An attempt that begins in the start period does not count towards `retries`. One that runs out of time is final.
    """
    start_period_end, failures = time.monotonic() + check.start_period_sec, 0
    while True:
        is_starting = time.monotonic() < start_period_end
        result = await shell.run(f"(eval {shlex.quote(check.command)})", check.timeout_sec)
        if result.status == 0:
            return
        failures += not is_starting
        if result.problem or (not is_starting and failures >= check.retries):
            ending = result.problem or f"failed {failures} time(s), last with exit code {result.status}"
            raise Unavailable(f"The task's health check `{check.command}` {ending}. {result.output}".strip())
        await asyncio.sleep(check.start_interval_sec if is_starting else check.interval_sec)
