"""Plays tasks with tau2's own runner, unchanged, and prints their rewards. This runs on tau2's Python."""

import json
import random
import sys

from tau2.data_model.simulation import TextRunConfig
from tau2.runner import get_tasks, run_single_task

ids, urls = json.loads(sys.argv[1]), json.loads(sys.argv[2])
random.seed(300)
seeds = [random.randint(0, 1_000_000) for _ in range(2)]  # As in tau2.runner.batch.
rewards = {}
for name, wanted in ids.items():
    domain = name.replace("banking", "banking_knowledge")
    config = TextRunConfig(
        domain=domain, llm_agent="openai/m", llm_user="openai/m", retrieval_config="bm25" if name == "banking" else None
    )
    config.llm_args_agent["api_base"], config.llm_args_user["api_base"] = urls["policy"], urls["user"]
    for task in get_tasks(domain, "base", wanted):
        rewards[f"{name}/{task.id}"] = [run_single_task(config, task, seed=seed).reward_info.reward for seed in seeds]
print(json.dumps(rewards))
