"""The result of testing a solution."""

from dataclasses import dataclass
from typing import Literal

KILLED = (129, 137, 143)
"""The exit statuses for SIGHUP, SIGKILL and SIGTERM."""


@dataclass(frozen=True)
class Outcome:
    status: Literal["passed", "wrong_answer", "error", "timeout", "no_code"]
    message: str = ""
    tests_passed: int = 0
    """The number of input/output tests that passed before the first failure."""
    killed: bool = False
    """A signal ended a process, which the code or something outside the sandbox may have sent."""
