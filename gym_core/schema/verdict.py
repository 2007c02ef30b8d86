"""An environment's judgement of an episode."""

from dataclasses import KW_ONLY, dataclass, field
from typing import Any

LARGEST = 1e150
"""The bound on a reward or a metric. Above it a sum of squares overflows, and a number is an id or an answer."""


@dataclass(slots=True)
class Verdict:
    """A reward, and what explains it."""

    reward: float
    _: KW_ONLY
    components: dict[str, float] = field(default_factory=dict)
    """Named parts of the reward."""
    details: dict[str, Any] = field(default_factory=dict)
    """Stored as fields of the rollout. Numbers and booleans among them enter the metrics."""
    masked: bool = False
    """The episode ended well but its reward measures nothing: it is stored, and left out of every mean."""

    def __post_init__(self) -> None:
        self.reward = _finite(self.reward, "A reward")
        if self.components:
            self.components = {name: _finite(part, f"Component '{name}'") for name, part in self.components.items()}
        details = self.details
        if not isinstance(details, dict) or (details and not all(isinstance(name, str) for name in details)):
            raise TypeError("A verdict's details must be a dict with string keys.")


def _finite(value: Any, what: str) -> float:
    if not hasattr(value, "__float__") or not -LARGEST < (number := float(value)) < LARGEST:
        raise ValueError(f"{what} must be a finite number, not {value!r:.80}. Its size must be below {LARGEST:g}.")
    return number
