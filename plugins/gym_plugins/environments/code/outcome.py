"""The result of testing a solution."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Outcome:
    status: Literal["passed", "wrong_answer", "error", "timeout", "no_code"]
    message: str = ""
    tests_passed: int = 0
    """The number of input/output tests that passed before the first failure."""
    ended_early: bool = False
    """A process of the unit tests ended without a result, as it does when it is killed from outside."""
