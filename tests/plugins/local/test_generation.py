import asyncio
import json

import pytest
import torch
from transformers import AutoTokenizer

from gym_core import ContextOverflow, GymError, ModelError, Request
from gym_plugins.models.local.checkpoint import training_checkpoint
from gym_plugins.models.local.model import Local
from gym_plugins.models.local.options import Options
from gym_plugins.models.local.parameters import ParameterReader, Parameters
from gym_plugins.models.local.prompt import Prompt
from gym_plugins.models.local.reply import Decoder
from gym_plugins.models.local.sampling import Sampler

pytestmark = pytest.mark.slow

FRANCE = "What is the capital of France?"
STORY = "Tell me a long story about a fox."


def seeded(seed, **extra):
    return {"extra_body": json.dumps({"seed": seed, **extra})}


def together(model, requests):
    """The responses, and the order in which they came."""
    order = []

    async def one(index):
        response = await model.respond(requests[index])
        order.append(index)
        return response

    async def every():
        return await asyncio.gather(*map(one, range(len(requests))))

    return asyncio.run(every()), order


def test_a_reply_and_its_usage(ask):
    response = ask(FRANCE)
    assert (response.text, response.status) == ("The capital of France is Paris.", "completed")
    assert (response.usage.input_tokens, response.usage.output_tokens, response.usage.total_tokens) == (37, 8, 45)
    assert response.model == "HuggingFaceTB/SmolLM2-135M-Instruct"


def test_a_reply_that_is_cut_short_says_so(ask):
    response = ask(FRANCE, max_output_tokens=3)
    assert (response.text, response.incomplete_details) == ("The capital of", {"reason": "max_output_tokens"})
    assert ask(FRANCE, max_output_tokens=8).status == "completed"


def test_a_batch_changes_no_reply_and_holds_none_back(small):
    requests = [
        Request(input=STORY, temperature=1, max_output_tokens=40, metadata=seeded(1)),
        Request(input=FRANCE, max_output_tokens=2),
        Request(input="Sum this up. " + "The fox ran far. " * 6, max_output_tokens=4),
        Request(input=STORY, temperature=0.7, top_p=0.9, max_output_tokens=6, metadata=seeded(2)),
        Request(input="Hi", temperature=1.5, max_output_tokens=3, metadata=seeded(3, top_k=20)),
    ]
    responses, order = together(small, requests)
    assert [response.text for response in responses] == [together(small, [one])[0][0].text for one in requests]
    assert order == [1, 2, 3, 4, 0]  # The fifth found no place in the first batch, and still overtook the first.


def test_only_a_seed_makes_samples_repeat(small):
    requests = [Request(input=STORY, temperature=2, metadata=one) for one in (seeded(1), seeded(1), None, None)]
    first, second, *others = (response.text for response in together(small, requests)[0])
    assert first == second
    assert len({first, *others}) == 3


@pytest.mark.parametrize(
    ("settings", "tokens"),
    [
        ({"temperature": 1}, {0, 1, 2, 3}),
        ({"temperature": 1, "top_p": 0.75}, {1, 3}),
        ({"temperature": 1, "top_p": 1e-9}, {1}),
        ({"temperature": 1, "top_k": 3}, {0, 1, 3}),
        ({"temperature": 1, "min_p": 0.5}, {1, 3}),
        ({"temperature": 1e-40}, {1}),
    ],
)
def test_which_tokens_can_be_drawn(settings, tokens):
    sampler = Sampler(Parameters(max_output_tokens=1, seed=-1, **settings), torch.device("cpu"))
    assert {sampler.pick(torch.tensor([0.15, 0.5, 0.05, 0.3]).log()) for _ in range(300)} == tokens


@pytest.mark.parametrize(
    ("settings", "tokens"),
    [
        ({}, [0, 0, 0, 0]),
        ({"presence_penalty": 1.5}, [0, 1, 0, 0]),
        ({"frequency_penalty": 0.7}, [0, 0, 1, 0]),
        ({"repetition_penalty": 3}, [1, 2, 0, 0]),  # Token 0 is in the prompt.
    ],
)
def test_penalties(settings, tokens):
    sampler = Sampler(Parameters(max_output_tokens=1, **settings), torch.device("cpu"), prompt=[0])
    logits = torch.tensor([4.0, 3.0, 2.0, -1.0])
    assert [sampler.pick(logits) for _ in tokens] == tokens
    assert logits.tolist() == [4, 3, 2, -1]  # The logprobs are taken from these.


