"""The model routes through Anthropic's own client, and what each API says to a bad body."""

import copy
import json

import pytest
from hypothesis import given, strategies as st

SCHEMA = {"type": "object", "properties": {}}
TOOL = {"name": "add", "description": "Add.", "input_schema": SCHEMA}
CALL = 'add {"amount": 1}; Done.'
ASK = {"model": "any", "max_tokens": 9, "messages": [{"role": "user", "content": CALL}]}


@pytest.fixture
def connect(start):
    import anthropic

    clients = []

    def make(upstream, api_key="any", **more):
        url = start(environment="calculator", model_url=upstream.url, **more).urls["policy_model"]
        # It then checks every reply and event against its own types.
        clients.append(
            anthropic.Anthropic(base_url=url, api_key=api_key, max_retries=0, _strict_response_validation=True)
        )
        return clients[-1]

    yield make
    for client in clients:
        client.close()


def streamed(client, **request):
    with client.messages.stream(**request) as stream:
        text = "".join(stream.text_stream)
        message = stream.get_final_message()
    assert text == "".join(block.text for block in message.content if block.type == "text")
    return message


def test_a_tool_loop_whole_and_streamed(connect, model):
    client = connect(model)
    for ask in (client.messages.create, client.beta.messages.create, lambda **request: streamed(client, **request)):
        first = ask(**ASK, tools=[TOOL])
        (use,) = first.content
        assert (first.stop_reason, use.name, use.input) == ("tool_use", "add", {"amount": 1})
        result = {"type": "tool_result", "tool_use_id": use.id, "content": [{"type": "text", "text": "1"}]}
        turns = [
            *ASK["messages"],
            {"role": "assistant", "content": first.content},
            {"role": "user", "content": [result]},
        ]
        last = ask(**ASK | {"messages": turns}, tools=[TOOL])
        assert (last.stop_reason, last.content[0].text) == ("end_turn", "Done.")
        assert (last.usage.input_tokens, last.usage.output_tokens) == (20, 10)
        call = {"id": use.id, "type": "function", "function": {"name": "add", "arguments": '{"amount": 1}'}}
        assert model.requests[-1]["messages"][1:] == [
            {"role": "assistant", "content": None, "tool_calls": [call]},
            {"role": "tool", "tool_call_id": use.id, "content": "1"},
        ]


def test_parameters_reach_the_model_under_its_own_names(connect, model):
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}}
    connect(model).messages.create(
        **ASK | {"messages": [{"role": "user", "content": [{"type": "text", "text": "Look."}, image]}]},
        system=[{"type": "text", "text": "Be brief.", "cache_control": {"type": "ephemeral"}}],
        tools=[TOOL],
        tool_choice={"type": "any", "disable_parallel_tool_use": True},
        stop_sequences=["END"],
        extra_body={"temperature": 0, "top_k": 5},
    )
    picture = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA", "detail": "auto"}}
    assert model.requests[-1] == {
        "model": "m",
        "messages": [
            {"role": "system", "content": "Be brief."},
            {"role": "user", "content": [{"type": "text", "text": "Look."}, picture]},
        ],
        "tools": [{"type": "function", "function": {"name": "add", "description": "Add.", "parameters": SCHEMA}}],
        "tool_choice": "required",
        "parallel_tool_calls": False,
        "max_tokens": 9,
        "stop": ["END"],
        "temperature": 0,
        "top_k": 5,
    }


def test_claude_codes_billing_line_is_dropped_and_its_tool_search_is_understood(connect, model):
    billing = "x-anthropic-billing-header: cc_version=2.1; cch=1fdf3;"
    found = {"type": "tool_result", "tool_use_id": "c", "content": [{"type": "tool_reference", "tool_name": "add"}]}
    search = {"role": "assistant", "content": [{"type": "tool_use", "id": "c", "name": "ToolSearch", "input": {}}]}
    connect(model).messages.create(
        **ASK | {"messages": [*ASK["messages"], search, {"role": "user", "content": [found]}]},
        system=[{"type": "text", "text": text} for text in (billing, "Be brief.")],
    )
    first, *_, last = model.requests[-1]["messages"]
    assert (first["content"], last["content"]) == ("Be brief.", "The tool add can now be called.")


def test_thinking_is_shown_if_asked_for_and_goes_back_to_the_model(connect, serve):
    message = {"content": "4", "reasoning_content": "2 and 2"}
    upstream = serve(lambda body: {"choices": [{"message": message, "finish_reason": "length"}]})
    client = connect(upstream)
    assert [block.type for block in client.messages.create(**ASK).content] == ["text"]
    reply = streamed(client, **ASK, thinking={"type": "adaptive"})
    assert (reply.content[0].thinking, reply.content[1].text, reply.stop_reason) == ("2 and 2", "4", "max_tokens")
    turns = [*ASK["messages"], {"role": "assistant", "content": reply.content}, {"role": "user", "content": "Sure?"}]
    client.messages.create(**ASK | {"messages": turns})
    assert upstream.requests[-1]["messages"][1]["reasoning_content"] == "2 and 2"


