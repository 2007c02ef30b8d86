"""What `anthropic` sends and reads. Every request and reply is checked against the official client's types."""

import json

import pytest
from pydantic import TypeAdapter

import gym_core

THINKING = {"type": "thinking", "thinking": "Add them.", "signature": "signed"}
HIDDEN = [{"type": "redacted_thinking", "data": "opaque"}, {"type": "thinking", "thinking": "", "signature": "too"}]
USE = {"type": "tool_use", "id": "toolu_1", "name": "add", "input": {"a": 2, "b": 3}}
CACHE = {"cache_control": {"type": "ephemeral"}}


class Adder(gym_core.Environment):
    @gym_core.tool
    def add(self, a: int, b: int):
        """Add two numbers."""
        return a + b

    def verify(self, task, response):
        return response.text == "5"


def text(words):
    return {"type": "text", "text": words}


def message(*content, stop="end_turn", **usage):
    from anthropic.types import Message

    reply = {"id": "msg_1", "type": "message", "role": "assistant", "model": "m", "content": list(content)}
    reply |= {"stop_reason": stop, "usage": {"input_tokens": 7, "output_tokens": 3, **usage}}
    Message.model_validate(reply)
    return reply


def error(status, kind, words):
    return status, {"type": "error", "error": {"type": kind, "message": words}}


def events_of(reply):
    """The events in which the API streams a message, with each text in pieces."""
    begun = reply | {"content": [], "stop_reason": None, "usage": reply["usage"] | {"output_tokens": 1}}
    events = [{"type": "message_start", "message": begun}]
    for index, block in enumerate(reply["content"]):
        whole = {name: block[name] for name in ("text", "thinking") if name in block}
        empty = dict.fromkeys(whole, "") | ({"signature": ""} if "signature" in block else {})
        deltas = [
            {"type": f"{name}_delta", name: one} for name, words in whole.items() for one in (words[:3], words[3:])
        ]
        if "signature" in block:
            deltas.append({"type": "signature_delta", "signature": block["signature"]})
        if "input" in block:
            empty, written = {"input": {}}, json.dumps(block["input"])
            deltas += [{"type": "input_json_delta", "partial_json": one} for one in ("", written[:3], written[3:])]
        events.append({"type": "content_block_start", "index": index, "content_block": block | empty})
        events += [{"type": "content_block_delta", "index": index, "delta": one} for one in deltas]
        events.append({"type": "content_block_stop", "index": index})
    usage = {"output_tokens": reply["usage"]["output_tokens"], "input_tokens": None}
    events.append({"type": "message_delta", "delta": {"stop_reason": reply["stop_reason"]}, "usage": usage})
    return [*events, {"type": "message_stop"}]


def stream(events):
    lines = (
        f"event: {one['type']}\ndata: {json.dumps(one)}\n\n" for one in [*events[:1], {"type": "ping"}, *events[1:]]
    )
    return 200, "".join(lines).encode(), {"Content-Type": "text/event-stream; charset=utf-8"}


def spelt_out(value):
    """Pydantic checks the iterables in the client's types only as they are read."""
    if isinstance(value, dict):
        return {key: spelt_out(one) for key, one in value.items()}
    return [spelt_out(one) for one in value] if hasattr(value, "__iter__") and not isinstance(value, str) else value


@pytest.fixture(scope="module")
def parameters():
    from anthropic.types.message_create_params import MessageCreateParamsStreaming

    return TypeAdapter(MessageCreateParamsStreaming)


@pytest.fixture
def exchange(serve, monkeypatch, parameters):
    """`exchange(*replies, params={}, **settings)` gives the server, which the environment names, and the rollout."""

    def run(*replies, params=(), path="", **settings):
        queue = [*replies, message(text("5"))]
        queue = [stream(events_of(one)) if "stop_reason" in one else one for one in queue]
        server = serve(lambda _: queue.pop(0))
        monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url.removesuffix("/v1") + path)
        monkeypatch.setenv("ANTHROPIC_API_KEY", "sk-from-the-shell")
        row = {"responses_create_params": {"input": "2+3?", **dict(params)}}
        [rollout] = gym_core.stream(environment=Adder, input=[row], model_type="anthropic", **settings)
        for body in server.requests:
            known = {
                name: one for name, one in body.items() if name not in ("temperature", "top_p")
            }  # Of older models.
            assert spelt_out(parameters.validate_python(known)) == known  # An unknown key would be dropped.
        return server, rollout

    return run


