"""The opt-out: programs run on this machine, as this user, in a temporary folder."""

import asyncio
import logging
import os
import shlex
import sys
from collections.abc import Mapping, Sequence
from functools import cached_property

from gym_core import Limits, Machine, Sandbox, Workspace
from gym_plugins.sandboxes.bubblewrap import local_machine
from gym_plugins.sandboxes.bubblewrap.child import Child, base_environment
from gym_plugins.sandboxes.bubblewrap.temporary import TemporaryFolder

log = logging.getLogger(__name__)

# The folder is entered after the full stop, because an earlier command may have locked it.
_LAUNCH = 'printf . && cd work && unset OLDPWD && exec "$@"'


class Local(Sandbox):
    """Isolates nothing. It only limits time, output, each process's memory and each file's size."""

    async def start(self) -> None:
        log.warning(
            "--sandbox local isolates nothing: the model's code runs with your rights, and can read your files, "
            "reach the network and tamper with its grading."
        )

    @cached_property
    def _entrance(self) -> local_machine.Entrance:
        return local_machine.entrance()

    def check(self, machine: Machine) -> list[str]:
        base = local_machine.plan(machine).blueprint.base or "a base image"
        _ = self._entrance  # Raises where there can be none.
        return [
            f"The host's programs stand in for {base}, and there is one user. A program can break out to the tests.",
            "No limit holds but those on time, each process's memory and each file's size.",
            "The network is the host's own, so programs can reach what listens on its loopback.",
        ]

    def replaces_image(self, machine: Machine) -> bool:
        return True

    async def open(self, limits: Limits) -> Workspace:
        if isinstance(limits, Machine):
            return await asyncio.to_thread(local_machine.LocalMachine, limits, self._entrance)
        return _Folder(limits)


class _Folder(TemporaryFolder):
    def __init__(self, limits: Limits) -> None:
        super().__init__(limits, memory="-v")
        (self.path / "bin").mkdir()
        for name in ("python", "python3"):  # A link would lose the virtual environment.
            script = self.path / "bin" / name
            script.write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} "$@"\n')
            script.chmod(0o755)

    async def spawn(self, command: Sequence[str], *, env: Mapping[str, str] | None = None) -> Child:
        variables = base_environment(f"{self.path}/work", f"{self.path}/bin:{os.environ.get('PATH', '')}:{os.defpath}")
        return await self.start(["/bin/sh", "-c", _LAUNCH, "sh", *command], variables | dict(env or {}), folder="")
