"""The default sandbox: Linux namespaces, set up by bubblewrap."""

import asyncio
import dataclasses
import os
import shutil
import sys
from collections.abc import Sequence
from functools import cached_property
from typing import Literal

from pydantic import Field

from gym_core import GymError, Limits, Machine, Sandbox, Unavailable, Workspace
from gym_plugins.sandboxes.bubblewrap.kernel import seccomp_filter
from gym_plugins.sandboxes.bubblewrap.layout import Layout, plan_machine
from gym_plugins.sandboxes.bubblewrap.machine import BubblewrapMachine
from gym_plugins.sandboxes.bubblewrap.namespaces import BwrapSetup, Namespaces
from gym_plugins.sandboxes.bubblewrap.network import Outbound, find_slirp4netns
from gym_plugins.sandboxes.bubblewrap.view import PATH, build_view, interpreter

_ADVICE = (
    "It needs Linux with user namespaces allowed, util-linux, and bubblewrap 0.8 or newer "
    "(apt-get install bubblewrap, or dnf install bubblewrap). "
    "Or pass --sandbox docker or --sandbox podman. "
    "To run the model's code on this machine with no isolation, pass --sandbox local."
)


class Bubblewrap(Sandbox):
    """Gives programs limits, and no network, host variables or host files but the system's programs and Python."""

    class Config(Sandbox.Config):
        packages: list[str] = Field(
            [], description="Installed Python packages that programs may import, such as [sympy, mpmath]."
        )
        network: Literal["outbound", "none", "host"] = Field(
            "outbound", description="What a machine that asks for a network gets. `host` includes the host's loopback."
        )

    @cached_property
    def _slirp4netns(self) -> str:
        return find_slirp4netns()

    async def start(self) -> None:
        view = build_view(self.config.packages)
        covered = [str(path) for path in interpreter() if path.is_relative_to("/tmp")]
        try:
            if sys.platform != "linux":
                raise GymError("this is not Linux")
            self._setup = BwrapSetup(_program("bwrap"), _program("nsenter"), view, covered, seccomp_filter())
            workspace = await self.open(Limits())
            try:
                trial = await workspace.run(["python3", "-c", "import json, math"], timeout=60)
            finally:
                await workspace.close()
            if trial.exit_code != 0:
                raise GymError(f"Python does not run in it: {trial.stderr.decode(errors='replace').strip()[-500:]}")
        except (GymError, OSError, Unavailable) as error:
            raise GymError(f"bubblewrap is not usable here: {str(error).rstrip('.')}. {_ADVICE}") from error

    def check(self, machine: Machine) -> list[str]:
        base = plan_machine(machine).contents.base or "a base image"
        if sys.platform != "linux" or not shutil.which("bwrap") or not shutil.which("bash", path=PATH):
            raise GymError("it needs Linux, bash, and bwrap on the PATH (apt-get install bubblewrap)")
        notes = [f"In place of {base}, tasks get this machine's programs, read-only, and their users share all files."]
        if machine.cpus and machine.cpus < len(os.sched_getaffinity(0)):
            notes.append("The limit on processors does not hold: bubblewrap cannot set one.")
        if machine.network and self.config.network == "host":
            notes.append("The network is the host's own, so programs can reach what listens on its loopback.")
        elif machine.network and self.config.network == "none":
            notes.append("There is no network, though the task asks for one: sandbox_options.network is none.")
        elif machine.network:
            _ = self._slirp4netns  # Raises where there can be none.
        return notes

    def replaces_image(self, machine: Machine) -> bool:
        return True

    async def open(self, limits: Limits) -> Workspace:
        setup = self._setup_with(limits.packages)
        if not isinstance(limits, Machine):
            return await Namespaces.create(setup, limits)
        network = self.config.network if limits.network else "none"
        layout = await asyncio.to_thread(Layout, limits, setup.view, host_network=network == "host")
        outbound = Outbound.of_this_host(self._slirp4netns) if network == "outbound" else None
        return await BubblewrapMachine.build(setup, limits, layout, outbound)

    def _setup_with(self, packages: Sequence[str]) -> BwrapSetup:
        more = [name for name in packages if name not in self.config.packages]
        return dataclasses.replace(self._setup, view=self._setup.view.with_packages(more)) if more else self._setup


def _program(name: str) -> str:
    if path := shutil.which(name):
        return path
    raise GymError(f"there is no {name} on the PATH")
