"""What one bad reply does to a rollout and to the run."""

import email.utils
import json
import socket
import time

import pytest

from gym_core import Environment, GymError, RunStopped, read_rollouts

pytestmark = pytest.mark.usefixtures("hurried")


def error(message, **fields):
    return {"error": {"message": message, **fields}}


class AsksAgain(Environment):
    async def reply(self, response):
        return "Again."

    async def verify(self, task, response):
        return 0


def first_then(first, then):
    replies = [first]
    return lambda body: replies.pop() if replies else then


@pytest.mark.parametrize(
    "fault",
    [
        *((status, error("not now")) for status in (408, 409, 429, 500, 502, 503, 504, 520, 529)),
        None,
        (200, b""),
        (200, b"<html>a gateway's page</html>"),
        (200, b"\xff\xfe\x00"),
        (200, b'{"choices": [{"mess', {"Content-Length": 500}),
        (200, b"null"),
        (200, []),
        (200, {"choices": []}),
        (200, {"choices": [{"message": None}]}),
        (200, {"choices": [{"message": {"content": 5}}]}),
        (
            200,
            {"choices": [{"finish_reason": "abort", "message": {"content": "insufficient_quota: prompt is too long"}}]},
        ),
        (500, error("Context size has been exceeded.")),
        (500, error("Decode out of memory: batch exceeds the available context size, try again")),
        *(
            (200, {"choices": [{"finish_reason": reason, "message": {"content": "half"}}]})
            for reason in ("insufficient_system_resource", "network_error", "cancelled", "", None, 3)
        ),
        (200, {"choices": [{"finish_reason": "stop", "message": {"content": ""}}], **error("died", code=502)}),
        (200, {"choices": [{"message": {}}]}),
        (200, {"choices": [{"finish_reason": "stop", "message": {}}]}),
        (200, {"choices": [{"message": {"role": "assistant", "content": None}}]}),
        *(
            (200, {"choices": [{"message": {"content": "no"}}], "usage": usage})
            for usage in (
                {"completion_tokens": 10**400},
                {"prompt_tokens": -5},
                {"prompt_tokens_details": {"cached_tokens": 10**400}},
            )
        ),
        *(
            (200, b'{"choices": [{"message": {"content": "no", "reasoning_details": %s}}]}' % (b"[" * n + b"]" * n))
            for n in (150, 600, 100_000)
        ),
        (500, b'{"error": {"message": %s}}' % (b"[" * 900 + b"]" * 900)),
        *((429, error("wait"), {"Retry-After": value}) for value in ("soon", "-5", "nan", "", "1 Jan 99999999999 0:0")),
    ],
    ids=lambda fault: str(fault)[:60],
)
def test_a_passing_fault_is_retried(serve, run, yes, fault):
    summary = run(serve(first_then(fault, yes)).url)
    assert (summary.scored, summary.failed, summary.retries, summary.mean_reward) == (1, 0, 1, 1)


@pytest.mark.parametrize("status, as_date", [(429, False), (429, True), (503, False)])
def test_retry_after_is_honoured_and_is_not_on_the_episodes_clock(serve, run, yes, status, as_date):
    not_before, arrivals = [], []

    def handler(body):
        if body["messages"][0]["content"] == "ping":
            return yes
        arrivals.append(time.time())
        if not_before:
            return yes
        not_before.append(int(time.time()) + 2 if as_date else time.time() + 1)
        return (
            status,
            error("wait"),
            {"Retry-After": email.utils.formatdate(not_before[0], usegmt=True) if as_date else 1},
        )

    [rollout] = read_rollouts(run(serve(handler).url).output)
    assert arrivals[1] >= not_before[0]
    assert rollout.reward == 1
    assert rollout.timing.queued >= 0.9


def test_a_slow_attempt_that_fails_spends_none_of_the_episodes_time(serve, run, yes):
    call = {"choices": [{"message": {"tool_calls": [{"id": "1", "function": {"name": "look", "arguments": "{}"}}]}}]}
    replies = [yes, call]

    def handler(body):
        if len(server.requests) == 1:
            time.sleep(2.1)
            return 500, error("late")
        return yes if body["messages"][0]["content"] == "ping" else replies.pop()

    server = serve(handler)
    [rollout] = read_rollouts(run(server.url, max_episode_seconds=2).output)
    assert (rollout.stop_reason, rollout.steps, rollout.reward) == ("completed", 2, 1)
    assert rollout.timing.queued >= 2.1


