import math
import statistics

import pytest
from hypothesis import given, strategies as st

from gym_core import Failure, Group, GymError, Request, Response, Rollout, Task, Verdict, training_sequences

IDS = st.lists(st.integers(0, 50), min_size=1, max_size=6)


def rollout(output=(), reward=1.0, masked=False):
    outcome = {"verdict": Verdict(reward, masked=masked)} if reward is not None else {}
    outcome = outcome or {"failure": Failure(stage="model", type="ModelError", message="down")}
    names = {"environment": "e", "agent": "a", "task_id": "t", "task_index": 0, "rollout_index": 0}
    return Rollout(task=Task(), request=Request(input="Hi"), response=Response(output=list(output)), **names, **outcome)


def turn(prompt, generation, log_probs=None):
    log_probs = [-1 - token / 100 for token in generation] if log_probs is None else log_probs
    tokens = {"prompt_token_ids": prompt, "generation_token_ids": generation, "generation_log_probs": log_probs}
    return Response.of("text").output[0] | tokens


def test_turns_that_extend_each_other_are_one_sequence():
    (one,) = training_sequences(rollout([turn([1, 2], [3], [-0.5]), turn([1, 2, 3, 4], [5, 6], [-1, -2])], 0.25))
    assert (one.token_ids, one.loss_mask) == ([1, 2, 3, 4, 5, 6], [0, 0, 1, 0, 1, 1])
    assert (one.log_probs, one.prompt_length, one.reward, one.split_cause) == ([0, 0, -0.5, 0, -1, -2], 2, 0.25, None)


@pytest.mark.parametrize(
    ("prompt", "cause"),
    [([1, 2, 9, 4], "index 2 was 3 and is now 9"), ([1, 2], "index 2 was 3 and is now past the end")],
)
def test_a_rewritten_history_splits_at_the_first_differing_token(prompt, cause):
    first, second = training_sequences(rollout([turn([1, 2], [3]), turn(prompt, [5])]))
    assert (first.token_ids, second.token_ids, second.prompt_length) == ([1, 2, 3], [*prompt, 5], len(prompt))
    assert second.split_cause == f"in the prompt of call 2, the token at {cause}"


@given(st.lists(st.tuples(IDS, IDS, st.booleans()), min_size=1, max_size=6))
def test_each_sampled_token_is_trained_once_after_the_very_prompt_that_it_had(steps):
    output, history, sampled = [], [], []
    for added, generation, is_rewritten in steps:
        prompt = added if is_rewritten else history + added
        output.append(turn(prompt, generation))
        history = prompt + generation
        sampled += [(history[: at + 1], -1 - history[at] / 100) for at in range(len(prompt), len(history))]
    trained = [
        (one.token_ids[: at + 1], log_prob)
        for one in training_sequences(rollout(output))
        for at, (_, is_sampled, log_prob) in enumerate(zip(one.token_ids, one.loss_mask, one.log_probs, strict=True))
        if is_sampled
    ]
    assert trained == sampled


def test_a_failed_or_masked_rollout_gives_nothing_to_train_on():
    assert training_sequences(rollout([turn([1], [2])], None)) == []
    assert training_sequences(rollout([turn([1], [2])], masked=True)) == []


@pytest.mark.parametrize(
    ("item", "message"),
    [
        (Response.of("text").output[0], "token ids for none of its model calls"),
        (turn([1], [2, 3], [-1.0]), "2 token ids, but 1 log prob"),
        (turn([1], [2], [-math.inf]), "not finite"),
        (turn([1], [2], [None]), "not finite"),
        (turn([1.5], [2]), "no whole number"),
        (turn([], [2]), "no prompt token ids"),
        (turn([1], [2]) | {"generation_log_probs": None}, "or none of them"),
    ],
)
def test_unsound_tokens_are_refused(item, message):
    with pytest.raises(GymError, match=message):
        training_sequences(rollout([item]))


def test_advantages():
    group = Group(rollouts=[rollout(reward=1), rollout(reward=None), rollout(reward=0), rollout(reward=9, masked=True)])
    assert group.advantages(scale=False) == [0.5, None, -0.5, None]
    assert group.advantages()[0] == pytest.approx(0.5 / statistics.stdev([0, 1]), rel=1e-5)
    assert Group(rollouts=group.rollouts, higher_is_better=False).advantages(scale=False) == [-0.5, None, 0.5, None]
    alone = Group(rollouts=group.rollouts[:2])
    assert (alone.has_signal, alone.advantages()) == (False, [0, None])


@given(st.lists(st.none() | st.floats(-100, 100), max_size=8))
def test_failures_change_nobody_elses_advantage(rewards):
    with_failures = Group(rollouts=[rollout(reward=one) for one in rewards]).advantages()
    scored = Group(rollouts=[rollout(reward=one) for one in rewards if one is not None]).advantages()
    assert [one for one in with_failures if one is not None] == scored
    assert sum(scored) == pytest.approx(0, abs=1e-6)
