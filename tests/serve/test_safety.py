import json
import socket
import subprocess
import sys
from pathlib import Path

import httpx
import pytest
import yaml
from omegaconf import OmegaConf
from starlette.requests import Request

from gym_core import GymError, evaluate
from gym_core.http.app import Guard
from gym_core.http.site import Refusal

ROW = {"input": "x", "target": 0}
KEYS = ("sk-policy-0123456789", "sk-judge-0123456789", "sk-option-0123456789", "free-variable-0123456789")


def test_a_web_page_cannot_drive_a_server(shop, start):
    client = start(environment="counter").client("counter")
    for headers in ({"Origin": "http://localhost:3000"}, {"Sec-Fetch-Site": "cross-site"}, {"Host": "page.example"}):
        assert client.post("/seed_session", json=ROW, headers=headers).status_code == 403
    assert client.get("/openapi.json", headers={"Host": "page.example:80"}).status_code == 403
    assert client.get("/openapi.json", headers={"Host": "localhost:80", "Sec-Fetch-Site": "none"}).status_code == 200


def test_with_a_token_only_the_health_routes_are_open(shop, start, model, monkeypatch):
    running = start(environment="counter", model_url=model.url, server_token="a-long-enough-token")
    for url in (running.head, *running.urls.values()):
        assert httpx.get(f"{url}/health").json() == {"status": "ok"}
        assert httpx.get(f"{url}/metrics").status_code == 401
        assert httpx.post(f"{url}/run", headers={"Authorization": "Bearer wrong"}).status_code == 401
    settings = {"no_serve": True, "head_server": {"port": running.port}, "input": [ROW]}
    with pytest.raises(GymError, match="GYM_SERVER_TOKEN"):
        evaluate(**settings)
    monkeypatch.setenv("GYM_SERVER_TOKEN", "a-long-enough-token")
    assert evaluate(**settings).mean_reward == 1


def test_another_machine_is_refused_unless_it_was_allowed():
    request = Request(
        {"type": "http", "method": "POST", "headers": [], "client": ("192.0.2.7", 1), "server": ("192.0.2.1", 2)}
    )
    with pytest.raises(Refusal, match="Another machine"):
        Guard().check(request, "/run")
    assert Guard(open_to_others=True).check(request, "/run") is None


def test_no_route_gives_out_a_secret(shop, start, model):
    running = start(
        environment=["counter", "judged"],
        model_type="vllm_model",
        policy_base_url=model.url,
        policy_api_key=KEYS[0],
        judge_url=model.url,
        judge_api_key=KEYS[1],
        tavily=KEYS[3],
        counter={"resources_servers": {"counter": {"api_key": KEYS[2], "description": r"\${oc.env:HOME}"}}},
    )
    pages = [running.client().get(path).text for path in ("/global_config_dict_yaml", "/server_instances", "/metrics")]
    pages.append(running.client("counter").get("/gym/environment").text)
    crash = {"input": 'special {"what": "crash"}', "target": 0}
    pages += [
        running.client("counter_simple_agent").post("/run", json=crash | more).text for more in ({}, {"_gym": {}})
    ]
    assert "broken with ****" in pages[-1] and "broken with ****" in pages[-2]
    leak = {"input": "Hi", "target": 0, "leak": True}
    pages += [running.client("counter_simple_agent").post("/run", json=leak | more).text for more in ({}, {"_gym": {}})]
    assert "asked with ****" in pages[-1] and "asked with ****" in pages[-2]
    assert [key for key in KEYS if key in "".join(pages)] == []
    config = OmegaConf.create(json.loads(pages[0]))
    assert config.counter.resources_servers.counter.description == "${oc.env:HOME}"
    agent = yaml.safe_load(json.loads(pages[0]))["counter_simple_agent"]["responses_api_agents"]["simple_agent"]
    assert f"http://{agent['host']}:{agent['port']}" == running.urls["counter_simple_agent"]


def test_a_graders_tool_error_is_a_crash(shop, start):
    client, row = start(environment="counter").client("counter"), ROW | {"slip": True}
    client.post("/seed_session", json=row)
    reply = client.post("/verify", json=row | {"response": {"output": []}})
    assert reply.status_code == 500 and "Not from a tool." in reply.text


def test_a_session_id_cannot_be_chosen(shop, start):
    running = start(environment="counter")
    client = running.client("counter")
    client.post("/seed_session", json=ROW)
    ((name, issued),) = client.cookies.items()
    assert len(issued) == 32
    chosen = httpx.post(f"{running.urls['counter']}/seed_session", json=ROW, cookies={name: "mine"})
    assert chosen.cookies[name] not in ("mine", issued)
    assert httpx.post(f"{running.urls['counter']}/add", json={"amount": 1}, cookies={name: "mine"}).status_code == 410


def test_a_port_in_use_is_named(start):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(GymError, match=f"Port {port} of 127.0.0.1, for 'math', is in use"):
            start(environment="math", math={"resources_servers": {"math": {"port": port}}})
        with pytest.raises(GymError, match=f"Port {port} .* the head server"):
            start(environment="math", head_server={"port": port})


@pytest.mark.full
@pytest.mark.timeout(1800)
@pytest.mark.parametrize("instance", ["policy_model", "calculator_simple_agent", "calculator", "mcqa", "wordle", None])
def test_schemathesis_finds_no_500_that_bad_input_causes(start, saying, instance):
    running = start(environment=["calculator", "wordle"], resources_server="mcqa", model_url=saying("42")[1])
    base = running.urls.get(instance, running.head)
    command = [Path(sys.executable).with_name("schemathesis"), "run", f"{base}/openapi.json", "--seed", "1"]
    options = ["--checks", "not_a_server_error", "--max-examples", "40", "--phases", "coverage,fuzzing"]
    done = subprocess.run([*command, *options], capture_output=True, text=True)
    print(done.stdout[-6000:])
    assert done.returncode == 0
