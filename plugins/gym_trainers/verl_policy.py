"""verl's rollout servers, which take and give token ids, as the policy of one episode."""

import asyncio
import functools
import uuid
from typing import Any, NamedTuple

from gym_core import ContextOverflow, Model, ModelError, Request, Response
from gym_plugins.models.local import (
    Checkpoint,
    Decoder,
    Options,
    ParameterReader,
    PromptEncoder,
    hidden_tokens,
    training_checkpoint,
)


class Codec(NamedTuple):
    checkpoint: Checkpoint
    encoder: PromptEncoder
    decoder: Decoder
    reader: ParameterReader


@functools.cache
def codec(tokenizer: Any, *lengths: int | None) -> Codec:
    # A loop is not told which tokens its server stops at. They are among those that are no part of a reply's text.
    stops = hidden_tokens(tokenizer) | {tokenizer.eos_token_id}
    checkpoint = training_checkpoint(tokenizer.name_or_path, None, tokenizer, min(filter(None, lengths)), stops)
    return Codec(checkpoint, PromptEncoder(checkpoint), Decoder(checkpoint), ParameterReader(Options(), {}))


class ServerPolicy(Model):
    """The policy of one episode. Make it on the client's event loop, though it may be called from another."""

    def __init__(
        self, client: Any, codec: Codec, sampling: dict[str, Any], variables: dict[str, Any], response_length: int
    ) -> None:
        super().__init__()
        self._client = client
        self._codec = codec
        self._sampling = sampling
        self._variables = variables
        self._response_length = response_length
        self._loop = asyncio.get_running_loop()
        self._request_id = uuid.uuid4().hex  # Keeps the episode on one server.
        self._sequences: list[tuple[list[int], int]] = []
        """The tokens so far and the prompt's length of each sequence. Each player has sequences of its own."""
        self._versions: list[int] = []

    @property
    def weight_versions(self) -> dict[str, int | None]:
        """The oldest and newest weights that have answered, by which verl tells how stale a rollout is."""
        versions = self._versions
        return {"min_global_steps": min(versions, default=None), "max_global_steps": max(versions, default=None)}

    async def respond(self, request: Request) -> Response:
        checkpoint, encoder, decoder, reader = self._codec
        parameters = reader.read(request)  # The sampling is verl's, but the request says how its reply is read.
        prompt = encoder.encode(request, self._variables | parameters.chat_template_kwargs)
        extended = next((one for one in self._sequences if prompt.tokens[: len(one[0])] == one[0]), None)
        prompt_length = extended[1] if extended else len(prompt.tokens)
        room = min(checkpoint.context_length, prompt_length + self._response_length) - len(prompt.tokens)
        if room < 1:
            raise ContextOverflow(f"The episode has used up the response_length of {self._response_length} tokens.")
        sampling = self._sampling | {"logprobs": True, "max_tokens": min(room, request.max_output_tokens or room)}
        call = self._client.generate(request_id=self._request_id, prompt_ids=prompt.tokens, sampling_params=sampling)
        output = await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(call, self._loop))
        if output.stop_reason in ("abort", "aborted") or not output.token_ids:
            raise ModelError("verl's server broke off the reply.")
        steps = (output.extra_fields.get(name) for name in self.weight_versions)
        self._versions += [step for step in steps if step is not None]
        tokens: list[int] = []
        for token in output.token_ids:  # A server that works on token ids may have no tokenizer to find a stop string.
            tokens.append(token)
            if decoder.reaches_stop(tokens, parameters.stop):
                break
        if extended in self._sequences:
            self._sequences.remove(extended)
        self._sequences.insert(0, (prompt.tokens + tokens, prompt_length))
        log_probs, stopped = (output.log_probs or [])[: len(tokens)], tokens[-1] in checkpoint.stop_tokens
        return decoder.response(prompt, parameters, tokens, log_probs, stopped)
