"""Ranking examples with only a few numbers of each in memory, while their rows wait in a temporary file."""

import hashlib
import json
import os
from typing import IO, Any, NamedTuple, Self

from gym_plugins.exporters.training_data.examples import Example
from gym_plugins.exporters.training_data.lines import encoded

_DIGITS = 12
"""A sum of parts is rounded to this many digits, so that the error of an addition is never taken for a preference."""


class Candidate(NamedTuple):
    """An example that may be kept. The better sorts first, and then the earlier, whatever the order of the rows."""

    loss: tuple[float, ...]
    """`verify`'s reward and then the total, or the total alone. They are negated if higher is better."""
    place: tuple[int, int, str, str]
    """The task's index, the repeat, the environment and the player."""
    task: bytes
    """A hash of what it has in common with the examples that it competes with."""
    offset: int
    """Where its row lies in the temporary file, if `store` was called before the next candidate was made."""

    @classmethod
    def of(cls, example: Example, task: Any, spool: IO[bytes], *, higher_is_better: bool, by_total: bool) -> Self:
        rollout, verdict = example.rollout, example.verdict
        total = round(verdict.reward, _DIGITS) if verdict.weights else verdict.reward
        rewards = (total,) if by_total else (verdict.verify_reward, total)
        loss = tuple(-one for one in rewards) if higher_is_better else rewards
        place = rollout.task_index, rollout.rollout_index, rollout.environment, rollout.player or ""
        return cls(loss, place, digest(task), spool.seek(0, os.SEEK_END))

    def store(self, spool: IO[bytes], row: Any) -> None:
        spool.write(encoded(row) + b"\n")

    def load(self, spool: IO[bytes]) -> Any:
        spool.seek(self.offset)
        return json.loads(spool.readline())


def digest(value: Any) -> bytes:
    return hashlib.sha256(encoded(value)).digest()
