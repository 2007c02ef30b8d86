"""Which worker plays which episode, and what becomes of a dead worker's."""

import asyncio
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field

from gym_core.contracts.context import EpisodeId
from gym_core.run.scheduler import Outcome
from gym_core.store.writer import Job

_PARTS = 4
AHEAD = 16
"""How many episodes a worker is given before it has begun them."""


@dataclass(eq=False, slots=True)
class Errand:
    """An episode that some worker is to play."""

    job: Job
    outcome: "asyncio.Future[Outcome]"
    was_lost: bool = False
    identity: EpisodeId | None = None
    """What the run's own models know it by."""


@dataclass(eq=False)
class Hand:
    """A worker that is ready."""

    give: Callable[[Job], None]
    errands: dict[int, Errand] = field(default_factory=dict)
    """By position."""
    unbegun: int = 0
    has_suspects: bool = False

    @property
    def has_room(self) -> bool:
        return self.unbegun < AHEAD and not self.has_suspects


class Dealer:
    """An episode goes to the worker that has the fewest, of those that keep up.

    A worker whose core is full is slow to begin what it has been given. The rest then wait here, where any worker can
    still get them, and not in one that would be at them long after the others are done.

    Those of a dead worker are dealt again. If they are lost a second time, one of them may be the cause, so they are
    played apart from all others, in ever smaller groups, until it is alone.
    """

    def __init__(self) -> None:
        self.hands: list[Hand] = []
        self._waiting: deque[Errand] = deque()
        self._suspects: deque[list[Errand]] = deque()

    def add(self, errand: Errand) -> None:
        self._waiting.append(errand)
        self._deal()

    def join(self, hand: Hand) -> None:
        self.hands.append(hand)
        self._deal()

    def note_begun(self, hand: Hand) -> None:
        hand.unbegun -= 1
        self._deal()

    def finish(self, hand: Hand, position: int) -> Errand:
        errand = hand.errands.pop(position)
        if not hand.errands:
            hand.has_suspects = False
            self._deal()
        return errand

    def lose(self, hand: Hand) -> Errand | None:
        """Deal a dead worker's episodes again. Returns the one that has killed it, if that is now known."""
        self.hands.remove(hand)
        again = [one for one in hand.errands.values() if one.was_lost]
        if len(again) == len(hand.errands) == 1:
            return again[0]
        self._suspects += filter(None, (again[part::_PARTS] for part in range(_PARTS)))
        self._waiting.extendleft(one for one in reversed(hand.errands.values()) if not one.was_lost)
        for errand in hand.errands.values():
            errand.was_lost, errand.identity = True, None
        self._deal()
        return None

    def withdraw(self) -> list[Errand]:
        """Take back all that no worker has."""
        errands = [*self._waiting, *(one for group in self._suspects for one in group)]
        self._waiting.clear()
        self._suspects.clear()
        return errands

    def _deal(self) -> None:
        while self._suspects and (idle := next((one for one in self.hands if not one.errands), None)):
            idle.has_suspects = True
            for errand in self._suspects.popleft():
                _give(idle, errand)
        while self._waiting and (usable := [one for one in self.hands if one.has_room]):
            _give(min(usable, key=lambda hand: len(hand.errands)), self._waiting.popleft())


def _give(hand: Hand, errand: Errand) -> None:
    hand.errands[errand.job.position] = errand
    hand.unbegun += 1
    hand.give(errand.job)
