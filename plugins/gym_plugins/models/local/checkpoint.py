"""What is known of a model. Nothing here imports torch, so a prompt can be made where the weights are elsewhere."""

import sys
from dataclasses import dataclass
from typing import Any

from gym_core import GymError

TEXT_ONLY = "It reads text only."


@dataclass(frozen=True)
class Checkpoint:
    name: str
    model: Any
    tokenizer: Any
    processor: Any
    """The object that encodes images or, for a model that cannot be given any, a sentence that says why."""
    context_length: int
    stop_tokens: frozenset[int]
    recommended: dict[str, Any]
    """The sampling parameters that the model's makers suggest."""


def training_checkpoint(name: str, model: Any, tokenizer: Any, longest: int, stops: frozenset[int]) -> Checkpoint:
    """Describe a trainer's model. It is sampled as the trainer says, whatever its makers suggest."""
    if not tokenizer.chat_template:
        raise GymError(f"The tokenizer of '{name}' has no chat template. Give the trainer one that has.")
    return Checkpoint(name, model, tokenizer, "Images cannot be trained on.", longest, stops, {})


def context_length(config: Any, tokenizer: Any, limit: int | None) -> int:
    longest = getattr(config.get_text_config(), "max_position_embeddings", None) or tokenizer.model_max_length
    return min(int(longest), limit or sys.maxsize)


def stop_tokens(generation_config: Any, tokenizer: Any) -> frozenset[int]:
    ends = getattr(generation_config, "eos_token_id", None)
    return frozenset({*(ends if isinstance(ends, list) else [ends]), tokenizer.eos_token_id} - {None})
