"""Calls to vLLM that record their tokens, and whose prompts go on from the tokens of the turn before.

Left alone, a server tokenizes the whole conversation anew from its text, which need not give the tokens that were
sampled. vLLM's chat route takes a prompt's ids in `kv_transfer_params`, and still parses tool calls and reasoning.
"""

import logging
from collections import OrderedDict
from collections.abc import Callable, Collection
from operator import itemgetter
from typing import Any, NamedTuple

from gym_core import TOKEN_FIELDS, Endpoint, ModelError, Request, Response, from_chat_completion

log = logging.getLogger(__name__)

Message = dict[str, Any]

PROMPT, GENERATION, _ = TOKEN_FIELDS

_NO_PROBABILITY = -9999.0  # What vLLM writes for minus infinity, and for a value that it lacks.
_ID_PREFIX = "token_id:"
_NEEDS_VLLM = "Recording tokens needs vLLM, or the model type local."


class Turn(NamedTuple):
    """The tokens of one reply."""

    prompt: Any
    """The prompt's ids, or None if the server leaves them out."""
    generation: Any
    log_probs: Any
    routed_experts: Any
    can_be_continued: bool
    """True if the tokens end where the model ended its turn, and the server does not continue from them itself."""


def _read_turn(completion: dict[str, Any]) -> Turn:
    """Return the tokens in a chat completion. Raises `ValueError` for a reply that cannot be trained on."""
    choice = completion["choices"][0]
    message = choice["message"]
    experts = message.get("routed_experts") or choice.get("routed_experts")
    if any(message.get(name) is not None for name in TOKEN_FIELDS):  # A trainer's server, which also reads them back.
        prompt, generation, log_probs = (message.get(name) or [] for name in TOKEN_FIELDS)
        return Turn(prompt, generation, log_probs, experts, can_be_continued=False)
    try:
        entries = choice["logprobs"]["content"]
        log_probs = list(map(itemgetter("logprob"), entries))
        is_sound = sum(log_probs) > _NO_PROBABILITY or min(log_probs) > _NO_PROBABILITY  # The sum is much quicker.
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


Body = dict[str, Any]

_ASK_FOR_TOKENS = {"logprobs": True, "top_logprobs": 0, "return_tokens_as_token_ids": True}
_SHAPE_THE_PROMPT = (
    "model",
    "tools",
    "chat_template",
    "chat_template_kwargs",
    "reasoning_effort",
    "response_format",
    "documents",
    "add_generation_prompt",
    "continue_final_message",
    "add_special_tokens",
    "media_io_kwargs",
    "mm_processor_kwargs",
    "required_prefix_token_ids",
)
_REASONING = ("reasoning", "reasoning_content")
_NO_ROUTE = (403, 404, 405)
_REMEMBERED_TURNS = 100_000
_MOST_AFTER_END = 2  # The tokens of white space that a template may put after the one that ends a turn.


