"""Deciding which worker plays which episode, and where the episodes of a dead worker go."""

import asyncio
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field

from gym_core.contracts.context import EpisodeId
from gym_core.run.scheduler import JobResult
from gym_core.store.writer import Job

_PARTS = 4
"""The number of groups into which suspect episodes are split each time their worker dies."""
MAX_UNSTARTED = 16
"""How many episodes a worker may have been sent and not yet started."""


@dataclass(eq=False, slots=True)
class Assignment:
    """An episode that a worker is to play, and the future for its result."""

    job: Job
    result: "asyncio.Future[JobResult]"
    was_lost: bool = False
    is_cancelled: bool = False
    identity: EpisodeId | None = None
    """The episode's identity for the models in the main process, which need one object for all its calls."""


@dataclass(eq=False)
class WorkerSlot:
    """The dispatcher's view of one running worker."""

    send: Callable[[Job], None]
    cancel: Callable[[int], None] = lambda position: None
    assignments: dict[int, Assignment] = field(default_factory=dict)
    """The worker's episodes, by position."""
    unstarted: int = 0
    has_suspects: bool = False
    silent_seconds: int = 0

    @property
    def has_room(self) -> bool:
        return self.unstarted < MAX_UNSTARTED and not self.has_suspects


class Dispatcher:
    """Gives each episode to the worker that has the fewest, among those that have room.

    A busy worker is slow to start what it was sent, and so has no room. Further episodes then wait here, where any
    worker can take them, and not in one that would still be playing them long after the others are done.

    A dead worker's episodes are assigned again. Those that are lost twice are suspects, since one of them may kill its
    worker. They are played apart from all others, in ever smaller groups, until that one is alone.
    """

    def __init__(self) -> None:
        self.slots: list[WorkerSlot] = []
        self._waiting: deque[Assignment] = deque()
        self._suspects: deque[list[Assignment]] = deque()

    def add(self, assignment: Assignment) -> None:
        self._waiting.append(assignment)
        self._dispatch()

    def join(self, slot: WorkerSlot) -> None:
        self.slots.append(slot)
        self._dispatch()

    def note_started(self, slot: WorkerSlot) -> None:
        slot.unstarted -= 1
        self._dispatch()

    def finish(self, slot: WorkerSlot, position: int) -> Assignment:
        assignment = slot.assignments.pop(position)
        if not slot.assignments:
            slot.has_suspects = False
            self._dispatch()
        return assignment

    def cancel(self, assignment: Assignment) -> None:
        """End an episode early. Its future is cancelled once no worker plays it."""
        assignment.is_cancelled = True
        if slot := next((one for one in self.slots if assignment.job.position in one.assignments), None):
            slot.cancel(assignment.job.position)
        else:
            assignment.result.cancel()

    def remove_dead(self, slot: WorkerSlot) -> Assignment | None:
        """Reassign a dead worker's episodes. Return the one that killed it, if that is now known."""
        self.slots.remove(slot)
        again = [one for one in slot.assignments.values() if one.was_lost]
        if len(again) == len(slot.assignments) == 1:
            return again[0]
        self._suspects += filter(None, (again[part::_PARTS] for part in range(_PARTS)))
        self._waiting.extendleft(one for one in reversed(slot.assignments.values()) if not one.was_lost)
        for assignment in slot.assignments.values():
            assignment.was_lost, assignment.identity = True, None
        self._dispatch()
        return None

    def take_waiting(self) -> list[Assignment]:
        """Remove and return the assignments that no worker has yet."""
        assignments = [*self._waiting, *(one for group in self._suspects for one in group)]
        self._waiting.clear()
        self._suspects.clear()
        return assignments

    def _dispatch(self) -> None:
        while self._suspects and (idle := next((one for one in self.slots if not one.assignments), None)):
            for assignment in self._suspects.popleft():
                _assign(idle, assignment)
            idle.has_suspects = bool(idle.assignments)
        while self._waiting and (usable := [one for one in self.slots if one.has_room]):
            _assign(min(usable, key=lambda slot: len(slot.assignments)), self._waiting.popleft())


def _assign(slot: WorkerSlot, assignment: Assignment) -> None:
    if assignment.is_cancelled:
        assignment.result.cancel()
        return
    slot.assignments[assignment.job.position] = assignment
    slot.unstarted += 1
    slot.send(assignment.job)
