"""The model type: its options, and the body that it sends."""

import functools
import json
import logging
import os
import re
from collections.abc import Sequence
from typing import Any, Literal

from pydantic import Field

from gym_chat.capture import Capture
from gym_chat.history import Histories, Items
from gym_chat.messages import Message, add_items, instructed, to_tools
from gym_chat.reply import REASONING_DETAILS, to_response
from gym_chat.tokens import TOKEN_FIELDS
from gym_core import Endpoint, EndpointConfig, Model, ModelError, Request, Response, ToolCall, operational

log = logging.getLogger(__name__)

_CALL_AS_TEXT = re.compile(r"<\|?tool_call|\[TOOL_CALLS]|<\|python_tag\|>|<function=")
_SAME = ("user", "service_tier", "store", "prompt_cache_key", "safety_identifier")
_RESPONSES_ONLY = (
    "background",
    "context_management",
    "conversation",
    "include",
    "max_tool_calls",
    "previous_response_id",
    "prompt",
)


class Chat(Model):
    class Config(EndpointConfig):
        model: str | None = Field(None, description="Default: the only model that the server lists.")
        extra_body: dict[str, Any] = Field({}, description="Sent with every request, under the request's own values.")
        sampling_overrides: dict[str, Any] = Field({}, description="Sent with every request, over its own values.")
        chat_template_kwargs: dict[str, Any] = Field({}, description="For the server's chat template.")
        replace_developer_role_with_system: bool = Field(True, description="Most chat templates know only `system`.")
        reasoning_field: Literal["both", "reasoning_content", "reasoning", "none"] = Field(
            "both", description="Where the model's earlier reasoning goes when it is sent back."
        )
        max_tokens_field: Literal["max_tokens", "max_completion_tokens"] = Field(
            "max_tokens", description="The name of the output limit. OpenAI's reasoning models need the second."
        )
        key_variables: list[str] = operational(
            ["VLLM_API_KEY", "OPENAI_API_KEY"], description="Where to look for a key in the environment, in order."
        )
        return_token_id_information: bool = Field(False, description="Record each call's token ids, for training.")
        request_prompt_and_generation_token_ids: bool = operational(
            True, description="Ask for those ids in the reply, which saves a call to /tokenize."
        )

    config: Config
    _endpoint: Endpoint | None = None
    _capture: Capture | None = None
    _check_parser = True

    async def start(self) -> None:
        config = self.config
        if not config.api_key and (key := next(filter(None, map(os.environ.get, config.key_variables)), None)):
            config = self.Config.model_validate(dict(config) | {"api_key": key})
        ping = {"messages": [{"role": "user", "content": "ping"}], config.max_tokens_field: 1}
        self._endpoint = await self._open(config, ping)
        self.config = config.model_copy(update={"model": self._endpoint.model})
        if config.return_token_id_information:
            self._capture = Capture(self._endpoint, config.request_prompt_and_generation_token_ids)

    async def respond(self, request: Request) -> Response:
        assert self._endpoint, "start() comes first"
        if self._capture:
            response = await self._capture.complete(self._body(request), self._messages)
        else:
            response = await self._endpoint.post(self._body(request), to_response)
        if self._check_parser and request.tools and not response.incomplete_details:
            if response.tool_calls:
                self._check_parser = False
            elif _CALL_AS_TEXT.search(response.text):  # Left alone, this looks like a model that scores 0.
                self._check_parser = False
                log.warning(
                    "A tool call came back as plain text, so it was not run. If all do, turn on the server's tool "
                    "parser for this model, such as --tool-call-parser in vLLM and SGLang or --jinja in llama.cpp."
                )
        return response

    async def close(self) -> None:
        if self._endpoint:
            await self._endpoint.close()

    async def _open(self, config: Config, ping: dict[str, Any]) -> Endpoint:
        return await Endpoint.open(config, "/chat/completions", model=config.model, ping=ping)

    @functools.cached_property
    def _histories(self) -> Histories:
        config = self.config
        named = {"both": ("reasoning_content", "reasoning"), "none": ()}
        reasoning = named.get(config.reasoning_field, (config.reasoning_field,))
        carried = (*(TOKEN_FIELDS if self._capture else ()), *([REASONING_DETAILS] if reasoning else ()))
        developer = "system" if config.replace_developer_role_with_system else "developer"
        return Histories(functools.partial(_add_acceptably, reasoning, carried, developer))

    def _messages(self, request: Request) -> list[Message]:
        return instructed(self._histories.converted(request.input), request.instructions)

    def _body(self, request: Request) -> dict[str, Any]:
        config, tools = self.config, to_tools(request)
        body, template = config.extra_body.copy(), config.chat_template_kwargs
        if request.metadata:
            body |= _from_metadata(request, "extra_body")
            template = template | _from_metadata(request, "chat_template_kwargs")
        if (temperature := request.temperature) is not None:
            body["temperature"] = temperature
        if (top_p := request.top_p) is not None:
            body["top_p"] = top_p
        if request.max_output_tokens:
            body[config.max_tokens_field] = request.max_output_tokens
        if request.model_extra:
            params = request.to_dict()
            body |= _translated(params) | (_tool_settings(params) if tools else {})
        if tools:
            body["tools"] = tools
        if template:
            body["chat_template_kwargs"] = body.get("chat_template_kwargs", {}) | template
        body |= config.sampling_overrides
        body["model"], body["messages"] = config.model, self._messages(request)
        return body


