"""Group rewards and failures' penalties for TRL's groups, which may be spread over several processes."""

from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from accelerate.utils import gather_object  # type: ignore[import-untyped]

from gym_core import Collector, Request, Response, Rollout, Task
from gym_trainers.rollouts import numbered


def score_groups(rollouts: list[Rollout], collector: Collector, size: int, process: int) -> None:
    """Set in this process's rollouts what depends on their groups. Every process must call this for each batch.

    TRL deals its batch to the processes in equal slices, and takes each `size` rollouts in a row as a group, so one
    task can have several groups. The process that has a group's first rollout scores it, and is sent the rest.
    """
    own = dict(enumerate(rollouts, start=process * len(rollouts)))
    needed = {place // size for place, one in own.items() if _depends_on_group(one, collector)}
    if len(rollouts) % size == 0:  # Each group is in one process.
        _score(own, needed, collector, size)
        return
    needed = set(gather_object(list(needed)))
    if not needed:
        return
    sent = [
        (place, _to_send(one, collector))
        for place, one in own.items()
        if place // size in needed and place - place % size not in own
    ]
    received = {place: one for place, one in gather_object(sent) if place - place % size in own}
    _score(own | received, {number for number in needed if number * size in own}, collector, size)
    for place, verdict, failure in gather_object([(at, one.verdict, one.failure) for at, one in received.items()]):
        if place in own:
            own[place].verdict, own[place].failure = verdict, failure


def _depends_on_group(rollout: Rollout, collector: Collector) -> bool:
    return bool(collector.group_rewards(rollout.environment) or (rollout.failure and rollout.failure.recurred))


def _to_send(rollout: Rollout, collector: Collector) -> Rollout:
    """Return a rollout for another process to score. Only a group reward reads the task and the transcript."""
    if collector.group_rewards(rollout.environment):
        return rollout
    return replace(rollout, task=Task(), request=Request(input=[]), response=Response(output=[]), calls=[])


def _score(rollouts: dict[int, Rollout], numbers: set[int], collector: Collector, size: int) -> None:
    """Score the groups with these numbers, all at once, since each may wait for a judge."""
    groups: defaultdict[int, list[Rollout]] = defaultdict(list)
    for place in sorted(rollouts):
        if place // size in numbers:
            groups[place // size].append(rollouts[place])
    threads = ThreadPoolExecutor(max(len(groups), 1))
    try:
        list(threads.map(collector.score_groups, map(numbered, groups.values())))
    finally:
        threads.shutdown(wait=False)  # After Ctrl+C, closing the collector ends the calls.
