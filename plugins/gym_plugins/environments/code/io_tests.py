"""Running tests that consist of an input and an expected output. The expected output never enters the sandbox."""

from collections.abc import Callable, Iterable, Sequence

from gym_core import Workspace
from gym_plugins.environments.code.attempts import check_python
from gym_plugins.environments.code.launch import command
from gym_plugins.environments.code.outcome import KILLED, Outcome

_SPARE_OUTPUT = 1 << 20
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
        ran = await workspace.run(line, stdin=stdin, timeout=timeout, max_output_bytes=max_output)
        spent += ran.seconds
        if ran.exit_code in _NOT_STARTED:
            await check_python()
        where, actual = f"Test {passed + 1}", ran.stdout.decode(errors="replace")
        if ran.timed_out:
            return Outcome("timeout", f"{where} took more than {timeout:g} s.", passed)
        if spent > total_timeout:
            return Outcome("timeout", f"The tests took more than {total_timeout:g} s together.", passed)
        if ran.overflowed:
            return Outcome("wrong_answer", f"{where} wrote far too much.", passed)
        if ran.exit_code != 0:
            cause = ran.stderr.decode(errors="replace").strip().rpartition("\n")[2][:200]
            message = f"{where} ended with status {ran.exit_code}. {cause}".strip()
            return Outcome("error", message, passed, killed=ran.exit_code in KILLED)
        if not same(actual, expected):
            return Outcome("wrong_answer", f"{where} gave {actual[:100]!r}, not {expected[:100]!r}.", passed)
        passed += 1
    return Outcome("passed", tests_passed=passed)