def _add_acceptably(
    reasoning: Sequence[str], carried: Sequence[str], developer: str, messages: list[Message], items: Items
) -> None:
    first = len(messages) - 1 if messages else 0
    add_items(messages, items, reasoning, carried)
    for message in messages[first:]:
        if message["role"] == "developer":
            message["role"] = developer
        for call in message.get("tool_calls", ()):
            call["function"]["arguments"] = _acceptable(call["function"]["arguments"])


def _acceptable(arguments: str) -> str:
    """Servers parse the calls in a conversation, and refuse all of it if the model has written one badly."""
    try:
        return arguments if ToolCall("", arguments, "").parse() else "{}"
    except ValueError:
        return "{}"


def _from_metadata(request: Request, name: str) -> dict[str, Any]:
    """Values in `metadata` must be strings, so a task gives these two as JSON."""
    value = (request.metadata or {}).get(name) or {}
    try:
        return dict(json.loads(value) if isinstance(value, str) else value)
    except (ValueError, TypeError):
        raise ModelError(f"metadata.{name} should be a string that holds a JSON object.", status=400) from None


def _translated(params: dict[str, Any]) -> dict[str, Any]:
    if unsupported := [name for name in _RESPONSES_ONLY if params.get(name)]:
        raise ModelError(f"'{unsupported[0]}' needs the Responses API: use --model-type openai.", status=400)
    body = {name: params[name] for name in _SAME if name in params}
    if effort := params.get("reasoning", {}).get("effort"):
        body["reasoning_effort"] = effort
    if "top_logprobs" in params:
        body |= {"logprobs": True, "top_logprobs": params["top_logprobs"]}
    text = params.get("text", {})
    if text.get("verbosity"):
        body["verbosity"] = text["verbosity"]
    if form := text.get("format"):
        schema = {key: value for key, value in form.items() if key != "type"}
        body["response_format"] = {"type": form["type"]} | ({"json_schema": schema} if schema else {})
    return body


def _tool_settings(params: dict[str, Any]) -> dict[str, Any]:
    settings: dict[str, Any] = {name: params[name] for name in ("tool_choice", "parallel_tool_calls") if name in params}
    choice = settings.get("tool_choice")
    if isinstance(choice, dict) and "name" in choice:
        settings["tool_choice"] = {"type": "function", "function": {"name": choice["name"]}}
    elif isinstance(choice, dict) and "tools" in choice:
        tools = [{"type": "function", "function": {"name": one["name"]}} for one in choice["tools"]]
        allowed = {"mode": choice.get("mode", "auto"), "tools": tools}
        settings["tool_choice"] = {"type": "allowed_tools", "allowed_tools": allowed}
    return settings