def test_each_client_gets_errors_in_its_own_shape(connect, model):
    import anthropic
    import openai

    client = connect(model, api_key="the-right-token", server_token="the-right-token")
    refusals = {
        "invalid_request_error": (400, "max_tokens", lambda: client.messages.create(**ASK | {"max_tokens": 0})),
        "authentication_error": (401, "token", lambda: client.with_options(api_key="wrong").messages.create(**ASK)),
        "not_found_error": (404, "Not Found", lambda: client.messages.count_tokens(model="m", messages=[])),
        "api_error": (
            500,
            "scripted fault",
            lambda: client.messages.create(**ASK | {"messages": [{"role": "user", "content": "refuse"}]}),
        ),
    }
    for kind, (status, words, ask) in refusals.items():
        with pytest.raises(anthropic.APIStatusError, match=words) as caught:
            ask()
        body = caught.value.body
        assert (caught.value.status_code, body["type"], body["error"]["type"]) == (status, "error", kind)
    with openai.OpenAI(base_url=str(client.base_url.join("/v1")), api_key="the-right-token") as other:
        with pytest.raises(openai.UnprocessableEntityError, match="messages") as caught:
            other.chat.completions.create(model="m", messages=[])
        assert openai.types.ErrorObject.model_validate(caught.value.body).type == "invalid_request_error"


TEXT = {"type": "text", "text": "x"}
IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}}
TOKENS = {"prompt_token_ids": [1], "generation_token_ids": [2], "generation_log_probs": [-1.0]}
FORMAT = {"type": "json_schema", "name": "n", "schema": SCHEMA}
FUNCTION = {"name": "add", "description": "Add.", "parameters": SCHEMA}
BODIES = {
    "/v1/messages": {
        "max_tokens": 9,
        "system": [TEXT],
        "messages": [
            {"role": "user", "content": [TEXT, IMAGE]},
            {
                "role": "assistant",
                "content": [
                    {"type": "thinking", "thinking": "t", "signature": "s"},
                    {"type": "redacted_thinking", "data": "d"},
                    {"type": "tool_use", "id": "c", "name": "add", "input": {}},
                ],
            },
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c", "content": [TEXT]}]},
        ],
        "tools": [TOOL],
        "tool_choice": {"type": "tool", "name": "add"},
        "thinking": {"type": "adaptive"},
        "output_config": {"effort": "low", "format": FORMAT},
        "stop_sequences": ["END"],
        "stream": True,
    },
    "/v1/chat/completions": {
        "messages": [
            {"role": "system", "content": [TEXT]},
            {"role": "user", "content": [TEXT, {"type": "image_url", "image_url": {"url": "data:,"}}]},
            {
                "role": "assistant",
                "content": [TEXT],
                "reasoning": "t",
                "tool_calls": [{"id": "c", "function": {"name": "add", "arguments": "{}"}}],
                **TOKENS,
            },
            {"role": "tool", "tool_call_id": "c", "content": [TEXT]},
        ],
        "tools": [{"type": "function", "function": FUNCTION}],
        "tool_choice": {"type": "function", "function": {"name": "add"}},
        "response_format": {"type": "json_schema", "json_schema": FORMAT},
        "metadata": {"extra_body": "{}"},
        "chat_template_kwargs": {},
        "reasoning_effort": "low",
        "logprobs": True,
        "stream": True,
        "stream_options": {"include_usage": True},
    },
    "/v1/responses": {
        "instructions": "x",
        "input": [
            {
                "role": "user",
                "content": [{"type": "input_text", "text": "x"}, {"type": "input_image", "image_url": "u"}],
            },
            {"type": "reasoning", "summary": [{"type": "summary_text", "text": "t"}]},
            {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "x"}]},
            {"type": "function_call", "call_id": "c", "name": "add", "arguments": "{}", "namespace": "n", **TOKENS},
            {"type": "function_call_output", "call_id": "c", "output": [{"type": "input_text", "text": "x"}]},
        ],
        "tools": [{"type": "function", **FUNCTION}, {"type": "namespace", "name": "n", "tools": [FUNCTION]}],
        "tool_choice": {"type": "allowed_tools", "mode": "auto", "tools": [{"type": "function", "name": "add"}]},
        "text": {"format": FORMAT},
        "reasoning": {"effort": "low"},
        "metadata": {"extra_body": "{}", "chat_template_kwargs": "{}"},
        "stream": True,
    },
}
GONE = "(left out)"
ODD = [GONE, None, True, -1, 1e308, 10**30, "", "text", "\ud800", [], [None], [[]], [{}], {}, {"type": "text"}]


def places(value, path=()):
    yield path
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield from places(value[key], (*path, key))


def spoiled(body, path, odd):
    root = holder = [json.loads(json.dumps(body))]
    *way, last = (0, *path)
    for key in way:
        holder = holder[key]
    if odd == GONE:
        del holder[last]
    else:
        holder[last] = copy.deepcopy(odd)
    return json.dumps(root[0]) if root else ""


@pytest.fixture
def post_spoiled(start, saying):
    client = start(environment="calculator", model_url=saying("ok")[1]).client("policy_model")
    for route, body in BODIES.items():
        assert client.post(route, json=body).status_code == 200

    def post(route, path, odd):
        reply = client.post(route, content=spoiled(BODIES[route], path, odd))
        assert reply.status_code in (200, 400 if route == "/v1/messages" else 422), (route, path, odd, reply.text)
        assert reply.status_code == 200 or reply.json()["error"]["type"] == "invalid_request_error"

    return post


SPOTS = [(route, path) for route, body in BODIES.items() for path in places(body)]


def test_a_spoiled_body_is_answered_or_refused(post_spoiled):
    @given(st.sampled_from(SPOTS), st.sampled_from(ODD))
    def check(spot, odd):
        post_spoiled(*spot, odd)

    check()


@pytest.mark.full
def test_every_spoiled_body_is_answered_or_refused(post_spoiled):
    for route, path in SPOTS:
        for odd in ODD:
            post_spoiled(route, path, odd)
