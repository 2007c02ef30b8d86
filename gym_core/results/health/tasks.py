"""The checks that need all the rows of a task."""

import operator
from collections import Counter
from collections.abc import Collection, Sequence

from gym_core.config.health import DUPLICATE, TASK_CHECKS
from gym_core.results.health.checks import duplicate
from gym_core.results.health.files import HealthFiles, TaskEntry
from gym_core.results.health.verdicts import HEALTHY, UNHEALTHY, UNOBSERVED, Kind, Verdicts

_ALL_UNHEALTHY, _NO_SUCCESS = TASK_CHECKS


class Review:
    """Making one goes through the tasks, and hands each row's verdict and each task's entry to `files`."""

    def __init__(self, verdicts: Verdicts, ignored: Collection[str], files: HealthFiles) -> None:
        self.tasks = 0
        self.verdicts: Counter[str] = Counter()
        self.issues: Counter[str] = Counter()
        self.unobserved: Counter[str] = Counter()
        self._ignored = ignored
        # Most tasks of a run are alike, so each pattern of repeats is judged once.
        patterns: Counter[tuple[Kind, ...]] = Counter()
        entries: dict[tuple[Kind, ...], TaskEntry] = {}
        for task, indices, repeats, places in verdicts.by_task():
            rows = zip(indices, repeats, places, strict=True)
            if len(indices) > 1 and any(map(operator.eq, indices, indices[1:])):
                repeats = self._with_copies(task, list(rows), verdicts, files)
            else:
                for repeat, kind, place in rows:
                    self.verdicts[kind.verdict] += 1
                    files.add_row(task, repeat, kind.verdict, None if place < 0 else verdicts.notes(place))
            patterns[repeats] += 1
            files.add_task(task, entries.get(repeats) or entries.setdefault(repeats, self._entry(repeats)))
        for repeats, count in patterns.items():
            self.tasks += count
            for name, fires in _judged(repeats).items():
                self.unobserved[name] += count * (fires is None)
                self.issues[name] += count * (name in entries[repeats].flags)

    def _entry(self, repeats: Sequence[Kind]) -> TaskEntry:
        counts = Counter(one.verdict for one in repeats)
        flags = tuple(name for name, fires in _judged(repeats).items() if fires and name not in self._ignored)
        return TaskEntry(len(repeats), counts[HEALTHY], counts[UNHEALTHY], counts[UNOBSERVED], flags)

    def _with_copies(
        self, task: int | str, rows: list[tuple[int | str, Kind, int]], verdicts: Verdicts, files: HealthFiles
    ) -> tuple[Kind, ...]:
        """Rows that share a rollout index are one repeat. They are duplicates if they also share a stage."""
        copies = Counter((repeat, kind.environment, kind.stage) for repeat, kind, _ in rows)
        repeats: dict[object, list[Kind]] = {}
        for repeat, kind, place in sorted(rows, key=_in_order):
            notes = verdicts.notes(place)
            if (count := copies[repeat, kind.environment, kind.stage]) > 1 and DUPLICATE not in self._ignored:
                notes["findings"].append(duplicate(count))
                self.issues[DUPLICATE] += 1
                kind = kind._replace(verdict=UNHEALTHY)
            self.verdicts[kind.verdict] += 1
            files.add_row(task, repeat, kind.verdict, notes)
            repeats.setdefault((repeat, kind.environment), []).append(kind)
        return tuple(
            Kind(
                kinds[0].verdict if len({one.verdict for one in kinds}) == 1 else UNOBSERVED,
                shows_calls=all(one.shows_calls for one in kinds),
                had_success=any(one.had_success for one in kinds),
            )
            for kinds in repeats.values()
        )


def _in_order(row: tuple[int | str, Kind, int]) -> tuple[object, ...]:
    repeat, kind, _ = row
    return isinstance(repeat, str), repeat, kind.stage is None, kind.stage


def _judged(repeats: Sequence[Kind]) -> dict[str, bool | None]:
    """Whether each check fires. None where the repeats cannot show."""
    observed = [one.verdict for one in repeats if one.verdict != UNOBSERVED]
    return {
        _ALL_UNHEALTHY: HEALTHY not in observed if len(observed) > 1 else None,
        _NO_SUCCESS: not any(one.had_success for one in repeats) if all(one.shows_calls for one in repeats) else None,
    }
