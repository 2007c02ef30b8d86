"""What checking a reply found, and the deadline on finding it."""

from dataclasses import dataclass
from typing import Any, Literal

from gym_core import WorkerKilled, run_killable

Format = Literal["json", "yaml", "xml", "toml", "csv"]

DEEPEST = 100
TOO_DEEP = f"nested more than {DEEPEST} levels deep"


@dataclass(frozen=True)
class Outcome:
    error_type: str | None = None
    """None if the reply is right."""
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
    """A reply can make a `pattern` backtrack, or a parser crawl, for hours. That is scored as wrong."""
    try:
        outcome: Outcome = await run_killable(function, *arguments, timeout=timeout)
    except WorkerKilled as error:
        return Outcome("too_costly", f"The check was stopped: {error}.")
    return outcome
