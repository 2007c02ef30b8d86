"""The model that a TRL trainer is training, as the policy of episodes."""

import random
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from gym_core import GymError, Model, Request, Response, current_episode
from gym_plugins.models.local import BorrowedModel, Local, ModelThread, from_metadata

_OPTIONS = ("context_length", "max_batch_size", "max_batch_tokens")
_UNSUPPORTED = {"use_vllm": False, "min_p": None, "repetition_penalty": 1.0, "generation_kwargs": None}
"""Fields of `GRPOConfig`, with the values that turn them off."""


class TrainerPolicy(Model):
    def __init__(self, options: Mapping[str, Any]) -> None:
        super().__init__()
        if unknown := options.keys() - set(_OPTIONS):
            raise GymError(f"Under TRL, model_options takes {', '.join(_OPTIONS)}, and not '{min(unknown)}'.")
        self._options = Local(**{"max_batch_size": 256, **options}).config
        self._trainer: Any = None
        self._model_thread: ModelThread | None = None

    @contextmanager
    def using(self, trainer: Any, seed: int) -> Iterator[None]:
        """In the block, requests are answered by the trainer's model as it is now."""
        if trainer is not self._trainer:
            self._borrowed, self._trainer = self._borrow(trainer), trainer
        self._seed = seed
        self._uses: Counter[str] = Counter()
        try:
            with self._borrowed.serving() as self._model_thread:
                yield
        finally:
            self._model_thread = None

    async def respond(self, request: Request) -> Response:
        """Answer with the trainer's sampling, whatever the task's, since it scores tokens at its own temperature."""
        if self._model_thread is None:
            raise GymError("The model in training can be called only during a rollout.")
        config, place = self._trainer.args, f"{self._seed} {current_episode()} {len(request.input)}"
        # Two players can be at the same place of their conversations, and must not draw the same random numbers.
        seed = random.Random(place + "+" * self._uses[place]).getrandbits(63)
        self._uses[place] += 1
        limit = min(filter(None, (request.max_output_tokens, config.max_completion_length)), default=None)
        sampling = {"temperature": config.temperature, "top_p": config.top_p, "max_output_tokens": limit}
        extra = {"top_k": config.top_k, "seed": seed, "stop": from_metadata(request, "extra_body").get("stop")}
        metadata = (request.metadata or {}) | {"extra_body": extra}
        return await self._model_thread.respond(request.model_copy(update=sampling | {"metadata": metadata}))

    def _borrow(self, trainer: Any) -> BorrowedModel:
        config = trainer.args
        for name, off in _UNSUPPORTED.items():
            if getattr(config, name) not in (off, None, {}):
                raise GymError(f"Rollouts are sampled by the model type local, which has no {name}. Set it to {off}.")
        if trainer.is_fsdp_enabled or trainer.is_deepspeed_enabled:
            raise GymError(
                "Each process plays its own episodes and needs the whole model. Turn off FSDP and DeepSpeed."
            )
        model = trainer.accelerator.unwrap_model(trainer.model)
        if hasattr(model, "get_base_model"):  # PEFT's adapters sit inside it.
            model = model.get_base_model()
        given = {"model": model.name_or_path, "chat_template_kwargs": config.chat_template_kwargs or {}}
        return BorrowedModel(model, trainer._tokenizer, self._options.model_copy(update=given))
