"""What an environment asks of its aggregate metrics, and what it declares of its rewards."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True, kw_only=True)
class Metrics:
    """The metrics that an environment asks for, as its `metrics`. Field names are those of a stored rollout."""

    scores: Mapping[str, str] = field(default_factory=lambda: {"accuracy": "reward"})
    """The scores that get pass@k, each with the field that holds it. Empty for none."""
    answer: str = "extracted_answer"
    """Where rollouts have this field, majority@k and the score `no_answer` are reported too."""
    subsets: Sequence[str] = ()
    """Fields whose values each get their own pass@k, under the prefix `<value>/`."""
    ratios: Mapping[str, tuple[str, str]] = field(default_factory=dict)
    """Metrics that are one field's total over another's, such as instructions followed over instructions given."""
    key: Sequence[str] = ("mean/*",)
    """The headline metrics. A final `*` matches any ending and `{k}` the highest k."""

    @property
    def wants_all_passed(self) -> bool:
        """True if a headline metric is a pass^k, which is computed only then."""
        return any("pass^" in pattern for pattern in self.key)


@dataclass(frozen=True)
class RewardScale:
    """The range and the direction of an environment's rewards."""

    range: tuple[float, float] | None = None
    """The lowest reward and the highest. None if the environment declares no range."""
    higher_is_better: bool = True

    @classmethod
    def of(cls, reward: Mapping[str, Any]) -> "RewardScale":
        """Read the field `reward` of a manifest."""
        ends = reward.get("range")
        return cls((float(ends[0]), float(ends[1])) if ends else None, bool(reward.get("higher_is_better", True)))

    @property
    def ends(self) -> tuple[float, float]:
        """The declared range, or else 0 and 1."""
        return self.range or (0.0, 1.0)

    @property
    def best(self) -> float:
        """The better of the two `ends`."""
        return self.ends[1] if self.higher_is_better else self.ends[0]
