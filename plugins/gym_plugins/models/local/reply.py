"""Decoding the tokens that the model wrote as a response."""

import json
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from gym_core import Response, ToolCall, Usage
from gym_plugins.models.local.calls import MARKERS, UNREADABLE, Tools, split_calls
from gym_plugins.models.local.checkpoint import Checkpoint
from gym_plugins.models.local.parameters import Parameters

if TYPE_CHECKING:
    from gym_plugins.models.local.prompt import Prompt

_OPENING_MARKS = ("<think>", "[THINK]", "<seed:think>", "<|channel>thought")
_REASONING_MARKS = (*_OPENING_MARKS, "</think>", "[/THINK]", "</seed:think>", "<|channel>", "<channel|>")


class Decoder:
    def __init__(self, checkpoint: Checkpoint) -> None:
        self._name = checkpoint.name
        self._tokenizer = checkpoint.tokenizer
        self._hidden = hidden_tokens(self._tokenizer)

    def reaches_stop(self, generated: list[int], stop: Sequence[str]) -> bool:
        """Return True if the latest tokens hold one of the stop strings. Call it after each token."""
        if not stop:
            return False
        # A token has at least one byte. The extra token is there because some decoders drop a leading space.
        tail = self._text(generated[-1 - max(len(one.encode()) for one in stop) :])
        return any(one in tail for one in stop)

    def response(
        self, prompt: "Prompt", parameters: Parameters, generated: list[int], log_probs: list[float], stopped: bool
    ) -> Response:
        """Return the response, with its usage and tokens. `stopped` says that the model ended its turn itself."""
        tools = [] if parameters.tool_choice == "none" else prompt.tools
        most_calls = None if parameters.parallel_tool_calls else 1
        response = self.read(prompt.text, tools, generated, stopped, parameters.stop, most_calls)
        read, written = len(prompt.tokens), len(generated)
        response.usage = Usage(input_tokens=read, output_tokens=written, total_tokens=read + written)
        return response.with_tokens(prompt.tokens, generated, log_probs)

    def read(
        self,
        prompt: str,
        tools: Tools,
        generated: list[int],
        stopped: bool,
        stop: Sequence[str] = (),
        most_calls: int | None = None,
    ) -> Response:
        """Return the reasoning, the text and the calls in these tokens, up to the first of the `stop` strings."""
        text = self._text([token for token in generated[: -1 if stopped else None] if token not in self._hidden])
        text, is_complete = _before(stop, text), stopped or self.reaches_stop(generated, stop)
        if prompt.rstrip().endswith(_OPENING_MARKS):
            text = f"<think>{text}"
        turn = Response.of(text.strip())
        reasoning, (text, calls) = turn.reasoning, split_calls(turn.text, tools)
        if not calls and getattr(self._tokenizer, "response_template", None):
            raw = _before(stop, self._text(generated))
            reasoning, text, calls = self._by_template(prompt, tools, raw, is_complete) or (reasoning, text, calls)
        calls, incomplete = calls[:most_calls], None if is_complete else "max_output_tokens"
        return Response.of(text, reasoning=reasoning, tool_calls=calls, incomplete=incomplete, model=self._name)

    def _by_template(
        self, prompt: str, tools: Tools, raw: str, is_complete: bool
    ) -> tuple[str, str, list[ToolCall]] | None:
        """Parse a reply with the tokenizer's own `response_template`, which covers formats that we do not know."""
        try:
            message = self._tokenizer.parse_response(raw, prefix=prompt, tools=tools or None)
            calls = [_call(call.get("function", call)) for call in message.get("tool_calls") or ()]
        except Exception:  # It gives up on the whole reply over one malformed call.
            return ("", "", [ToolCall(UNREADABLE, raw)]) if tools and is_complete else None
        reasoning = message.get("thinking") or message.get("reasoning_content") or message.get("reasoning") or ""
        text = message.get("content") or ""
        return (str(reasoning), text, calls) if isinstance(text, str) and (tools or not calls) else None

    def _text(self, tokens: list[int]) -> str:
        return str(self._tokenizer.decode(tokens, clean_up_tokenization_spaces=False))


def hidden_tokens(tokenizer: Any) -> frozenset[int]:
    """Return the special tokens, except the markers of calls and reasoning that some tokenizers count as special."""
    kept = {*MARKERS, *_REASONING_MARKS}
    added = tokenizer.added_tokens_decoder.items()
    return frozenset(number for number, token in added if token.special and token.content not in kept)


def _before(stop: Sequence[str], text: str) -> str:
    return text[: min((text.find(one) for one in stop if one in text), default=len(text))]


def _call(function: dict[str, Any]) -> ToolCall:
    arguments = function.get("arguments", {})
    text = arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)
    return ToolCall(str(function["name"]), text)
