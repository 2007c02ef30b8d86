import pytest

from gym_core import Task
from gym_core.testing import play
from gym_games.blackjack import Blackjack, total


@pytest.mark.parametrize(
    ("hand", "points"), [("A K", 21), ("A A", 12), ("A A 9", 21), ("A 6 10", 17), ("A A K Q", 22), ("10 J 2", 22)]
)
def test_total(hand, points):
    assert total(hand.split()) == points


def test_a_seed_always_deals_the_same_cards_and_hides_the_dealers_second():
    rollout = play("blackjack", "hit", "hit", "hit", "stand", task={"seed": 7})
    said = [item["content"] for item in rollout.request.input + rollout.response.output if item["role"] == "user"]
    assert [text.splitlines()[-2] for text in said] == [
        "Your hand: 5, 2 (total 7). The dealer shows 9.",
        "Your hand: 5, 2, 7 (total 14). The dealer shows 9.",
        "Your hand: 5, 2, 7, 5 (total 19). The dealer shows 9.",
        "Your hand: 5, 2, 7, 5, A (total 20). The dealer shows 9.",
    ]
    assert rollout.reward == 0
    assert rollout.verdict.details["extracted_answer"] == "hit hit hit stand"


def test_no_move_is_no_answer():
    assert play("blackjack", "Hit or stand?").verdict.details["extracted_answer"] is None


def test_standing_pays_what_it_does_in_gymnasium():
    theirs = pytest.importorskip("gymnasium").make("Blackjack-v1", sab=False, natural=False).unwrapped
    ours, gap, hands = Blackjack(), 0, 20_000
    theirs.reset(seed=0)
    for seed in range(hands):
        ours.reset(Task(seed=seed))
        theirs.reset()
        gap += ours.step("stand").reward - theirs.step(0)[1]
    assert abs(gap / hands) < 0.03  # Three standard errors.
