"""What `openai` sends, and what it makes of replies."""

import pytest
from pydantic import TypeAdapter

import gym_core

THOUGHT = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "opaque"}
CALL = {"type": "function_call", "id": "fc_1", "call_id": "c1", "name": "add", "arguments": '{"a": 2, "b": 3}'}
ANSWER = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "5"}]}


class Adder(gym_core.Environment):
    @gym_core.tool
    def add(self, a: int, b: int):
        return a + b

    def verify(self, task, response):
        return response.text == "5"


@pytest.fixture
def exchange(serve, monkeypatch):
    """`exchange(*replies, params={}, **settings)` gives the server, which the environment names, and the rollout."""

    def run(*replies, params=(), **settings):
        queue = [*replies, {"output": [ANSWER]}]
        server = serve(lambda _: queue.pop(0))
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        monkeypatch.setenv("OPENAI_API_KEY", "sk-from-the-shell")
        row = {"responses_create_params": {"input": "2+3?", **dict(params)}}
        [rollout] = gym_core.stream(environment=Adder, input=[row], model_type="openai_model", **settings)
        return server, rollout

    return run


def test_items_pass_through_in_both_directions(exchange):
    from openai.types.responses.response_create_params import ResponseCreateParamsNonStreaming

    picture = {"role": "user", "content": [{"type": "input_image", "image_url": "data:,", "detail": "auto"}]}
    usage = {
        "input_tokens": 7,
        "output_tokens": 3,
        "total_tokens": 10,
        "output_tokens_details": {"reasoning_tokens": 2},
    }
    echoed = {"text": {"format": {"type": "text"}}, "reasoning": {"effort": "low"}, "service_tier": "flex"}
    server, rollout = exchange(
        {"output": [THOUGHT, CALL], "usage": usage, "incomplete_details": {"reason": None}},
        {"output": [ANSWER], "usage": usage, **echoed},
        params={"input": [picture], "reasoning": {"effort": "low"}, "stream": True},
    )
    body, result = server.requests[1], {"type": "function_call_output", "call_id": "c1", "output": "5"}
    adapter = TypeAdapter(ResponseCreateParamsNonStreaming)
    assert list(adapter.validate_python(body)["tools"]) == body.pop("tools")
    assert body == {"model": "m", "input": [picture, THOUGHT, CALL, result], "reasoning": {"effort": "low"}}
    assert (server.paths[1], server.headers[1]["Authorization"]) == ("/v1/responses", "Bearer sk-from-the-shell")
    assert (rollout.reward, rollout.response.output) == (1, [THOUGHT, CALL, result, ANSWER])
    assert rollout.response.usage.output_tokens_details == {"reasoning_tokens": 4}
    assert rollout.response.to_dict().items() >= echoed.items()


def test_reasoning_may_be_dropped_and_a_malformed_call_is_not_sent_back(exchange):
    broken = CALL | {"arguments": '{"a": 2'}
    server, rollout = exchange({"output": [THOUGHT, broken]}, model_options={"drop_input_reasoning_items": True})
    assert server.requests[1]["input"][1:-1] == [CALL | {"arguments": "{}"}]
    assert (rollout.response.output[:2], rollout.reward) == ([THOUGHT, broken], 1)


def test_a_tool_is_strict_only_if_it_says_so(exchange):
    tools = [{"name": "a"}, {"name": "b", "strict": None}, {"name": "c", "strict": True}, {"type": "web_search"}]
    server, _ = exchange(params={"tools": tools})
    assert [one.get("strict") for one in server.requests[0]["tools"]] == [False, False, True, None]


def test_an_overflow_in_a_failed_response_is_a_truncation(exchange):
    failed = {"status": "failed", "output": [], "error": {"code": "context_length_exceeded", "message": "."}}
    assert exchange({"output": [CALL]}, failed)[1].stop_reason == "context_overflow"


def test_extra_parameters_come_from_the_options_and_the_metadata(exchange):
    metadata = {"extra_body": '{"top_k": 2}', "team": "rl"}
    options = {"extra_body": {"top_k": 1, "min_p": 0.1}}
    server, _ = exchange(params={"metadata": metadata}, model_options=options, num_repeats_add_seed=True)
    assert server.requests[0].items() >= {"top_k": 2, "min_p": 0.1, "seed": 0, "metadata": {"team": "rl"}}.items()


@pytest.mark.parametrize(
    "reply, reason, requests",
    [
        ({"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}, "max_output_tokens", 1),
        ({"status": "incomplete"}, "incomplete", 1),
        ({"status": "incomplete", "incomplete_details": {"reason": "max_tokens"}}, "max_output_tokens", 1),
        ({"status": "incomplete", "incomplete_details": {"reason": "network_error"}}, "completed", 2),
        ({"status": "completed", "output": []}, "empty_output", 1),
        ({"output": []}, "completed", 2),
        ({"status": "aborted"}, "completed", 2),
        ({"status": "completed", "usage": {"output_tokens": 10**400}}, "completed", 2),
        ({"status": "failed", "error": {"code": "server_error", "message": "."}}, "completed", 2),
        ({"status": "in_progress"}, "completed", 2),
    ],
)
def test_a_response_that_is_not_complete(exchange, reply, reason, requests):
    server, rollout = exchange({"output": [CALL], **reply})
    assert (rollout.stop_reason, len(server.requests)) == (reason, requests)
    assert all(item["type"] != "function_call_output" for item in rollout.response.output)
