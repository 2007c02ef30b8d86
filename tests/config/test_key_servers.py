"""A key in a file goes only to the server that is written beside it."""

from pathlib import Path

import pytest

import gym_core

KEY = "sk-of-the-first-server"
REPLY = {"choices": [{"message": {"content": "[[CORRECT]]"}, "finish_reason": "stop"}]}
BLOCK = "policy_model: {responses_api_models: {vllm_model: {entrypoint: a, base_url: 'URL'}}}"
NEMO = f"{{policy_base_url: 'HOME', policy_api_key: {KEY}}}"
OURS = f"{{model_url: 'HOME', model_api_key: {KEY}}}"


@pytest.fixture
def is_sent(serve):
    """Run with HOME and OTHER in place of two servers' URLs, and return whether each server got the key."""
    servers = {"HOME": serve(lambda _: REPLY), "OTHER": serve(lambda _: REPLY)}

    def filled(text):
        for name, server in servers.items():
            text = text.replace(name, server.url)
        return text

    def run(env, config="{}", overrides=(), **settings):
        Path("env.yaml").write_text(filled(env))
        Path("run.yaml").write_text(filled(config))
        settings = {"environment": "exact_match"} | {key: filled(value) for key, value in settings.items()}
        tasks = [{"input": f"Question {number}?", "answer": "5"} for number in range(4)]
        gym_core.evaluate(input=tasks, config="run.yaml", overrides=list(map(filled, overrides)), **settings)
        return {name: KEY in str(list(map(str, one.headers))) for name, one in servers.items() if one.headers}

    return run


@pytest.mark.parametrize(
    "settings",
    [
        {"env": NEMO, "model_url": "OTHER"},
        {"env": OURS, "model_url": "OTHER"},
        {"env": NEMO, "overrides": ["+policy_base_url='OTHER'"]},
        {"env": NEMO, "config": "model_url: OTHER"},
        {"env": NEMO, "config": BLOCK.replace("URL", "OTHER")},
        {"env": NEMO, "config": BLOCK.replace("URL", "${policy_base_url}"), "model_url": "OTHER"},
        {
            "env": NEMO,
            "config": "config_paths: [responses_api_models/vllm_model/configs/vllm_model.yaml]",
            "model_url": "OTHER",
        },
        {"env": f"{{mine: 'HOME', policy_base_url: '${{mine}}', policy_api_key: {KEY}}}", "model_url": "OTHER"},
        {"env": "{}", "config": OURS, "model_url": "OTHER"},
        {
            "env": BLOCK.replace("'URL'", f"'HOME', api_key: {KEY}"),
            "overrides": ["+policy_model.responses_api_models.vllm_model.base_url='OTHER'"],
        },
    ],
)
def test_another_server_does_not_get_it(is_sent, settings):
    assert is_sent(**settings) == {"OTHER": False}


@pytest.mark.parametrize(
    ("settings", "server"),
    [
        ({"env": NEMO}, "HOME"),
        ({"env": NEMO, "model_url": "HOME/"}, "HOME"),
        ({"env": NEMO, "model_type": "vllm_model", "config": BLOCK.replace("URL", "${policy_base_url}")}, "HOME"),
        (
            {"env": f"{{mine: 'HOME', policy_base_url: '${{mine}}', policy_api_key: {KEY}}}", "model_url": "HOME"},
            "HOME",
        ),
        ({"env": f"policy_api_key: {KEY}", "model_url": "OTHER"}, "OTHER"),
        ({"env": NEMO, "model_url": "OTHER", "model_api_key": KEY}, "OTHER"),
    ],
)
def test_its_own_server_gets_it_and_so_does_any_if_no_url_is_beside_it(is_sent, settings, server):
    assert is_sent(**settings) == {server: True}


@pytest.mark.parametrize(
    "env",
    [
        f"{{judge_base_url: 'HOME', judge_api_key: {KEY}}}",
        f"{{judge_url: 'HOME', judge_api_key: {KEY}}}",
        f"models: {{judge: {OURS}}}",
    ],
)
@pytest.mark.parametrize("server", ["HOME", "OTHER"])
def test_the_same_holds_for_a_judge(is_sent, saying, env, server):
    assert is_sent(env, environment="judge", judge_url=server, model_url=saying("5")[1]) == {server: server == "HOME"}
