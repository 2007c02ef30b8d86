"""Where `azure_openai_model` sends its requests, beside Azure's own client."""

import threading
import time

import pytest

import gym_core

REPLY = {"choices": [{"message": {"role": "assistant", "content": "5"}, "finish_reason": "stop"}]}
NEMO = """
policy_model:
  responses_api_models:
    azure_openai_model:
      entrypoint: app.py
      openai_base_url: ${policy_base_url}
      openai_api_key: ${policy_api_key}
      openai_model: ${policy_model_name}
      default_query: {api-version: 2024-10-21}
      num_concurrent_requests: 2
"""


@pytest.fixture(autouse=True)
def _no_account(monkeypatch):
    for name in ("AZURE_OPENAI_ENDPOINT", "AZURE_OPENAI_API_KEY", "AZURE_OPENAI_AD_TOKEN"):
        monkeypatch.delenv(name, raising=False)


def run(tasks=1, **settings):
    rows = [{"input": f"2+3? {number}", "answer": "5"} for number in range(tasks)]
    return gym_core.evaluate(environment="exact_match", input=rows, **settings)


def test_nemo_gyms_config_reaches_the_url_of_the_official_client(serve, write):
    from openai import AzureOpenAI

    open_now, peak = set(), []

    def handler(body):
        open_now.add(threading.get_ident())
        peak.append(len(open_now))
        time.sleep(0.02)
        open_now.remove(threading.get_ident())
        return REPLY

    server = serve(handler)
    resource = server.url.removesuffix("/v1")
    with AzureOpenAI(azure_endpoint=resource, api_key="secret", api_version="2024-10-21") as client:
        client.chat.completions.create(model="mine", messages=[{"role": "user", "content": "Hi."}])
    write({"azure.yaml": NEMO})
    given = {"policy_base_url": resource, "policy_api_key": "secret", "policy_model_name": "mine"}
    assert run(8, config="azure.yaml", max_output_tokens=9, **given).scored == 8
    assert len(set(server.paths)) == 1
    assert {one["api-key"] for one in server.headers} == {"secret"}
    assert (server.requests[-1]["max_completion_tokens"], max(peak)) == (9, 2)


@pytest.mark.parametrize(
    "given, path",
    [
        ("", "/openai/v1/chat/completions"),
        ("/", "/openai/v1/chat/completions"),
        ("/openai/", "/openai/v1/chat/completions"),
        ("/openai/v1/", "/openai/v1/chat/completions"),
        ("?api-version=preview", "/openai/v1/chat/completions?api-version=preview"),
        ("/?api-version=2024-10-21", "/openai/deployments/mine/chat/completions?api-version=2024-10-21"),
        ("/openai/deployments/mine/chat/completions?api-version=2025-01-01-preview", None),
    ],
)
def test_a_url_as_people_paste_it(serve, monkeypatch, given, path):
    server = serve(lambda _: REPLY)
    monkeypatch.setenv("AZURE_OPENAI_ENDPOINT", server.url.removesuffix("/v1") + given)
    monkeypatch.setenv("AZURE_OPENAI_API_KEY", "from-the-shell")
    run(model_type="azure_openai_model", model="mine")
    assert server.paths == [path or given]
    assert (server.headers[0]["api-key"], server.headers[0]["Authorization"]) == ("from-the-shell", None)


def test_a_missing_or_wrong_deployment_stops_the_run(serve):
    url = serve(lambda _: (404, {"error": {"code": "DeploymentNotFound", "message": "No such thing."}})).url
    with pytest.raises(gym_core.GymError, match="--model DEPLOYMENT"):
        run(model_type="azure_openai_model", model_url=url)
    with pytest.raises(gym_core.RunStopped, match="has no model 'other'"):
        run(model_type="azure_openai_model", model_url=url, model="other")
