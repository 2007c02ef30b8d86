from collections import Counter

from hypothesis import given, strategies as st

from gym_core.store.writer import Job
from gym_core.workers.dispatch import MAX_UNSTARTED, Assignment, Dispatcher, WorkerSlot


def dispatcher_of(workers, episodes):
    dispatcher = Dispatcher()
    for _ in range(workers):
        dispatcher.join(WorkerSlot(lambda job: None))
    for position in range(episodes):
        dispatcher.add(Assignment(Job(b"", position, 0), None))
    return dispatcher


def test_episodes_are_spread_evenly():
    assert [len(slot.assignments) for slot in dispatcher_of(3, 10).slots] == [4, 3, 3]


def test_a_worker_that_is_slow_to_begin_leaves_the_rest_to_the_others():
    dispatcher = dispatcher_of(2, 200)
    slow, quick = dispatcher.slots
    while quick.unstarted:
        dispatcher.note_started(quick)
    assert (len(slow.assignments), len(quick.assignments)) == (MAX_UNSTARTED, 200 - MAX_UNSTARTED)


@given(st.integers(1, 4), st.integers(1, 80), st.sets(st.integers(0, 79), max_size=5), st.randoms(use_true_random=True))
def test_each_episode_ends_once_and_only_those_that_kill_their_worker_fail(workers, episodes, deadly, random):
    dispatcher, finished, failed = dispatcher_of(workers, episodes), Counter(), Counter()
    while busy := [slot for slot in dispatcher.slots if slot.assignments]:
        slot = random.choice(busy)
        if slot.unstarted and (slot.unstarted == len(slot.assignments) or random.random() < 0.5):
            dispatcher.note_started(slot)
            continue
        if (position := random.choice(list(slot.assignments)[: len(slot.assignments) - slot.unstarted])) not in deadly:
            finished[dispatcher.finish(slot, position).job.position] += 1
            continue
        if fatal := dispatcher.remove_dead(slot):
            failed[fatal.job.position] += 1
        dispatcher.join(WorkerSlot(lambda job: None))
    assert failed == Counter(deadly & set(range(episodes)))
    assert finished == Counter(set(range(episodes)) - deadly)
    assert dispatcher.take_waiting() == []


def test_the_only_episode_of_a_dead_worker_gets_a_second_chance():
    dispatcher = dispatcher_of(2, 1)
    assert dispatcher.remove_dead(dispatcher.slots[0]) is None
    assert list(dispatcher.slots[0].assignments) == [0]
