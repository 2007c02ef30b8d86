"""A user's own agent, written for NeMo Gym, which reaches its models in each of the ways that shipped agents do."""

import json
import os
import signal
import subprocess
import time
from pathlib import Path

import psutil
import pytest

pytestmark = [pytest.mark.peer, pytest.mark.offline, pytest.mark.timeout(600)]

KEY = "sk-policy-0123456789abcdef"
APP = """
import asyncio, contextlib, json, os, sys
from pathlib import Path

import openai
from nemo_gym.base_resources_server import BaseRunRequest
from nemo_gym.base_responses_api_agent import BaseResponsesAPIAgentConfig, SimpleResponsesAPIAgent
from nemo_gym.config_types import ModelServerRef
from nemo_gym.server_utils import get_server_url, is_nemo_gym_fastapi_entrypoint

PROGRAM = '''
import json, sys, urllib.request
body = json.dumps({"input": sys.argv[2]}).encode()
urllib.request.urlopen(urllib.request.Request(sys.argv[1] + "/responses", body, {"Content-Type": "application/json"}))
'''

class Config(BaseResponsesAPIAgentConfig):
    model_server: ModelServerRef
    user_model_server: ModelServerRef
    direct_url: str
    direct_key: str

class Row(BaseRunRequest):
    ways: list[str]

class Caller(SimpleResponsesAPIAgent):
    config: Config

    async def responses(self, body: dict) -> dict:
        return await (await self.server_client.post(self.config.model_server.name, "/v1/responses", json=body)).json()

    async def run(self, body: Row) -> dict:
        Path("pid").write_text(str(os.getpid()))
        policy = self.config.model_server.name
        Path("port").write_text(get_server_url(policy).rpartition(":")[2])
        for way in body.ways:
            if way in ("own route", "user"):
                name = self.config.user_model_server.name if way == "user" else self.config.name
                await self.server_client.post(name, "/v1/responses", json={"input": way})
            elif way in ("sdk", "direct"):
                url = get_server_url(policy) + "/v1" if way == "sdk" else self.config.direct_url
                with contextlib.suppress(openai.OpenAIError):
                    client = openai.AsyncOpenAI(base_url=url, api_key=self.config.direct_key)
                    await client.chat.completions.create(model="m", messages=[{"role": "user", "content": way}])
            else:
                url = self.resolve_model_base_url(policy, self.rollout_id_from_run(body) if way == "program" else None)
                await (await asyncio.create_subprocess_exec(sys.executable, "-c", PROGRAM, url, way)).wait()
        return {"reward": 1, "has_key": "policy-0123" in json.dumps(dict(os.environ))}

if __name__ == "__main__":
    Caller.run_webserver()
elif is_nemo_gym_fastapi_entrypoint(__file__):
    app = Caller.run_webserver()
"""
CONFIG = """
copy_of_the_key: Bearer ${policy_api_key}
caller:
  responses_api_agents:
    caller:
      entrypoint: app.py
      model_server: {type: responses_api_models, name: policy_model}
      user_model_server: {type: responses_api_models, name: policy_model}
      direct_url: ${policy_base_url}
      direct_key: ${policy_api_key}
"""
FOLDER = Path("responses_api_agents/caller")


def echo(body):
    return {"choices": [{"message": {"content": f"To {body['messages'][-1]['content']}."}, "finish_reason": "stop"}]}


def answers(row):
    return [item["content"][0]["text"] for item in row["response"]["output"] if item.get("role") == "assistant"]


@pytest.fixture
def flags(write, monkeypatch):
    def given(model, *episodes):
        tasks = "".join(json.dumps({"input": "Go.", "ways": ways}) + "\n" for ways in episodes)
        write({FOLDER / "app.py": APP, FOLDER / "configs/caller.yaml": CONFIG, "tasks.jsonl": tasks})
        monkeypatch.setenv("MY_KEY", KEY)
        return ["--agent-type", "caller", "--model-url", model.url, "+policy_api_key=${oc.env:MY_KEY}"]

    return given


