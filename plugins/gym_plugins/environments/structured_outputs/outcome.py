"""The outcome of checking a reply, and running a check with a deadline."""

from dataclasses import dataclass
from typing import Any, Literal

from gym_core import WorkerKilled, run_killable

Format = Literal["json", "yaml", "xml", "toml", "csv"]

MAX_DEPTH = 100
TOO_DEEP = f"nested more than {MAX_DEPTH} levels deep"


@dataclass(frozen=True)
class Outcome:
    error_type: str | None = None
    """The kind of mistake, or None if the reply is right."""
    message: str | None = None
    answer: str | None = None
    """The start of the parsed value, as JSON."""

    @property
    def reward(self) -> float:
        return float(self.error_type is None)

    @property
    def details(self) -> dict[str, Any]:
        return {"error_type": self.error_type, "error_message": self.message and self.message[:300]}


async def check_in_worker(function: str, *arguments: Any, timeout: float) -> Outcome:
    """Run a check in a killable worker, and score the reply as wrong if the worker is killed.

    A reply can make a `pattern` backtrack, or slow a parser down, for hours.
    """
    try:
        outcome: Outcome = await run_killable(function, *arguments, timeout=timeout)
    except WorkerKilled as error:
        return Outcome("too_costly", f"The check was stopped: {error}.")
    return outcome
