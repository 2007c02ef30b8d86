"""What a trainer computes from a stored rollout is what the model computed while it sampled."""

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from gym_core import evaluate, read_rollouts, training_sequences
from gym_plugins.models.local import scheduler
from gym_plugins.models.local.sampling import Sampler

pytestmark = pytest.mark.slow

SMALL, GRANITE = "HuggingFaceTB/SmolLM2-135M-Instruct", "ibm-granite/granite-4.0-350m"


@pytest.fixture
def collect(monkeypatch):
    """`collect(model, temperature, **settings)` runs, checks every stored rollout, and returns them with a tally."""
    draws, batches, pick, generate = {}, [], Sampler.pick, scheduler.generate

    def noted_pick(sampler, logits):
        draws.setdefault(sampler, []).append(pick(sampler, logits))
        return draws[sampler][-1]

    def noted_generate(checkpoint, rows, *rest):
        batches.append([(row.length, len(row.generated)) for row in rows])
        generate(checkpoint, rows, *rest)

    monkeypatch.setattr(Sampler, "pick", noted_pick)
    monkeypatch.setattr(scheduler, "generate", noted_generate)

    def run(name, temperature, **settings):
        evaluate(model=name, temperature=temperature, num_repeats_add_seed=True, output="run.jsonl", **settings)
        rollouts = list(read_rollouts("run.jsonl"))
        sequences = [one for rollout in rollouts for one in training_sequences(rollout)]
        replies = [reply for one in sequences for reply in masked_stretches(one)]
        assert sorted(replies) == sorted(draws.values())
        model, tokenizer = (
            AutoModelForCausalLM.from_pretrained(name, dtype="float32"),
            AutoTokenizer.from_pretrained(name),
        )
        tally = {
            "gap": max(gap(model, one, temperature or 1) for one in sequences),
            "tokens": sum(map(len, replies)),
            "splits": len(sequences) - len(rollouts),
            "calls": sum(len(one.response.tool_calls) for one in rollouts),
            "respelt": sum(one != tokenizer.encode(tokenizer.decode(one), add_special_tokens=False) for one in replies),
            "padded": sum(len({length for length, _ in rows}) > 1 for rows in batches),
            "carried": sum(any(written for _, written in rows) for rows in batches),
        }
        print(tally)
        assert tally["gap"] < 1e-3
        return rollouts, tally

    return run


def masked_stretches(sequence):
    stretches = []
    for token, mask, before in zip(sequence.token_ids, sequence.loss_mask, [0, *sequence.loss_mask], strict=False):
        if mask and not before:
            stretches.append([])
        if mask:
            stretches[-1].append(token)
    return stretches


@torch.no_grad()
def gap(model, sequence, temperature):
    tokens, sampled = torch.tensor(sequence.token_ids), torch.tensor(sequence.loss_mask).bool()
    logits = model(tokens[None]).logits[0, :-1][sampled[1:]]
    fresh = (logits / temperature).log_softmax(dim=1).gather(1, tokens[sampled][:, None])[:, 0]
    return float((fresh - torch.tensor(sequence.log_probs)[sampled]).abs().max())


def toy_settings(toy, **more):
    rows = [{"input": "ab " * count} for count in (1, 4, 9)]
    given = {"environment": toy.Peeking, "input": rows, "num_repeats": 8, "max_output_tokens": 40, "max_steps": 5}
    return given | {"model_options": {"max_batch_size": 6}} | more


@pytest.mark.parametrize(("temperature", "more"), [(1, {}), (0.7, {"top_p": 0.9, "max_output_tokens": 12})])
def test_tool_rollouts_are_one_exact_sequence(collect, toy, tmp_path, temperature, more):
    rollouts, tally = collect(toy.save(tmp_path / "toy"), temperature, **toy_settings(toy, **more))
    assert tally["splits"] == 0 and any(one.steps > 2 for one in rollouts)
    assert tally["calls"] and tally["respelt"] and tally["padded"] and (more or tally["carried"])


def test_a_template_that_rewrites_history_splits_the_rollout(collect, toy, tmp_path):
    rollouts, _ = collect(toy.save(tmp_path / "toy", toy.FORGETFUL), 1, **toy_settings(toy, num_repeats=2))
    for rollout in rollouts:
        first, second, *_ = training_sequences(rollout)
        at = next(at for at, token in enumerate(first.token_ids) if token != second.token_ids[at])
        assert f"call 2, the token at index {at} was {first.token_ids[at]}" in second.split_cause


@pytest.mark.full
def test_the_default_model_with_the_calculator(collect):
    settings = {"environment": "calculator", "limit": 4, "num_repeats": 2, "max_output_tokens": 48, "max_steps": 3}
    _, tally = collect(GRANITE, 1, **settings)
    assert tally["calls"] and tally["padded"] and not tally["splits"]


@pytest.mark.full
def test_a_real_tokenizer_at_a_temperature_that_garbles(collect, toy):
    _, tally = collect(SMALL, 2, **toy_settings(toy, num_repeats=3, max_output_tokens=16))
    assert tally["respelt"] and tally["padded"] and not tally["splits"]
