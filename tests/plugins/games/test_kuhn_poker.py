import asyncio
import itertools
import json
import re
from collections import Counter, defaultdict
from pathlib import Path

import pytest

from gym_core import GymError, Request, Response, Task, evaluate, read_rollouts
from gym_core.testing import ScriptedModel, call, play
from gym_games.kuhn_equilibrium import KuhnEquilibrium
from gym_games.kuhn_poker import DEALS, LEGAL_MOVES, KuhnPoker

SCRIPT = {"model_type": "kuhn_equilibrium"}
BOTH = {"first": SCRIPT, "second": SCRIPT}
HANDS = [("check", "check"), ("bet", "fold"), ("bet", "call"), ("check", "bet", "fold"), ("check", "bet", "call")]


def rewards(rollout):
    return tuple(one.reward for one in rollout.verdict.players.values())


def moves(rollout):
    return [item["content"][0]["text"][8:-9] for item in rollout.response.output if item["role"] == "assistant"]


def chips_of_first(seed, hand):
    game = KuhnPoker()
    game.player = "first"
    game.setup(Task(seed=seed))
    assert [game.reply(Response.of(move)) is None for move in hand] == [False] * (len(hand) - 1) + [True]
    verdicts = game.verify(Task(seed=seed), Response.of(""))
    assert verdicts["first"].reward == -verdicts["second"].reward
    return verdicts["first"].reward


def value(first, second):
    """Return the first player's expected chips. Each strategy gives the chance of a bet or a call."""
    total = 0
    for (seed, cards), hand in itertools.product(enumerate(DEALS), HANDS):
        likelihood = 1 / len(DEALS)
        for at, move in enumerate(hand):
            chance = (first, second)[at % 2](cards[at % 2], ", ".join(hand[:at]) or "none")
            likelihood *= chance if move in ("bet", "call") else 1 - chance
        total += likelihood and likelihood * chips_of_first(seed, hand)
    return total


def pure_strategies(*histories):
    for choices in itertools.product((0, 1), repeat=6):
        table = dict(zip(itertools.product("JQK", histories), choices, strict=True))
        yield lambda card, moves, table=table: table[card, moves]


@pytest.mark.parametrize("alpha", [0, 1 / 6, 1 / 3])
def test_the_script_is_worth_exactly_the_games_value_and_no_strategy_beats_it(alpha):
    script, exact = KuhnEquilibrium(alpha=alpha).chance, pytest.approx(-1 / 18, abs=1e-12)
    assert value(script, script) == exact
    assert max(value(other, script) for other in pure_strategies("none", "check, bet")) == exact
    assert min(value(script, other) for other in pure_strategies("check", "bet")) == exact


def test_two_scripts_give_the_first_player_the_games_value():
    summary = evaluate(environment="kuhn_poker", models=BOTH, environment_options={"size": 600}, num_repeats=2)
    low, high = summary.environments["kuhn_poker"].players["first"].ci95
    assert summary.scored == 1200
    assert low < -1 / 18 < high
    # The interval is wide, so each decision's rate is checked too. A draw shared by two would skew the later one.
    seen = defaultdict(list)
    for rollout in read_rollouts(summary.output):
        cards, hand = DEALS[rollout.task.seed % 6], moves(rollout)
        for at, move in enumerate(hand):
            seen[cards, at % 2, ", ".join(hand[:at]) or "none"].append(move in ("bet", "call"))
    for (cards, player, history), draws in seen.items():
        chance = KuhnEquilibrium().chance(cards[player], history)
        assert abs(sum(draws) / len(draws) - chance) <= 3.5 * (chance * (1 - chance) / len(draws)) ** 0.5


def test_deals_are_balanced_and_splits_differ():
    splits = [
        [row["seed"] for row in KuhnPoker(seed=seed).tasks(name)] for seed in (0, 1) for name in ("train", "test")
    ]
    assert len(set(itertools.chain(*splits))) == 480
    assert all(Counter(DEALS[seed % 6] for seed in seeds) == dict.fromkeys(DEALS, 20) for seeds in splits)


