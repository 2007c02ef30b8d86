"""The token ids in a chat completion."""

from operator import itemgetter
from typing import Any, NamedTuple

PROMPT, GENERATION, LOG_PROBS = TOKEN_FIELDS = ("prompt_token_ids", "generation_token_ids", "generation_log_probs")

_NO_PROBABILITY = -9999.0  # What vLLM writes for minus infinity, and for a value that it lacks.
_ID_PREFIX = "token_id:"
_NEEDS_VLLM = "Recording tokens needs vLLM, or the model type local."


class Turn(NamedTuple):
    prompt: Any
    """None if the server leaves it out."""
    generation: Any
    log_probs: Any
    routed_experts: Any
    can_be_continued: bool
    """Whether it is up to us to go on from these tokens, and they end where the model ended its turn."""


def turn_in(completion: dict[str, Any]) -> Turn:
    """Raises `ValueError` for a reply that cannot be trained on."""
    choice = completion["choices"][0]
    message = choice["message"]
    experts = message.get("routed_experts") or choice.get("routed_experts")
    if any(message.get(name) is not None for name in TOKEN_FIELDS):  # A trainer's server, which also reads them back.
        prompt, generation, log_probs = (message.get(name) or [] for name in TOKEN_FIELDS)
        return Turn(prompt, generation, log_probs, experts, can_be_continued=False)
    try:
        entries = choice["logprobs"]["content"]
        log_probs = list(map(itemgetter("logprob"), entries))
        is_sound = min(log_probs, default=0) > _NO_PROBABILITY
    except (LookupError, TypeError):
        raise ValueError(f"The reply has no log probability for each token. {_NEEDS_VLLM}") from None
    if not is_sound:
        raise ValueError("The reply has a log probability that is not finite.")
    if (generation := choice.get("token_ids")) is None:
        generation = [_id_in(one) for one in entries]
    met_stop_text = isinstance(choice.get("stop_reason"), str)
    return Turn(completion.get(PROMPT), generation, log_probs, experts, bool(generation) and not met_stop_text)


def _id_in(entry: dict[str, Any]) -> int:
    token = entry.get("token")
    if not (isinstance(token, str) and token.startswith(_ID_PREFIX) and token[len(_ID_PREFIX) :].isdecimal()):
        raise ValueError(f"The reply has its tokens as text, not as ids. {_NEEDS_VLLM}")
    return int(token[len(_ID_PREFIX) :])
