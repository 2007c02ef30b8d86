"""Which requests are generated together, and for how long."""

import torch

from gym_core import GymError, ModelError
from gym_plugins.models.local.batch import Row, generate
from gym_plugins.models.local.checkpoint import Checkpoint
from gym_plugins.models.local.jobs import Inbox, Job
from gym_plugins.models.local.options import Options
from gym_plugins.models.local.parameters import Parameters, Reader
from gym_plugins.models.local.prompt import Prompter
from gym_plugins.models.local.reply import Decoder
from gym_plugins.models.local.sampling import Sampler

_GATHER_SECONDS = 0.02
"""Episodes that start together reach the model a moment apart."""


class Scheduler:
    """Answers the jobs of an inbox, first come first served.

    transformers cannot change the rows of a batch under way. So a batch is broken off once its idle places have cost
    as much as reading its unfinished rows again will, and those rows lead the next one.
    """

    def __init__(self, checkpoint: Checkpoint, options: Options) -> None:
        self._checkpoint = checkpoint
        self._options = options
        self._reader = Reader(options, checkpoint.recommended)
        self._prompter = Prompter(checkpoint)
        self._decoder = Decoder(checkpoint)
        self._rows: list[Row] = []  # Encoded and unfinished, oldest first.

    def serve(self, inbox: Inbox) -> None:
        """Run until the inbox closes, which raises `Halt`."""
        self._inbox = inbox
        while True:
            self._inbox.check()
            self._rows = [row for row in self._rows if not row.job.over]
            if batch := self._gather():
                self._run(batch)

    def _gather(self) -> list[Row]:
        # Encoding no more than a batch ahead keeps the pixels of thousands of waiting requests out of memory.
        while not self._rows or len(self._rows) < self._places(self._rows):
            if (job := self._inbox.take(_GATHER_SECONDS if self._rows else None)) is None:
                break
            try:
                if not job.over:
                    self._rows.append(self._row(job, self._reader.read(job.request, job.repeated)))
            except Exception as error:
                job.finish(error)
        size = len(self._rows)
        while size > 1 and size > self._places(self._rows[:size]):
            size -= 1
        for row in self._rows[size:]:
            row.job.running(False)
        return self._rows[:size]

    def _row(self, job: Job, parameters: Parameters) -> Row:
        prompt = self._prompter.encode(job.request, parameters.chat_template_kwargs)
        limit = min(parameters.max_output_tokens, self._checkpoint.context_length - len(prompt.tokens))
        return Row(job, prompt, parameters, Sampler(parameters, self._checkpoint.model.device, prompt.tokens), limit)

    def _places(self, rows: list[Row]) -> int:
        """How many rows as long as these fit in a batch, with room to grow for long enough to be worth starting."""
        if any(row.prompt.images for row in rows):  # Each architecture has its own way to pad them.
            return 1
        width = max(row.length for row in rows)
        growth = min(max(row.remaining for row in rows), max(128, width // 2))
        return max(1, min(self._options.max_batch_size, self._options.max_batch_tokens // (width + growth)))

    def _run(self, batch: list[Row]) -> None:
        width = max(row.length for row in batch)
        steps = min(max(row.remaining for row in batch), self._checkpoint.context_length - width)
        if len(batch) > 1:
            steps = min(steps, self._options.max_batch_tokens // len(batch) - width)
        spare = self._places(batch) - len(batch)
        idle = 0

        def after_step() -> bool:
            nonlocal idle
            for row in batch:
                if not row.job.over:
                    self._answer_if_complete(row)
            lengths = [row.length for row in batch if not row.job.over]
            idle += len(batch) - len(lengths) + min(spare, len(self._inbox))
            return idle < len(lengths) * max(lengths, default=0)

        for row in batch:
            row.job.running(True)
        try:
            generate(self._checkpoint, batch, steps, after_step)
        except Exception as error:
            for row in batch:
                row.job.finish(_explained(error, len(batch)))

    def _answer_if_complete(self, row: Row) -> None:
        stopped = row.generated[-1] in self._checkpoint.stop_tokens
        if stopped or not row.remaining or self._decoder.reaches_stop(row.generated, row.parameters.stop):
            row.job.finish(self._decoder.response(row.prompt, row.parameters, row.generated, row.log_probs, stopped))


def _explained(error: Exception, rows: int) -> Exception:
    if not isinstance(error, torch.OutOfMemoryError):
        return error
    if rows == 1:
        return ModelError("The device ran out of memory on this request alone. Lower the option context_length.")
    return GymError(f"The device ran out of memory on a batch of {rows}. Lower the option max_batch_tokens.")