def test_no_request_depends_on_the_other_players_card_or_words():
    requests = defaultdict(list)
    for hand in (("bet", "call"), ("check", "bet", "call")):
        model = ScriptedModel(*(f"Secret of player {at % 2}. <action>{move}</action>" for at, move in enumerate(hand)))
        evaluate(environment="kuhn_poker", input=[{"seed": seed} for seed in range(6)], model=model, concurrency=1)
        for (cards, at), request in zip(itertools.product(DEALS, range(len(hand))), model.requests, strict=True):
            text = re.sub(r'"msg_\w+"', "", json.dumps(request.to_dict()))
            assert f"Secret of player {1 - at % 2}" not in text
            assert set(re.findall(r"\b[JQK]\b", json.dumps(request.input[1:]))) == {cards[at % 2]}
            requests[cards[at % 2], hand[:at]].append(text)
    assert len(requests) == 3 * len(LEGAL_MOVES)
    assert all(len(texts) > 1 and len(set(texts)) == 1 for texts in requests.values())


@pytest.mark.parametrize("before", LEGAL_MOVES)
@pytest.mark.parametrize(
    "bad", ["raise", "<action>bet</action><action>call</action>", {"cut_off": "<action>bet</action>"}, call("bet")]
)
def test_a_bad_move_is_scored_as_the_worst_hand(before, bad):
    mover = len(before) % 2
    rollout = play("kuhn_poker", *before, bad, task={"seed": DEALS.index(("K", "J") if mover == 0 else ("J", "K"))})
    assert (rewards(rollout)[mover], rewards(rollout)[1 - mover]) == (-2, 2)
    assert [one.details["forfeited"] for one in rollout.verdict.players.values()] == [mover == 0, mover == 1]


def test_using_up_a_limit_before_the_others_turn_does_not_pay():
    assert rewards(play("kuhn_poker", call("wait"), call("wait"), "bet", "call", max_steps=3)) == rewards(
        play("kuhn_poker", "bet", "call")
    )
    wordy = Response.of("bet", usage={"output_tokens": 100})
    assert rewards(play("kuhn_poker", wordy, "fold", max_episode_tokens=50)) == (1, -1)
    assert rewards(play("kuhn_poker", "check", "bet", "call", max_steps=1)) == (-2, 2)


def test_the_script_refuses_another_game_and_a_bad_alpha():
    with pytest.raises(GymError, match="plays only the environment kuhn_poker"):
        asyncio.run(KuhnEquilibrium().respond(Request(input="2 + 2?")))
    with pytest.raises(GymError, match="alpha"):
        KuhnEquilibrium(alpha=0.5)


def run(gym, output, *flags):
    scripts = ("--model-type", "kuhn_equilibrium", "+models.second.model_type=kuhn_equilibrium")
    tasks = ("--environment", "kuhn_poker", "--limit", 18, "--num-repeats", 2)
    gym("eval", "run", *tasks, *scripts, "--output", output, *flags)
    rollouts = read_rollouts(f"{output}/rollouts.jsonl")
    return sorted((one.task_index, one.rollout_index, moves(one), rewards(one)) for one in rollouts)


def test_a_run_resumes_and_is_graded_again_alike(gym):
    whole, file = run(gym, "run"), Path("run/rollouts.jsonl")
    assert len(whole) == 36
    assert any(one[2] != other[2] for one, other in zip(whole[::2], whole[1::2], strict=True))
    file.write_text("".join(file.read_text().splitlines(keepends=True)[:10]))
    assert run(gym, "run", "--resume") == whole
    gym("eval", "reverify", "run", "--fail-on-change")


@pytest.mark.slow
@pytest.mark.parametrize("flags", [("--workers", 2), ("--placement", "process")])
def test_a_run_is_the_same_in_other_processes(gym, flags):
    assert run(gym, "elsewhere", *flags) == run(gym, "inline")
    gym("eval", "reverify", "elsewhere", "--fail-on-change", "--placement", "process")
