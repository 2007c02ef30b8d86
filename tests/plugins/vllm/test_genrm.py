"""The answers in a request's metadata reach a generative reward model, or else the run stops."""

import pytest

import gym_core
from gym_core import GymError

METADATA = {"principle": "Be brief.", "response_1": "One.", "response_2": ""}
TASK = {"responses_create_params": {"input": "Count.", "metadata": METADATA}, "answer": "x"}


@pytest.fixture
def server(serve):
    return serve(lambda body: {"choices": [{"message": {"content": "x"}, "finish_reason": "stop"}]})


def run(server, **settings):
    return gym_core.evaluate(environment="exact_match", input=[TASK], model_url=server.url, **settings)


@pytest.mark.parametrize("has_principle", [True, False])
def test_the_answers_are_sent_in_their_roles(server, has_principle):
    run(server, model_type="genrm_model", model_options={"supports_principle_role": has_principle})
    sent = [(one["role"], one["content"]) for one in server.requests[-1]["messages"]]
    assert sent == [("user", "Count."), *list(METADATA.items())[not has_principle :]]
    assert "metadata" not in server.requests[-1]


def test_a_plain_chat_model_refuses_to_drop_them(server):
    with pytest.raises(GymError, match="Give --model-type genrm_model"):
        run(server)