class Capture:
    def __init__(self, endpoint: Endpoint, ids_in_reply: bool) -> None:
        self._endpoint = endpoint
        self._asks = _ASK_FOR_TOKENS | ({"return_token_ids": True} if ids_in_reply else {})
        self._turns: OrderedDict[int, None] = OrderedDict()
        """A fingerprint of each conversation as it stood after a turn. If an agent edits one, its tokens are stale."""
        self._has_warned = False

    async def complete(self, body: Body, as_messages: Callable[[Request], list[Message]]) -> Response:
        """Return the model's turn with its tokens. Raises `ModelError` if they are missing or unsound."""
        if body.get("n") not in (None, 1):
            raise ModelError("Token ids are recorded for one choice: remove 'n', and use --num-repeats.", status=400)
        body = body | self._asks | {"messages": _with_last_tokens(body["messages"])}
        if exact := await self._exact_prompt(body):
            handed = (body.get("kv_transfer_params") or {}) | {PROMPT: exact}
            messages = [_without(one, TOKEN_FIELDS) for one in body["messages"]]
            body |= {"messages": messages, "kv_transfer_params": handed, "return_token_ids": True}
        turn: Turn | ValueError = ValueError("It rejected the model's output.")

        def read(completion: Body) -> Response:
            """Take all that is needed of a reply at once. It has a dict for each token, so it must not be kept."""
            nonlocal turn
            response = from_chat_completion(completion, with_logprobs=False)
            try:
                turn = _read_turn(completion)
            except ValueError as error:
                turn = error
            return response

        # A garbled reply is retried. One with bad tokens is not, since another attempt would be no better.
        response = await self._endpoint.respond(body, read)
        try:
            if isinstance(turn, ValueError):
                raise turn
            prompt = await self._rendered_prompt(body, response) if turn.prompt is None else turn.prompt
            response.with_tokens(prompt, turn.generation, turn.log_probs)
        except ValueError as error:
            raise ModelError(f"The model server gave no sound token ids. {error}") from None
        if turn.routed_experts:
            response.output[-1]["routed_experts"] = turn.routed_experts
        if exact and prompt != exact:
            self._warn("The server did not take a prompt as token ids, which needs a recent vLLM and no images")
        if turn.can_be_continued and not response.incomplete_details:
            self._remember(body, response, as_messages(Request.model_construct(input=response.output))[0])
        return response

    def _remember(self, body: Body, response: Response, turn: Message) -> None:
        has_reasoning = response.output[0]["type"] == "reasoning"
        if has_reasoning and not any(map(turn.get, _REASONING)):
            return  # The model is not meant to see it again, and its tokens would show it.
        self._turns[_fingerprint(body, [*body["messages"], turn])] = None
        if len(self._turns) > _REMEMBERED_TURNS:
            self._turns.popitem(last=False)

    async def _exact_prompt(self, body: Body) -> list[int] | None:
        """Return the earlier tokens followed by those of what is new, or None to use the server's own rendering."""
        messages = body["messages"]
        end = max((number for number, one in enumerate(messages, 1) if one["role"] == "assistant"), default=0)
        if not (end and GENERATION in messages[end - 1] and _fingerprint(body, messages[:end]) in self._turns):
            return None
        *before, last = messages[:end]
        turn = _without(last, TOKEN_FIELDS)
        try:
            whole = await self._tokenize(body)
            if whole[: len(last[PROMPT]) + len(last[GENERATION])] == last[PROMPT] + last[GENERATION]:
                return None
            if any(map(turn.get, _REASONING)):
                unreasoned = [*before, _without(turn, _REASONING), *messages[end:]]
                if await self._tokenize(body | {"messages": unreasoned}) == whole:
                    return None  # The template hides it.
            head = await self._tokenize(body | {"messages": [*before, turn], "add_generation_prompt": False})
        except ModelError as error:
            if error.status not in (400, *_NO_ROUTE):
                raise
            if error.status != 400:  # What is wrong with the request itself, the chat route will say.
                self._warn("The server has no /tokenize")
            return None
        added = _after_turn(head, whole, last[GENERATION][-1])
        return None if added is None else [*last[PROMPT], *last[GENERATION], *added]

    async def _rendered_prompt(self, body: Body, response: Response) -> list[int]:
        """Ask the server for the prompt's ids, which its reply left out."""
        try:
            prompt = await self._tokenize(body)
        except ModelError as error:
            if error.status not in _NO_ROUTE:
                raise
            raise ValueError("The reply has none for the prompt, and there is no /tokenize.") from None
        if response.usage and response.usage.input_tokens not in (0, len(prompt)):
            raise ValueError(f"It read {response.usage.input_tokens} tokens, but /tokenize gave {len(prompt)}.")
        return prompt

    async def _tokenize(self, body: Body) -> list[int]:
        asked = {name: body[name] for name in (*_SHAPE_THE_PROMPT, "messages") if name in body}
        return await self._endpoint.post(asked, lambda reply: list(reply["tokens"]), route="tokenize")

    def _warn(self, cause: str) -> None:
        if not self._has_warned:
            self._has_warned = True
            log.warning("%s. Where history is tokenized differently, a rollout becomes several sequences.", cause)


def _with_last_tokens(messages: list[Message]) -> list[Message]:
    """Drop the tokens of all turns but the last. A trainer's server reads that turn's, which hold all the others."""
    last = next((one for one in reversed(messages) if PROMPT in one), None)
    return [_without(one, TOKEN_FIELDS) if PROMPT in one and one is not last else one for one in messages]


def _without(message: Message, names: Collection[str]) -> Message:
    return {name: value for name, value in message.items() if name not in names}


def _fingerprint(body: Body, messages: list[Message]) -> int:
    texts = [_without(one, TOKEN_FIELDS) for one in messages]
    return hash(repr([texts, [body.get(name) for name in _SHAPE_THE_PROMPT], len(messages[-1].get(PROMPT) or ())]))


def _after_turn(head: list[int], whole: list[int], end_token: int) -> list[int] | None:
    """Return the tokens of `whole` after the turn that ends `head`, or None if the template has rewritten the history.

    The token at which the model stopped is the last of its turn or, as in GLM's template, the first of the next.
    """
    last = len(head) - 1
    for place in (*range(last, last - _MOST_AFTER_END - 1, -1), last + 1):
        if whole[place : place + 1] == [end_token]:
            return whole[place + 1 :] if whole[:place] == head[:place] else None
    return None