RUN = ("eval", "run", "--input", "tasks.jsonl", "--output", "out.jsonl")


@pytest.mark.parametrize("workers", [1, 2])
def test_every_call_is_recorded_in_its_role_and_the_agent_has_no_key(gym, flags, serve, rows, workers):
    model = serve(echo)
    chosen = flags(model, ["own route", "user", "sdk", "program"], ["program", "sdk"])
    gym(*RUN, *chosen, f"+caller.responses_api_agents.caller.num_workers={workers}")
    first, second = rows("out.jsonl")
    assert answers(first) == ["To own route.", "To sdk.", "To program."]
    assert answers(second) == ["To program.", "To sdk."]
    assert [one["role"] for one in first["_gym"]["calls"]] == ["policy", "user", "policy", "policy"]
    assert {one["Authorization"] for one in model.headers} == {f"Bearer {KEY}"}
    assert not first["has_key"]


def test_a_call_outside_any_episode_fails_it_even_if_the_agent_hides_that(gym, flags, serve, rows):
    model = serve(echo)
    gym(*RUN, *flags(model, ["sdk", "program with no id"], ["sdk", "direct"]), "--concurrency", 1, status=1)
    failures = rows("out_failures.jsonl")
    assert len(failures) == 2 and all("could not be recorded" in one["_ng_failure_message"] for one in failures)
    assert {one["messages"][-1]["content"] for one in model.requests} == {"sdk"}


def test_a_killed_agent_fails_its_open_episode_is_restarted_and_resumes(gym, flags, serve, rows):
    killed = []

    def answer(body):
        if len(model.requests) == 2:
            killed.append(int((FOLDER / "pid").read_text()))
            os.kill(killed[0], signal.SIGKILL)
            time.sleep(2)
        return echo(body)

    model = serve(answer)
    chosen = [*RUN, *flags(model, ["sdk", "own route"], ["program"]), "--concurrency", 1]
    assert "'caller' ended with signal 9" in gym(*chosen, status=1).stderr
    assert [answers(row) for row in rows("out.jsonl")] == [["To program."]]
    assert len(rows("out_failures.jsonl")) == 1
    assert not psutil.pid_exists(int((FOLDER / "pid").read_text()))
    gym(*chosen, "--resume")
    assert answers(rows("out.jsonl")[0]) == ["To sdk.", "To own route."]
    assert [one["messages"][-1]["content"] for one in model.requests].count("sdk") == 1


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as a second user")
def test_another_user_gets_no_answer_from_its_models(gym, flags, serve):
    replies = {}

    def answer(body):
        ask = r'exec 3<>"/dev/tcp/127.0.0.1/$0" && printf "GET / HTTP/1.0\r\n\r\n" >&3 && head -c 12 <&3'
        for user in (0, 65534):
            command = ["bash", "-c", ask, (FOLDER / "port").read_text()]
            replies[user] = subprocess.run(command, user=user, cwd="/", capture_output=True, text=True).stdout
        return echo(body)

    gym(*RUN, *flags(serve(answer), ["sdk"]))
    assert replies == {0: "HTTP/1.0 200", 65534: ""}


def test_a_limit_cuts_it_short(gym, flags, serve, rows):
    gym(*RUN, *flags(serve(echo), ["sdk", "own route", "sdk"]), "--max-steps", 2)
    (row,) = rows("out.jsonl")
    assert (answers(row), row["_gym"]["stop_reason"]) == (["To sdk.", "To own route."], "max_steps")


def test_gym_env_start_serves_it(gym, flags, serve, rows, free_port):
    head = f"+head_server.port={free_port()}"
    gym("env", "start", *flags(serve(echo), ["sdk", "own route"]), "--detach", head)
    try:
        gym(*RUN, "--no-serve", head)
    finally:
        gym("env", "stop", head)
    assert [answers(row) for row in rows("out.jsonl")] == [["To sdk.", "To own route."]]
