"""The model that a TRL trainer is training, as the policy of episodes."""

import random
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from gym_core import GymError, Model, Request, Response, current_episode
from gym_plugins.models.local.borrowed import Borrowed
from gym_plugins.models.local.model import Local
from gym_plugins.models.local.parameters import from_metadata
from gym_plugins.models.local.worker import Worker

_OPTIONS = ("context_length", "max_batch_size", "max_batch_tokens")
_UNSUPPORTED = {"use_vllm": False, "min_p": None, "repetition_penalty": 1.0, "generation_kwargs": None}
"""Fields of `GRPOConfig`, with the values that turn them off."""


class TrainerPolicy(Model):
    def __init__(self, options: Mapping[str, Any]) -> None:
        super().__init__()
        for name in options.keys() - set(_OPTIONS):
            raise GymError(f"Under TRL, model_options takes {', '.join(_OPTIONS)}, and not '{name}'.")
        self._options = Local(**{"max_batch_size": 256, **options}).config
        self._trainer: Any = None
        self._worker: Worker | None = None

    @contextmanager
    def of(self, trainer: Any, seed: int) -> Iterator[None]:
        """In the block, requests are answered by the trainer's model as it is now."""
        if trainer is not self._trainer:
            self._borrowed, self._trainer = self._borrow(trainer), trainer
        self._seed = seed
        try:
            with self._borrowed.worker() as self._worker:
                yield
        finally:
            self._worker = None

    async def respond(self, request: Request) -> Response:
        """The trainer scores tokens at its own temperature, so its sampling wins over a task's."""
        if self._worker is None:
            raise GymError("The model in training can be called only during a rollout.")
        config, episode = self._trainer.args, current_episode()
        seed = random.Random(f"{self._seed} {episode} {len(request.input)}").getrandbits(63)
        limit = min(filter(None, (request.max_output_tokens, config.max_completion_length)), default=None)
        sampling = {"temperature": config.temperature, "top_p": config.top_p, "max_output_tokens": limit}
        extra = {"top_k": config.top_k, "seed": seed, "stop": from_metadata(request, "extra_body").get("stop")}
        metadata = (request.metadata or {}) | {"extra_body": extra}
        return await self._worker.respond(request.model_copy(update=sampling | {"metadata": metadata}))

    def _borrow(self, trainer: Any) -> Borrowed:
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
        return Borrowed(model, trainer._tokenizer, self._options.model_copy(update=given))
