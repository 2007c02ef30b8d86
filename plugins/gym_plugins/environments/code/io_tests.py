"""Running tests that consist of an input and an expected output. The expected output never enters the sandbox."""

from collections.abc import Callable, Iterable, Sequence

from gym_core import Unavailable, Workspace, open_workspace
from gym_plugins.environments.code.launch import command
from gym_plugins.environments.code.outcome import Outcome

_SPARE_OUTPUT = 1 << 20
_KILLED = (129, 137, 143)
"""The exit statuses for SIGHUP, SIGKILL and SIGTERM."""
_NOT_STARTED = (126, 127)


async def run_io_tests(
    workspace: Workspace,
    code: str,
    tests: Iterable[tuple[str, str]],
    *,
    function: str | None,
    flags: Sequence[str],
    same: Callable[[str, str], bool],
    timeout: float,
    total_timeout: float,
) -> Outcome:
    """Run each test in a new process, and stop at the first that fails. `same` is given the actual output first."""
    source = code.encode(errors="replace")
    if len(source) > _SPARE_OUTPUT:
        return Outcome("error", "The code is larger than 1 MiB.")
    await workspace.write("solution.py", source)
    line = [*command("program"), function or "", *flags]
    passed, spent = 0, 0.0
    for given, expected in tests:
        max_output = _SPARE_OUTPUT + 4 * len(expected)
        stdin = given.encode(errors="replace")
        # Retry once, in case the process was killed from outside. If the code caused it, it happens again.
        for _ in range(2):
            ran = await workspace.run(line, stdin=stdin, timeout=timeout, max_output_bytes=max_output)
            spent += ran.seconds
            if ran.exit_code not in _KILLED or workspace.ran_out_of_memory:
                break
        if ran.exit_code in _NOT_STARTED:
            await _check_python()
        where, actual = f"Test {passed + 1}", ran.stdout.decode(errors="replace")
        if ran.timed_out:
            return Outcome("timeout", f"{where} took more than {timeout:g} s.", passed)
        if spent > total_timeout:
            return Outcome("timeout", f"The tests took more than {total_timeout:g} s together.", passed)
        if ran.overflowed:
            return Outcome("wrong_answer", f"{where} wrote far too much.", passed)
        if ran.exit_code != 0:
            cause = ran.stderr.decode(errors="replace").strip().rpartition("\n")[2][:200]
            return Outcome("error", f"{where} ended with status {ran.exit_code}. {cause}".strip(), passed)
        if not same(actual, expected):
            return Outcome("wrong_answer", f"{where} gave {actual[:100]!r}, not {expected[:100]!r}.", passed)
        passed += 1
    return Outcome("passed", tests_passed=passed)


async def _check_python() -> None:
    """Raise `Unavailable` unless Python starts in a workspace that the code has not touched."""
    async with open_workspace() as workspace:
        ran = await workspace.run(["python3", "-c", ""], timeout=60)
    if ran.exit_code != 0:
        raise Unavailable(f"Python did not start in the sandbox: {ran.stderr.decode(errors='replace').strip()[-500:]}")
