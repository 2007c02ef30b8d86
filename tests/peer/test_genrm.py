"""NeMo Gym's genrm_compare, unmodified, with a judge that prefers the longer answer."""

import itertools
import json
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from gym_core.nemo import GlobalConfigDictParserConfig, RunHelper

pytestmark = pytest.mark.peer

TASKS = '{"input": "Say something."}\n{"input": "Say more."}'


def completion(text):
    return {"choices": [{"message": {"content": text}, "finish_reason": "stop"}]}


def by_length(body):
    said = {one["role"]: one["content"] for one in body["messages"]}
    first, second = (len(said.get(role, "")) for role in ("response_1", "response_2"))
    return completion(json.dumps({"score_1": first, "score_2": second, "ranking": 1 if first > second else 6}))


@pytest.fixture
def policy(serve):
    """Its answers have the lengths 1 to 4 in turn. It refuses the calls whose numbers are in `refused`."""
    numbers = itertools.count()

    def answer(body):
        if body["messages"][0]["content"] == "ping":
            return completion("")
        number = next(numbers)
        return (400, {"error": "No."}) if number in server.refused else completion("x" * (number % 4 + 1))

    server = serve(answer)
    server.refused = ()
    return server


@pytest.fixture
def run(gym, peer, write, policy, serve):
    def start(judge, *more, status=0):
        write({"tasks.jsonl": TASKS})
        chosen = ("--search-dir", peer.venv, "--resources-server", "genrm_compare", "--agent", "genrm_simple_agent")
        models = ("--model-url", policy.url, "+genrm_model_name=m", f"+models.genrm_model.model_url={serve(judge).url}")
        models += (f"+models.policy_model_reasoning_off.model_url={policy.url}",)
        sizes = ("--num-repeats", 4, "--concurrency", 1)
        return gym("eval", "run", *chosen, *models, *sizes, "-i", "tasks.jsonl", "-o", "run", *more, status=status)

    return start


def text_of(row):
    return row["response"]["output"][-1]["content"][0]["text"]


def test_groups_are_compared_whatever_the_concurrency_and_without_a_failed_rollout(run, policy, rows):
    policy.refused = (4,)
    done = run(by_length, status=None)
    scored = rows("run/rollouts.jsonl")
    assert (len(scored), "pass@k" in done.stdout) == (7, False)
    assert [row["reward"] for row in scored] == [len(text_of(row)) for row in scored]
    run(by_length, "--resume")
    assert [row["reward"] == len(text_of(row)) for row in rows("run/rollouts.jsonl")] == [True] * 8


def test_a_judge_that_gives_no_ranking_gives_no_rewards(run, rows):
    done = run(lambda body: completion("Both are fine."), status=None)
    assert (done.returncode != 0, rows("run/rollouts.jsonl")) == (True, [])
    assert "The judge's answer has no ranking" in done.stdout + done.stderr


def test_a_trainer_gets_groups_of_the_servers_own_size(peer, policy, serve, free_port, monkeypatch):
    monkeypatch.setenv("NEMO_GYM_EXTRA_ROOTS", str(peer.venv))
    config = {
        "config_paths": ["resources_servers/genrm_compare/configs/genrm_compare.yaml"],
        "head_server": {"host": "127.0.0.1", "port": free_port()},
        "genrm_compare_resources_server": {"resources_servers": {"genrm_compare": {"num_rollouts_per_prompt": 4}}},
        "genrm_simple_agent": {"responses_api_agents": {"simple_agent": {"port": (port := free_port())}}},
        "genrm_model": {"responses_api_models": {"genrm_model": {"base_url": serve(by_length).url, "model": "m"}}},
        **{
            name: {"responses_api_models": {"vllm_model": {"entrypoint": "app.py", "base_url": policy.url}}}
            for name in ("policy_model", "policy_model_reasoning_off")
        },
    }
    helper = RunHelper()
    helper.start(GlobalConfigDictParserConfig(initial_global_config_dict=config, skip_load_from_cli=True))
    try:
        rows = [
            {"responses_create_params": {"input": "Go."}, "_ng_group_id": "a", "_ng_rollout_index": n} for n in range(4)
        ]
        with ThreadPoolExecutor(4) as pool:
            replies = list(
                pool.map(lambda row: httpx.post(f"http://127.0.0.1:{port}/run", json=row, timeout=120), rows)
            )
    finally:
        helper.shutdown()
    assert sorted((len(text_of(one.json())), one.json()["reward"]) for one in replies) == [(n, n) for n in (1, 2, 3, 4)]
