"""Generating with weights that belong to a trainer."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from gym_plugins.models.local.checkpoint import context_length, stop_tokens, training_checkpoint
from gym_plugins.models.local.loading import plain_generation
from gym_plugins.models.local.options import Options
from gym_plugins.models.local.scheduler import Scheduler
from gym_plugins.models.local.thread import ModelThread


class BorrowedModel:
    def __init__(self, model: Any, tokenizer: Any, options: Options) -> None:
        longest = context_length(model.config, tokenizer, options.context_length)
        stops = stop_tokens(model.generation_config, tokenizer)
        self._scheduler = Scheduler(training_checkpoint(options.model, model, tokenizer, longest, stops), options)
        self._model = model
        self._options = options

    @contextmanager
    def serving(self) -> Iterator[ModelThread]:
        """Answer requests with the weights as they are now.

        Afterwards the model is as it was, and no thread uses it.
        """
        model = self._model
        with ExitStack() as undo:
            undo.callback(setattr, model, "generation_config", model.generation_config)
            model.generation_config = plain_generation()
            for module in model.modules():
                undo.callback(setattr, module, "training", module.training)
            model.eval()
            thread = ModelThread(self._options, self._scheduler)
            undo.callback(thread.join)
            yield thread
