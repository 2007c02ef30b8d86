"""Playing a rollout without ever sampling again what the policy has already done.

A further attempt runs the agent from the start on a fresh environment, and answers its model calls from the stored
turns for as long as the observations are the same.
"""

import asyncio
import dataclasses
from collections.abc import Callable, Coroutine
from typing import Any

from gym_core.episode import outcomes
from gym_core.episode.calls import abandon
from gym_core.episode.episode import Episode
from gym_core.episode.history import History, SaveTurn
from gym_core.schema.rollout import POLICY, Rollout
from gym_core.store.turns import Earlier
from gym_core.store.writer import Job

_AFTER_A_TURN = ("tool", "reply", "agent", "grader")
"""The stages that can fail on what the policy has written, and be tried without asking it again."""


class Attempts:
    """One job, as the scheduler sees it. Most jobs take a single episode."""

    def __init__(
        self, job: Job, new_episode: Callable[[History], Episode], save: SaveTurn | None, retry: bool = False
    ) -> None:
        """With `retry`, a failure after the policy has acted is tried again, to learn whether it recurs."""
        self._job = job
        self._new_episode = new_episode
        self._save = save
        self._retry = retry
        self._earlier = job.earlier or Earlier()
        self._begin(insist=True)
        self.task_index = self._episode.task_index

    @property
    def closing(self) -> bool:
        return self._episode.closing

    def as_failure(self, cause: BaseException) -> Rollout | None:
        return self._episode.as_failure(cause)

    def play(self) -> Coroutine[Any, Any, Rollout]:
        is_single = not (self._retry or self._earlier.stage)  # Each layer of coroutines costs time at every wake-up.
        return self._episode.play() if is_single else self._play_and_retry()

    async def _play_and_retry(self) -> Rollout:
        rollout = await self._attempt()
        if not (self._retry and rollout.failure and outcomes.may_be_the_policys(rollout)):
            return rollout
        for seconds in outcomes.pauses_before_retries(rollout.failure):
            if not (failure := rollout.failure):
                break
            reason = (rollout.response.incomplete_details or {}).get("reason")
            self._earlier = dataclasses.replace(
                self._earlier, stage=failure.stage, type=failure.type, cut_short_by=reason
            )
            self._discard(rollout)
            self._begin(insist=True)
            await asyncio.sleep(seconds)
            rollout = await self._attempt()
        return rollout

    async def _attempt(self) -> Rollout:
        """Play the episode, and play it once more if its stored turns no longer fit and its failure did not recur.

        An episode that failed after a turn first goes through its stored turns, whatever the observations are now.
        If it fails in the same way, those turns are the cause, and sampling new ones would hide the policy's mistake.
        """
        rollout = await self._play()
        if self._history.has_diverged and not (rollout.failure and rollout.failure.recurred):
            self._discard(rollout)
            self._begin(insist=False)
            rollout = await self._play()
        return rollout

    async def _play(self) -> Rollout:
        rollout, earlier = await self._episode.play(), self._earlier
        if (failure := rollout.failure) and (failure.stage, failure.type) == (earlier.stage, earlier.type):
            failure.recurred = outcomes.may_be_the_policys(rollout) and not self._history.has_new_turns
        return rollout

    def _begin(self, insist: bool) -> None:
        insist = insist and self._earlier.stage in _AFTER_A_TURN
        self._history = History(self._job, self._earlier, self._save, insist, self._retry)
        self._episode = self._new_episode(self._history)

    def _discard(self, rollout: Rollout) -> None:
        """Have a judge's calls paid for. The policy's calls will be in the next attempt's row."""
        abandon(rollout.environment, [call for call in rollout.calls if call.role != POLICY])
