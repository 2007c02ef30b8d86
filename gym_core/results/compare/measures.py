"""What a run's reward is made of, which is its parts and its players, and whether two runs' rewards are comparable."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from gym_core.schema.rollout import counted_players
from gym_core.schema.verdict import STEPS, VERIFY, Verdict
from gym_core.store.rows import StoredRow


class Measure(NamedTuple):
    """One number of a rollout: a part of the reward or else the total, of a player or else of the whole episode."""

    part: str | None = None
    player: str | None = None


TOTAL, VERIFIED = Measure(), Measure(VERIFY)


class Composition:
    """The parts and the players of one environment's reward in one run, learnt from its rows."""

    def __init__(self, options: Mapping[str, Any] | None = None) -> None:
        """`options` has those of each reward. It is None for a run that has no record."""
        self.weights = {VERIFY: 1.0}
        self.roles: dict[str, str] = {}
        self.columns = {VERIFIED: 0}
        """Where each measure is in the tuples that `add` returns."""
        self._options = options
        self._lowest, self._highest, self._has_winner = math.inf, -math.inf, False

    def add(self, row: StoredRow) -> tuple[float, ...] | None:
        """Return a scored row's value of each measure so far, or None if it has neither parts nor players."""
        weights, players = row.weights, row.meta.get("player_verdicts")
        if not (weights or players):
            return None
        self.weights |= weights
        values = {Measure(name): float(row["reward_components"][name]) for name in weights}
        values[VERIFIED] = verified = row.verify_reward
        if players:
            self.roles = row.meta["players"]
            self._lowest, self._highest = min(self._lowest, verified), max(self._highest, verified)
            for name, stored in players.items():
                verdict = Verdict.from_dict(stored)
                values |= {Measure(None, name): verdict.reward, Measure(VERIFY, name): verdict.verify_reward}
            self._has_winner |= len({values[Measure(VERIFY, name)] for name in counted_players(self.roles)}) > 1
        for measure in values:
            self.columns.setdefault(measure, len(self.columns))
        return tuple(values.get(measure, 0.0) for measure in self.columns)

    @property
    def is_plain(self) -> bool:
        """Whether the reward is `verify`'s alone, and of one player."""
        return len(self.columns) == 1

    def is_constant_sum_with(self, other: "Composition") -> bool:
        """Return True if the policy played itself, and in both runs one player's gain was always another's loss."""
        lowest, highest = min(self._lowest, other._lowest), max(self._highest, other._highest)
        return (self._has_winner or other._has_winner) and math.isclose(lowest, highest, abs_tol=1e-12)

    def has(self, measure: Measure) -> bool:
        """Return True if the run has this measure. One in which `add_reward` was never called has steps of 0."""
        return measure in self.columns or measure in (TOTAL, Measure(STEPS))

    def has_other_options(self, other: "Composition", part: str) -> bool:
        """Return True if the two runs' records show that a part was computed in different ways."""
        if self._options is None or other._options is None:
            return False
        ours, theirs = ({**one.get(part, {}), "weight": None} for one in (self._options, other._options))
        return ours != theirs


def reward_changes(old: Composition, new: Composition) -> Iterator[str]:
    """Describe each difference that keeps the totals of two runs from being compared."""
    for name in old.weights | new.weights:
        before, now = old.weights.get(name, 0.0), new.weights.get(name, 0.0)
        if name == STEPS or not (before or now):
            continue
        if not (name in old.weights and name in new.weights):
            yield f"only the {'baseline' if before else 'candidate'} has '{name}'"
        elif before != now:
            yield f"the weight of '{name}' was {before:g} and is now {now:g}"
        elif old.has_other_options(new, name):
            yield f"'{name}' has other options"


def means_the_same(measure: Measure, old: Composition, new: Composition) -> bool:
    """Return True if both runs have a measure, and computed it in the same way."""
    if not (old.has(measure) and new.has(measure)):
        return False
    return not (old.has_other_options(new, measure.part) if measure.part else any(reward_changes(old, new)))


def why_incomparable(old: Composition, new: Composition) -> str | None:
    """Return why no reward of these runs can show which policy is better, with the fix, or None if one can."""
    if set(counted_players(old.roles)) != set(counted_players(new.roles)):
        before, now = (", ".join(counted_players(one.roles)) or "no player" for one in (old, new))
        return (
            f"The reward is that of {before} in the baseline, and of {now} in the candidate. "
            "Give the policy the same players in both runs."
        )
    if old.is_constant_sum_with(new):
        return (
            "The players' rewards from verify always have the same sum, so their mean says nothing of the policy. "
            "Play both policies against one opponent, named with +models.PLAYER."
        )
    return None
