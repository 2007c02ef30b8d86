"""Any environment under TRL's `GRPOTrainer`, through its `rollout_func`."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import datasets
import huggingface_hub.constants
import torch
from accelerate.utils import gather_object  # type: ignore[import-untyped]

from gym_core import Collector, GymError, TrainingSequence, training_sequences
from gym_trainers.rollouts import FailureStreak, cause_of, for_training, penalize, reward_of
from gym_trainers.trl_policy import TrainerPolicy

__all__ = ["grpo_arguments"]


@contextmanager
def grpo_arguments(**settings: Any) -> Iterator[dict[str, Any]]:
    """Give `GRPOTrainer` its `train_dataset`, `rollout_func` and `reward_funcs`, from the settings of `evaluate`.

    Make the trainer and train inside the block, where the environment is running.
    """
    huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY = True  # TRL reports each trainer that is made.
    settings = for_training(settings, "GRPOTrainer and its GRPOConfig")
    policy = TrainerPolicy(settings.pop("model_options", {}))
    with Collector(**settings, model=policy) as collector:
        batches = _Batches(collector, policy)
        yield {
            "train_dataset": datasets.Dataset.from_dict({"prompt": list(batches.tasks)}),
            "rollout_func": batches.play,
            "reward_funcs": gym,
        }


def gym(gym_reward: list[float | None], **_: Any) -> list[float | None]:
    """Return the rewards. TRL logs them under this function's name, and leaves a None out of its group's statistics."""
    return gym_reward


class _Batches:
    def __init__(self, collector: Collector, policy: TrainerPolicy) -> None:
        # TRL hands over no column but `prompt`, so that holds a key.
        self.tasks = {f"task {number}": row for number, row in enumerate(collector.tasks())}
        self._collector = collector
        self._policy = policy
        self._streak = FailureStreak()

    def play(self, prompts: list[Any], trainer: Any) -> dict[str, list[Any]]:
        """Play one rollout for each prompt. TRL has already repeated them."""
        if not all(isinstance(prompt, str) and prompt in self.tasks for prompt in prompts):
            raise GymError("The trainer's data sets must be made of the train_dataset that grpo_arguments gives.")
        if trainer.reward_funcs != [gym] or trainer.tools:  # Beside another reward, TRL would count a None as 0.
            raise GymError("The tools and the reward are the environment's. Give GRPOTrainer no others.")
        seed = int(torch.randint(2**62, ()))  # The trainer seeds torch for each process, and restores it on resuming.
        with self._policy.using(trainer, seed):
            rollouts = self._collector.play([self.tasks[prompt] for prompt in prompts], model=self._policy)
        played = list(zip(prompts, rollouts, strict=True))
        everywhere = gather_object([(prompt, one.training_reward) for prompt, one in played])  # Of all processes.
        for prompt, rollout in played:
            self._streak.add(rollout)
            penalize(rollout, (reward for task, reward in everywhere if task == prompt), self._collector)
        sequences = list(map(training_sequences, rollouts))
        for rollout, segments in zip(rollouts, sequences, strict=True):
            trainer._log_metric("gym/failed", float(rollout.failure is not None))
            trainer._log_metric("gym/masked", float(bool(rollout.verdict and rollout.verdict.masked)))
            trainer._log_metric("gym/split", float(len(segments) > 1))
        # TRL takes one sequence for each rollout. A random one of several favours no turn.
        draw, blank = random.Random(seed), _blank(trainer._tokenizer.eos_token_id)
        chosen = [draw.choice(segments) if segments else blank for segments in sequences]
        return {
            "prompt_ids": [one.token_ids[: one.prompt_length] for one in chosen],
            "completion_ids": [one.token_ids[one.prompt_length :] for one in chosen],
            "logprobs": [one.log_probs[one.prompt_length :] for one in chosen],
            "env_mask": [one.loss_mask[one.prompt_length :] for one in chosen],
            "gym_reward": [reward_of(one, self._collector) for one in rollouts],
            "gym_failure": list(map(cause_of, rollouts)),  # TRL's warning about a missing reward shows it.
        }


def _blank(token: int) -> TrainingSequence:
    """Return a placeholder for a rollout that has nothing to learn from."""
    return TrainingSequence(token_ids=[token] * 2, loss_mask=[0, 0], log_probs=[0.0, 0.0], prompt_length=1, reward=0)
