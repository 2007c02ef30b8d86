"""The policy is its own judge only where the user's own config says so."""

import pytest

from gym_core import GymError, evaluate

NAME = "equivalence_llm_judge"
PATH = f"resources_servers/{NAME}/configs/{NAME}.yaml"
CONFIG = f"""
{NAME}:
  resources_servers:
    {NAME}:
      entrypoint: app.py
      judge_model_server: {{type: responses_api_models, name: policy_model}}
"""
FALLING_BACK = (
    CONFIG.replace("policy_model", "critic")
    + """
critic:
  responses_api_models:
    vllm_model:
      entrypoint: app.py
      base_url: ${oc.select:judge_base_url,${policy_base_url}}
      api_key: ${oc.select:judge_api_key,${policy_api_key}}
"""
)
OVERRIDE = f"+{NAME}.resources_servers.{NAME}.judge_model_server.name=policy_model"
REPLY = {"choices": [{"message": {"content": "[[A=B]]"}, "finish_reason": "stop"}]}
TASK = {"input": "Which gas?", "question": "Which gas?", "expected_answer": "Nitrogen"}


@pytest.fixture
def policy(serve, write):
    write({f"nemo/{PATH}": CONFIG, "nemo/nemo_gym/__init__.py": "", f"mine/{PATH}": CONFIG})
    return serve(lambda _: REPLY)


@pytest.mark.parametrize(
    "settings",
    [
        {"resources_server": NAME},
        {"environment": NAME},
        {"resources_server": "math_with_judge", "environment_options": {"should_use_judge": True}},
        {"config": PATH},
        {"config": [PATH, "responses_api_models/vllm_model/configs/vllm_model.yaml"]},
        {"resources_server": NAME, "search_dir": "nemo"},
    ],
)
def test_a_judge_is_required(policy, serve, settings):
    with pytest.raises(GymError, match=r"needs a judge model\. Give --judge-url"):
        evaluate(input=[TASK], model_url=policy.url, **settings)
    assert not policy.requests
    assert evaluate(input=[TASK], model_url=policy.url, judge_url=serve(lambda _: REPLY).url, **settings).scored == 1
    assert len(policy.requests) == 1


@pytest.mark.parametrize(
    "settings",
    [
        {"config": PATH, "search_dir": "nemo"},
        {"config": f"nemo/{PATH}", "resources_server": NAME, "search_dir": "nemo"},
        {"resources_server": NAME, "search_dir": "mine"},
        {"resources_server": NAME, "search_dir": "nemo", "overrides": [OVERRIDE]},
        {"resources_server": NAME, "overrides": [OVERRIDE]},
    ],
)
def test_the_users_config_may_name_the_policy(policy, settings):
    assert evaluate(input=[TASK], model_url=policy.url, **settings).scored == 1
    assert len(policy.requests) == 2


@pytest.mark.parametrize("roots", [[], ["--search-dir", "nemo"]])
def test_no_server_starts_without_a_judge(policy, gym, roots):
    flags = ["--resources-server", NAME, "--model-url", policy.url, *roots]
    assert "needs a judge model" in gym("env", "start", *flags, status=2).stderr


def test_a_judge_block_of_nemo_gyms_takes_neither_the_policys_url_nor_its_key(policy, serve, write):
    write({f"nemo/{PATH}": FALLING_BACK})
    judge = serve(lambda _: REPLY)
    settings = {"resources_server": NAME, "search_dir": "nemo", "model_url": policy.url, "model_api_key": "sk-policy"}
    with pytest.raises(GymError, match="judge_base_url"):
        evaluate(input=[TASK], **settings)
    evaluate(input=[TASK], overrides=[f"+judge_base_url='{judge.url}'"], **settings)
    assert [one["Authorization"] for one in judge.headers] == [None]
