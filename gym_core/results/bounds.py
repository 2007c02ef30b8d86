"""Bounds on a run's mean: its value if every unscored rollout got the lowest possible reward, and the highest."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from gym_core.contracts.metrics import RewardScale

Bounds = tuple[float, float]
"""The lower one comes first, whichever direction is better."""
Source = Literal["declared", "assumed", "observed"]

_SOURCES = {
    "declared": "the declared range",
    "assumed": "assumed, as no range is declared",
    "observed": "widened to the rewards seen",
}


class RewardRange(NamedTuple):
    """The rewards that a missing rollout could have got."""

    low: float
    high: float
    source: Source

    @classmethod
    def of(cls, scale: RewardScale, rewards: Sequence[float]) -> "RewardRange":
        """Return the declared range, or else 0 to 1, widened to hold all of `rewards`."""
        low, high = scale.ends
        seen = min(low, min(rewards, default=low)), max(high, max(rewards, default=high))
        return cls(*seen, "observed" if seen != (low, high) else "declared" if scale.range else "assumed")

    def bounds(self, total: float, measured: int, missing: int) -> Bounds:
        """Return the bounds of a mean over `measured` rewards that sum to `total`, and `missing` unknown ones."""
        count = measured + missing
        return (total + missing * self.low) / count, (total + missing * self.high) / count

    def __str__(self) -> str:
        return f"{self.low:g} to {self.high:g} ({_SOURCES[self.source]})"