def test_a_request_that_always_fails_has_bounded_attempts_and_is_no_outage(serve, run, yes, caplog):
    server = serve(lambda body: (500, error("bad tokens")) if body["messages"][0]["content"] == "2" else yes)
    summary = run(server.url, 5)
    [failed] = read_rollouts(summary.failures_file)
    assert (summary.status, summary.scored, summary.failed, summary.mean_reward) == ("finished", 4, 1, 1)
    assert [body["messages"][0]["content"] for body in server.requests].count("2") == 10
    assert (failed.failure.stage, failed.failure.http_status) == ("model", 500)
    assert failed.failure.message == f"{server.url} failed on each of 10 attempts: HTTP 500: bad tokens"
    assert json.loads(failed.failure.response_body) == error("bad tokens")
    assert "is down" not in caplog.text


def test_retry_after_in_milliseconds_wins_over_the_one_in_seconds(serve, run, yes):
    server = serve(first_then((429, error("wait"), {"retry-after-ms": 300, "Retry-After": 86400}), yes))
    [rollout] = read_rollouts(run(server.url).output)
    assert rollout.reward == 1
    assert rollout.timing.queued >= 0.29


def test_a_reply_that_can_never_be_stored_fails_only_its_rollout(serve, run, yes):
    deep = b'{"choices": [{"message": {"content": "yes", "reasoning_details": %s}}]}' % (b"[" * 600 + b"]" * 600)
    odd = {"0": deep, "1": yes | {"usage": {"completion_tokens": 10**400}}}
    server = serve(lambda body: odd.get(body["messages"][0]["content"], yes))
    summary = run(server.url, 4, model_options={"max_attempts": 2})
    assert (summary.status, summary.scored, summary.failed, summary.mean_reward) == ("finished", 2, 2, 1)


@pytest.mark.parametrize(
    "status, body",
    [
        (400, error("This model's maximum context length is 4096 tokens. However, you requested 5000 tokens.")),
        (400, error("The decoder prompt (length 5000) is longer than the maximum model length of 4096.")),
        (400, error("The engine prompt length 5000 exceeds the max_model_len 4096.")),
        (400, error("The prompt (total length 5000) is too long to fit into the model (context length 4096).")),
        (400, error("max_tokens must be at least 1, got -17.")),
        (400, {"message": "The input (5000 tokens) is longer than the model's context length (4096 tokens)."}),
        (400, {"message": "Input length (5000 tokens) exceeds the maximum allowed length (4090 tokens)."}),
        (400, error("request (5000 tokens) exceeds the available context size (4096 tokens)")),
        (500, error("too much", type="exceed_context_size_error")),
        (400, {"detail": "The prompt has 5000 tokens, but the model takes at most 4096, prompt and answer."}),
        (422, {"error": "Input validation error: `inputs` tokens + `max_new_tokens` must be <= 4096."}),
        (400, error("Too much.", code="context_length_exceeded")),
        (200, error("Too much.", code="context_length_exceeded")),
        (400, error("Provider returned error", metadata={"raw": "prompt is too long: 5000 tokens > 4096"})),
        (400, {"error": "This model's maximum prompt length is 4096 but the request contains 5000 tokens."}),
        (400, error("Please reduce the length of the messages or completion.")),
        (400, error("Invalid request: Your request exceeded model token limit: 4096")),
        (400, error("Range of input length should be [1, 4096]")),
        (400, error("invalid params, context window exceeds limit (2013)")),
        (400, error("Prompt exceeds max length")),
        (400, [error("The input token count (5000) exceeds the maximum number of tokens allowed (4096).")]),
    ],
    ids=lambda value: str(value)[:70],
)
def test_a_context_overflow_is_a_truncation(serve, run, yes, status, body):
    server = serve(lambda request: (status, body) if len(request["messages"]) > 1 else yes)
    [rollout] = read_rollouts(run(server.url, environment=AsksAgain).output)
    assert (rollout.stop_reason, len(server.requests)) == ("context_overflow", 2)


@pytest.mark.parametrize(
    "status, body",
    [
        (400, error("max_tokens is too large: 50000. This model supports at most 16384 completion tokens.")),
        (400, error("max_tokens=9000 cannot be greater than max_model_len=4096.")),
        (400, error("The tool's name exceeds the maximum allowed length.")),
        (400, b""),
        (413, b"<html>Request Entity Too Large</html>"),
        (422, {"detail": [{"loc": ["body"], "msg": "Field required", "input": "What is a maximum context length?"}]}),
    ],
    ids=lambda value: str(value)[:70],
)
def test_any_other_bad_request_is_a_failure_and_is_not_retried(serve, run, status, body):
    server = serve(lambda _: (status, body))
    summary = run(server.url)
    assert (summary.scored, summary.failed, summary.mean_reward, len(server.requests)) == (0, 1, None, 1)


