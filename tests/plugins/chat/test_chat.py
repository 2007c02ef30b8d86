"""What `chat` sends, and what it makes of replies."""

import json

import pytest
from pydantic import TypeAdapter

import gym_core

IMAGE = "data:image/png;base64,AAAA"


class Adder(gym_core.Environment):
    @gym_core.tool
    def add(self, a: int, b: int):
        """Add two numbers."""
        return a + b

    def verify(self, task, response):
        return response.text == "5"


def completion(usage=None, **message):
    return {"model": "m", "choices": [{"message": message}], "usage": usage}


def call(arguments, **fields):
    return {"type": "function", "function": {"name": "add", "arguments": arguments}, **fields}


@pytest.fixture
def exchange(serve):
    """`exchange(*replies, params={}, **settings)` gives the server and the rollout."""

    def run(*replies, params=(), **settings):
        queue = list(replies or [completion(content="5")])
        server = serve(lambda _: queue.pop(0))
        row = {"responses_create_params": {"input": "2+3?", **dict(params)}}
        [rollout] = gym_core.stream(environment=Adder, input=[row], model_url=server.url, **settings)
        return server, rollout

    return run


def spelt_out(value):
    """Pydantic checks the iterables in OpenAI's types only as they are read."""
    if isinstance(value, dict):
        return {key: spelt_out(one) for key, one in value.items()}
    return [spelt_out(one) for one in value] if hasattr(value, "__iter__") and not isinstance(value, str) else value


@pytest.mark.parametrize(
    "choice, sent",
    [
        ("required", "required"),
        ({"type": "function", "name": "add"}, {"type": "function", "function": {"name": "add"}}),
        (
            {"type": "allowed_tools", "mode": "auto", "tools": [{"type": "function", "name": "add"}]},
            {
                "type": "allowed_tools",
                "allowed_tools": {"mode": "auto", "tools": [{"type": "function", "function": {"name": "add"}}]},
            },
        ),
    ],
)
def test_a_request_has_the_shapes_of_openais_client(exchange, choice, sent):
    from openai.types.chat.completion_create_params import CompletionCreateParamsNonStreaming
    from openai.types.responses import ResponseOutputItem

    picture = [{"type": "input_text", "text": "Add."}, {"type": "input_image", "image_url": IMAGE, "detail": "low"}]
    params = {
        "instructions": "Be exact.",
        "input": [{"role": "developer", "content": "Be brief."}, {"role": "user", "content": picture}],
        "max_output_tokens": 9,
        "temperature": 0,
        "reasoning": {"effort": "low"},
        "text": {"format": {"type": "json_schema", "name": "sum", "schema": {"type": "integer"}}},
        "top_logprobs": 2,
        "tool_choice": choice,
    }
    asks = completion(tool_calls=[call('{"a": 2, "b": 3}', id="c1")])
    server, rollout = exchange(asks, completion(content="5"), params=params)
    body, adapter = server.requests[1], TypeAdapter(CompletionCreateParamsNonStreaming)
    assert spelt_out(adapter.validate_python(body)) == body
    assert body.pop("tools")[0]["function"]["description"] == "Add two numbers."
    assert body == {
        "model": "m",
        "messages": [
            {"role": "system", "content": "Be exact.\n\nBe brief."},
            {
                "role": "user",
                "content": [
                    {"type": "text", "text": "Add."},
                    {"type": "image_url", "image_url": {"url": IMAGE, "detail": "low"}},
                ],
            },
            {"role": "assistant", "content": None, "tool_calls": [call('{"a": 2, "b": 3}', id="c1")]},
            {"role": "tool", "tool_call_id": "c1", "content": "5"},
        ],
        "max_tokens": 9,
        "temperature": 0,
        "reasoning_effort": "low",
        "response_format": {"type": "json_schema", "json_schema": {"name": "sum", "schema": {"type": "integer"}}},
        "logprobs": True,
        "top_logprobs": 2,
        "tool_choice": sent,
    }
    for item in rollout.response.output[::2]:
        TypeAdapter(ResponseOutputItem).validate_python(item)


