import asyncio
import json
from pathlib import Path

import pytest
from omegaconf import OmegaConf

from gym_core import GymError, RunStopped, evaluate, read_rollouts
from gym_core.http.server import free_port
from gym_core.nemo import (
    HEAD_SERVER_KEY_NAME,
    BaseServerConfig,
    GlobalConfigDictParserConfig,
    RolloutCollectionHelper,
    RunHelper,
)

ADD = 'add {"amount": 2}; Done.'
ROWS = [{"input": ADD, "target": 2}, {"input": ADD, "target": 5}, {"input": "refuse", "target": 1}]
TYPED = """
config_paths: [environment_servers/single_agent_turn/configs/single_agent_turn.yaml]
typed:
  _inherit_from: single_agent_turn
  environment_servers: {single_agent_turn: {resources_server: {name: count}, agent_server: {name: agent}}}
count: {resources_servers: {counter: {entrypoint: app.py}}}
agent:
  responses_api_agents:
    simple_agent: {entrypoint: app.py, resources_server: {type: resources_servers, name: count}}
"""


def outcomes(summary):
    rollouts = [*read_rollouts(summary.output), *read_rollouts(summary.failures_file)]
    return [
        (one.task_id, one.verdict, one.failure and one.failure.stage, one.steps, one.response.text, one.request)
        for one in sorted(rollouts, key=lambda one: one.task_index)
    ]


def test_a_run_against_servers_stores_what_an_inline_run_does(shop, start, model, closings):
    running = start(environment=["counter", "wordle"], model_url=model.url)
    head = {"head_server": {"port": running.port}, "no_serve": True}
    served = evaluate(**head, agent="counter_simple_agent", input=ROWS, output="served")
    assert closings() == 3
    assert outcomes(served) == outcomes(evaluate(environment="counter", model_url=model.url, input=ROWS))
    assert (served.scored, served.failed) == (2, 1)
    assert json.loads(served.metrics_file.read_text())[0]["key_metrics"]["mean/reward"] == 0.5

    Path("mixed.jsonl").write_text(
        '{"seed": 1, "task_source": "wordle"}\n' + json.dumps(ROWS[0] | {"environment": "counter"})
    )
    assert set(evaluate(**head, input="mixed.jsonl").environments) == {"wordle", "counter"}
    with pytest.raises(GymError, match="Did you mean 'counter_simple_agent'"):
        evaluate(**head, agent="counter_simple_agnt", input=ROWS)
    assert (
        'gym_rollouts_total{outcome="failed",server="counter_simple_agent"} 1.0'
        in running.client().get("/metrics").text
    )


def test_a_resume_under_other_rules_is_refused(shop, start, model):
    def collect(**rules):
        head = {"port": start(environment="counter", model_url=model.url, **rules).port}
        return evaluate(no_serve=True, head_server=head, input=ROWS[:2], resume=True)

    assert collect().scored == collect().scored == 2
    for rules in ({"environment_options": {"step": 7}}, {"max_steps": 1}, {"skip_verification": True}):
        with pytest.raises(GymError, match="Cannot resume"):
            collect(**rules)


def test_a_run_against_servers_knows_the_range_and_the_direction_of_their_reward(shop, write, start, model):
    write(
        {"gym.yaml": "environments: {cost: {target: 'shop:Counter', reward: {range: [0, 5], higher_is_better: false}}}"}
    )
    head = {"port": start(environment="cost", model_url=model.url).port}
    (part,) = evaluate(no_serve=True, head_server=head, input=ROWS).environments.values()
    assert (part.reward_range, part.reward_range_source, part.higher_is_better) == ((0, 5), "declared", False)
    assert part.mean_bounds == pytest.approx((1 / 3, 2))


def test_what_would_stop_a_run_stops_one_against_servers(shop, start, serve):
    upstream = serve(lambda body: (401, {"error": {"message": "no such key"}}))
    head = {"port": start(environment="counter", model_url=upstream.url).port}
    with pytest.raises(RunStopped, match="no such key"):
        evaluate(no_serve=True, head_server=head, input=ROWS)


def test_no_servers_is_one_error_that_says_how_to_start_them():
    with pytest.raises(GymError, match="gym env start"):
        evaluate(no_serve=True, head_server={"port": free_port()}, input=ROWS)


