"""The token ids of a model call. They ride on its last output item, under the names that trainers read."""

import math
from typing import Any

PROMPT, GENERATION, LOG_PROBS = FIELDS = ("prompt_token_ids", "generation_token_ids", "generation_log_probs")


def check_tokens(prompt: Any, generation: Any, log_probs: Any) -> None:
    """Raises `ValueError` for what would poison a training step."""
    if not all(isinstance(one, list) for one in (prompt, generation, log_probs)):
        raise ValueError(f"A model call must give all of {', '.join(FIELDS)} as lists, or none of them.")
    if not prompt:
        raise ValueError("A model call gave no prompt token ids.")
    if len(generation) != len(log_probs):
        raise ValueError(f"A model call gave {len(generation)} token ids, but {len(log_probs)} log probabilities.")
    try:
        is_sound = math.isfinite(sum(log_probs)) and type(sum(prompt) + sum(generation)) is int
    except TypeError:
        is_sound = False
    if not is_sound:
        raise ValueError(
            "A model call gave a token id that is no whole number, or a log probability that is not finite."
        )
