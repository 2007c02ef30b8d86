"""The rollouts whose history was rewritten between calls, as their token ids show."""

from collections import Counter
from collections.abc import Iterator

from gym_core.datasets.read import Row
from gym_core.schema import tokens
from gym_core.schema.sequences import calls_in
from gym_core.store.stored import place_of


class Splits:
    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self._first = ""

    def add(self, environment: str, row: Row) -> None:
        """A scored row."""
        output = (row.get("response") or {}).get("output") or ()
        for item in output:  # Most runs have no token ids, and this is the quickest way to tell.
            if tokens.PROMPT in item:
                if cause := next((cause for _, cause in calls_in(output) if cause), None):
                    self._counts[environment] += 1
                    self._first = self._first or f"{place_of(row)}: {cause}"
                return

    def metrics(self, environment: str) -> dict[str, int]:
        return {"token_capture/split_rollouts": count} if (count := self._counts[environment]) else {}

    def notes(self) -> Iterator[str]:
        if self._counts:
            yield (
                f"The history of {self._counts.total():,} rollouts was rewritten between calls, so each is several "
                f"training sequences. The first is {self._first}."
            )
