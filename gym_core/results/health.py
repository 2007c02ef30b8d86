"""NeMo Gym's health report: whether the rollouts of a run were collected soundly, whatever their rewards."""

import contextlib
import heapq
import json
import operator
import tempfile
from array import array
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import IO, Any, BinaryIO, NamedTuple, Self

from gym_core import jsonio
from gym_core.config.settings import CHECKS, DUPLICATE, EXCESSIVE_FAILURES, ROLLOUT_CHECKS, TASK_CHECKS, HealthSettings
from gym_core.errors import GymError
from gym_core.files import replacing
from gym_core.results import health_checks
from gym_core.results.health_checks import duplicate, plain_tokens, transcript_tokens
from gym_core.results.probing import SkippedRollouts
from gym_core.results.table import between, bounds_of, order_by, rearrange
from gym_core.store.files import RunFiles, read_lines
from gym_core.store.rows import META, ROLLOUT_ID, ROLLOUT_INDEX, TASK_INDEX, Row, StoredRow
from gym_core.store.stored import StoredRun

_PLAIN_LINE = (
    f'{{"{TASK_INDEX}":%d,"{ROLLOUT_INDEX}":%d,"rollout_id":"%d-%d","verdict":"healthy","findings":[],"unobserved":[]}}\n'
).encode()


class TaskEntry(NamedTuple):
    repeats: int
    healthy: int
    unhealthy: int
    unobserved: int
    flags: tuple[str, ...]


class HealthFiles:
    """They appear when its block ends well. With no `files`, it takes everything and writes nothing."""

    def __init__(self, files: RunFiles | None) -> None:
        self._files = files
        self._stack = contextlib.ExitStack()
        self._lines: BinaryIO | None = None
        self._entries: dict[TaskEntry, int] = {}
        self._numbered: defaultdict[int, array[int]] = defaultdict(lambda: array("q"))
        """Each task's index and then its place in `_entries`. Indices with as many digits sort as their texts do."""
        self._named: dict[str, int] = {}

    def __enter__(self) -> Self:
        if self._files:
            self._lines = self._stack.enter_context(replacing(self._files.verdicts))
        return self

    def __exit__(self, *raised: Any) -> None:
        self._stack.__exit__(*raised)
        if self._files and raised[0] is None:
            self._files.link_health()

    def add_row(self, task: int | str, repeat: int | str, verdict: str, notes: Row | None) -> None:
        if self._lines is None:
            return
        if notes is None and type(task) is type(repeat) is int:
            self._lines.write(_PLAIN_LINE % (task, repeat, task, repeat))
        else:
            line = {TASK_INDEX: task, ROLLOUT_INDEX: repeat, "rollout_id": f"{task}-{repeat}"}
            lists = notes or {"findings": [], "unobserved": []}
            self._lines.write(jsonio.dump_line({**line, "verdict": verdict, **lists}))

    def add_task(self, task: int | str, entry: TaskEntry) -> None:
        """Numbered tasks must come in order."""
        if self._files is None:
            return
        place = self._entries.setdefault(entry, len(self._entries))
        if isinstance(task, str):
            self._named[task] = place
        else:
            self._numbered[len(str(task))].extend((task, place))

    def write_summary(self, run: Row) -> None:
        """As `json.dump` with an indent would, but without holding the text of every task."""
        if self._files is None:
            return
        file = self._stack.enter_context(replacing(self._files.quality))
        file.write(b'{\n  "run": %s,\n  "tasks": {' % _indented(run, 1))
        texts = [_indented(entry._asdict(), 2) for entry in self._entries]
        by_digits = (zip(map(b"%d".__mod__, one[::2]), one[1::2], strict=True) for one in self._numbered.values())
        separator = b""
        for index, place in heapq.merge(*by_digits):
            file.write(b'%s\n    "%s": %s' % (separator, index, texts[place]))
            separator = b","
        for name, number in sorted(self._named.items()):
            file.write(b"%s\n    %s: %s" % (separator, jsonio.dumps(name), texts[number]))
            separator = b","
        file.write(b"\n  }\n}" if separator else b"}\n}")


