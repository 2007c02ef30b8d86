"""The rollouts of one task, which a trainer compares with each other."""

import statistics
from dataclasses import dataclass

from gym_core.schema.rollout import Rollout

_EPSILON = 1e-6


@dataclass(frozen=True, kw_only=True)
class Group:
    rollouts: list[Rollout]
    """In the order of their indices, failed and masked ones included."""
    higher_is_better: bool = True

    @property
    def has_signal(self) -> bool:
        """Whether the rewards that count differ."""
        return len(set(self._rewards()) - {None}) > 1

    def advantages(self, scale: bool = True) -> list[float | None]:
        """How much better each rollout is than the group's mean: with `scale`, in sample standard deviations.

        A rollout with no `training_reward` gets None, and is in neither the mean nor the deviation.
        """
        rewards = self._rewards()
        if not self.has_signal:
            return [None if reward is None else 0.0 for reward in rewards]
        counted = [reward for reward in rewards if reward is not None]
        mean, unit = statistics.fmean(counted), statistics.stdev(counted) + _EPSILON if scale else 1.0
        sign = 1 if self.higher_is_better else -1
        return [None if reward is None else sign * (reward - mean) / unit for reward in rewards]

    def _rewards(self) -> list[float | None]:
        return [one.training_reward for one in self.rollouts]
