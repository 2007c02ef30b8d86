"""A hosted episode with a real model gives exactly the tokens that were sampled."""

from pathlib import Path

import pytest

from gym_core import evaluate, read_rollouts, training_sequences

pytestmark = pytest.mark.hosting

SMALL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def test_each_player_has_one_exact_sequence_over_its_turns(venv_for, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    from gym_core.testing import ScriptedModel
    from gym_plugins.models.local.sampling import Sampler

    draws, pick = {}, Sampler.pick

    def noted_pick(sampler, logits):
        draws.setdefault(sampler, []).append(pick(sampler, logits))
        return draws[sampler][-1]

    monkeypatch.setattr(Sampler, "pick", noted_pick)
    evaluate(
        environment="verifiers/auction",
        search_dir=venv_for("auction"),
        environment_options={"path": Path(__file__).with_name("packages")},
        model=SMALL,
        models={"seller": ScriptedModel("A lamp.")},
        temperature=2,  # Such text often has other tokens than those that encoding it again would give.
        max_output_tokens=12,
        output="run.jsonl",
    )
    (rollout,) = read_rollouts("run.jsonl")
    sequences = training_sequences(rollout)
    assert [(one.player, len(one.turns)) for one in sequences] == [("bidder_1", 2), ("bidder_2", 2)]
    assert [one.token_ids[turn.start : turn.end] for one in sequences for turn in one.turns] == list(draws.values())
    for one in sequences:
        assert sum(one.loss_mask) == sum(turn.end - turn.start for turn in one.turns)
        assert one.reward == len(rollout.of_player(one.player).response.output[-1]["content"][0]["text"].strip())
    print([(len(one.token_ids), sum(one.loss_mask), one.reward) for one in sequences])