def test_thinking_and_calls_go_back_as_they_came(exchange):
    blocks = [THINKING, text("Let me see."), *HIDDEN, USE, USE | {"id": "toolu_2"}]
    server, rollout = exchange(message(*blocks, stop="tool_use"), params={"reasoning": {"effort": "high"}})
    body = server.requests[1]
    results = [{"type": "tool_result", "tool_use_id": f"toolu_{one}", "content": [text("5")]} for one in (1, 2)]
    assert body["messages"] == [
        {"role": "user", "content": [text("2+3?")]},
        {"role": "assistant", "content": blocks},
        {"role": "user", "content": results},
    ]
    assert (body["thinking"], body["output_config"]) == ({"type": "adaptive"}, {"effort": "high"})
    assert body["tools"][0]["input_schema"]["required"] == ["a", "b"]
    assert (rollout.reward, rollout.response.reasoning) == (1, "Add them.")


def test_the_official_client_reads_the_streams_of_these_tests(serve):
    from anthropic import Anthropic
    from anthropic.types import RawMessageStreamEvent

    reply = message(THINKING, text("Let me see."), *HIDDEN, USE, stop="tool_use", cache_read_input_tokens=100)
    for event in events_of(reply):
        TypeAdapter(RawMessageStreamEvent).validate_python(event)
    url = serve(lambda _: stream(events_of(reply))).url.removesuffix("/v1")
    asked = {"model": "m", "max_tokens": 128_000, "messages": [{"role": "user", "content": "Hi."}]}
    with Anthropic(base_url=url, api_key="k") as client, client.messages.stream(**asked) as events:
        assert events.get_final_message().model_dump(exclude_none=True) == reply


def test_arguments_are_kept_as_the_model_wrote_them(exchange):
    events = events_of(message(USE, stop="tool_use"))
    events[4]["delta"]["partial_json"] = '": ' + "[" * 5000
    server, rollout = exchange(stream(events))
    assert rollout.response.tool_calls[0].arguments == '{"a": ' + "[" * 5000
    assert (server.requests[1]["messages"][1]["content"], rollout.reward) == ([USE | {"input": {}}], 1)


def test_the_default_limit_is_the_models_own(exchange):
    refusal = error(400, "invalid_request_error", "max_tokens: 128000 > 64000, which is the maximum allowed")
    server, rollout = exchange(refusal, message(USE, stop="tool_use"))
    assert ([one["max_tokens"] for one in server.requests], rollout.reward) == ([128_000, 64_000, 64_000], 1)


def test_a_prompt_that_is_too_long_is_not_sent_again(exchange):
    refusal = error(400, "invalid_request_error", "prompt is too long: 9 tokens > 8 maximum")
    server, rollout = exchange(message(USE, stop="tool_use"), refusal)
    assert (rollout.stop_reason, len(server.requests)) == ("context_overflow", 2)


@pytest.mark.parametrize("path", ["", "/", "/v1", "/v1/messages"])
def test_the_route_is_the_official_clients(exchange, path):
    from anthropic import Anthropic

    server, _ = exchange((200, message(text("5"))), (200, message()), path=path)
    with Anthropic(base_url=server.url.removesuffix("/v1"), api_key="sk-from-the-shell") as client:
        client.messages.create(model="m", max_tokens=1, messages=[{"role": "user", "content": "Hi."}])
    assert server.paths[0] == server.paths[1]
    assert [server.headers[0][name] for name in ("x-api-key", "anthropic-version")] == [
        "sk-from-the-shell",
        "2023-06-01",
    ]


def test_a_conversation_from_elsewhere_is_made_acceptable(exchange):
    parts = [
        {"type": "input_text", "text": " "},
        {"type": "input_image", "image_url": "data:image/png;base64,AAAA"},
        {"type": "input_file", "file_url": "https://example.com/a.pdf"},
    ]
    conversation = [
        {"role": "developer", "content": "Be brief."},
        {"role": "user", "content": parts},
        {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Unsigned."}]},
        {"type": "function_call", "call_id": "functions.add:0", "name": "add", "arguments": '{"a": 2'},
        {"type": "function_call_output", "call_id": "functions.add:0", "output": ""},
        {"role": "system", "content": "Hurry."},
    ]
    params = {"instructions": "Be exact.", "input": conversation}
    [body] = exchange(params=params, model_options={"prompt_caching": False})[0].requests
    assert body["system"] == [text("Be exact."), text("Be brief.")]
    assert [one["content"] for one in body["messages"]] == [
        [
            {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}},
            {"type": "document", "source": {"type": "url", "url": "https://example.com/a.pdf"}},
        ],
        [USE | {"id": "functions_add_0", "input": {}}],
        [{"type": "tool_result", "tool_use_id": "functions_add_0"}, text("Hurry.")],
    ]
    assert "cache_control" not in str(body)


