"""GRPO on the tasks of make_tasks.py, on a GPU if there is one. The first argument is the number of steps."""

import sys

import torch
from trl import GRPOConfig, GRPOTrainer

from gym_trainers.trl import grpo_arguments

config = GRPOConfig(
    output_dir="trained",
    max_steps=int(sys.argv[1]) if sys.argv[1:] else 50,
    learning_rate=1e-5,
    per_device_train_batch_size=16,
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
