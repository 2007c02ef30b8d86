"""Testing a solution in a workspace, so that a kill from outside or a missing NumPy is never taken for its mistake."""

import importlib.util
import re
from collections.abc import Awaitable, Callable

from gym_core import Limits, Unavailable, Workspace, open_workspace
from gym_plugins.environments.code.launch import command, source_of
from gym_plugins.environments.code.outcome import KILLED, Outcome

INSTALL_NUMPY = 'Install it with: pip install "gym-core[numpy]"'
_ATTEMPTS = 3
_CHECK_SECONDS = 60
_IMPORTS_NUMPY = re.compile(r"(?:import|from) [\w ,]{0,200}\bnumpy\b")


async def attempt(
    run: Callable[[Workspace], Awaitable[Outcome]], source: str, memory_mb: int, modules: tuple[str, ...]
) -> Outcome:
    """Return the outcome of `run` in a new workspace.

    `source` is all the code of the task and the model that runs there, and `modules` are ours that `run` starts.
    Code that is killed is run again. If it is killed every time while an idle program is left alone, it is the cause.
    """
    packages = ("numpy",) if "numpy" in source and has_numpy() else ()
    limits = Limits(memory_mb=memory_mb, packages=packages, warm_python=source_of(modules))
    for number in range(1, _ATTEMPTS + 1):
        try:
            async with open_workspace(limits) as workspace:
                started = workspace.clock()
                outcome = await run(workspace)
                seconds = workspace.clock() - started if outcome.killed else 0.0
        except Unavailable:  # A kill may also hit the workspace, or a process that is still starting.
            if number == _ATTEMPTS:
                raise
            continue
        if not outcome.killed or workspace.ran_out_of_memory:
            break
    else:
        await _check_for_kills(max(1.0, seconds))
    if outcome.status == "error" and _IMPORTS_NUMPY.search(source):
        await _check_numpy(limits)
    return outcome


def has_numpy() -> bool:
    return importlib.util.find_spec("numpy") is not None


async def check_python() -> None:
    """Raise `Unavailable` unless Python starts in a workspace that the code has not touched."""
    if error := await _error_of("", Limits()):
        raise Unavailable(f"Python did not start in the sandbox: {error}")


async def _check_numpy(limits: Limits) -> None:
    if error := await _error_of("import numpy", limits):
        raise Unavailable(
            f"The code imports NumPy, which does not load in the sandbox with {limits.memory_mb} MB: {error}. "
            f"{INSTALL_NUMPY}. Under docker or podman, name an image that has it with +sandbox_options.image."
        )


async def _error_of(program: str, limits: Limits) -> str | None:
    async with open_workspace(limits) as workspace:
        ran = await workspace.run(["python3", "-s", "-c", program], timeout=_CHECK_SECONDS)
    if ran.exit_code == 0:
        return None
    return ran.stderr.decode(errors="replace").strip()[-500:] or f"status {ran.exit_code}"


async def _check_for_kills(seconds: float) -> None:
    """Raise `Unavailable` if a program that only sleeps for this long is killed too."""
    async with open_workspace() as workspace:
        await workspace.write("solution.py", f"import time\ntime.sleep({seconds})".encode())
        ran = await workspace.run([*command("program"), ""], timeout=seconds + _CHECK_SECONDS)
    if ran.exit_code in KILLED:
        raise Unavailable("Something outside the sandbox keeps killing its programs.")