@pytest.mark.parametrize(
    ("given", "repeated", "temperature"),
    [
        ({}, False, 0),
        ({}, True, 1),
        ({"temperature": 0}, True, 0),
        ({"top_p": 0.9}, False, 1),
        ({"metadata": seeded(3)}, False, 1),
        ({"temperature": 0.5, "metadata": seeded(3, temperature=2)}, False, 0.5),
    ],
)
def test_the_temperature_of_a_request(given, repeated, temperature):
    assert ParameterReader(Options(), {}).read(Request(input="a", **given), repeated).temperature == temperature


@pytest.mark.parametrize(
    ("stop", "text", "tokens"),
    [
        (" is", "The capital of France", 5),
        (["Paris", "al of Fr"], "The capit", 4),
        ("Rome", "The capital of France is Paris.", 8),
    ],
)
def test_a_reply_ends_before_its_first_stop_string(ask, stop, text, tokens):
    for given in ({"stop": stop}, {"metadata": {"extra_body": json.dumps({"stop": stop})}}):
        response = ask(FRANCE, max_output_tokens=tokens, **given)
        assert (response.text, response.status) == (text, "completed")
    assert len(ask(FRANCE, stop=stop).output[-1]["generation_token_ids"]) == tokens


@pytest.mark.parametrize(
    ("given", "calls"), [({}, 2), ({"parallel_tool_calls": False}, 1), ({"tool_choice": "none"}, 0)]
)
def test_a_request_limits_the_calls_in_a_reply(toy, tmp_path, given, calls):
    tokenizer = AutoTokenizer.from_pretrained(toy.save(tmp_path / "toy"))
    decoder, tokens = (
        Decoder(training_checkpoint("toy", None, tokenizer, 99, frozenset())),
        tokenizer.encode(toy.CALL * 2),
    )
    prompt, parameters = Prompt("a", [1], [{"function": {"name": "peek"}}]), Parameters(max_output_tokens=9, **given)
    assert len(decoder.response(prompt, parameters, tokens, [0.0, 0.0], stopped=False).tool_calls) == calls


@pytest.mark.parametrize(
    ("given", "name"),
    [
        ({"tool_choice": "required"}, "tool_choice"),
        ({"text": {"format": {"type": "json_object"}}}, "text.format"),
        ({"metadata": seeded(1, logit_bias={"5": -100})}, "logit_bias"),
    ],
)
def test_what_cannot_be_honoured_is_refused(ask, given, name):
    with pytest.raises(ModelError, match=f"cannot honour the request's '{name}'"):
        ask(FRANCE, **given)


def test_broken_scores_are_a_failure_and_not_a_reply():
    with pytest.raises(ModelError, match="not finite"):
        Sampler(Parameters(max_output_tokens=1), torch.device("cpu")).pick(torch.tensor([1, torch.nan]))


def test_the_context_bounds_prompt_and_reply(ask):
    with pytest.raises(ContextOverflow, match="has 430 tokens, and the model's context holds 400"):
        ask(" fox" * 400)
    response = ask(" fox" * 368, max_output_tokens=10**6)
    assert (response.usage.total_tokens, response.status) == (400, "incomplete")


def test_a_lone_surrogate_and_content_in_parts(ask):
    parts = [{"type": "input_text", "text": f"{FRANCE} \ud83d"}]
    assert "Paris" in ask([{"role": "user", "content": parts}]).text


@pytest.mark.parametrize(("body", "message"), [("{", "not JSON"), ("[1]", "JSON object"), ('{"seed": "x"}', "'seed'")])
def test_a_bad_request_fails_alone(ask, body, message):
    with pytest.raises(ModelError, match=message):
        ask(FRANCE, metadata={"extra_body": body})
    assert ask(FRANCE, max_output_tokens=1).text == "The"


def test_a_parameter_without_effect_is_reported_once(ask, caplog):
    for _ in range(2):
        ask(FRANCE, max_output_tokens=1, metadata=seeded(1, mirostat=1))
    assert caplog.text.count("ignores 'mirostat'") == 1


def test_cancelling_and_closing(checkpoint):
    """With no token to stop at and room for a million, only being stopped ends these requests."""
    never = {"eos_token_id": 9}
    folder = checkpoint(
        config={"max_position_embeddings": 10**6},
        generation_config=never,
        tokenizer_config={"eos_token": "<issue_start>"},
    )
    model = Local(model=folder, max_batch_size=1, default_max_output_tokens=10**6)

    async def scenario():
        await model.start()
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(model.respond(Request(input=STORY)), 0.5)
        assert (await model.respond(Request(input=FRANCE, max_output_tokens=2))).text == "The capital"
        running, queued = (asyncio.create_task(model.respond(Request(input=STORY))) for _ in range(2))
        await asyncio.sleep(0.2)
        await model.close()
        for task in (running, queued):
            with pytest.raises(GymError, match="has been closed"):
                await task

    asyncio.run(scenario())
