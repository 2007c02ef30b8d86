"""A small server that starts and answers as NeMo Gym's do, with no NeMo Gym. tests/peer has the real ones."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

APP = """
import json, os, urllib.error, urllib.request
from http.server import BaseHTTPRequestHandler, HTTPServer
from nemo_gym import server_utils

class Jar(server_utils.SimpleServer):
    pass

Jar.run_webserver()
tree = json.loads(os.environ["NEMO_GYM_CONFIG_DICT"])
fields = tree[os.environ["NEMO_GYM_CONFIG_PATH"]]["resources_servers"]["jar"]
judge = next(iter(tree[fields["judge_model_server"]["name"]]["responses_api_models"].values()))
opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

def ask(text):
    url = f"http://{judge['host']}:{judge['port']}/v1/responses"
    request = urllib.request.Request(url, json.dumps({"input": text}).encode(), {"Content-Type": "application/json"})
    return json.load(opener.open(request))["output"][0]["content"][0]["text"]

def verify(body):
    return body | {"reward": float(ask("Well?")), "ray": server_utils.has_ray, "tree": json.dumps(tree)}

turns = []
def step(body):
    turns.append(body)
    return {"reward": 0.25, "observation": "Again.", "terminated": len(turns) == fields["turns"]}

routes = {"/reset": lambda body: {"observation": "Begin."}, "/step": step}
if not fields["turns"]:
    routes = {"/seed_session": lambda body: {}, "/verify": verify}
routes["/aggregate_metrics"] = lambda body: {
    "agent_metrics": {"seen": len(body["verify_responses"]), "accuracy": body["verify_responses"][0]["reward"]}
}

class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_error(405 if self.path in routes else 404)

    def do_POST(self):
        reply = routes[self.path](json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())

try:
    ask("Are you there?")  # As NeMo Gym's xstest does before it listens. Any status will do.
except urllib.error.HTTPError:
    pass
HTTPServer((fields["host"], fields["port"]), Handler).serve_forever()
"""
NEMO_GYM = """
has_ray = False

def initialize_ray():
    global has_ray
    has_ray = True

class SimpleServer:
    @classmethod
    def run_webserver(cls):
        initialize_ray()  # NeMo Gym 0.5 does this for every server.
"""
ON_UVICORN = """
import uvicorn
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route

async def answer(request):
    return JSONResponse(routes[request.url.path](await request.json()))

open("port", "w").write(str(fields["port"]))
app = Starlette(routes=[Route(path, answer, methods=["POST"]) for path in routes])
uvicorn.run(app, host=fields["host"], port=fields["port"])
"""
CONFIG = """
jar:
  resources_servers:
    jar:
      entrypoint: app.py
      turns: 0
      search_api_key: sk-search-0123456789
      judge_model_server: {type: responses_api_models, name: critic}
"""
CRITIC = """
critic:
  responses_api_models:
    openai_model:
      entrypoint: app.py
      openai_base_url: ${judge_base_url}
      openai_api_key: ${judge_api_key}
      openai_model: ${judge_model_name}
