"""What `ollama` sends to Ollama's own API, and what it makes of replies."""

import threading
import time

import pytest

import gym_core

CALL = {"id": "c1", "function": {"name": "add", "arguments": {"a": 2, "b": 3}}}


class Adder(gym_core.Environment):
    @gym_core.tool
    def add(self, a: int, b: int):
        """Add two numbers."""
        return a + b

    def verify(self, task, response):
        return response.text == "5"


def reply(content="", **message):
    ending = {"done": True, "done_reason": "stop", "prompt_eval_count": 7, "eval_count": 3}
    return {"model": "m", "message": {"role": "assistant", "content": content, **message}, **ending}


@pytest.fixture
def exchange(serve):
    def run(*replies, params=(), path="/v1", **settings):
        queue = [*replies, reply("5")]
        server = serve(lambda _: queue.pop(0))
        row = {"responses_create_params": {"input": "2+3?", **dict(params)}}
        url = server.url.removesuffix("/v1") + path
        [rollout] = gym_core.stream(environment=Adder, input=[row], model_type="ollama", model_url=url, **settings)
        return server, rollout

    return run


def test_a_conversation_is_sent_whole_and_may_not_be_shortened(exchange):
    parts = [{"type": "input_text", "text": "Add."}, {"type": "input_image", "image_url": "data:image/png;base64,AAAA"}]
    params = {
        "input": [{"role": "user", "content": parts}],
        "max_output_tokens": 9,
        "temperature": 0,
        "reasoning": {"effort": "none"},
        "text": {"format": {"type": "json_schema", "name": "sum", "schema": {"type": "integer"}}},
    }
    options = {"extra_body": {"top_k": 20, "stop": "END"}}
    server, rollout = exchange(reply(thinking="Hm.", tool_calls=[CALL]), params=params, model_options=options)
    body = server.requests[1]
    assert body.pop("tools")[0]["function"]["name"] == "add"
    assert body == {
        "model": "m",
        "messages": [
            {"role": "user", "content": "Add.", "images": ["AAAA"]},
            {"role": "assistant", "content": "", "thinking": "Hm.", "tool_calls": [CALL]},
            {"role": "tool", "content": "5", "tool_call_id": "c1", "tool_name": "add"},
        ],
        "options": {"num_ctx": 32768, "num_predict": 9, "temperature": 0, "top_p": 1, "top_k": 20, "stop": ["END"]},
        "think": False,
        "format": {"type": "integer"},
        "stream": False,
        "truncate": False,
        "shift": False,
    }
    assert (rollout.reward, rollout.response.reasoning, rollout.response.usage.total_tokens) == (1, "Hm.", 20)


@pytest.mark.parametrize("path", ["", "/v1", "/v1/chat/completions", "/api/chat"])
def test_any_of_its_urls_leads_to_its_own_route(exchange, path):
    server, _ = exchange(path=path)
    assert server.paths == ["/api/chat"]


@pytest.mark.parametrize(
    "second, reason, requests",
    [
        ((400, {"error": "request (40000 tokens) exceeds the available context size"}), "context_overflow", 2),
        (reply("4") | {"done_reason": "length"}, "max_output_tokens", 2),
        ({"message": {"content": "4 4 4 4"}, "done": False}, "incomplete", 2),
        (reply("4") | {"done_reason": ""}, "completed", 3),
        ((500, {"error": "XML syntax error on line 3: unexpected EOF"}), "empty_output", 2),
    ],
)
def test_how_a_call_ends(exchange, second, reason, requests):
    server, rollout = exchange(reply(tool_calls=[CALL]), second)
    assert (rollout.stop_reason, len(server.requests)) == (reason, requests)


def test_one_request_is_sent_at_a_time(serve):
    slot = threading.Lock()

    def handler(body):
        if not slot.acquire(blocking=False):
            return reply("two at once")
        time.sleep(0.02)
        slot.release()
        return reply("5")

    rows = [{"input": str(number)} for number in range(8)]
    summary = gym_core.evaluate(environment=Adder, input=rows, model_type="ollama", model_url=serve(handler).url)
    assert (summary.scored, summary.mean_reward) == (8, 1)


OLLAMAS_LIST = [
    {"id": "m:latest", "owned_by": "library"},
    {"id": "someone/m:8b", "owned_by": "someone"},
    {"id": "hf.co/maker/m-GGUF:Q4_K_M", "owned_by": "maker"},
]


@pytest.mark.parametrize("model_type", ["chat", "openai", "anthropic"])
def test_a_route_on_which_it_drops_old_messages_is_refused_before_any_request(gym, serve, model_type):
    server = serve(lambda _: reply("5"), models=OLLAMAS_LIST)
    run = ("eval", "run", "--environment", "calculator", "--limit", "1", "--model-url", server.url, "--model", "m")
    error = gym(*run, "--model-api-key", "unused-key", "--model-type", model_type, status=2).stderr
    assert ("is Ollama" in error, "Give --model-type ollama." in error, server.requests) == (True, True, [])
    gym(*run, "--model-type", "ollama")
    assert server.paths == ["/api/chat"]


@pytest.mark.parametrize(
    "models",
    [
        [{"id": "qwen3:8b", "owned_by": "vllm"}],
        [{"id": "maker/m", "owned_by": "maker"}],
        [{"id": "maker/m:free"}],
        [OLLAMAS_LIST[0], {"id": "gpt-4o", "owned_by": "openai"}],
        [],
    ],
)
def test_other_servers_are_not_taken_for_it(serve, models):
    server = serve(lambda _: {"choices": [{"message": {"content": "5"}, "finish_reason": "stop"}]}, models=models)
    summary = gym_core.evaluate(environment=Adder, input=[{"input": "2+3?"}], model_url=server.url, model="m")
    assert summary.mean_reward == 1
