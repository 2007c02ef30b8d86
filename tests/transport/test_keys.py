"""A key from the environment reaches its vendor and nobody else. No test here connects to a vendor."""

import os

import pytest

import gym_core
from gym_core.transport.options import find_key

KEY = "sk-from-the-shell"
TASK = {"input": "2+3?", "answer": "5"}
REPLY = {"choices": [{"message": {"content": "5"}, "finish_reason": "stop"}]}
VENDORS = [
    ("chat", "OPENAI_API_KEY", "OPENAI_BASE_URL"),
    ("openai", "OPENAI_API_KEY", "OPENAI_BASE_URL"),
    ("anthropic", "ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL"),
    ("azure_openai_model", "AZURE_OPENAI_API_KEY", "AZURE_OPENAI_ENDPOINT"),
    ("openrouter", "OPENROUTER_API_KEY", "OPENROUTER_BASE_URL"),
    ("ollama", "OLLAMA_API_KEY", "OLLAMA_BASE_URL"),
]


@pytest.fixture(autouse=True)
def _no_account(monkeypatch):
    for name in [name for name in os.environ if name.endswith(("_API_KEY", "_BASE_URL", "_ENDPOINT"))]:
        monkeypatch.delenv(name)


def run(tasks=1, **settings):
    rows = [TASK | {"input": f"2+3? {number}"} for number in range(tasks)]
    return gym_core.evaluate(environment="exact_match", input=rows, model="m", **settings)


def has_key(server):
    assert server.headers
    return any(KEY in str(headers) for headers in server.headers)


@pytest.mark.parametrize(
    ("variable", "url", "is_sent"),
    [
        ("OPENAI_API_KEY", "https://api.openai.com/v1", True),
        ("OPENAI_API_KEY", "https://API.OpenAI.com:443/v1", True),
        ("OPENAI_API_KEY", "https://eu.api.openai.com/v1", True),
        ("OPENAI_API_KEY", "http://api.openai.com/v1", False),
        ("OPENAI_API_KEY", "http://api.openai.com:443/v1", False),
        ("OPENAI_API_KEY", "https://api.openai.com:8443/v1", False),
        ("OPENAI_API_KEY", "https://api.openai.com.example/v1", False),
        ("OPENAI_API_KEY", "https://myapi.openai.com/v1", False),
        ("OPENAI_API_KEY", "https://api.open\N{CYRILLIC SMALL LETTER A}i.com/v1", False),
        ("OPENAI_API_KEY", "https://api.openai.com@other.example/v1", False),
        ("OPENAI_API_KEY", "https://api.openai.com:443@other.example/v1", False),
        ("OPENAI_API_KEY", "https://other.example\\@api.openai.com/v1", False),
        ("OPENAI_API_KEY", "https://other.example/.api.openai.com", False),
        ("OPENAI_API_KEY", "https://other.example#@api.openai.com", False),
        ("OPENAI_API_KEY", "https://api.anthropic.com/v1", False),
        ("OPENAI_API_KEY", "http://localhost:8000/v1", False),
        ("OPENAI_API_KEY", "https://[", False),
        ("ANTHROPIC_API_KEY", "https://api.anthropic.com/v1", True),
        ("AZURE_OPENAI_API_KEY", "https://mine.openai.azure.com/openai/v1", True),
        ("AZURE_OPENAI_API_KEY", "https://anyones.azure-api.net/openai/v1", False),
        ("OPENROUTER_API_KEY", "https://openrouter.ai/api/v1", True),
        ("OLLAMA_API_KEY", "https://ollama.com/api/chat", True),
        ("VLLM_API_KEY", "http://[::1]:8000/v1", True),
        ("VLLM_API_KEY", "http://localhost.example/v1", False),
        ("VLLM_API_KEY", "https://api.openai.com/v1", False),
        ("LLAMA_API_KEY", "http://localhost:9931/v1", True),
        ("LLAMA_API_KEY", "https://other.example/v1", False),
        ("MY_OWN_KEY", "http://other.example/v1", True),
    ],
)
def test_the_hosts_of_each_variable(monkeypatch, variable, url, is_sent):
    monkeypatch.setenv(variable, KEY)
    assert find_key(url, [variable]).key == (KEY if is_sent else None)


