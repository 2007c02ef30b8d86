"""A checkpoint's chat template. Tools, calls and system messages that it has no place for become ordinary text."""

import json
import logging
import secrets
from contextlib import suppress
from typing import Any

from gym_core import GymError, ModelError, ToolCall

logger = logging.getLogger(__name__)

Message = dict[str, Any]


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
        """Return the prompt, up to where the model's turn begins. `variables` are passed to the template."""
        messages = [message | {"role": "system"} if message["role"] == "developer" else message for message in messages]
        if tools and not self._shows_tools:
            if not self._warned:
                logger.warning(
                    "The chat template of %s has no place for tools, so they are described in its system message. "
                    "The model may not have been trained to call them.",
                    self._name,
                )
                self._warned = True
            messages, tools = _tools_as_text(messages, tools), []
        if not self._shows_system:
            messages = _system_as_user(messages)
        if self._shows_calls:
            # Llama's template refuses two calls in a turn, for one. What the model wrote must not fail its rollout.
            with suppress(Exception):
                return self._apply(_native(messages), tools, variables)
        try:
            return self._apply(_calls_as_text(messages), tools, variables)
        except Exception as error:
            raise ModelError(
                f"The chat template of '{self._name}' refused the conversation: {error}", status=400
            ) from error

    def render_after(
        self, place: int, messages: list[Message], tools: list[dict[str, Any]], variables: dict[str, Any]
    ) -> str | None:
        """Return the part of the prompt after the assistant's message at `place`, from the closing of that turn on.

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
    """Rewrite calls as templates want them, with dict arguments, named results and Mistral's nine-character ids."""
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


_HOW_TO_CALL = (
    "To use one, reply in this form and wait for the result:\n"
    '<tool_call>\n{"name": "NAME OF THE TOOL", "arguments": {"NAME OF AN ARGUMENT": "ITS VALUE"}}\n</tool_call>'
)


def _tools_as_text(messages: list[Message], tools: list[dict[str, Any]]) -> list[Message]:
    """Describe the tools at the end of the system message."""
    listing = "\n".join(json.dumps(tool["function"], ensure_ascii=False) for tool in tools)
    note = f"You have these tools:\n{listing}\n\n{_HOW_TO_CALL}"
    if messages and messages[0]["role"] == "system":
        return [messages[0] | {"content": _joined(messages[0]["content"], note)}, *messages[1:]]
    return [{"role": "system", "content": note}, *messages]


def _system_as_user(messages: list[Message]) -> list[Message]:
    return _merged([message | {"role": "user"} if message["role"] == "system" else message for message in messages])


def _calls_as_text(messages: list[Message]) -> list[Message]:
    """Write calls into the assistant's text, and results into the user's."""
    converted = []
    for message in map(dict, messages):
        for call in message.pop("tool_calls", ()):
            name, arguments = json.dumps(call["function"]["name"]), call["function"]["arguments"] or "{}"
            block = f'<tool_call>\n{{"name": {name}, "arguments": {arguments}}}\n</tool_call>'
            message["content"] = _joined(message["content"], block)
        if message["role"] == "tool":
            content = _joined(_joined("<tool_response>", message["content"], "\n"), "</tool_response>", "\n")
            message = {"role": "user", "content": content}
        converted.append(message)
    return _merged(converted)


def _merged(messages: list[Message]) -> list[Message]:
    """Join adjacent user messages, because some templates insist that the roles take turns."""
    merged: list[Message] = []
    for message in messages:
        if merged and merged[-1]["role"] == message["role"] == "user":
            message = message | {"content": _joined(merged.pop()["content"], message["content"])}
        merged.append(message)
    return merged


def _joined(first: Any, second: Any, gap: str = "\n\n") -> Any:
    """Join two contents. Each is a string or, with images, a list of parts."""
    if isinstance(first, str) and isinstance(second, str):
        return first + gap + second if first else second
    return [
        part
        for content in (first, gap, second)
        for part in ([{"type": "text", "text": content}] if isinstance(content, str) else content)
    ]