@pytest.mark.parametrize(
    "message",
    [
        {"content": None, "reasoning_content": "Hm."},
        {"content": None, "reasoning_content": ""},
        {"content": None, "reasoning": "Hm."},
        {"content": None, "reasoning": "Hm.", "reasoning_content": "Hm."},
        {"content": "<think>\nHm.\n</think>\n\nI add."},
        {"content": [{"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]}]},
        {"content": "I add.", "extra_content": {"google": {"thought_signature": "of the text"}}},
    ],
)
def test_a_turn_goes_back_in_the_fields_that_it_came_in(exchange, message):
    signed = call('{"a": 2, "b": 3}', id="c1", extra_content={"google": {"thought_signature": "of the call"}})
    turn = {"role": "assistant", **message, "tool_calls": [signed, call('{"a": 1, "b": 1}', id="c2")]}
    server, rollout = exchange(*[completion(**turn)] * 4, completion(content="5"))
    assert [one for one in server.requests[-1]["messages"] if one["role"] == "assistant"] == [turn] * 4
    assert (rollout.response.reasoning[:3], rollout.reward) == ("Hm." if "Hm." in str(message) else "", 1)


@pytest.mark.parametrize("field, text", [("reasoning", "Hm."), ("reasoning_content", "Hm."), ("reasoning_content", "")])
def test_a_turn_that_an_agent_has_rebuilt_goes_back_as_the_server_usually_sends_it(exchange, field, text):
    class Rebuilds(gym_core.Agent):
        async def run(self, request, env, model):
            turn = await model.respond(request)
            rebuilt = gym_core.Response.of(reasoning=turn.reasoning, tool_calls=turn.tool_calls)
            return await model.respond(request.extended([*rebuilt.output, await env.call(turn.tool_calls[0])]))

    asks = completion(**{field: text}, tool_calls=[call("{}")])
    turn = exchange(asks, completion(content="5"), agent=Rebuilds())[0].requests[1]["messages"][1]
    assert {key: one for key, one in turn.items() if "reasoning" in key} == {field: text}


@pytest.mark.parametrize(
    "field, sent", [("both", ["reasoning_content", "reasoning"]), ("reasoning", ["reasoning"]), ("none", [])]
)
def test_the_reasoning_field_can_be_chosen(exchange, field, sent):
    asks = completion(reasoning_content="Hm.", tool_calls=[call({"a": 2, "b": 3})])
    server, _ = exchange(asks, completion(content="5"), model_options={"reasoning_field": field})
    *_, turn, result = server.requests[1]["messages"]
    assert {key: one for key, one in turn.items() if "reasoning" in key} == dict.fromkeys(sent, "Hm.")
    assert result == {"role": "tool", "tool_call_id": turn["tool_calls"][0]["id"], "content": "5"}


@pytest.mark.parametrize(
    "finish, message, reason",
    [
        *((name, {"content": "5"}, "completed") for name in ("eos", "eos_token", "stop_sequence", "end_turn", "STOP")),
        ("stop", {"role": "assistant", "content": ""}, "empty_output"),
        ("function_call_filter: MALFORMED_FUNCTION_CALL", {"role": "assistant"}, "empty_output"),
        ("MAX_TOKENS", None, "max_output_tokens"),
        ("model_context_window_exceeded", {"content": "5"}, "context_overflow"),
        ("content_filter: PROHIBITED_CONTENT", None, "content_filter"),
        ("repetition", {"content": "5 5 5"}, "incomplete"),
    ],
)
def test_a_reply_that_ends_for_a_known_reason_is_scored(exchange, finish, message, reason):
    server, rollout = exchange({"choices": [{"finish_reason": finish, "message": message}]})
    assert (rollout.stop_reason, len(server.requests)) == (reason, 1)


def test_a_call_in_the_old_form_is_run(exchange):
    message = {"function_call": {"name": "add", "arguments": '{"a": 2, "b": 3}'}}
    server, _ = exchange({"choices": [{"finish_reason": "function_call", "message": message}]}, completion(content="5"))
    assert server.requests[1]["messages"][-1]["content"] == "5"


@pytest.mark.parametrize("depth", [300, 600, 5000])
def test_deeply_nested_arguments_are_the_models_mistake(exchange, depth):
    written = '{"a": ' + "[" * depth + "]" * depth + "}"
    server, rollout = exchange(completion(tool_calls=[call(written)]), completion(content="4"))
    assert server.requests[1]["messages"][1]["tool_calls"][0]["function"]["arguments"] == "{}"
    assert (rollout.response.tool_calls[0].arguments, rollout.reward) == (written, 0)


def test_reasoning_that_only_the_total_counts_is_output(exchange):
    usage = {"prompt_tokens": 7, "completion_tokens": 3, "total_tokens": 110}
    assert exchange(completion(usage, content="5"))[1].response.usage.output_tokens == 103


def test_openrouter_is_told_not_to_shorten_the_prompt(exchange):
    assert exchange(model_type="openrouter")[0].requests[0]["transforms"] == []


def test_usage_is_summed_and_logprobs_are_kept(exchange):
    usage = {"prompt_tokens": 7, "completion_tokens": 3, "prompt_tokens_details": {"cached_tokens": 4}}
    usage["completion_tokens_details"] = {"reasoning_tokens": 1}
    last, logprobs = (
        completion(usage, content="5"),
        [{"token": "5", "logprob": -0.5, "bytes": [53], "top_logprobs": []}],
    )
    last["choices"][0]["logprobs"] = {"content": logprobs}
    _, rollout = exchange(completion(usage, tool_calls=[call("{}")]), last)
    assert rollout.response.output[-1]["content"][0]["logprobs"] == logprobs
    assert rollout.response.usage.to_dict() == {
        "input_tokens": 14,
        "output_tokens": 6,
        "total_tokens": 20,
        "input_tokens_details": {"cached_tokens": 8},
        "output_tokens_details": {"reasoning_tokens": 2},
    }


def test_a_malformed_call_is_stored_as_written_and_sent_back_as_servers_accept_it(exchange, cases):
    for written in (case["arguments"] for case in cases("tool_args")):
        server, rollout = exchange(completion(tool_calls=[call(written)]), completion(content="5"))
        *_, turn, result = server.requests[1]["messages"]
        assert turn["tool_calls"][0]["function"]["arguments"] == "{}"
        assert written in json.loads(result["content"])["error"]
        assert (rollout.response.tool_calls[0].arguments, rollout.reward) == (written, 1)


def test_options_lie_under_and_over_the_request(exchange):
    options = {
        "extra_body": {"temperature": 0.1, "top_k": 1, "min_p": 0.2},
        "sampling_overrides": {"top_p": 0.3},
        "chat_template_kwargs": {"a": 1, "b": 1},
        "max_tokens_field": "max_completion_tokens",
        "default_headers": {"X-Team": "rl"},
    }
    metadata = {"extra_body": '{"top_k": 2}', "chat_template_kwargs": '{"b": 2}'}
    params = {"temperature": 0.9, "top_p": 0.9, "max_output_tokens": 5, "tools": [], "metadata": metadata}
    server, _ = exchange(params=params | {"tool_choice": "auto"}, model_options=options)
    assert server.headers[0]["X-Team"] == "rl"
    assert server.requests[0] == {
        "model": "m",
        "messages": [{"role": "user", "content": "2+3?"}],
        "temperature": 0.9,
        "top_p": 0.3,
        "top_k": 2,
        "min_p": 0.2,
        "max_completion_tokens": 5,
        "chat_template_kwargs": {"a": 1, "b": 2},
    }


@pytest.mark.parametrize("params", [{"previous_response_id": "r"}, {"tools": [{"type": "web_search"}]}])
def test_what_only_the_responses_api_has_is_not_dropped_in_silence(exchange, params):
    server, rollout = exchange(params=params)
    assert server.requests == []
    assert "use --model-type openai" in rollout.failure.message


@pytest.mark.parametrize(
    "variables, given, header",
    [
        ({}, None, None),
        ({"VLLM_API_KEY": "v\n"}, None, "Bearer v"),
        ({"OPENAI_API_KEY": "o", "VLLM_API_KEY": "v"}, None, "Bearer v"),
        ({"VLLM_API_KEY": "v"}, "given", "Bearer given"),
    ],
)
def test_the_key_may_come_from_the_environment(exchange, monkeypatch, variables, given, header):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert exchange(model_api_key=given)[0].headers[0]["Authorization"] == header


@pytest.mark.parametrize("preset, field", [("llama_cpp", "reasoning_content"), ("openrouter", "reasoning")])
def test_a_preset_has_its_own_reasoning_field(exchange, preset, field):
    signed = [{"type": "reasoning.encrypted", "data": "opaque"}]
    asks = completion(reasoning="Hm.", reasoning_details=signed, tool_calls=[call("{}", id="c")])
    server, _ = exchange(asks, completion(content="5"), model_type=preset)
    turn = server.requests[1]["messages"][1]
    assert {key: one for key, one in turn.items() if "reasoning" in key} == {field: "Hm.", "reasoning_details": signed}
