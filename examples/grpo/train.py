"""GRPO on the tasks of make_tasks.py, on a GPU if there is one."""

import argparse

import torch
from trl import GRPOConfig, GRPOTrainer

from gym_trainers.trl import grpo_arguments

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--steps", type=int, default=24)
parser.add_argument("--batch-size", type=int, default=16, help="rollouts in a step, four for each task")
flags = parser.parse_args()

config = GRPOConfig(
    output_dir="trained",
    max_steps=flags.steps,
    learning_rate=1e-5,
    per_device_train_batch_size=flags.batch_size,
    num_generations=4,
    temperature=0.8,
    max_completion_length=28,
    use_cpu=not torch.cuda.is_available(),
    bf16=False,
    activation_checkpointing=False,
    logging_steps=1,
    save_strategy="no",
)
options = {"show_schema": False, "allow_fence": False}
with grpo_arguments(environment="structured_outputs", environment_options=options, input="train.jsonl") as gym:
    trainer = GRPOTrainer("HuggingFaceTB/SmolLM2-135M-Instruct", args=config, **gym)
    trainer.train()
trainer.save_model()
trainer.save_state()