@pytest.mark.parametrize(
    "status, body, words",
    [
        (401, error("Incorrect API key provided: sk-wrong-key"), "refused the API key"),
        (403, b"Forbidden", "refused the API key"),
        (429, error("Out of credit.", code="insufficient_quota"), "refused the API key"),
        (400, error("You have reached your specified workspace API usage limits."), "refused the API key"),
        (429, error("Wait.", details={"error_code": "enforced_spend_limit_reached"}), "refused the API key"),
        (404, error("The model `qwen` does not exist."), "has no model 'qwen' .* Did you mean 'qwen3'"),
        (400, {"detail": "Server is pinned to 'qwen3'; requested 'qwen'."}, "has no model 'qwen'"),
        (404, b"", "has no model 'qwen'"),
    ],
)
def test_a_wrong_key_or_model_stops_at_once(serve, run, status, body, words):
    server = serve(lambda _: (status, body), models=["qwen3"])
    with pytest.raises(RunStopped, match=f"{server.url} {words}") as stop:
        run(server.url, 20, model="qwen", model_api_key="sk-wrong-key", concurrency=1)
    assert (len(server.requests), stop.value.summary.failed) == (1, 0)
    assert "sk-wrong-key" not in str(stop.value)


def test_a_key_refused_by_the_list_of_models_is_not_blamed_on_a_missing_name(serve, run, yes, monkeypatch):
    server = serve(lambda _: yes)
    monkeypatch.setattr(server.RequestHandlerClass, "do_GET", lambda self: self.answer(401, error("Unauthorized")))
    with pytest.raises(GymError, match="refused a request without an API key"):
        run(server.url, model=None)
    assert run(server.url).scored == 1


def test_the_model_must_be_named_unless_the_server_has_one(serve, run, yes):
    server = serve(lambda _: yes, models=["only"])
    run(server.url, model=None)
    assert server.requests[0]["model"] == "only"
    with pytest.raises(GymError, match=r"Name the model with --model.* serves a, b"):
        run(serve(lambda _: yes, models=["a", "b"]).url, model=None)


def test_a_redirect_is_not_followed(serve, run, yes):
    elsewhere = serve(lambda _: yes)
    with pytest.raises(RunStopped, match="has no such route"):
        run(serve(lambda _: (307, b"", {"Location": f"{elsewhere.url}/chat/completions"})).url)
    assert elsewhere.requests == []


def test_once_requests_have_passed_a_403_is_about_one_of_them(serve, run, yes):
    server = serve(lambda body: (403, error("flagged")) if body["messages"][0]["content"] == "1" else yes)
    summary = run(server.url, 3, concurrency=1)
    assert (summary.status, summary.scored, summary.failed) == ("finished", 2, 1)


@pytest.mark.parametrize("accepts", [False, True])
def test_a_server_that_never_answers_is_named(run, accepts):
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        if accepts:
            port.listen()
        url = f"http://127.0.0.1:{port.getsockname()[1]}/v1"
        with pytest.raises(GymError, match=f"{url} did not answer within 0.5 s"):
            run(url, model_endpoint_readiness_timeout_seconds=0.5)


def test_a_server_that_is_starting_is_waited_for(serve, run, yes, monkeypatch):
    server, statuses = serve(lambda _: yes), [200, 503, 503]
    models = {"data": [{"id": "m"}]}
    monkeypatch.setattr(server.RequestHandlerClass, "do_GET", lambda self: self.answer(statuses.pop(), models))
    assert run(server.url, model=None).scored == 1


@pytest.mark.parametrize("ending", ["", "/", "/v1/", "/v1/chat/completions"])
def test_a_url_may_be_the_bare_address_or_the_whole_route(serve, run, yes, ending):
    server = serve(lambda _: yes)
    run(server.url.removesuffix("/v1") + ending)
    assert server.paths == ["/v1/chat/completions"]


def test_the_reported_replies(serve, run, yes, cases):
    for case in cases("model_reply"):
        expected, times = case["expected"], []
        reply = first_then((case["http_status"], case["body"], case.get("headers", {})), yes)
        if expected["outcome"] == "context_overflow":  # It is scored only once the model has had a turn.
            server = serve(first_then(yes, (case["http_status"], case["body"])))
            [rollout] = read_rollouts(run(server.url, environment=AsksAgain).output)
            assert (rollout.stop_reason, len(server.requests)) == ("context_overflow", 2)
            continue
        server = serve(lambda body, reply=reply, times=times: times.append(time.monotonic()) or reply(body))
        summary = run(server.url, model_type={"chat": "chat", "responses": "openai"}[case["api"]])
        [rollout] = read_rollouts(summary.output if summary.scored else summary.failures_file)
        stop_reason = {"truncated": "max_output_tokens", "bad_request": "failed"}.get(expected["outcome"], "completed")
        assert (rollout.stop_reason, summary.retries) == (stop_reason, expected.get("retryable", 0)), case["id"]
        assert times[-1] - times[0] >= expected.get("min_wait_s", 0)
        assert rollout.response.text == expected.get("text", rollout.response.text)
        assert rollout.response.reasoning == expected.get("reasoning", "")
