"""Trains the checkpoint that is given for one step in two processes. Each writes what it saw to RANK.json."""

import json
import os
import sys
from pathlib import Path

import torch
from trl import GRPOConfig, GRPOTrainer

from gym_core import Environment, current_episode, group_reward
from gym_trainers.trl import grpo_arguments

SEEN = {"groups": []}


class Ranked(Environment):
    def verify(self, task, response):
        return 1

    @group_reward(weight=10)
    def ranked(self, task, rollouts):
        assert all(one.response.output for one in rollouts)
        SEEN["groups"].append([task.name, len(rollouts)])
        return [one.rollout_index for one in rollouts]


class Fragile(Environment):
    """The grader breaks on a rollout of the second process, whose group has its worst reward in the first."""

    def verify(self, task, response):
        index = current_episode().rollout_index
        if task.name == "b":
            return {"0": [3, 4], "1": [None, 6]}[os.environ["RANK"]][index] + 0
        return 5 + index


def train(rank, checkpoint):
    os.environ |= {"RANK": str(rank), "LOCAL_RANK": str(rank), "WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2"}
    os.environ |= {"GLOO_SOCKET_IFNAME": "lo", "MASTER_ADDR": "127.0.0.1", "OMP_NUM_THREADS": "1"}
    torch.distributed.init_process_group("gloo", Path("meeting").absolute().as_uri(), rank=rank, world_size=2)
    given = {"max_steps": 1, "per_device_train_batch_size": 6, "num_generations": 4, "max_completion_length": 4}
    given |= {"shuffle_dataset": False, "save_strategy": "no", "disable_tqdm": True}
    for environment in (Ranked, Fragile):
        with grpo_arguments(environment=environment, input=[{"input": "ab", "name": name} for name in "abc"]) as gym:
            trainer = GRPOTrainer(checkpoint, args=GRPOConfig("out", use_cpu=True, bf16=False, **given), **gym)
            trainer.train()
        SEEN[environment.__name__] = list(trainer._logs["rewards"]["gym"])
    SEEN["groups"].sort()
    Path(f"{rank}.json").write_text(json.dumps(SEEN))
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    torch.multiprocessing.spawn(train, (sys.argv[1],), nprocs=2)
