"""The result of testing a solution."""

from dataclasses import dataclass
from typing import Any, Literal

from gym_core import Verdict

KILLED = (129, 137, 143)
"""The exit statuses for SIGHUP, SIGKILL and SIGTERM."""
OUT_OF_CPU_TIME = 155
"""The exit status for SIGPROF."""
_MAX_SHOWN_CHARS = 4000


@dataclass(frozen=True)
class Outcome:
    status: Literal["passed", "wrong_answer", "error", "timeout", "no_code"]
    message: str = ""
    tests_passed: int = 0
    """The number of inputs that are known to have passed before the first failure."""
    killed: bool = False
    """A signal ended a process, which the code or something outside the sandbox may have sent."""

    def verdict(self, code: str | None, **more: Any) -> Verdict:
        details = {"extracted_answer": code and code[:_MAX_SHOWN_CHARS], "outcome": self.status}
        return Verdict(float(self.status == "passed"), details=details | {"outcome_message": self.message} | more)
