"""An output limit that does not fit the server's context, in each server's words."""

import pytest

import gym_core

CONTEXT = 4096
WITH_NUMBERS = {
    "openai": "This model's maximum context length is {context} tokens. However, you requested {total} tokens "
    "({prompt} in the messages, {limit} in the completion). Please reduce the length of the messages or completion.",
    "vllm": "'max_tokens' or 'max_completion_tokens' is too large: {limit}. This model's maximum context length is "
    "{context} tokens and your request has {prompt} input tokens ({limit} > {context} - {prompt}).",
    "sglang": "Requested token count exceeds the model's maximum context length of {context} tokens. You requested a "
    "total of {total} tokens: {prompt} tokens from the input messages and {limit} tokens for the completion.",
    "anthropic": "input length and `max_tokens` exceed context limit: {prompt} + {limit} > {context}, decrease one",
    "tgi": "Input validation error: `inputs` tokens + `max_new_tokens` must be <= {context}. Given: {prompt} `inputs` "
    "tokens and {limit} `max_new_tokens`",
    "openrouter": "This endpoint's maximum context length is {context} tokens. However, you requested about {total} "
    "tokens ({prompt} of text input, {limit} in the output).",
}
WITHOUT_NUMBERS = {
    "vllm": "This model's maximum context length is {context} tokens. However, you requested {limit} output tokens and "
    "your prompt contains at least 1 input tokens.",
    "groq": "Please reduce the length of the messages or completion.",
}
APIS = {
    "chat": ("max_tokens", {"choices": [{"message": {"content": "yes"}}]}),
    "openai": ("max_output_tokens", {"output": [{"role": "assistant", "content": "yes"}]}),
    "anthropic": ("max_tokens", {"content": [{"type": "text", "text": "yes"}]}),
}


class TwoTurns(gym_core.Environment):
    turns = 0

    async def reply(self, response):
        self.turns += 1
        return "Again." if self.turns == 1 else None

    async def verify(self, task, response):
        return self.turns == 2


@pytest.fixture
def play(serve, run):
    """`play(wording, prompts)` gives the limits that were sent, and the rollout. `prompts` are each turn's tokens."""

    def play(wording, prompts, api="chat", asked=32768, spare=0, default=0, lowest=None):
        field, reply = APIS[api]

        def handler(body):
            prompt, limit = prompts[len(body.get("messages") or body["input"]) // 2], body.get(field, default)
            if lowest and limit < lowest:
                return 400, {"error": {"message": f"{field}: Field required, and at least {lowest}"}}
            if prompt + max(limit, 1) + spare <= CONTEXT:
                return reply
            words = wording.format(context=CONTEXT, prompt=prompt, limit=limit, total=prompt + limit)
            return 400, {"error": {"message": words, "code": 400}}

        server = serve(handler)
        summary = run(server.url, environment=TwoTurns, model_type=api, max_output_tokens=asked)
        [rollout] = gym_core.read_rollouts(summary.output)
        return [body.get(field) for body in server.requests], rollout.stop_reason

    return play


@pytest.mark.parametrize("server", WITH_NUMBERS)
def test_each_turn_is_asked_again_with_the_room_that_is_left(play, server):
    assert play(WITH_NUMBERS[server], [96, 1096]) == ([32768, 4000, 32768, 3000], "completed")


@pytest.mark.parametrize("api", APIS)
def test_only_a_prompt_that_does_not_fit_is_an_overflow(play, api):
    assert play(WITH_NUMBERS["anthropic"], [96, 4096], api) == ([32768, 4000, 32768], "context_overflow")


def test_a_server_that_wants_a_token_to_spare_gets_it(play):
    assert play(WITH_NUMBERS["sglang"], [96, 3096], asked=1000, spare=1) == ([1000, 1000, 999], "completed")


def test_the_servers_own_default_limit_is_lowered_too(play):
    assert play(WITH_NUMBERS["tgi"], [96, 3996], asked=None, default=1024) == ([None, None, 100], "completed")


@pytest.mark.parametrize("server", WITHOUT_NUMBERS)
def test_without_numbers_the_server_works_out_the_room(play, server):
    assert play(WITHOUT_NUMBERS[server], [96, 5000]) == ([32768, None, 32768, None], "context_overflow")


def test_a_server_that_needs_a_limit_and_gives_no_numbers_is_asked_with_less(play):
    limits, reason = play(WITHOUT_NUMBERS["groq"], [96, 3000], "anthropic", asked=4000, lowest=1)
    assert (limits, reason) == ([4000, 4000, None, 2000, 1000], "completed")


def test_less_room_than_the_lowest_limit_is_an_overflow(play):
    limits, reason = play(WITH_NUMBERS["openai"], [96, 4090], "openai", asked=100, lowest=16)
    assert (limits, reason) == ([100, 100, 6], "context_overflow")


@pytest.mark.parametrize(
    "words",
    [
        "max_tokens is too large: 9000. This model supports at most 4096 completion tokens.",
        "max_tokens=9000 cannot be greater than max_model_len=4096. Please request fewer output tokens.",
        "max_tokens=9000 cannot be greater than max_model_len=max_total_tokens=4096.",
        "max_tokens: 9000 > 4096, which is the maximum allowed number of output tokens",
        "`max_tokens` must be less than or equal to `4096`",
        "Invalid max_tokens value, the valid range of max_tokens is [1, 4096]",
    ],
)
def test_the_longest_output_that_a_server_takes_is_learnt_once(serve, run, yes, words):
    server = serve(lambda body: (400, {"error": {"message": words}}) if body["max_tokens"] > 4096 else yes)
    assert run(server.url, 3, max_output_tokens=9000, concurrency=1).mean_reward == 1
    assert [body["max_tokens"] for body in server.requests] == [9000, 4096, 4096, 4096]