@pytest.mark.parametrize(
    ("url", "is_sent"),
    [
        ("https://gateway.example/ann/v1/responses", True),
        ("https://gateway.example:443/ann", True),
        ("http://gateway.example/ann/v1", False),
        ("https://gateway.example:8443/ann/v1", False),
        ("https://gateway.example/anna/v1", False),
        ("https://gateway.example/ann/../bob/v1", False),
        ("https://gateway.example/ann/..%2fbob/v1", False),
    ],
)
def test_a_base_url_covers_one_server_and_one_path(monkeypatch, url, is_sent):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("OPENAI_BASE_URL", "https://gateway.example/ann/v1/")
    assert find_key(url, ["OPENAI_API_KEY"]).key == (KEY if is_sent else None)


@pytest.mark.parametrize(("kind", "variable", "url_variable"), VENDORS)
def test_each_model_type_sends_it_only_to_the_vendors_url(serve, monkeypatch, kind, variable, url_variable):
    vendor, other = (serve(lambda _: (401, {"error": {"message": "Who are you?"}})) for _ in range(2))
    monkeypatch.setenv(variable, KEY)
    monkeypatch.setenv(url_variable, vendor.url.removesuffix("/v1"))
    with pytest.raises(gym_core.GymError, match=f"key with --model-api-key. {variable} is set, .* {url_variable}"):
        run(model_type=kind, model_url=other.url)
    with pytest.raises(gym_core.GymError, match=f"refused the API key.*is from {variable}"):
        run(model_type=kind, model_url=vendor.url)
    assert (has_key(vendor), has_key(other)) == (True, False)


@pytest.mark.parametrize(
    ("kind", "variable"), [("chat", "VLLM_API_KEY"), ("vllm", "VLLM_API_KEY"), ("llama_cpp", "LLAMA_API_KEY")]
)
def test_the_key_of_a_self_hosted_server_goes_to_this_machine(serve, monkeypatch, kind, variable):
    server = serve(lambda _: REPLY)
    monkeypatch.setenv(variable, KEY)
    run(model_type=kind, model_url=server.url)
    assert has_key(server)


def test_each_replica_is_decided_alone(serve, monkeypatch):
    vendor, other = serve(lambda _: REPLY), serve(lambda _: REPLY)
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("OPENAI_BASE_URL", vendor.url)
    assert run(8, model_url=[vendor.url, other.url]).scored == 8
    assert (has_key(vendor), has_key(other)) == (True, False)


def test_a_redirect_does_not_take_the_key_elsewhere(serve, monkeypatch):
    other = serve(lambda _: REPLY)
    vendor = serve(lambda _: (307, {}, {"Location": f"{other.url}/chat/completions"}))
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("OPENAI_BASE_URL", vendor.url)
    with pytest.raises(gym_core.GymError, match="HTTP 307"):
        run(model_url=vendor.url)
    assert has_key(vendor) and not other.requests


def test_a_judge_gets_neither_the_vendors_key_nor_the_policys(serve, monkeypatch):
    policy, judge = serve(lambda _: REPLY), serve(lambda _: (403, b"Forbidden"))
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    with pytest.raises(gym_core.GymError, match=r"key with --judge-api-key\. OPENAI_API_KEY is set"):
        gym_core.evaluate(environment="judge", limit=1, model_url=policy.url, model_api_key=KEY, judge_url=judge.url)
    assert (has_key(policy), has_key(judge)) == (True, False)


def test_a_setting_can_send_the_variable_to_any_server(serve, monkeypatch):
    server = serve(lambda _: REPLY)
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    run(model_url=server.url, overrides=["+model_api_key=${oc.env:OPENAI_API_KEY}"])
    assert has_key(server)


def test_a_variable_that_cannot_be_a_key_is_named(serve, monkeypatch):
    monkeypatch.setenv("VLLM_API_KEY", "two\nlines")
    with pytest.raises(gym_core.GymError, match="VLLM_API_KEY holds a line break"):
        run(model_url=serve(lambda _: REPLY).url)