def _indented(value: Any, depth: int) -> bytes:
    return json.dumps(value, indent=2).replace("\n", "\n" + "  " * depth).encode()


HEALTHY, UNHEALTHY, UNOBSERVED = VERDICTS = ("healthy", "unhealthy", "unobserved")

_NAMED = 2**62
"""From here on, a number stands for an index that is no plain number, such as that of an unreadable line."""
_MOST_REMEMBERED = 1000


class RowKind(NamedTuple):
    """What the checks of a task need of a row. A run has few kinds."""

    verdict: str
    environment: Any = None
    stage: Any = None
    shows_calls: bool = True
    """Whether it is known which calls the policy made."""
    had_success: bool = True


class VerdictTable:
    def __init__(self) -> None:
        self._tasks, self._repeats, self._notes, self._kind_of = array("q"), array("q"), array("q"), array("I")
        self._kinds: dict[RowKind, int] = {}
        self._names: dict[str, int] = {}
        self._spool: IO[bytes] | None = None
        self._remembered: dict[bytes, int] = {}

    def __len__(self) -> int:
        return len(self._tasks)

    def add(self, task: Any, repeat: Any, kind: RowKind, notes: Row | None = None) -> None:
        """`notes` are the fields of its line from `findings` on, unless both lists are empty."""
        self._tasks.append(task if type(task) is int and -_NAMED < task < _NAMED else self._number(task))
        self._repeats.append(repeat if type(repeat) is int and -_NAMED < repeat < _NAMED else self._number(repeat))
        self._kind_of.append(self._kinds.setdefault(kind, len(self._kinds)))
        self._notes.append(self._spooled(jsonio.dump_line(notes)) if notes else -1)

    def by_task(self) -> Iterator[tuple[int | str, Sequence[int | str], tuple[RowKind, ...], Sequence[int]]]:
        """Each task in order, and of its rows in order: the rollout indices, the kinds, and what `notes` takes."""
        tasks, kind_at, names = self._tasks, list(self._kinds).__getitem__, list(self._names)
        rearrange([tasks, self._repeats, self._kind_of, self._notes], order_by(tasks, self._repeats))
        for rows in between(bounds_of(tasks)):
            task, repeats = tasks[rows.start], self._repeats[rows]
            yield (
                task if task < _NAMED else names[task - _NAMED],
                repeats if repeats[-1] < _NAMED else [one if one < _NAMED else names[one - _NAMED] for one in repeats],
                tuple(map(kind_at, self._kind_of[rows])),
                self._notes[rows],
            )

    def notes(self, place: int) -> Row:
        if place < 0 or self._spool is None:
            return {"findings": [], "unobserved": []}
        self._spool.seek(place)
        return dict(jsonio.loads(self._spool.readline()))

    def close(self) -> None:
        if self._spool:
            self._spool.close()

    def _number(self, index: Any) -> int:
        return _NAMED + self._names.setdefault(str(index), len(self._names))

    def _spooled(self, line: bytes) -> int:
        if (place := self._remembered.get(line)) is None:
            self._spool = self._spool or tempfile.SpooledTemporaryFile(2**20)  # noqa: SIM115
            place = self._spool.seek(0, 2)
            self._spool.write(line)
            if len(self._remembered) < _MOST_REMEMBERED:
                self._remembered[line] = place
        return place


_ALL_UNHEALTHY, _NO_SUCCESS = TASK_CHECKS


