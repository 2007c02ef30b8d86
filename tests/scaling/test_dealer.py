from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from gym_core.store.writer import Job
from gym_core.workers.dispatch import AHEAD, Dealer, Errand, Hand


def dealer_of(workers, episodes):
    dealer = Dealer()
    for _ in range(workers):
        dealer.join(Hand(lambda job: None))
    for position in range(episodes):
        dealer.add(Errand(Job(b"", position, 0), None))
    return dealer


def test_episodes_are_spread_evenly():
    assert [len(hand.errands) for hand in dealer_of(3, 10).hands] == [4, 3, 3]


def test_a_worker_that_is_slow_to_begin_leaves_the_rest_to_the_others():
    dealer = dealer_of(2, 200)
    slow, quick = dealer.hands
    while quick.unbegun:
        dealer.note_begun(quick)
    assert (len(slow.errands), len(quick.errands)) == (AHEAD, 200 - AHEAD)


@given(st.integers(1, 4), st.integers(1, 80), st.sets(st.integers(0, 79), max_size=5), st.randoms(use_true_random=True))
def test_each_episode_ends_once_and_only_those_that_kill_their_worker_fail(workers, episodes, deadly, random):
    dealer, finished, failed = dealer_of(workers, episodes), Counter(), Counter()
    while busy := [hand for hand in dealer.hands if hand.errands]:
        hand = random.choice(busy)
        if hand.unbegun and (hand.unbegun == len(hand.errands) or random.random() < 0.5):
            dealer.note_begun(hand)
            continue
        if (position := random.choice(list(hand.errands)[: len(hand.errands) - hand.unbegun])) not in deadly:
            finished[dealer.finish(hand, position).job.position] += 1
            continue
        if killer := dealer.lose(hand):
            failed[killer.job.position] += 1
        dealer.join(Hand(lambda job: None))
    assert failed == Counter(deadly & set(range(episodes)))
    assert finished == Counter(set(range(episodes)) - deadly)
    assert dealer.withdraw() == []


def test_the_only_episode_of_a_dead_worker_gets_a_second_chance():
    dealer = dealer_of(2, 1)
    assert dealer.lose(dealer.hands[0]) is None
    assert list(dealer.hands[0].errands) == [0]
