"""A checkpoint's chat template, with whatever it leaves out made up for."""

import logging
import secrets
from contextlib import suppress
from typing import Any

from gym_core import GymError, ModelError, ToolCall
from gym_plugins.models.chat.messages import Message
from gym_plugins.models.local import fallback

logger = logging.getLogger(__name__)


class Template:
    """Renders conversations. A template may drop tools or a system message without a word, so it is tried out first."""

    def __init__(self, tokenizer: Any, name: str) -> None:
        self._tokenizer = tokenizer
        self._name = name
        self._warned = False
        user = {"role": "user", "content": "Hello"}
        try:
            self._apply([user], [], {})
        except Exception as error:
            raise GymError(f"The chat template of '{name}' fails on a plain greeting: {error}") from error
        parameters = {"type": "object", "properties": {"x": {"type": "string", "description": "X"}}, "required": ["x"]}
        tools = [{"type": "function", "function": {"name": "PROBE", "description": "X", "parameters": parameters}}]
        call = {"id": "1", "type": "function", "function": {"name": "PROBE", "arguments": '{"x": "ARGUMENT"}'}}
        exchange: list[Message] = [
            user,
            {"role": "assistant", "content": "", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": "1", "content": "RESULT"},
        ]
        self._shows_system = self._shows([{"role": "system", "content": "RULES"}, user], [], "RULES")
        self._shows_tools = self._shows([user], tools, "PROBE")
        self._shows_calls = self._shows(_native(exchange), tools, "ARGUMENT", "RESULT")

    def render(self, messages: list[Message], tools: list[dict[str, Any]], variables: dict[str, Any]) -> str:
        """The prompt, up to where the model's turn begins. `variables` are passed to the template."""
        messages = [message | {"role": "system"} if message["role"] == "developer" else message for message in messages]
        if tools and not self._shows_tools:
            if not self._warned:
                logger.warning(
                    "The chat template of %s has no place for tools, so they are described in its system message. "
                    "The model may not have been trained to call them.",
                    self._name,
                )
                self._warned = True
            messages, tools = fallback.tools_as_text(messages, tools), []
        if not self._shows_system:
            messages = fallback.system_as_user(messages)
        if self._shows_calls:
            # Llama's template refuses two calls in a turn, for one. What the model wrote must not fail its rollout.
            with suppress(Exception):
                return self._apply(_native(messages), tools, variables)
        try:
            return self._apply(fallback.calls_as_text(messages), tools, variables)
        except Exception as error:
            raise ModelError(
                f"The chat template of '{self._name}' refused the conversation: {error}", status=400
            ) from error

    def render_after(
        self, place: int, messages: list[Message], tools: list[dict[str, Any]], variables: dict[str, Any]
    ) -> str | None:
        """The part of the prompt after the assistant's message at `place`, from the closing of that turn on.

        A random word takes the message's place, so nothing that the model wrote can pass for its end.
        """
        word = secrets.token_hex(16)
        marked = [*messages[:place], messages[place] | {"stand_in": word}, *messages[place + 1 :]]
        _, found, after = self.render(marked, tools, variables).rpartition(word)
        return after if found else None

    def _shows(self, messages: list[Message], tools: list[dict[str, Any]], *words: str) -> bool:
        try:
            text = self._apply(messages, tools, {})
        except Exception:
            return False
        return all(word in text for word in words)

    def _apply(self, messages: list[Message], tools: list[dict[str, Any]], variables: dict[str, Any]) -> str:
        settings = {"add_generation_prompt": True} | variables | {"tools": tools or None, "tokenize": False}
        # Put in only now, because a result is named after the call that it answers.
        messages = [{"role": "assistant", "content": one["stand_in"]} if "stand_in" in one else one for one in messages]
        text = str(self._tokenizer.apply_chat_template(messages, **settings))
        return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")  # Tokenizers refuse a lone surrogate.


def _native(messages: list[Message]) -> list[Message]:
    """Calls as templates want them: arguments as a dict, a name on each result, and Mistral's nine-character ids."""
    known: dict[str, dict[str, str]] = {}
    converted = []
    for message in map(dict, messages):
        calls = []
        for call in message.pop("tool_calls", ()):
            name, text = call["function"]["name"], call["function"]["arguments"]
            try:
                arguments = ToolCall(name, text).parse()
            except ValueError:
                arguments = {"malformed": text}
            short = f"call{len(known):05}"
            known[call["id"]] = {"tool_call_id": short, "name": name}
            calls.append({"id": short, "type": "function", "function": {"name": name, "arguments": arguments}})
        converted.append(message | ({"tool_calls": calls} if calls else known.get(message.get("tool_call_id", ""), {})))
    return converted
