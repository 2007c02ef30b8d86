"""Prompts that continue the tokens of earlier calls.

Rendering a reply and encoding it again does not give back what was sampled: a text has many encodings, and a template
spaces a tool call in its own way. A trainer would then score tokens that the model never wrote.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any, TypeGuard

from gym_core import TOKEN_FIELDS, ModelError, Request, Response, from_model
from gym_plugins.models.local.checkpoint import Checkpoint
from gym_plugins.models.local.reply import Decoder
from gym_plugins.models.local.template import Message, Template


@dataclass(frozen=True)
class _Link:
    """An earlier call, and the prompt that follows from it."""

    text: str
    """The conversation before the call, as it is rendered now."""
    prompt: list[int]
    """The tokens that the call was given."""
    continued: list[int]


class Stitcher:
    def __init__(self, checkpoint: Checkpoint, template: Template) -> None:
        self._checkpoint = checkpoint
        self._template = template
        self._decoder = Decoder(checkpoint)

    def tokens(
        self, request: Request, messages: list[Message], tools: list[Any], variables: dict[str, Any], text: str
    ) -> list[int]:
        """Return the last call's prompt and reply, followed by what is new in `text`, the rendering of `messages`.

        If the template or the agent has changed what came before, this is the plain encoding of `text`.
        """
        links = self._links(request, messages, tools, variables, text)
        if last := next(links, None):
            oldest = last
            for link in links:
                if link.continued != oldest.prompt:
                    break
                oldest = link
            if oldest.prompt == self._encode(oldest.text):
                return last.continued
        return self._encode(text)

    def _links(
        self, request: Request, messages: list[Message], tools: list[Any], variables: dict[str, Any], text: str
    ) -> Iterator[_Link]:
        """Yield the earlier calls, newest first, for as long as each is still rendered as it was made."""
        turns = [list(items) for is_turn, items in groupby(request.input, from_model) if is_turn]
        places = [index for index, message in enumerate(messages) if message["role"] == "assistant"]
        for items, place in reversed(list(zip(turns, places, strict=True))):
            prompt, generated = (_listed(items[-1].get(name)) for name in TOKEN_FIELDS[:2])
            if not (self._can_be_read(prompt) and self._can_be_read(generated)):
                return
            try:
                before = self._template.render(messages[:place], tools, variables)
                after = self._template.render_after(place, messages, tools, variables)
            except ModelError:
                return
            if after is None or not (text.startswith(before) and text.endswith(after)):
                return
            turn, shown = Response(output=items), text[len(before) : len(text) - len(after)]
            if turn.reasoning.strip() not in shown or turn.text.strip() not in shown:
                return
            stopped = generated[-1] in self._checkpoint.stop_tokens
            if _content(turn) != _content(self._decoder.read(before, tools, generated, stopped)):
                return
            added = self._encode(after)
            yield _Link(
                before,
                prompt,
                prompt + generated + (self._without_turn_end(generated[-1], added) if stopped else added),
            )
            messages, text = messages[:place], before

    def _encode(self, text: str) -> list[int]:
        return list(self._checkpoint.tokenizer.encode(text, add_special_tokens=False, verbose=False))

    def _can_be_read(self, tokens: Any) -> TypeGuard[list[int]]:
        """Return True for a list of valid ids. A client may send anything, and one bad id would fail a whole batch."""
        size = len(self._checkpoint.tokenizer)
        return isinstance(tokens, list) and bool(tokens) and all(type(one) is int and 0 <= one < size for one in tokens)

    def _without_turn_end(self, stop: int, added: list[int]) -> list[int]:
        """Leave out the template's closing of the turn, if the model has written it."""
        if stop not in added:
            return added
        at = added.index(stop)
        closes_a_later_turn = self._checkpoint.tokenizer.decode(added[:at], skip_special_tokens=True).strip()
        return added if closes_a_later_turn else added[at + 1 :]


def _listed(tokens: Any) -> list[Any] | None:
    return list(tokens) if isinstance(tokens, Sequence) else None


def _content(turn: Response) -> tuple[str, str, list[tuple[str, str]]]:
    return turn.reasoning, turn.text, [(call.name, call.arguments) for call in turn.tool_calls]