"""
FOLDER = Path("resources_servers/jar")


@pytest.fixture
def run(gym, write, saying):
    files = {"app.py": APP, "configs/jar.yaml": CONFIG, "data/example.jsonl": '{"input": "Go."}'}
    write({FOLDER / name: text for name, text in files.items()})
    write({"nemo_gym/server_utils.py": NEMO_GYM})
    (FOLDER / ".venv").symlink_to(sys.prefix)

    def evaluate(*flags, name="jar", policy=(), **options):
        common = ["--resources-server", name, *(policy or saying("Yes.")), "--output", "out.jsonl"]
        return gym("eval", "run", *common, *flags, "+skip_venv_if_present=true", **options)

    return evaluate


@pytest.fixture
def judge(saying):
    return "--judge-url", saying("0.5")[1]


def rollout():
    return json.loads(Path("out.jsonl").read_text())


def test_it_runs_its_examples_with_our_judge_its_own_metrics_and_no_ray(run, judge):
    run(*judge)
    assert (rollout()["reward"], rollout()["ray"]) == (0.5, False)
    assert json.loads(Path("out_aggregate_metrics.json").read_text())[0]["agent_metrics"]["seen"] == 1


def test_a_reward_is_added_to_the_servers_and_leaves_its_accuracy_alone(run, judge):
    run(*judge, "--reward", "format", "+rewards.format.boxed=true")
    assert (rollout()["reward"], rollout()["reward_components"]) == (0.4, {"verify": 0.5, "format": -1})
    metrics = json.loads(Path("out_aggregate_metrics.json").read_text())[0]["agent_metrics"]
    assert (metrics["accuracy"], metrics["mean/reward"], metrics["mean/reward_components/format"]) == (0.5, 0.4, -1)


def test_a_server_that_declares_ray_is_left_to_start_it(run, judge, write):
    write({FOLDER / "app.py": APP.replace("SimpleServer):\n    pass", "SimpleServer):\n    ray_enabled = True")})
    run(*judge)
    assert rollout()["ray"] is True


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as a second user")
def test_another_user_gets_no_answer(run, judge, serve, write):
    write({FOLDER / "app.py": APP.rpartition("HTTPServer((")[0] + ON_UVICORN})
    replies = {}

    def policy(body):
        ask = r'exec 3<>"/dev/tcp/127.0.0.1/$0" && printf "GET /verify HTTP/1.0\r\n\r\n" >&3 && head -c 12 <&3'
        for user in (0, 65534):
            command = ["bash", "-c", ask, (FOLDER / "port").read_text()]
            replies[user] = subprocess.run(command, user=user, cwd="/", capture_output=True, text=True).stdout
        return {"choices": [{"message": {"content": "Yes."}, "finish_reason": "stop"}]}

    run(*judge, policy=("--model-url", serve(policy).url))
    assert (replies, rollout()["reward"]) == ({0: "HTTP/1.1 405", 65534: ""}, 0.5)


def test_a_judge_flag_replaces_a_block_whose_variables_are_unset(run, judge, write):
    write({FOLDER / "configs/jar.yaml": CONFIG + CRITIC})
    assert "+judge_base_url=VALUE" in run(status=1).stderr
    run(*judge)
    assert rollout()["reward"] == 0.5


def test_a_model_by_its_instance_replaces_one_of_a_type_that_we_lack(run, judge, write):
    write({FOLDER / "configs/jar.yaml": CONFIG + "critic: {responses_api_models: {other_model: {entrypoint: a}}}"})
    assert "Serve that model, and give --judge-url" in run(status=1).stderr
    run(f"+models.critic.model_url={judge[1]}")
    assert rollout()["reward"] == 0.5


def test_a_judge_that_nothing_defines_names_both_remedies(run):
    assert "--config, or give --judge-url" in run(status=1).stderr


def test_it_gets_no_key_of_our_models_and_its_own_is_not_recorded(run, judge, write):
    write({FOLDER / "app.py": APP.replace("json.dumps(tree)", '"sk-model" in json.dumps(tree)')})
    keys = ["--model-api-key", "sk-model-0123456789", "+models.judge.model_api_key=sk-model-9876543210"]
    run(*judge, *keys)
    assert rollout()["tree"] is False
    assert "sk-" not in Path("out_run.json").read_text()


@pytest.mark.parametrize(("steps", "reward", "terminated"), [(5, 0.75, True), (2, 0.5, False)])
def test_the_rewards_of_steps_add_up(run, judge, steps, reward, terminated):
    run(*judge, "--agent", "gymnasium", "--max-steps", steps, "+jar.resources_servers.jar.turns=3")
    assert (rollout()["reward"], rollout()["terminated"]) == (reward, terminated)
    assert rollout()["responses_create_params"]["input"][-1]["content"] == "Begin."


def test_a_server_that_does_not_start_has_its_last_words_shown(run, judge, write):
    write({FOLDER / "app.py": "import lost_module"})
    assert "No module named 'lost_module'" in run(*judge, status=1).stderr


def test_only_the_configs_of_servers_are_offered(run, gym, write):
    (FOLDER / "configs/jar.yaml").rename(FOLDER / "configs/large.yaml")
    write({FOLDER / "configs/critic.yaml": CRITIC})
    assert "Name one of its configs: jar/large." in run(status=2).stderr
    assert "jar/critic" not in gym("list", "resources-servers").stdout


def test_gym_env_start_serves_it(run, gym, gym_process, judge, saying, write):
    write({FOLDER / "configs/jar.yaml": CONFIG + CRITIC})
    with socket.create_server(("127.0.0.1", 0)) as free:
        head = f"+head_server.port={free.getsockname()[1]}"
    chosen = ["--resources-server", "jar", *saying("Yes."), *judge]
    gym_process("env", "start", *chosen, "--detach", head, "+skip_venv_if_present=true")
    try:
        gym("eval", "run", "--no-serve", "--input", FOLDER / "data/example.jsonl", "--output", "out.jsonl", head)
    finally:
        gym_process("env", "stop", head)
    assert rollout()["reward"] == 0.5


def test_a_prepare_script_with_no_need_of_nemo_gym_runs_on_our_python(gym, write, saying):
    config = """
        sums:
          resources_servers:
            exact_match:
              entrypoint: app.py
              datasets:
              - {name: sums, type: benchmark, jsonl_fpath: sums.jsonl, prepare_script: benchmarks/sums/prepare.py}
    """
    script = """
        from benchmarks.sums.rows import ROW

        def prepare():
            open("sums.jsonl", "w").write(ROW)
            return "sums.jsonl"
    """
    row = 'ROW = \'{"input": "2 + 2?", "answer": "4"}\''
    write({"benchmarks/sums/config.yaml": config, "benchmarks/sums/prepare.py": script, "benchmarks/sums/rows.py": row})
    gym("eval", "run", "--benchmark", "sums", *saying("4"), "--output", "out.jsonl")
    assert rollout()["reward"] == 1
    assert not Path(os.environ["GYM_CACHE_DIR"], "venvs").exists()
