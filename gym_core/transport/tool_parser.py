"""Noticing a server that does not parse the model's tool calls, which would look like a model that scores 0."""

import asyncio
import json
import re
from collections.abc import Awaitable, Collection, Mapping
from typing import Any

from gym_core.contracts.context import waiting
from gym_core.schema.items import ToolCall
from gym_core.schema.response import Response

TURN_ON_THE_PARSER = (
    "Start the server with the tool parser for this model: --enable-auto-tool-choice --tool-call-parser NAME in vLLM, "
    "--tool-call-parser NAME in SGLang, or --jinja in llama.cpp."
)

_MOST_CALLS = 16
_NAME = r"(?P<name>[\w.-]{1,128})"
# Hermes, Qwen, Granite, Llama and Mistral write a call as JSON that holds the tool's name.
_BEFORE_JSON = re.compile(r"(?:<tool_call>|<\|tool_call\|>|<\|python_tag\|>|\[TOOL_CALLS])\s*(?=[\[{])")
_AFTER_JSON = re.compile(r"\s*(?:</tool_call>|<\||;|$)")
# Llama, Mistral, Kimi, DeepSeek and gpt-oss write the name, and then the arguments as JSON.
_BEFORE_ARGUMENTS = re.compile(
    r"(?:<function=|\[TOOL_CALLS]|<\|tool_call_begin\|>\s*functions\.|to=functions\."
    r"|<.tool\u2581call\u2581begin.>(?:function<.tool\u2581sep.>)?)" + _NAME + r"[^{]{0,60}(?={)"
)
# Qwen3-Coder, GLM, MiniMax and DeepSeek write each argument in tags, and Llama 4 writes a list of Python calls.
# These are the opening and the end of such a call.
_TAGGED = (
    (re.compile(rf"<function={_NAME}>\s*(?:<parameter=|</function>)"), re.compile(r"</function>")),
    (re.compile(rf"<tool_call>{_NAME}\s*(?:<arg_key>|</tool_call>)"), re.compile(r"</tool_call>")),
    (re.compile(rf'<(?:.DSML.)?invoke name="{_NAME}">'), re.compile(r"</(?:.DSML.)?invoke>")),
    (re.compile(rf"\A\[{_NAME}\("), re.compile(r"\)]\Z")),
)


class ParserCheck:
    """Watches the replies to requests with tools, until one of them shows that the server parses calls."""

    def __init__(self) -> None:
        self.has_passed = False
        self._pending: set[asyncio.Future[None]] = set()

    async def watch(self, reply: Awaitable[Response], body: Mapping[str, Any]) -> Response | None:
        """Return the reply, or None if it holds a call that a parser would have read and there is no sign of one."""
        ended = asyncio.get_running_loop().create_future()
        self._pending.add(ended)
        try:
            response = await reply
            self.has_passed = self.has_passed or bool(response.tool_calls)
        finally:
            self._pending.remove(ended)
            ended.set_result(None)
        if self.has_passed or response.incomplete_details or not has_call(response.text, offered_tools(body)):
            return response
        others = set(self._pending)  # A model may use another family's markup now and then, behind a working parser.
        while others and not self.has_passed:
            with waiting():
                _, others = await asyncio.wait(others, return_when=asyncio.FIRST_COMPLETED)
        return response if self.has_passed else None


def offered_tools(body: Mapping[str, Any]) -> set[str]:
    """Return the names of the tools that a request, in any of the APIs, lets the model call."""
    if body.get("tool_choice") in ("none", {"type": "none"}):
        return set()
    return {(tool.get("function") or tool).get("name") for tool in body.get("tools") or ()} - {None}


def has_call(text: str, tools: Collection[str]) -> bool:
    """Return True if a text holds well-formed markup for a call of one of these tools, and no malformed JSON call."""
    if starts := [found.end() for found in _BEFORE_JSON.finditer(text)]:
        # A parser gives up on the whole reply if one call in it is malformed or unclosed. Granite's list has no end.
        opened = text.count("<tool_call>")
        is_whole = opened <= len(starts) and (text.count("</tool_call>") == opened or text[starts[0]] == "[")
        calls = [_calls_at(text, start) for start in starts[:_MOST_CALLS]]
        return is_whole and all(calls) and all(call.name in tools for some in calls for call in some)
    # A server that drops special tokens leaves only the JSON of Llama's and Mistral's calls.
    if (text.startswith("[") or '"parameters"' in text) and any(call.name in tools for call in _calls_at(text, 0)):
        return True
    found = _BEFORE_ARGUMENTS.search(text)
    if found and found["name"] in tools and isinstance(_json_at(text, found.end())[0], dict):
        return True
    for opening, end in _TAGGED:
        if (found := opening.search(text)) and found["name"] in tools and end.search(text, found.start()):
            return True
    return False


def rejected_turn(output: str, model: str) -> Response:
    """Return the turn for output that a server has rejected, as a more lenient server would have given it.

    A call that only breaks its tool's schema stays a call, so that the environment tells the model what is wrong.
    """
    found = _BEFORE_JSON.search(output)
    calls = _calls_at(output, found.end() if found else 0)
    return Response.of("" if calls else output, tool_calls=calls, model=model)


def _calls_at(text: str, start: int) -> list[ToolCall]:
    value, end = _json_at(text, start)
    if value is None or not _AFTER_JSON.match(text, end):
        return []
    calls = []
    for one in value if isinstance(value, list) else [value]:
        arguments = one.get("arguments", one.get("parameters")) if isinstance(one, dict) else None
        if not (isinstance(arguments, dict) and isinstance(one.get("name"), str)):
            return []
        calls.append(ToolCall(one["name"], json.dumps(arguments)))
    return calls


def _json_at(text: str, start: int) -> tuple[Any, int]:
    try:
        value, end = json.JSONDecoder().raw_decode(text, start)
        json.dumps(value)  # What can only just be read may be too deep to write.
    except (ValueError, RecursionError):
        return None, start
    return value, end
