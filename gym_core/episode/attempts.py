"""Playing a rollout, in several attempts if need be, without ever sampling a turn of the policy twice.

A further attempt runs the agent from the start on a fresh environment, and answers its model calls from the stored
turns for as long as the observations are the same.
"""

import asyncio
import dataclasses
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

from gym_core.episode import outcomes
from gym_core.episode.calls import OtherAnswers, count_unrecorded_calls, served_name
from gym_core.episode.episode import Episode
from gym_core.episode.outcomes import LimitReached
from gym_core.schema.response import Response
from gym_core.schema.rollout import POLICY, ModelCall, Rollout
from gym_core.store.turns import EarlierAttempts, PromptDeltas, StoredTurn
from gym_core.store.writer import Job

_AFTER_A_TURN = ("tool", "reply", "agent", "grader")
"""The stages that can fail because of what the policy wrote. They can be retried without calling the policy."""

SaveTurn = Callable[[int, str, str, bytes], Awaitable[None] | None]
"""A function that stores a new turn. It takes the position, the environment, the served model's name and the line."""


class History:
    """The turns of one attempt: it answers model calls from the stored turns, and stores the new ones."""

    __slots__ = (
        "_attempt",
        "_deltas",
        "_force_replay",
        "_last_step",
        "_may_retry",
        "_save",
        "_turns",
        "earlier",
        "has_diverged",
        "has_new_turns",
        "others",
        "position",
        "restarts",
    )

    def __init__(
        self, job: Job, earlier: EarlierAttempts, save: SaveTurn | None, force_replay: bool, may_retry: bool
    ) -> None:
        """With `force_replay`, stored turns are used even if the observations differ, which sets `has_diverged`.

        With `may_retry`, new turns are added to `earlier` too, for a further attempt in this process.
        """
        self.position = job.position
        self.earlier = earlier
        self.has_diverged = self.has_new_turns = False
        self._attempt = job.attempt
        self._save, self._may_retry = save, may_retry
        self._force_replay = force_replay
        self._deltas: PromptDeltas | None = None
        self._turns: dict[int, StoredTurn] = {}
        self._last_step = self.restarts = 0
        self.others = OtherAnswers()
        if earlier.lines:
            self._turns = earlier.turns()
            self._last_step = max(self._turns, default=0)
            self.restarts = max((turn.restarts for turn in self._turns.values()), default=0)
            for turn in earlier.other_answers():
                call = dataclasses.replace(turn.call, replayed=True)
                self.others.stored.setdefault(turn.asked, []).append((call, turn.response))

    @property
    def is_saved(self) -> bool:
        """True if the turns are written to disk. Their tokens are then counted from there."""
        return self._save is not None

    def has_turns_after(self, step: int) -> bool:
        return self._last_step > step

    def stored_turn(self, step: int) -> StoredTurn | None:
        return self._turns.get(step)

    def find_turn(self, environment: str, step: int, asked: int, observed: int, overlaps: bool) -> StoredTurn | None:
        """Return the stored turn for a model call, or None if the model must be called.

        `asked` and `observed` are checksums of the request and of what the environment has said so far. Calls that
        overlap may come in another order than before, so their requests must always match.
        """
        turn = self._turns.get(step)
        if turn is None:
            if self._force_replay and self._last_step and step > self._last_step:
                self._end_as_before()
            return None
        if self._force_replay:
            is_whole = self.earlier.stage == "grader" and not overlaps  # Then only the environment's state matters.
            self.has_diverged |= turn.observed != observed or (turn.asked != asked and not is_whole)
        elif (turn.asked, turn.observed) != (asked, observed):
            self._restart(environment, step)
            return None
        if turn.attempt < self._attempt:
            turn.call = dataclasses.replace(turn.call, replayed=True)
        return turn

    def store_turn(
        self,
        environment: str,
        step: int,
        asked: int,
        observed: int,
        seconds: float,
        call: ModelCall,
        response: Response,
    ) -> Awaitable[None] | None:
        self.has_new_turns = True
        counts = (self.position, self._attempt, step, asked, observed, seconds, self.restarts)
        return self._store(StoredTurn(environment, *counts, call, response))

    async def store_other_answers(self, environment: str) -> None:
        """Store the new answers of the models that the environment has called."""
        while self.others.new:
            asked, call, response = self.others.new.pop(0)
            turn = StoredTurn(environment, self.position, self._attempt, 0, asked, 0, 0, self.restarts, call, response)
            if saving := self._store(turn):
                await saving

    def _store(self, turn: StoredTurn) -> Awaitable[None] | None:
        if turn.has_tokens:
            self._deltas = self._deltas or PromptDeltas()
            line = turn.to_line(self._deltas)
        else:
            line = turn.to_line()
        if self._may_retry:
            self.earlier.lines.append(line)
        if not self._save:
            return None
        is_policy = turn.step and turn.call.role == POLICY
        model = served_name(turn.response.model, turn.response.__pydantic_extra__) if is_policy else ""
        return self._save(turn.position, turn.environment, model, line)

    def _end_as_before(self) -> None:
        """Raise `LimitReached` if the earlier conversation was cut short here, or if the replay has diverged."""
        if self.earlier.stage == "grader" and self.earlier.cut_short_by:
            raise LimitReached(self.earlier.cut_short_by)
        if self.has_diverged:
            raise LimitReached("incomplete")

    def _restart(self, environment: str, step: int) -> None:
        """Drop the stored turns from `step` on, which no longer fit the episode."""
        dropped = [self._turns.pop(later) for later in list(self._turns) if later >= step]
        count_unrecorded_calls(environment, [turn.call for turn in dropped if turn.attempt == self._attempt])
        self._last_step = max(self._turns, default=0)
        self.restarts += 1


class Attempts:
    """The episodes that one job takes, which the scheduler treats as one. Most jobs take a single episode."""

    def __init__(
        self, job: Job, new_episode: Callable[[History], Episode], save: SaveTurn | None, retry: bool = False
    ) -> None:
        """With `retry`, a failure after the policy has acted is tried again, to learn whether it recurs."""
        self._job = job
        self._new_episode = new_episode
        self._save = save
        self._retry = retry
        self._earlier = job.earlier or EarlierAttempts()
        self._begin(force_replay=True)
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
        if not (self._retry and rollout.failure and outcomes.may_be_policy_fault(rollout)):
            return rollout
        for seconds in outcomes.pauses_before_retries(rollout.failure):
            if not (failure := rollout.failure):
                break
            reason = (rollout.response.incomplete_details or {}).get("reason")
            self._earlier = dataclasses.replace(
                self._earlier, stage=failure.stage, type=failure.type, cut_short_by=reason
            )
            self._discard(rollout)
            self._begin(force_replay=True)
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
            self._begin(force_replay=False)
            rollout = await self._play()
        return rollout

    async def _play(self) -> Rollout:
        rollout, earlier = await self._episode.play(), self._earlier
        if (failure := rollout.failure) and (failure.stage, failure.type) == (earlier.stage, earlier.type):
            failure.recurred = outcomes.may_be_policy_fault(rollout) and not self._history.has_new_turns
        return rollout

    def _begin(self, force_replay: bool) -> None:
        force_replay = force_replay and self._earlier.stage in _AFTER_A_TURN
        self._history = History(self._job, self._earlier, self._save, force_replay, self._retry)
        self._episode = self._new_episode(self._history)

    def _discard(self, rollout: Rollout) -> None:
        """Count the cost of a discarded attempt's judge. The policy's calls will be in the next attempt's row."""
        count_unrecorded_calls(rollout.environment, [call for call in rollout.calls if call.items is None])
