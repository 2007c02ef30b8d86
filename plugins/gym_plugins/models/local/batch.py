"""One call of transformers' `generate`, with each row sampled in its own way."""

from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from typing import Any

import torch
from transformers import LogitsProcessorList

from gym_core import ModelError
from gym_plugins.models.local.checkpoint import Checkpoint
from gym_plugins.models.local.jobs import Halt, Job
from gym_plugins.models.local.parameters import Parameters
from gym_plugins.models.local.prompt import Prompt
from gym_plugins.models.local.sampling import Sampler


@dataclass(eq=False)
class Row:
    """A reply in the making. It can move from one batch to the next."""

    job: Job
    prompt: Prompt
    parameters: Parameters
    sampler: Sampler
    limit: int
    generated: list[int] = field(default_factory=list)
    log_probs: list[float] = field(default_factory=list)

    @property
    def length(self) -> int:
        return len(self.prompt.tokens) + len(self.generated)

    @property
    def remaining(self) -> int:
        return self.limit - len(self.generated)


def generate(checkpoint: Checkpoint, rows: list[Row], steps: int, after_step: Callable[[], bool]) -> None:
    """Add up to `steps` tokens to each row, for as long as `after_step` says so and any row's job is not over."""

    def choose(_: torch.Tensor, logits: torch.Tensor) -> torch.Tensor:
        chosen = torch.zeros_like(logits)  # `generate` runs greedily, so it takes whichever token is marked here.
        for index, row in enumerate(rows):
            if row.job.over:
                continue
            try:
                token = row.sampler.pick(logits[index])
            except ModelError as error:
                row.job.finish(error)
                continue
            row.generated.append(token)
            row.log_probs.append(row.sampler.log_prob(logits[index], token))
            chosen[index, token] = 1
        if not after_step():
            raise Halt
        return chosen

    def halt_if_unwanted(*_: Any) -> None:
        if all(row.job.over for row in rows):
            raise Halt

    model = checkpoint.model
    with ExitStack() as hooks, suppress(Halt), torch.inference_mode():
        for module in model.modules():  # Reading a batch of prompts can take a CPU a minute: too long for Ctrl-C.
            hooks.enter_context(module.register_forward_pre_hook(halt_if_unwanted))
        model.generate(
            **_inputs(checkpoint, rows), max_new_tokens=steps, logits_processor=LogitsProcessorList([choose])
        )


def _inputs(checkpoint: Checkpoint, rows: list[Row]) -> dict[str, Any]:
    width = max(row.length for row in rows)
    # The mask hides the padding, so any token serves. Not every tokenizer has one for the purpose.
    tokens = [[0] * (width - row.length) + row.prompt.tokens + row.generated for row in rows]
    mask = [[0] * (width - row.length) + [1] * row.length for row in rows]
    device = checkpoint.model.device
    inputs = {"input_ids": torch.tensor(tokens, device=device), "attention_mask": torch.tensor(mask, device=device)}
    if images := rows[0].prompt.images:
        inputs |= images.to(device=device, dtype=checkpoint.model.dtype)
    return inputs
