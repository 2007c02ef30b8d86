"""The rules that hold under every trainer."""

from collections.abc import Mapping
from typing import Any

from gym_core import Collector, GymError, Rollout

_TRAINERS_OWN = (
    *("model", "model_type", "model_url", "model_api_key"),
    *("temperature", "top_p", "num_repeats", "num_repeats_add_seed", "probe_repeats"),
)
_LONGEST_STREAK = 50


def for_training(settings: Mapping[str, Any], owner: str) -> dict[str, Any]:
    """Refuse what the trainer decides. Unless told otherwise, take the training split and not an evaluation's."""
    for name in _TRAINERS_OWN:
        if name in settings:
            raise GymError(f"Leave out '{name}': the model, its sampling and the size of a group come from {owner}.")
    return dict(settings) if settings.keys() & {"input", "target"} else {"split": "train", **settings}


def reward_of(rollout: Rollout, collector: Collector) -> float | None:
    """What to maximize. None for a rollout that must stay out of the baseline."""
    if not rollout.verdict or rollout.verdict.masked:
        return None
    return rollout.verdict.reward * (1 if collector.higher_is_better(rollout.environment) else -1)


def cause_of(rollout: Rollout) -> str | None:
    failure = rollout.failure
    return f"{failure.type} at the stage '{failure.stage}': {failure.message}" if failure else None


class FailureStreak:
    """A trainer would go on for days with a dead grader, and learn nothing."""

    def __init__(self) -> None:
        self._length = 0

    def add(self, rollout: Rollout) -> None:
        self._length = self._length + 1 if rollout.failure else 0
        if self._length >= _LONGEST_STREAK:
            raise GymError(f"{self._length} rollouts in a row have failed, the last with {cause_of(rollout)}")
