"""Choosing the next token."""

import secrets
from collections import Counter
from collections.abc import Sequence

import torch

from gym_core import ModelError
from gym_plugins.models.local.parameters import Parameters

_LOWEST_TEMPERATURE = 1e-5
"""A lower temperature is greedy: dividing by it could overflow."""


class Sampler:
    """Samples the tokens of one request. It has its own random generator, so that its batch cannot affect them."""

    def __init__(self, parameters: Parameters, device: torch.device, prompt: Sequence[int] = ()) -> None:
        self._parameters = parameters
        self._prompt = prompt
        self._written: Counter[int] = Counter()
        seed = secrets.randbits(63) if parameters.seed is None else parameters.seed
        self._generator = torch.Generator(device).manual_seed(seed % 2**64)

    def pick(self, logits: torch.Tensor) -> int:
        """Return the next token, given the model's score for each."""
        token = self._draw(self._penalized(logits))
        self._written[token] += 1
        return token

    def _penalized(self, logits: torch.Tensor) -> torch.Tensor:
        """Apply the penalties. As in vLLM, only `repetition_penalty` counts the prompt's tokens too."""
        asked = self._parameters
        if asked.repetition_penalty != 1:
            logits, seen = logits.clone(), list({*self._prompt, *self._written})
            scores = logits[seen]
            logits[seen] = torch.where(scores > 0, scores / asked.repetition_penalty, scores * asked.repetition_penalty)
        if asked.presence_penalty or asked.frequency_penalty:
            logits, counts = logits.clone(), logits.new_tensor(list(self._written.values()))
            logits[list(self._written)] -= asked.presence_penalty + asked.frequency_penalty * counts
        return logits

    def _draw(self, logits: torch.Tensor) -> int:
        temperature, top_k, top_p = self._parameters.temperature, self._parameters.top_k, self._parameters.top_p
        best, token = logits.max(dim=0)
        if not best.isfinite():
            raise ModelError("The model's scores are not finite. Check its weights, or set the option dtype=float32.")
        if temperature < _LOWEST_TEMPERATURE:
            return int(token)
        chances = torch.softmax(logits / temperature, dim=0)
        if min_p := self._parameters.min_p:
            chances[chances < min_p * chances.max()] = 0
        if 0 < top_k < len(chances):
            chances[chances < chances.topk(top_k).values[-1]] = 0
        if top_p < 1:
            ranked, order = (chances / chances.sum()).sort(descending=True)
            chances[order[1:][ranked.cumsum(dim=0)[:-1] >= top_p]] = 0
        return int(torch.multinomial(chances, 1, generator=self._generator))

    def log_prob(self, logits: torch.Tensor, token: int) -> float:
        """Return a token's log probability as a trainer computes it.

        That is after the temperature, unless it is 0, and with no penalty or cut-off.
        """
        temperature = self._parameters.temperature
        return float(
            torch.log_softmax(logits if temperature < _LOWEST_TEMPERATURE else logits / temperature, dim=0)[token]
        )
