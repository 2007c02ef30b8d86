"""GRPO on the tasks of make_tasks.py, from an endless stream of groups. It uses a GPU if there is one.

A second copy of the model samples the next step's groups while the first one trains.
"""

import argparse
import copy
import itertools

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from gym_core import Collector, Model, training_sequences
from gym_plugins.models.local import BorrowedModel, Options

GROUP_SIZE, TEMPERATURE, CLIP = 8, 0.8, 0.2


class Policy(Model):
    """Answers with the sampling copy of the model."""

    def __init__(self, serving):
        super().__init__()
        self.serving = serving

    async def respond(self, request):
        return await self.serving.respond(request)


def loss_of(model, group):
    """Return GRPO's clipped loss for one group. The ratio to the sampled probabilities corrects for the lag."""
    pairs = [
        (sequence, advantage)
        for rollout, advantage in zip(group.rollouts, group.advantages(), strict=True)
        for sequence in training_sequences(rollout)
    ]

    def padded(field):
        rows = [torch.tensor(getattr(sequence, field)) for sequence, _ in pairs]
        return torch.nn.utils.rnn.pad_sequence(rows, batch_first=True).to(model.device)

    tokens, start = padded("token_ids"), min(sequence.prompt_length for sequence, _ in pairs)
    mask, sampled = padded("loss_mask")[:, start:], padded("log_probs")[:, start:]
    logits = model(tokens[:, :-1], logits_to_keep=tokens.shape[1] - start).logits / TEMPERATURE
    ratio = (logits.log_softmax(-1).gather(-1, tokens[:, start:, None])[..., 0] - sampled).exp()
    advantages = torch.tensor([[advantage] for _, advantage in pairs], device=model.device)
    gain = torch.min(ratio * advantages, ratio.clamp(1 - CLIP, 1 + CLIP) * advantages)
    return -((gain * mask).sum(1) / mask.sum(1)).mean()


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
parser.add_argument("--steps", type=int, default=16)
parser.add_argument("--groups-per-step", type=int, default=2)
flags = parser.parse_args()

device = "cuda" if torch.cuda.is_available() else "cpu"
tokenizer = AutoTokenizer.from_pretrained(flags.model)
model = AutoModelForCausalLM.from_pretrained(flags.model, dtype=torch.float32).to(device)
sampler = copy.deepcopy(model)
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5)
settings = {
    "environment": "structured_outputs",
    "environment_options": {"show_schema": False, "allow_fence": False},
    "input": "train.jsonl",
    "num_repeats": GROUP_SIZE,
    "temperature": TEMPERATURE,
    "max_output_tokens": 32,
    "output": "training",
}

with (
    BorrowedModel(sampler, tokenizer, Options(model=flags.model, max_batch_size=64)).serving() as serving,
    Collector(model=Policy(serving), **settings) as collector,
):
    groups = collector.groups(max_lag=1, groups_per_step=flags.groups_per_step, curriculum=True)
    for step in range(flags.steps):
        batch = list(itertools.islice(groups, flags.groups_per_step))
        for group in batch:
            (loss_of(model, group) / len(batch)).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        sampler.load_state_dict(model.state_dict())
        collector.set_policy(step + 1)
        lag = step - min(group.policy_version for group in batch)
        print(f"Step {step + 1}: lag {lag}, {groups.without_signal} groups without signal so far", flush=True)

model.save_pretrained("trained")
tokenizer.save_pretrained("trained")
