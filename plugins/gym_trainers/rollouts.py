"""The rules that hold under every trainer."""

from collections.abc import Iterable, Mapping
from typing import Any

from gym_core import Collector, GymError, Rollout

_SET_BY_TRAINER = (
    *("model", "model_type", "model_url", "model_api_key"),
    *("temperature", "top_p", "num_repeats", "num_repeats_add_seed", "probe_repeats"),
)
_LONGEST_STREAK = 50


def for_training(settings: Mapping[str, Any], owner: str) -> dict[str, Any]:
    """Refuse what the trainer decides. Unless told otherwise, take the training split and not an evaluation's."""
    for name in _SET_BY_TRAINER:
        if name in settings:
            raise GymError(f"Leave out '{name}': the model, its sampling and the size of a group come from {owner}.")
    return dict(settings) if settings.keys() & {"input", "target"} else {"split": "train", **settings}


def reward_of(rollout: Rollout, collector: Collector) -> float | None:
    """Return the reward to maximize, or None for a rollout that must stay out of the baseline."""
    if (reward := rollout.training_reward) is None:
        return None
    return reward if collector.higher_is_better(rollout.environment) else -reward


def penalize(rollout: Rollout, group: Iterable[float | None], collector: Collector) -> None:
    """Give a failure that recurred the worst of its group's rewards, which are those of `Rollout.training_reward`.

    `Collector.play` does this within one call, but a trainer may spread a group over several.
    """
    if rollout.failure and rollout.failure.recurred:
        worst = min if collector.higher_is_better(rollout.environment) else max
        rollout.failure.penalty = worst((reward for reward in group if reward is not None), default=None)


def cause_of(rollout: Rollout) -> str | None:
    failure = rollout.failure
    return f"{failure.type} at the stage '{failure.stage}': {failure.message}" if failure else None


class FailureStreak:
    """Stops training after many failures in a row. With a dead grader, a trainer would learn nothing for days."""

    def __init__(self) -> None:
        self._length = 0

    def add(self, rollout: Rollout) -> None:
        self._length = self._length + 1 if rollout.failure else 0
        if self._length >= _LONGEST_STREAK:
            raise GymError(f"{self._length} rollouts in a row have failed, the last with {cause_of(rollout)}")
