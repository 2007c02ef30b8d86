"""Whose fault it is when a tool call does not come back as one: the server's, or the model's."""

import json
import threading
import time

import pytest
from hypothesis import given, strategies as st

import gym_core
from gym_core import RunStopped, read_rollouts
from gym_core.transport.tool_parser import has_call, rejected_turn

CALL = '{"name": "add", "arguments": {"a": 2, "b": 3}}'
HERMES = f"<tool_call>\n{CALL}\n</tool_call>"
WELL_FORMED = [
    f"Let me add.\n{HERMES}\n{HERMES}",
    f"<|tool_call|>[{CALL}]",
    f"[TOOL_CALLS][{CALL}]",
    f"[{CALL}]",
    '[TOOL_CALLS]add[ARGS]{"a": 2}',
    '<|python_tag|>{"name": "add", "parameters": {"a": 2}}',
    '{"name": "add", "parameters": {"a": 2}}',
    "[add(a=2, b=3)]",
    '<function=add>{"a": 2}</function>',
    "<tool_call>\n<function=add>\n<parameter=a>\n2\n</parameter>\n</function>\n</tool_call>",
    "<tool_call>add\n<arg_key>a</arg_key>\n<arg_value>2</arg_value>\n</tool_call>",
    '<minimax:tool_call><invoke name="add"><parameter name="a">2</parameter></invoke></minimax:tool_call>',
    '<|tool_call_begin|>functions.add:0<|tool_call_argument_begin|>{"a": 2}<|tool_call_end|>',
    '<\uff5ctool\u2581call\u2581begin\uff5c>add<\uff5ctool\u2581sep\uff5c>{"a": 2}',
    '<|channel|>commentary to=functions.add <|constrain|>json<|message|>{"a": 2}',
]
MALFORMED = [
    HERMES.replace("}}", "}"),
    HERMES.replace("}}", "}}}"),
    HERMES.replace("</tool_call>", ""),
    f"{HERMES}<tool_call>oops</tool_call>",
    '<tool_call>{"name": "add"}</tool_call>',
    "<tool_call>" + "[" * 5000,
    "<function=add>\n<parameter=a>2",
    "I would write <tool_call> to call add.",
    CALL,
]


class Adder(gym_core.Environment):
    @gym_core.tool
    def add(self, a: int, b: int):
        """Add two numbers."""
        return a + b

    def verify(self, task, response):
        return response.text == "5"


def says(text=None, **message):
    return {"model": "m", "choices": [{"finish_reason": "stop", "message": {"content": text, **message}}]}


def adds(body):
    """A policy that calls the tool, and repeats its result."""
    if (last := body["messages"][-1])["role"] == "tool":
        return says(last["content"])
    return says(tool_calls=[{"id": "1", "function": {"name": "add", "arguments": '{"a": 2, "b": 3}'}}])


@pytest.mark.parametrize("text", WELL_FORMED)
def test_each_familys_markup_is_a_call_of_the_tool_that_it_names(text):
    assert has_call(text, {"add"})
    assert not has_call(text, {"subtract"})


@pytest.mark.parametrize("text", MALFORMED, ids=lambda text: text[:60])
def test_malformed_markup_is_no_call(text):
    assert not has_call(text, {"add"})


@given(st.sampled_from(WELL_FORMED), st.integers(0, 120), st.integers(0, 9), st.text('<>[]{}|",:= a1', max_size=4))
def test_damaged_markup_is_read_as_a_call_or_kept_as_text(text, at, cut, added):
    damaged = text[:at] + added + text[at + cut :]
    assert not has_call(damaged, {"add"}) or "add" in damaged
    turn = rejected_turn(damaged, "m")
    assert turn.tool_calls or turn.text == damaged


@pytest.mark.parametrize(
    "api, reply",
    [
        ("chat", says(HERMES)),
        ("openai", {"output": [{"role": "assistant", "content": HERMES}]}),
        ("anthropic", {"content": [{"type": "text", "text": HERMES}]}),
        ("chat", (400, {"message": '"auto" tool choice requires --enable-auto-tool-choice and --tool-call-parser'})),
        ("chat", (500, {"error": {"code": 500, "message": "tools param requires --jinja flag"}})),
    ],
)
def test_a_server_without_a_parser_stops_the_run_and_leaves_no_zero(serve, run, api, reply):
    with pytest.raises(RunStopped, match=r"--tool-call-parser NAME in SGLang, or --jinja") as stop:
        run(serve(lambda _: reply).url, 3, environment=Adder, model_type=api)
    assert (stop.value.summary.scored, stop.value.summary.failed) == (0, 0)


def test_a_malformed_call_is_scored_even_if_it_comes_first(serve, run):
    server = serve(lambda body: says(MALFORMED[0]) if len(server.requests) == 1 else adds(body))
    summary = run(server.url, 2, environment=Adder, concurrency=1)
    assert (summary.scored, summary.mean_reward) == (2, 0.5)


def test_markup_in_the_text_is_scored_if_another_request_shows_a_parser(serve, run):
    together = threading.Barrier(2, timeout=20)

    def handler(body):
        if len(body["messages"]) == 1:
            together.wait()
        return says(HERMES) if body["messages"][0]["content"] == "0" else time.sleep(0.1) or adds(body)

    summary = run(serve(handler).url, 2, environment=Adder)
    assert (summary.scored, summary.mean_reward) == (2, 0.5)


@pytest.mark.parametrize(
    "settings",
    [{"responses_create_params": {"tool_choice": "none"}}, {"model_options": {"require_tool_parser": False}}],
)
def test_markup_is_scored_where_no_parser_is_expected(serve, run, settings):
    assert run(serve(lambda _: says(HERMES)).url, environment=Adder, **settings).mean_reward == 0


@pytest.mark.parametrize("api", ["chat", "openai", "anthropic"])
@pytest.mark.parametrize(
    "status, error, text",
    [
        (
            400,
            {"code": "tool_use_failed", "failed_generation": "insufficient_quota " * 999},
            "insufficient_quota " * 999,
        ),
        (400, {"code": "tool_use_failed", "message": "tool call validation failed"}, ""),
        (500, "error parsing tool call: raw='{\"a\": 2', err=unexpected end of JSON input", '{"a": 2'),
        (500, {"code": 500, "message": "Failed to parse input at pos 9: <tool_call>{"}, "<tool_call>{"),
    ],
    ids=["groq", "groq-without-text", "ollama", "llama.cpp"],
)
def test_output_that_the_server_rejects_is_scored_and_not_sampled_again(serve, run, api, status, error, text):
    server = serve(lambda _: (status, {"error": error}))
    [rollout] = read_rollouts(run(server.url, environment=Adder, model_type=api).output)
    assert (rollout.reward, rollout.response.text, len(server.requests)) == (0, text, 1)


def test_a_rejected_call_that_only_breaks_its_schema_gets_the_tools_error(serve, run):
    refusal = 400, {"error": {"code": "tool_use_failed", "failed_generation": CALL.replace("2", '"two"')}}
    server = serve(lambda body: says("5") if len(body["messages"]) > 1 else refusal)
    assert run(server.url, environment=Adder).mean_reward == 1
    assert "error" in json.loads(server.requests[1]["messages"][-1]["content"])