class TaskReview:
    """Making one goes through the tasks, and hands each row's verdict and each task's entry to `files`."""

    def __init__(self, verdicts: VerdictTable, ignored: Collection[str], files: HealthFiles) -> None:
        self.tasks = 0
        self.verdicts: Counter[str] = Counter()
        self.issues: Counter[str] = Counter()
        self.unobserved: Counter[str] = Counter()
        self._ignored = ignored
        # Most tasks of a run are alike, so each pattern of repeats is judged once.
        patterns: Counter[tuple[RowKind, ...]] = Counter()
        entries: dict[tuple[RowKind, ...], TaskEntry] = {}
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

    def _entry(self, repeats: Sequence[RowKind]) -> TaskEntry:
        counts = Counter(one.verdict for one in repeats)
        flags = tuple(name for name, fires in _judged(repeats).items() if fires and name not in self._ignored)
        return TaskEntry(len(repeats), counts[HEALTHY], counts[UNHEALTHY], counts[UNOBSERVED], flags)

    def _with_copies(
        self, task: int | str, rows: list[tuple[int | str, RowKind, int]], verdicts: VerdictTable, files: HealthFiles
    ) -> tuple[RowKind, ...]:
        """Rows that share a rollout index are one repeat. They are duplicates if they also share a stage."""
        copies = Counter((repeat, kind.environment, kind.stage) for repeat, kind, _ in rows)
        repeats: dict[object, list[RowKind]] = {}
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
            RowKind(
                kinds[0].verdict if len({one.verdict for one in kinds}) == 1 else UNOBSERVED,
                shows_calls=all(one.shows_calls for one in kinds),
                had_success=any(one.had_success for one in kinds),
            )
            for kinds in repeats.values()
        )


def _in_order(row: tuple[int | str, RowKind, int]) -> tuple[object, ...]:
    repeat, kind, _ = row
    return isinstance(repeat, str), repeat, kind.stage is None, kind.stage


def _judged(repeats: Sequence[RowKind]) -> dict[str, bool | None]:
    """Whether each check fires. None where the repeats cannot show."""
    observed = [one.verdict for one in repeats if one.verdict != UNOBSERVED]
    return {
        _ALL_UNHEALTHY: HEALTHY not in observed if len(observed) > 1 else None,
        _NO_SUCCESS: not any(one.had_success for one in repeats) if all(one.shows_calls for one in repeats) else None,
    }


_FINAL_ATTEMPT = 2
"""NeMo Gym gives a rollout up after three."""


def is_final(failure: StoredRow) -> bool:
    """Return True for a failed attempt after which NeMo Gym would not try the rollout again."""
    return bool(failure.failure("terminal")) or failure.attempt >= _FINAL_ATTEMPT


@dataclass(frozen=True, kw_only=True)
class HealthSummary:
    """The verdicts are on scored rollouts."""

    healthy: int
    unhealthy: int
    unobserved: int
    issues: dict[str, int]
    """The number of findings of each check that has any."""
    over_limit: list[str]
    """Each limit on failures that the run has reached, in words."""


