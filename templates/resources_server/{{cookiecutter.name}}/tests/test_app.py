{% if cookiecutter._has_fixtures -%}
import asyncio

from nemo_gym.verifier_fixture import exercise_verifier_fixture

from ..app import VERIFIER_FIXTURE


def test_each_verifier_case_gets_its_reward():
    asyncio.run(exercise_verifier_fixture(VERIFIER_FIXTURE, reward_range=(0, 1), determinism="unknown"))
{% else -%}
import asyncio
import json
from pathlib import Path

import pytest

from .. import app

CASES = [json.loads(line) for line in Path(__file__).with_name("verifier_cases.jsonl").read_bytes().splitlines()]


def reward_of(request):
    body = app.{{ cookiecutter.class_name }}VerifyRequest.model_validate(request)
    return asyncio.run(app.{{ cookiecutter.class_name }}Verifier().verify(body)).reward


@pytest.mark.parametrize("case", CASES, ids=[case["name"] for case in CASES])
def test_each_verifier_case_gets_its_reward(case):
    if "expected_error" in case:
        with pytest.raises(ValueError, match=case["expected_error"]):
            reward_of(case["request"])
    else:
        assert reward_of(case["request"]) == case["expected_reward"]
{% endif -%}
