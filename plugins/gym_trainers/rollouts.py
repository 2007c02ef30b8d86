"""The rules that hold under every trainer."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from gym_core import Collector, GymError, Rollout, StoredRow, TrainingSequence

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


class Prompt(NamedTuple):
    """One row of a trainer's data set: a task and, if it has several players, the one that is trained.

    A trainer compares the rollouts of one such row, so its advantages are computed within a player.
    """

    row: Mapping[str, Any]
    player: str | None

    @property
    def environment(self) -> str:
        return StoredRow(self.row).environment

    def view(self, rollout: Rollout) -> Rollout:
        """Return the part of an episode that is trained on: this player's conversation and reward, or all of it."""
        if self.player in (views := rollout.by_player()):
            return views[self.player]
        if not views:
            raise GymError(f"The policy plays no player of '{self.environment}'. Leave one of them out of 'models'.")
        raise GymError(
            f"The policy plays other players of '{self.environment}' than when its tasks were written. "
            "Give write_tasks the same settings as the loop."
        )


def prompts_of(collector: Collector) -> list[Prompt]:
    """Return a prompt for each task, or for each of its players that the policy plays."""
    prompts = []
    for row in collector.tasks():
        players = collector.policy_players(StoredRow(row).environment)
        prompts += [Prompt(row, player) for player in players] or [Prompt(row, None)]
    return prompts


def numbered(group: list[Rollout]) -> list[Rollout]:
    """Give a group's rollouts the indices 0, 1, 2 and so on, and return them. Separate calls of `play` repeat them."""
    for index, rollout in enumerate(group):
        rollout.rollout_index = index
    return group


def reward_of(rollout: Rollout, collector: Collector) -> float | None:
    """Return the reward to maximize, or None for a rollout that must stay out of the baseline."""
    reward = rollout.training_reward
    return None if reward is None else _sign(rollout, collector) * reward


def turns_of(sequence: TrainingSequence, rollout: Rollout, collector: Collector) -> list[dict[str, float]]:
    """Return a sequence's turns, with spans that count from the end of its prompt and rewards to maximize."""
    offset, sign = sequence.prompt_length, _sign(rollout, collector)
    return [
        {"index": turn.index, "start": turn.start - offset, "end": turn.end - offset, "reward": sign * turn.reward}
        for turn in sequence.turns
    ]


def _sign(rollout: Rollout, collector: Collector) -> int:
    return 1 if collector.higher_is_better(rollout.environment) else -1


def reward_metrics(rollout: Rollout) -> dict[str, float]:
    """Return the unweighted parts of a graded rollout's reward, and the same under the name of its player."""
    verdict = rollout.verdict
    if verdict is None or verdict.masked:
        return {}
    # An episode with no step reward lacks that part. It must count as 0, or the mean would be of the others alone.
    metrics = {f"parts/{name}": value for name, value in ({"steps": 0.0} | verdict.parts).items()}
    if rollout.player:
        own = metrics | {"reward": verdict.reward}
        metrics |= {f"players/{rollout.player}/{name}": value for name, value in own.items()}
    return metrics


def blank_sequence(token: int) -> TrainingSequence:
    """Return a placeholder for a rollout that has nothing to learn from."""
    return TrainingSequence(token_ids=[token] * 2, loss_mask=[0, 0], log_probs=[0.0, 0.0], prompt_length=1, reward=0)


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
