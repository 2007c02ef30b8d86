"""What a rollout's record of its model calls says about its turns."""

import bisect
import itertools
from collections.abc import Sequence

from gym_core import Rollout


def step_rewards_of(rollout: Rollout, sizes: Sequence[int]) -> list[float]:
    """Return the step reward of each stretch of the model's items, given how many items each has.

    A stretch of several turns gets their sum, and an empty turn counts with the one before it. The list is empty if
    there are no step rewards, or if an agent has rewritten the transcript so that its turns cannot be found.
    """
    rewards = rollout.verdict.step_rewards if rollout.verdict and not rollout.verdict.masked else []
    turns = [call.items or 0 for call in rollout.calls if call.is_turn] or sizes
    if not (rewards and sizes) or len(turns) != len(rewards) or sum(turns) != sum(sizes):
        return []
    ends, sums = list(itertools.accumulate(sizes)), [0.0] * len(sizes)
    for end, reward in zip(itertools.accumulate(turns), rewards, strict=True):
        sums[bisect.bisect_left(ends, end)] += reward
    return sums