def test_what_will_be_sent_again_is_cached(exchange):
    [body] = exchange(params={"instructions": "Be exact."})[0].requests
    assert (body["system"], body["cache_control"]) == ([text("Be exact.") | CACHE], CACHE["cache_control"])
    assert exchange()[0].requests[0]["tools"][-1].items() >= CACHE.items()
    assert "cache_control" not in str(exchange(params={"tools": []})[0].requests)


def test_usage_counts_the_cache_as_input(exchange):
    usage = exchange(message(text("5"), cache_read_input_tokens=100, cache_creation_input_tokens=20))[1].response.usage
    assert (usage.input_tokens, usage.total_tokens) == (127, 130)
    assert usage.input_tokens_details == {"cached_tokens": 100, "cache_write_tokens": 20}


@pytest.mark.parametrize(
    "params, sent",
    [
        ({"max_output_tokens": 9, "user": "u"}, {"max_tokens": 9, "metadata": {"user_id": "u"}}),
        ({"temperature": 0, "top_p": 0.5}, {"temperature": 0, "top_p": 0.5}),
        ({"reasoning": {"effort": "none"}}, {"thinking": {"type": "disabled"}}),
        ({"reasoning": {"effort": "minimal"}}, {"output_config": {"effort": "low"}}),
        ({"tool_choice": {"type": "function", "name": "add"}}, {"tool_choice": {"type": "tool", "name": "add"}}),
        ({"tool_choice": "none", "parallel_tool_calls": False}, {"tool_choice": {"type": "none"}}),
        (
            {"tool_choice": "required", "parallel_tool_calls": False},
            {"tool_choice": {"type": "any", "disable_parallel_tool_use": True}},
        ),
        (
            {"text": {"format": {"type": "json_schema", "name": "n", "schema": {"type": "integer"}}}},
            {"output_config": {"format": {"type": "json_schema", "schema": {"type": "integer"}}}},
        ),
    ],
)
def test_settings_are_translated(exchange, params, sent):
    assert exchange(params=params)[0].requests[0].items() >= sent.items()


def test_a_thinking_budget_comes_from_the_options(exchange):
    budget = {"thinking": {"type": "enabled", "budget_tokens": 2048}}
    [body] = exchange(model_options={"extra_body": budget})[0].requests
    assert body["thinking"] == budget["thinking"]
    assert "temperature" not in body


@pytest.mark.parametrize(
    "params",
    [{"previous_response_id": "r"}, {"tools": [{"type": "web_search"}]}, {"text": {"format": {"type": "json_object"}}}],
)
def test_what_the_api_lacks_is_not_dropped_in_silence(exchange, params):
    server, rollout = exchange(params=params)
    assert server.requests == []
    assert "cannot be sent to the Messages API" in rollout.failure.message


@pytest.mark.parametrize(
    "reply, reason, requests",
    [  # Each reply is made in its test, because `message` imports the client, which takes seconds.
        (lambda: message(USE, stop="max_tokens"), "max_output_tokens", 1),
        (lambda: message(stop="refusal"), "content_filter", 1),
        (lambda: message(), "empty_output", 1),
        (lambda: message(text("4"), stop="model_context_window_exceeded"), "context_overflow", 1),
        (lambda: error(400, "invalid_request_error", "messages: roles must alternate"), "failed", 1),
        (lambda: stream(events_of(message(text("4")))[:-2]), "completed", 2),
        (
            lambda: stream([*events_of(message(text("4")))[:3], error(0, "overloaded_error", "Overloaded")[1]]),
            "completed",
            2,
        ),
        (lambda: message(text("4"), stop=None), "completed", 2),
        (lambda: message(text("4")) | {"stop_reason": "network_error"}, "completed", 2),
        (lambda: (200, message(text("4"))), "completed", 1),
        (lambda: {"content": []}, "completed", 2),
        (lambda: error(529, "overloaded_error", "Overloaded"), "completed", 2),
        (lambda: {"content": "garbled"}, "completed", 2),
        (lambda: message(USE, stop="schema_enforcement_failed"), "incomplete", 1),
    ],
)
def test_how_a_call_ends(exchange, reply, reason, requests):
    server, rollout = exchange(reply())
    assert (rollout.stop_reason, len(server.requests)) == (reason, requests)


@pytest.mark.parametrize(
    "reply, words",
    [
        (error(401, "authentication_error", "invalid x-api-key"), "refused the API key"),
        (error(400, "invalid_request_error", "Your credit balance is too low."), "its account"),
        (error(400, "invalid_request_error", "You have reached your specified API usage limits."), "its account"),
        (error(404, "not_found_error", "model: m"), "has no model 'm'"),
    ],
)
def test_what_no_request_can_pass_stops_the_run(exchange, reply, words):
    with pytest.raises(gym_core.RunStopped, match=words):
        exchange(reply)
