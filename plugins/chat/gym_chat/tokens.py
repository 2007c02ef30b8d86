"""The token ids in a chat completion. Each reader raises `ValueError` for a reply that cannot be trained on."""

from operator import itemgetter
from typing import Any

PROMPT, GENERATION, LOG_PROBS = TOKEN_FIELDS = ("prompt_token_ids", "generation_token_ids", "generation_log_probs")

_NO_PROBABILITY = -9999.0  # What vLLM writes for minus infinity, and for a value that it lacks.
_ID_PREFIX = "token_id:"


def tokens_in(completion: dict[str, Any]) -> tuple[Any, Any, Any]:
    """The prompt's ids, the sampled ids and their log probabilities. The first is None if the server leaves it out."""
    choice = completion["choices"][0]
    if is_bundled(completion):
        prompt, generation, log_probs = (choice["message"].get(name) or [] for name in TOKEN_FIELDS)
        return prompt, generation, log_probs
    try:
        entries = choice["logprobs"]["content"]
        log_probs = list(map(itemgetter("logprob"), entries))
        is_sound = min(log_probs, default=0) > _NO_PROBABILITY
    except (LookupError, TypeError):
        raise ValueError("The reply has no log probability for each token.") from None
    if not is_sound:
        raise ValueError("The reply has a log probability that is not finite.")
    generation = choice.get("token_ids")
    return completion.get(PROMPT), [_id_in(one) for one in entries] if generation is None else generation, log_probs


def is_bundled(completion: dict[str, Any]) -> bool:
    """Whether the fields are on the message, as from a server made for training, which also reads them back."""
    return any(completion["choices"][0]["message"].get(name) is not None for name in TOKEN_FIELDS)


def _id_in(entry: dict[str, Any]) -> int:
    token = entry.get("token")
    if not (isinstance(token, str) and token.startswith(_ID_PREFIX) and token[len(_ID_PREFIX) :].isdecimal()):
        raise ValueError("The reply has its tokens as text, not as ids.")
    return int(token[len(_ID_PREFIX) :])