class Health:
    """Give it each row, then call `conclude` once."""

    def __init__(self, settings: HealthSettings) -> None:
        self._settings = settings
        self._ignored = frozenset(settings.health_check_ignored_checks)
        self._verdicts = VerdictTable()
        self._plain: dict[str, RowKind] = {}
        self._tokens = [0, 0, 0, 0]
        self._captures = 0
        self._issues: Counter[str] = Counter()
        self._unobserved: Counter[str] = Counter()
        self._statuses: Counter[str] = Counter()
        self._stats: Counter[str] = Counter()
        self._failures = {"final": 0, "not final": 0}

    def add(self, row: StoredRow) -> None:
        """A scored row, ours or NeMo Gym's, in whatever state."""
        try:
            tokens = plain_tokens(row) if META in row and "stage_index" not in row else None
            if tokens:
                name = row[META]["environment"]
                kind = self._plain.get(name) or self._plain.setdefault(name, RowKind(HEALTHY, name))
                self._verdicts.add(row.task_index, row.rollout_index, kind)
        except (LookupError, TypeError, AttributeError, RecursionError):
            tokens = None
        if tokens:
            self._captures += 1
            self._add_tokens(*tokens)
        else:
            self._add(row, health_checks.examine(row, self._ignored))

    def add_unreadable(self, file: str, line: int, error: str) -> None:
        outcome = health_checks.unreadable({"source_file": file, "line": line}, error, self._ignored)
        self._add(StoredRow({TASK_INDEX: f"__unreadable_record__:input-0:line-{line}"}), outcome)

    def add_failure(self, is_final: bool) -> None:
        """Count a rollout that was never scored."""
        self._failures["final" if is_final else "not final"] += 1

    def conclude(self, expected: int | None, files: RunFiles | None) -> HealthSummary:
        """`expected` is the number of rollouts requested, if known. With `files`, write the run's two health files."""
        try:
            with HealthFiles(files) as writer:
                review = TaskReview(self._verdicts, self._ignored, writer)
                over_limit = self._over_limit(expected)
                issues = self._issues + review.issues + Counter({EXCESSIVE_FAILURES: len(over_limit or ())})
                writer.write_summary(self._report(review, issues, over_limit))
        finally:
            self._verdicts.close()
        return HealthSummary(
            **{name: review.verdicts[name] for name in VERDICTS},
            issues=dict(issues.most_common()),
            over_limit=over_limit or [],
        )

    def _add(self, row: StoredRow, outcome: health_checks.Outcome) -> None:
        evidence, calls = outcome.evidence, outcome.evidence.calls
        task, repeat = row.get(TASK_INDEX, len(self._verdicts)), row.get(ROLLOUT_INDEX, 0)
        notes: Row = {"findings": outcome.findings, "unobserved": outcome.unobserved}
        if (stage := row.get("stage_index")) is not None:
            notes["stage_index"] = stage
        name = row.get(ROLLOUT_ID) or _field(row.get("ng_trajectory"), "rollout_id")
        if name and name != f"{task}-{repeat}":
            notes["rollout_id"] = str(name)
        kind = RowKind(
            UNHEALTHY if outcome.findings else UNOBSERVED if outcome.unobserved else HEALTHY,
            _as_text(_field(row.get(META), "environment")),
            _as_text(stage),
            evidence.in_turns_are_all,
            any(call.succeeded for call in evidence.in_turns),
        )
        self._verdicts.add(task, repeat, kind, notes)
        self._issues.update(finding["check"] for finding in outcome.findings)
        self._unobserved.update(outcome.unobserved)
        self._captures += bool(calls)
        prompt, completion = transcript_tokens(row)
        captured = _total(call.prompt_tokens for call in calls), _total(call.completion_tokens for call in calls)
        self._add_tokens(prompt or 0, completion or 0, *captured)
        if statuses := [str(call.status or "unknown") for call in calls if call.failed]:
            self._statuses.update(statuses)
            self._stats.update(rollouts_affected=1, ended_on_error=int(bool(health_checks.ended_badly(calls))))
        identities = [call.identity for call in calls if call.identity]
        if replayed := len(identities) - len(set(identities)):
            self._stats.update(replayed=replayed, rollouts=1)

    def _add_tokens(self, prompt: int, completion: int, captured_prompt: int, captured_completion: int) -> None:
        totals = self._tokens
        totals[0] += prompt
        totals[1] += completion
        totals[2] += captured_prompt
        totals[3] += captured_completion

    @property
    def _limits(self) -> dict[str, float]:
        limits = {
            "final": self._settings.health_check_max_final_failure_fraction,
            "not final": self._settings.health_check_max_not_final_failure_fraction,
        }
        return {group: limit for group, limit in limits.items() if limit is not None}

    def _over_limit(self, expected: int | None) -> list[str] | None:
        """None if it is not checked."""
        if not (expected and self._limits) or EXCESSIVE_FAILURES in self._ignored:
            return None
        return [
            f"{group} failures {count} of {expected} ({count / expected:.1%}), limit {100 * limit:g}%"
            for group, limit in self._limits.items()
            if (count := self._failures[group]) and count / expected >= limit
        ]

    def _report(self, review: TaskReview, issues: Counter[str], over_limit: list[str] | None) -> Row:
        """The block `run` of the quality summary. Without a limit it is that of NeMo Gym 0.7.0, which has none."""
        rows, stats = len(self._verdicts), self._stats
        subjects = dict.fromkeys(ROLLOUT_CHECKS, rows) | dict.fromkeys(TASK_CHECKS, review.tasks)
        subjects |= {EXCESSIVE_FAILURES: 1} if self._limits else {}
        unobserved = self._unobserved + review.unobserved + Counter({EXCESSIVE_FAILURES: int(over_limit is None)})
        coverage = {
            name: {"evaluated": 0, "unobserved": 0, "ignored": count}
            if name in self._ignored
            else {"evaluated": count - unobserved[name], "unobserved": unobserved[name], "ignored": 0}
            for name, count in subjects.items()
        }
        artifacts: Row = {"records": rows, "captures": self._captures, "coverage": coverage}
        if over_limit is not None:
            artifacts |= {"healthy": not over_limit, "unhealthy_reasons": over_limit}
        errors = {"total": self._statuses.total(), "by_status": dict(sorted(self._statuses.items()))}
        token_names = ("prompt", "completion", "capture_prompt", "capture_completion")
        return {
            "ignored_checks": sorted(self._ignored),
            "artifacts": artifacts,
            "verdicts": {name: review.verdicts[name] for name in VERDICTS},
            "issues": {name: issues[name] for name in CHECKS if name in subjects},
            "stats": {
                "model_call_errors": errors | {name: stats[name] for name in ("rollouts_affected", "ended_on_error")},
                "duplicated_calls": {name: stats[name] for name in ("replayed", "rollouts")},
                "tokens": dict(zip(token_names, self._tokens, strict=True)),
            },
        }