def test_rollouts_that_share_a_cookie_jar_share_no_state(shop, start, model):
    client = start(environment="counter", model_url=model.url).client("counter_simple_agent")
    assert [client.post("/run", json=ROWS[0]).json()["count"] for _ in range(2)] == [2, 2]
    assert client.post("/run", json={"input": ADD}).status_code == 422


def test_the_typed_flow(shop, start, model, write):
    write({"typed.yaml": TYPED})
    running = start(config_paths=["typed.yaml"], model_url=model.url)
    ids = {"episode_id": {"rollout_id": "0-0"}, "task_id": {"taskset": "t", "task_id": "1"}}

    def run(text):
        task_input = {"responses_create_params": {"input": text}, "task_data": {"target": 2}}
        body = {"episode_id": ids["episode_id"], "task": {"task_id": ids["task_id"], "task_input": task_input}}
        return running.client("typed").post("/run", json=body).json()

    assert (run(ADD)["result"]["reward"], run(ADD)["task_id"]) == (1, ids["task_id"])
    assert run("refuse")["result"] is None and run("refuse")["failure"]["stage"] == "agent"
    assert evaluate(no_serve=True, head_server={"port": running.port}, input=ROWS).mean_reward == 0.5

    resources, agent = running.client("count"), running.client("agent")
    resources.post("/seed_session", json=ids | {"resources_session_id": "r", "task_data": {"target": 2}})
    opening = ids | {"agent_session_id": "a", "tool_accesses": [{"cookies": dict(resources.cookies)}]}
    assert agent.post("/v1/agent_sessions", json=opening | {"tool_accesses": [{"cookies": {}}]}).status_code == 422
    assert agent.post("/v1/agent_sessions", json=opening).json() == {"agent_session_id": "a"}
    response = agent.post("/v1/responses", json={"input": ADD}).json()
    assert agent.post("/v1/agent_sessions/close", json=opening).json()["agent_session_id"] == "a"
    assert agent.post("/v1/agent_sessions", json=opening).status_code == 409
    assert resources.post("/verify", json={"input": ADD, "target": 2, "response": response}).json()["reward"] == 1


def test_the_helpers_work_as_nemo_rl_calls_them(shop, model, capsys):
    port, helper = free_port(), RunHelper()
    tree = {
        "config_paths": ["responses_api_models/vllm_model/configs/vllm_model.yaml", "environments/counter/config.yaml"],
        "policy_base_url": [model.url, model.url],
        "policy_api_key": "dummy_key",
        "policy_model_name": "m",
        "default_host": "127.0.0.1",
        "port_range_low": 21000,
        "port_range_high": 22000,
        "global_aiohttp_connector_limit_per_host": 16384,
        "ray_head_node_address": "127.0.0.1:6379",
        HEAD_SERVER_KEY_NAME: {"host": "0.0.0.0", "port": port},
    }
    given = GlobalConfigDictParserConfig(
        dotenv_path=Path("absent.yaml"), initial_global_config_dict=OmegaConf.create(tree), skip_load_from_cli=True
    )
    helper.start(global_config_dict_parser_config=given)
    rows = [row | {"agent_ref": {"name": "counter_simple_agent"}, "_rowidx": index} for index, row in enumerate(ROWS)]

    async def collect(examples, **options):
        head = BaseServerConfig(host="127.0.0.1", port=port)
        results = RolloutCollectionHelper().run_examples(examples=examples, head_server_config=head, **options)
        return {row["_rowidx"]: result for row, result in [await one for one in results]}

    try:
        helper.poll()
        helper.wait_for_spinup()
        assert {status for _, status in helper.check_http_server_statuses([])} == {"success"}
        helper.display_server_instance_info()
        assert (
            "counter_simple_agent (responses_api_agents/simple_agent): http://127.0.0.1:21" in capsys.readouterr().out
        )
        assert {index: one["reward"] for index, one in asyncio.run(collect(rows[:2])).items()} == {0: 1, 1: 0}
        with pytest.raises(GymError, match="scripted fault") as raised:
            asyncio.run(collect(rows))
        assert raised.value.status == 500 and "scripted fault" in raised.value.response_content
        failed = asyncio.run(collect(rows, route_failures_to_sidecar=True))[2]
        assert failed["_ng_failure_class"] == "agent_run_error" and "reward" not in failed
    finally:
        helper.shutdown()
    assert {status for _, status in helper.check_http_server_statuses([])} == {"connection_error"}
    helper.run_forever()
