"""A user's own server and `prepare.py`, written for NeMo Gym, in a folder of their own."""

import json
from pathlib import Path

import pytest

pytestmark = [pytest.mark.peer, pytest.mark.offline]

APP = """
from fastapi import Request
from pydantic import BaseModel, Field

from nemo_gym.base_resources_server import (
    BaseResourcesServerConfig, BaseVerifyRequest, BaseVerifyResponse, SimpleResourcesServer
)
from nemo_gym.config_types import ModelServerRef
from nemo_gym.judge import call_judge
from nemo_gym.openai_utils import NeMoGymResponse
from resources_servers.jar.rules import worth

class JarConfig(BaseResourcesServerConfig):
    judge_model_server: ModelServerRef
    question: str

class Coins(BaseModel):
    count: int

class Played(BaseVerifyRequest):
    wanted: int

class Graded(BaseVerifyResponse):
    coins: int

class Jar(SimpleResourcesServer):
    config: JarConfig
    jars: dict = Field(default_factory=dict)

    def setup_webserver(self):
        app = super().setup_webserver()
        app.post("/drop")(self.drop)
        return app

    async def drop(self, request: Request, body: Coins) -> dict:
        key = request.session["session_id"]
        self.jars[key] = self.jars.get(key, 0) + body.count
        return {"coins": self.jars[key]}

    async def verify(self, request: Request, body: Played) -> Graded:
        coins = self.jars.pop(request.session["session_id"], 0)
        opinion = await call_judge(
            self.server_client,
            server_name=self.config.judge_model_server.name,
            url_path="/v1/responses",
            json={"input": f"{self.config.question} {body.response.output_text}"},
            response_model=NeMoGymResponse,
        )
        return Graded(**body.model_dump(), coins=coins, reward=worth(coins, body.wanted) * float(opinion.output_text))

    def compute_metrics(self, tasks):
        return {"coins_in_all": sum(row["coins"] for task in tasks for row in task)}

if __name__ == "__main__":
    Jar.run_webserver()
"""
CONFIG = r"""
jar:
  resources_servers:
    jar:
      entrypoint: app.py
      domain: other
      question: 'Is it polite? Ignore \${this}.'
      judge_model_server: {type: responses_api_models, name: critic}
critic:
  responses_api_models:
    vllm_model: {entrypoint: app.py, base_url: "${critic_url}", api_key: none, model: m}
"""
RULES = "def worth(coins, wanted):\n    return float(coins == wanted)\n"
PROMPTS = [
    'CALL drop {"count": 2} CALL drop {"count": 3} SAY Please.',
    'CALL drop {"count": 2} SAY Please.',
    'CALL drop {"count": 5} SAY Now.',
]


@pytest.fixture
def play(gym, write, serve, obedient):
    """Returns the judge."""

    def opinion(body):
        said = body["messages"][0]["content"]
        message = {"role": "assistant", "content": "1" if "Please" in str(said) else "0.25"}
        return (400, {}) if "Break" in str(said) else {"choices": [{"message": message, "finish_reason": "stop"}]}

    def run(prompts=PROMPTS, status=0):
        tools = [{"type": "function", "name": name, "parameters": {"type": "object"}} for name in ("drop", "verify")]
        requests = ({"input": one, "tools": tools} for one in prompts)
        tasks = "".join(json.dumps({"responses_create_params": one, "wanted": 5}) + "\n" for one in requests)
        files = {"app.py": APP, "rules.py": RULES, "configs/jar.yaml": CONFIG}
        files |= {"requirements.txt": "-e nemo-gym[dev] @ ../../", "data/example.jsonl": tasks}
        write({f"mine/resources_servers/jar/{name}": text for name, text in files.items()})
        judge = serve(opinion)
        chosen = ["--search-dir", "mine", "--resources-server", "jar", "--model-url", obedient.url]
        gym("eval", "run", *chosen, "--output", "rollouts.jsonl", f"+critic_url={judge.url}", status=status)
        return judge

    return run


def test_a_server_with_state_a_judge_and_metrics(play, rows):
    judge = play()
    assert [(row["coins"], row["reward"]) for row in rows("rollouts.jsonl")] == [(5, 1), (2, 0), (5, 0.25)]
    assert all("Ignore ${this}." in json.dumps(one) for one in judge.requests)
    assert json.loads(Path("rollouts_aggregate_metrics.json").read_text())[0]["agent_metrics"]["coins_in_all"] == 12


def test_a_judge_that_fails_is_a_failure_and_a_tool_cannot_be_verify(play, rows):
    play(["SAY Break.", 'CALL verify {"wanted": 0} SAY Please.'], status=1)
    assert [row["_ng_failure_class"] for row in rows("rollouts_failures.jsonl")] == ["judge_failed"]
    assert "Unknown tool" in rows("rollouts.jsonl")[0]["response"]["output"][1]["output"]


PREPARE = """
import json
from pathlib import Path

from nemo_gym.prompt import PromptConfig

def prepare(count=1):
    path = Path(__file__).parent / "tasks.jsonl"
    row = {"question": PromptConfig(user="SAY 4").user, "expected_answer": "4"}
    path.write_text((json.dumps(row) + "\\n") * count)
    return path
"""
BENCHMARK = """
sums:
  resources_servers:
    math_with_judge: {entrypoint: app.py, domain: math, should_use_judge: false}
sums_agent:
  responses_api_agents:
    simple_agent:
      entrypoint: app.py
      resources_server: {type: resources_servers, name: sums}
      model_server: {type: responses_api_models, name: policy_model}
      datasets:
      - name: sums
        type: benchmark
        jsonl_fpath: benchmarks/aime24/tasks.jsonl
        prepare_script: benchmarks/aime24/prepare.py
        prompt_config: prompt.yaml
"""


@pytest.mark.parametrize("is_install", [False, True])
def test_a_prepare_script_that_imports_nemo_gym(gym, write, obedient, rows, is_install):
    """The venv has a benchmarks/aime24/prepare.py of its own, which must not be the one that runs."""
    files = {"benchmarks/aime24/prepare.py": PREPARE, "benchmarks/aime24/config.yaml": BENCHMARK}
    files["prompt.yaml"] = "user: '{question}, or \\boxed{{4}}'"
    if is_install:
        files |= {"nemo_gym/__init__.py": "raise SystemError", "nemo_gym-0.7.0.dist-info/METADATA": ""}
    write({f"mine/{name}": text for name, text in files.items()})
    chosen = ["--search-dir", "mine", "--benchmark", "aime24", "--model-url", obedient.url]
    gym("eval", "run", *chosen, "--output", "rollouts.jsonl", "+prepare_script_args.count=3")
    assert [row["reward"] for row in rows("rollouts.jsonl")] == [1, 1, 1]
    assert Path("mine/benchmarks/aime24/tasks.jsonl").exists()
