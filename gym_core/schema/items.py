"""Items of a conversation, in the shapes of the OpenAI Responses API.

An item is a plain dict, so fields and item types that we do not know pass through untouched.
"""

import math
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from gym_core import jsonio

Item = dict[str, Any]

Output = str | list[Item]
"""A tool's result as the model is shown it: text, or with images a list of `input_text` and `input_image` parts."""

PLAYER = "player"
"""In an episode with several players, the key of an item that names the player whose conversation it belongs to."""

_RESULTS = ("function_call_output", "custom_tool_call_output")


def new_id(prefix: str) -> str:
    return f"{prefix}_{os.urandom(12).hex()}"


@dataclass(slots=True)
class ToolCall:
    """A model's request to run a tool."""

    name: str
    """The name of the tool."""
    arguments: str = "{}"
    """The arguments as the model wrote them. This text may not be valid JSON, so read it with `parse`."""
    call_id: str = field(default_factory=lambda: new_id("call"))
    """The id that pairs this call with its result in the transcript. The default is a new random id."""

    def parse(self) -> dict[str, Any]:
        """Return the arguments as a dict. Blank arguments give an empty dict.

        Raises `ValueError` if the arguments are anything other than one JSON object.
        """
        arguments = jsonio.loads(self.arguments) if self.arguments.strip() else {}
        if not isinstance(arguments, dict):
            raise ValueError("expected a JSON object")
        return arguments


class Parts(list[Item]):
    """A tool's result that another process has already made into parts. Any other list of dicts is shown as JSON."""


class FinalItems(list[Item]):
    """A list of items that its agent never changes in place, though it may add, replace or drop whole ones.

    Give one to `Request.extended`. A model type then need not compare a long history with a copy at each turn.
    """

    __slots__ = ()


def user_message(text: str) -> Item:
    return {"type": "message", "role": "user", "content": text}


def assistant_message(text: str) -> Item:
    content = [{"type": "output_text", "text": text, "annotations": []}]
    return {"type": "message", "id": new_id("msg"), "role": "assistant", "status": "completed", "content": content}


def reasoning_item(text: str) -> Item:
    return {"type": "reasoning", "id": new_id("rs"), "summary": [{"type": "summary_text", "text": text}]}


def call_item(call: ToolCall) -> Item:
    return {
        "type": "function_call",
        "id": call.call_id,
        "call_id": call.call_id,
        "name": call.name,
        "arguments": call.arguments,
        "status": "completed",
    }


def call_output(call: ToolCall, output: Output) -> Item:
    return {"type": "function_call_output", "call_id": call.call_id, "output": output}


def from_model(item: Item) -> bool:
    """Return True if the model wrote this item, and False if a tool or a user did."""
    return item.get("role", "assistant") == "assistant" and item.get("type") not in _RESULTS


def without_player(item: Item) -> Item:
    """Return an item as its player saw it, without the key that names that player."""
    return {key: value for key, value in item.items() if key != PLAYER}


def text_of(content: Any) -> str:
    """Return the text in a message's content, which is a string or a list of parts. A refusal counts as text."""
    if isinstance(content, str):
        return content
    return "".join([part.get("text") or part.get("refusal") or "" for part in content or ()])


def shows_image(item: Item) -> bool:
    """Return True if a message or a tool's result has an image among its parts."""
    parts = item.get("content", item.get("output"))
    return isinstance(parts, list) and any(part.get("type") in ("input_image", "image_url") for part in parts)


TOKEN_FIELDS = ("prompt_token_ids", "generation_token_ids", "generation_log_probs")
"""The names of the three fields that `Response.with_tokens` puts on the last item of a turn."""
PROMPT, GENERATION, LOG_PROBS = TOKEN_FIELDS
PROMPT_DELTA = "prompt_token_delta"
"""What a stored item has in place of a prompt that starts with an earlier call's tokens. See `schema/tokens.py`."""


def check_tokens(prompt: Any, generation: Any, log_probs: Any) -> None:
    """Raise `ValueError` if a model call's token ids or log probabilities would corrupt a training step."""
    if not all(isinstance(one, list) or is_token_array(one) for one in (prompt, generation, log_probs)):
        raise ValueError(f"A model call must give all of {', '.join(TOKEN_FIELDS)} as lists, or none of them.")
    if not prompt:
        raise ValueError("A model call gave no prompt token ids.")
    if len(generation) != len(log_probs):
        raise ValueError(f"A model call gave {len(generation)} token ids, but {len(log_probs)} log probabilities.")
    try:
        is_sound = math.isfinite(sum(log_probs)) and type(sum(prompt) + sum(generation)) is int
    except TypeError:
        is_sound = False
    if not is_sound:
        raise ValueError(
            "A model call gave a token id that is no whole number, or a log probability that is not finite."
        )


def is_token_array(value: Any) -> bool:
    """Return True for a `TokenArray`, without importing its module, which most runs do not need."""
    return hasattr(type(value), "shared_length")


def calls_in(output: Iterable[Item]) -> Iterator[tuple[Item, str | None]]:
    """Yield each item that holds a model call's tokens, and where its prompt differs from the tokens before it.

    The second value is None if the prompt extends those tokens.
    """
    last: Item | None = None
    for number, call in enumerate((item for item in output if item.get(PROMPT)), 1):
        yield call, _first_difference(last, call[PROMPT], number) if last else None
        last = call


def _first_difference(last: Item, prompt: list[int], number: int) -> str | None:
    before = [*last[PROMPT], *(last.get(GENERATION) or ())]
    if prompt[: len(before)] == before:
        return None
    at = next((at for at, (old, new) in enumerate(zip(before, prompt, strict=False)) if old != new), len(prompt))
    now = f"is now {prompt[at]}" if at < len(prompt) else "is now past the end"
    return f"in the prompt of call {number}, the token at index {at} was {before[at]} and {now}"
