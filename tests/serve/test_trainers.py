"""What trainers that were written for NeMo Gym do with its servers."""

import asyncio

import aiohttp
import pytest
import yaml
from omegaconf import OmegaConf

from gym_core import GymError
from gym_core.nemo import BaseServerConfig, RolloutCollectionHelper

TOKENS = ("prompt_token_ids", "generation_token_ids", "generation_log_probs")


@pytest.fixture
def running(shop, start, serve):
    """The model server is a trainer's: it rebuilds each prompt from the token fields that it is sent back."""

    def answer(body):
        last = next((one for one in reversed(body["messages"]) if one["role"] == "assistant"), None)
        prompt = [*last[TOKENS[0]], *last[TOKENS[1]], 7] if last else [1, 2]
        call = {"id": "call", "function": {"name": "add", "arguments": '{"amount": 2}'}}
        message = {"content": "Done."} if last else {"tool_calls": [call]}
        tokens = dict(zip(TOKENS, (prompt, [len(prompt), 0], [-0.5, -0.25]), strict=True))
        return {"choices": [{"message": message | tokens, "finish_reason": "stop"}]}

    upstream = serve(answer)
    started = start(
        config_paths=["responses_api_models/vllm_model/configs/vllm_model_for_training.yaml"],
        environment=["counter", "wordle"],
        policy_base_url=upstream.url,
        policy_api_key="dummy_key",
        policy_model_name="m",
    )
    started.upstream = upstream
    return started


def row(target, **more):
    params = {
        "input": [{"role": "user", "content": "Count."}],
        "temperature": 0.7,
        "top_p": 0.9,
        "max_output_tokens": 64,
    }
    return {"responses_create_params": params, "target": target} | more


def tokens_in(result):
    return [[item[name] for name in TOKENS] for item in result["response"]["output"] if TOKENS[1] in item]


EXPECTED = [[[1, 2], [2, 0], [-0.5, -0.25]], [[1, 2, 2, 0, 7], [5, 0], [-0.5, -0.25]]]


def test_trls_example_finds_the_agent_and_shares_a_cookie_jar(running):
    config = OmegaConf.create(yaml.safe_load(running.client().get("/global_config_dict_yaml").text))
    (agent,) = config.counter_simple_agent.responses_api_agents.values()

    async def collect():
        async with aiohttp.ClientSession(cookie_jar=aiohttp.CookieJar(unsafe=True)) as session:

            async def post(target):
                body = row(target, agent_ref={"type": "responses_api_agents", "name": "counter_simple_agent"})
                async with session.post(f"http://{agent.host}:{agent.port}/run", json=body) as reply:
                    return await reply.json()

            return [await post(2), *await asyncio.gather(*map(post, (2, 3, 2)))]

    results = asyncio.run(collect())
    assert [one["reward"] for one in results] == [1, 1, 0, 1]
    assert [tokens_in(one) for one in results] == [EXPECTED] * 4
    assert {(one["temperature"], one["top_p"]) for one in running.upstream.requests} == {(0.7, 0.9)}


def test_nemo_rl_gets_tokens_and_finds_each_rows_agent_before_it_awaits(running):
    rows = [row(2, task_source="counter", _rowidx=0)]

    async def collect():
        head = BaseServerConfig(host="127.0.0.1", port=running.port)
        results = RolloutCollectionHelper().run_examples(examples=rows, head_server_config=head)
        assert rows[0]["agent_ref"]["name"] == "counter_simple_agent"
        return [await one for one in results]

    ((given, result),) = asyncio.run(collect())
    assert given is rows[0] and (result["reward"], tokens_in(result)) == (1, EXPECTED)


def test_tokens_cannot_be_promised_to_a_sink(shop, start, model):
    given = {"environment": "counter", "model_url": model.url}
    assert start(**given, token_id_capture={"enabled": False, "sink": "trainer:Sink"}).urls
    with pytest.raises(GymError, match="tokens are kept in each rollout"):
        start(**given, token_id_capture={"enabled": True, "sink": "trainer:Sink"})