def _field(block: Any, name: str) -> Any:
    return block.get(name) if isinstance(block, dict) else None


def _as_text(value: Any) -> str | None:
    return None if value is None else str(value)


def _total(counts: Iterable[int | None]) -> int:
    return sum(count for count in counts if type(count) is int)


def check_run(run: StoredRun, settings: HealthSettings | None = None) -> HealthSummary:
    """Check every line of the run, and write its two health files. A damaged line is a finding, not an error."""
    settings = settings or HealthSettings.among({})
    health, has_rows, has_lines = Health(settings), False, False
    has_limits = settings.has_failure_limits
    # Unlike `failure_rows`, this does not read the rollouts, which may be damaged.
    failed = {(row.owner, row.key): is_final(row) for row in run.failed_attempts()} if has_limits else {}
    for number, (_, line, row) in enumerate(read_lines(run.path), 1):
        if not line.strip():
            continue
        has_lines = True
        if not isinstance(row, StoredRow) or (META in row and not row.is_scored):
            error = row if isinstance(row, ValueError) else ValueError()
            health.add_unreadable(str(run.path), number, type(error).__name__)
            continue
        health.add(row)
        has_rows = has_rows or not row.keys().isdisjoint(("reward", "response", "ng_trajectory"))
        if failed and row.has_key:
            failed.pop((row.owner, row.key), None)
    if has_lines and not has_rows:
        raise GymError(f"{run.path} is not a rollouts file: no line of it is a rollout of gym-core or of NeMo Gym.")
    for final in failed.values():
        health.add_failure(final)
    try:
        return health.conclude(_expected(run) if has_limits else None, run.files)
    except OSError as error:
        raise GymError(f"Cannot write {run.files.quality}: {error.strerror or error}.") from None


def _expected(run: StoredRun) -> int:
    skips = SkippedRollouts(run, _sound_rows(run))
    return sum(not skips.is_skipped(row) for row in run.inputs())


def _sound_rows(run: StoredRun) -> Iterator[StoredRow]:
    for _, _, row in read_lines(run.path):
        with contextlib.suppress(LookupError, TypeError):
            if isinstance(row, StoredRow) and row.is_scored and row.owner:
                yield row
