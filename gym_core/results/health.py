"""NeMo Gym's health report: whether the rollouts of a run were collected soundly, whatever their rewards.

`Health` runs `health_checks` on each row and keeps the verdict in a `VerdictTable`. At the end, `TaskReview` runs the
checks that need all of a task's repeats, and `HealthFiles` writes the two files in NeMo Gym's form.
"""

import contextlib
import heapq
import json
import operator
import tempfile
from array import array
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import IO, TYPE_CHECKING, Any, BinaryIO, NamedTuple, Self

from gym_core import jsonio
from gym_core.config.settings import CHECKS, DUPLICATE, EXCESSIVE_FAILURES, ROLLOUT_CHECKS, TASK_CHECKS, HealthSettings
from gym_core.errors import GymError
from gym_core.files import replacing
from gym_core.results.health_checks import (
    AddedChecks,
    RowReport,
    ended_badly,
    examine,
    plain_tokens,
    transcript_tokens,
    unreadable,
)
from gym_core.results.probing import SkippedRollouts
from gym_core.results.table import between, bounds_of, order_by, rearrange
from gym_core.store.files import RunFiles, read_lines
from gym_core.store.rows import META, ROLLOUT_ID, ROLLOUT_INDEX, TASK_INDEX, Row, StoredRow
from gym_core.store.stored import StoredRun

if TYPE_CHECKING:
    from gym_core.hookspecs import HealthCheck

HEALTHY, UNHEALTHY, UNOBSERVED = VERDICTS = ("healthy", "unhealthy", "unobserved")
_ALL_UNHEALTHY, _NO_SUCCESS = TASK_CHECKS
_FINAL_ATTEMPT = 2
"""The index of the last attempt, since NeMo Gym gives a rollout up after three."""
_NAMED = 2**62
"""Numbers from here on stand for indices that are not plain numbers, such as that of an unreadable line."""
_MOST_REMEMBERED = 1000
_PLAIN_LINE = (
    f'{{"{TASK_INDEX}":%d,"{ROLLOUT_INDEX}":%d,"rollout_id":"%d-%d",'
    '"verdict":"healthy","findings":[],"unobserved":[]}\n'
).encode()
"""The line of a healthy row, which is much quicker to fill in than to serialize."""


@dataclass(frozen=True, kw_only=True)
class HealthSummary:
    """The number of scored rollouts with each verdict, and what the checks found."""

    healthy: int
    unhealthy: int
    unobserved: int
    issues: dict[str, int]
    """The number of findings of each check that has any."""
    over_limit: list[str]
    """Each limit on failures that the run has reached, in words."""


class RowKind(NamedTuple):
    """What the checks of a task need to know of one row. A run has only a few distinct kinds."""

    verdict: str
    environment: Any = None
    stage: Any = None
    shows_calls: bool = True
    """Whether it is known which calls the policy made."""
    had_success: bool = True


class TaskEntry(NamedTuple):
    """One task's entry in the quality summary."""

    repeats: int
    healthy: int
    unhealthy: int
    unobserved: int
    flags: tuple[str, ...]


class VerdictTable:
    """The verdict of each row, kept by column. Findings go to a temporary file, so that memory stays small."""

    def __init__(self) -> None:
        self._tasks, self._repeats, self._notes, self._kind_of = array("q"), array("q"), array("q"), array("I")
        self._kinds: dict[RowKind, int] = {}
        self._names: dict[str, int] = {}
        self._spool: IO[bytes] | None = None
        self._remembered: dict[bytes, int] = {}

    def __len__(self) -> int:
        return len(self._tasks)

    def add(self, task: Any, repeat: Any, kind: RowKind, notes: Row | None = None) -> None:
        """Add a row. `notes` has the fields of its line from `findings` on, and is None if it has nothing to say."""
        self._tasks.append(task if type(task) is int and -_NAMED < task < _NAMED else self._number(task))
        self._repeats.append(repeat if type(repeat) is int and -_NAMED < repeat < _NAMED else self._number(repeat))
        self._kind_of.append(self._kinds.setdefault(kind, len(self._kinds)))
        self._notes.append(self._spooled(jsonio.dump_line(notes)) if notes else -1)

    def by_task(self) -> Iterator[tuple[int | str, Sequence[int | str], tuple[RowKind, ...], Sequence[int]]]:
        """Yield each task in order, with its rows' rollout indices, kinds, and offsets for `notes`."""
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


class HealthFiles:
    """A context manager that writes the two health files, which appear only if its block ends without error.

    With no `files`, it accepts everything and writes nothing.
    """

    def __init__(self, files: RunFiles | None) -> None:
        self._files = files
        self._stack = contextlib.ExitStack()
        self._lines: BinaryIO | None = None
        self._entries: dict[TaskEntry, int] = {}
        self._numbered: defaultdict[int, array[int]] = defaultdict(lambda: array("q"))
        """Pairs of a task's index and its place in `_entries`, by digits, since equally long indices sort as text."""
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
        """Keep a task's entry for the summary. Tasks whose index is a number must come in order."""
        if self._files is None:
            return
        place = self._entries.setdefault(entry, len(self._entries))
        if isinstance(task, str):
            self._named[task] = place
        else:
            self._numbered[len(str(task))].extend((task, place))

    def write_summary(self, run: Row) -> None:
        """Write the quality summary as `json.dump` with an indent would, without holding every task's text."""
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


class TaskReview:
    """The checks of each task. Making one goes through the tasks, and gives `files` each verdict and task entry."""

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
                repeats = self._add_with_duplicates(task, list(rows), verdicts, files)
            else:
                for repeat, kind, place in rows:
                    self.verdicts[kind.verdict] += 1
                    files.add_row(task, repeat, kind.verdict, None if place < 0 else verdicts.notes(place))
            patterns[repeats] += 1
            if repeats not in entries:
                entries[repeats] = self._entry(repeats)
            files.add_task(task, entries[repeats])
        for repeats, count in patterns.items():
            self.tasks += count
            for name, fires in _task_checks(repeats).items():
                self.unobserved[name] += count * (fires is None)
                self.issues[name] += count * (name in entries[repeats].flags)

    def _entry(self, repeats: Sequence[RowKind]) -> TaskEntry:
        counts = Counter(one.verdict for one in repeats)
        flags = tuple(name for name, fires in _task_checks(repeats).items() if fires and name not in self._ignored)
        return TaskEntry(len(repeats), counts[HEALTHY], counts[UNHEALTHY], counts[UNOBSERVED], flags)

    def _add_with_duplicates(
        self, task: int | str, rows: list[tuple[int | str, RowKind, int]], verdicts: VerdictTable, files: HealthFiles
    ) -> tuple[RowKind, ...]:
        """Write the rows of a task in which a rollout index recurs, and return a kind for each repeat.

        Rows that share a rollout index are one repeat. They are duplicates if they also share a stage.
        """
        copies = Counter((repeat, kind.environment, kind.stage) for repeat, kind, _ in rows)
        repeats: dict[object, list[RowKind]] = {}
        for repeat, kind, place in sorted(rows, key=_in_order):
            notes = verdicts.notes(place)
            if (count := copies[repeat, kind.environment, kind.stage]) > 1 and DUPLICATE not in self._ignored:
                notes["findings"].append({"check": DUPLICATE, "detail": {"duplicate_count": count}})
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


class Health:
    """The health of one run. Give it each row, and then call `conclude` once."""

    def __init__(self, settings: HealthSettings, added: "Mapping[str, HealthCheck]") -> None:
        """`added` are the checks that plugins give."""
        settings.check_ignored_names(added)
        self._settings = settings
        self._ignored = frozenset(settings.health_check_ignored_checks)
        self._added = AddedChecks(added, self._ignored)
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
        """Check a scored row, ours or NeMo Gym's, however damaged it is."""
        if self._added.names and ((added := self._added.examine(row)).findings or added.unobserved):
            report = examine(row, self._ignored)
            report.findings += added.findings
            report.unobserved += added.unobserved
            self._add(row, report)
            return
        try:
            meta = row.get(META)
            tokens = plain_tokens(meta, row["response"]) if meta and "stage_index" not in row else None
            if meta and tokens:
                name = meta["environment"]
                kind = self._plain.get(name) or self._plain.setdefault(name, RowKind(HEALTHY, name))
                self._verdicts.add(row[TASK_INDEX], row[ROLLOUT_INDEX], kind)
        except (LookupError, TypeError, AttributeError, RecursionError):
            tokens = None
        if tokens:
            self._captures += 1
            self._add_tokens(tokens)
        else:
            self._add(row, examine(row, self._ignored))

    def add_unreadable(self, file: str, line: int, error: str) -> None:
        report = unreadable({"source_file": file, "line": line}, error, self._ignored)
        report.unobserved += [name for name in self._added.names if name not in self._ignored]
        self._add(StoredRow({TASK_INDEX: f"__unreadable_record__:input-0:line-{line}"}), report)

    def add_failure(self, is_final: bool) -> None:
        """Count a rollout that was never scored."""
        self._failures["final" if is_final else "not final"] += 1

    def conclude(self, expected: int | None, files: RunFiles | None) -> HealthSummary:
        """Return the summary, and with `files` write the health files. `expected` counts the requested rollouts."""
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

    def _add(self, row: StoredRow, report: RowReport) -> None:
        evidence, calls = report.evidence, report.evidence.calls
        task, repeat = row.get(TASK_INDEX, len(self._verdicts)), row.get(ROLLOUT_INDEX, 0)
        notes: Row = {"findings": report.findings, "unobserved": report.unobserved}
        if (stage := row.get("stage_index")) is not None:
            notes["stage_index"] = stage
        name = row.get(ROLLOUT_ID) or _field(row.get("ng_trajectory"), "rollout_id")
        if name and name != f"{task}-{repeat}":
            notes["rollout_id"] = str(name)
        verdict = UNOBSERVED if report.unobserved else HEALTHY
        kind = RowKind(
            UNHEALTHY if report.findings else verdict,
            _as_text(_field(row.get(META), "environment")),
            _as_text(stage),
            evidence.in_turns_are_all,
            any(call.succeeded for call in evidence.in_turns),
        )
        self._verdicts.add(task, repeat, kind, notes)
        self._issues.update(finding["check"] for finding in report.findings)
        self._unobserved.update(report.unobserved)
        self._captures += bool(calls)
        prompt, completion = transcript_tokens(row)
        captured = _total(call.prompt_tokens for call in calls), _total(call.completion_tokens for call in calls)
        self._add_tokens((prompt or 0, completion or 0, *captured))
        if statuses := [str(call.status or "unknown") for call in calls if call.failed]:
            self._statuses.update(statuses)
            self._stats.update(rollouts_affected=1, ended_on_error=int(bool(ended_badly(calls))))
        identities = [call.identity for call in calls if call.identity]
        if replayed := len(identities) - len(set(identities)):
            self._stats.update(replayed=replayed, rollouts=1)

    def _add_tokens(self, tokens: tuple[int, int, int, int]) -> None:
        """Add the input and output tokens that a row's response reports, and then those of its calls."""
        totals = self._tokens
        totals[0] += tokens[0]
        totals[1] += tokens[1]
        totals[2] += tokens[2]
        totals[3] += tokens[3]

    @property
    def _limits(self) -> dict[str, float]:
        limits = {
            "final": self._settings.health_check_max_final_failure_fraction,
            "not final": self._settings.health_check_max_not_final_failure_fraction,
        }
        return {group: limit for group, limit in limits.items() if limit is not None}

    def _over_limit(self, expected: int | None) -> list[str] | None:
        """Describe each limit on failures that the run has reached. Return None if failures are not checked."""
        if not (expected and self._limits) or EXCESSIVE_FAILURES in self._ignored:
            return None
        return [
            f"{group} failures {count} of {expected} ({count / expected:.1%}), limit {100 * limit:g}%"
            for group, limit in self._limits.items()
            if (count := self._failures[group]) and count / expected >= limit
        ]

    def _report(self, review: TaskReview, issues: Counter[str], over_limit: list[str] | None) -> Row:
        """Return the block `run` of the quality summary. Without a limit on failures it is NeMo Gym 0.7.0's."""
        rows, stats = len(self._verdicts), self._stats
        subjects = dict.fromkeys(ROLLOUT_CHECKS, rows) | dict.fromkeys(TASK_CHECKS, review.tasks)
        subjects |= dict.fromkeys(self._added.names, rows)
        if self._limits:
            subjects[EXCESSIVE_FAILURES] = 1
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
            "issues": {name: issues[name] for name in (*CHECKS, *self._added.names) if name in subjects},
            "stats": {
                "model_call_errors": errors | {name: stats[name] for name in ("rollouts_affected", "ended_on_error")},
                "duplicated_calls": {name: stats[name] for name in ("replayed", "rollouts")},
                "tokens": dict(zip(token_names, self._tokens, strict=True)),
            },
        }


def check_run(
    run: StoredRun, settings: HealthSettings | None = None, added: "Mapping[str, HealthCheck] | None" = None
) -> HealthSummary:
    """Check every line of the run, and write its two health files. A damaged line is a finding, not an error."""
    settings = settings or HealthSettings.among({})
    health, has_rows, has_lines = Health(settings, added or {}), False, False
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


def is_final(failure: StoredRow) -> bool:
    """Return True for a failed attempt after which NeMo Gym would not try the rollout again."""
    return bool(failure.failure("terminal")) or failure.attempt >= _FINAL_ATTEMPT


def _expected(run: StoredRun) -> int:
    skips = SkippedRollouts(run, _sound_rows(run))
    return sum(not skips.is_skipped(row) for row in run.inputs())


def _sound_rows(run: StoredRun) -> Iterator[StoredRow]:
    for _, _, row in read_lines(run.path):
        with contextlib.suppress(LookupError, TypeError):
            if isinstance(row, StoredRow) and row.is_scored and row.owner:
                yield row


def _task_checks(repeats: Sequence[RowKind]) -> dict[str, bool | None]:
    """Return whether each check of a task fires, or None for a check that these repeats cannot decide."""
    observed = [one.verdict for one in repeats if one.verdict != UNOBSERVED]
    return {
        _ALL_UNHEALTHY: HEALTHY not in observed if len(observed) > 1 else None,
        _NO_SUCCESS: not any(one.had_success for one in repeats) if all(one.shows_calls for one in repeats) else None,
    }


def _in_order(row: tuple[int | str, RowKind, int]) -> tuple[object, ...]:
    repeat, kind, _ = row
    return isinstance(repeat, str), repeat, kind.stage is None, kind.stage


def _indented(value: Any, depth: int) -> bytes:
    return json.dumps(value, indent=2).replace("\n", "\n" + "  " * depth).encode()


def _field(block: Any, name: str) -> Any:
    return block.get(name) if isinstance(block, dict) else None


def _as_text(value: Any) -> str | None:
    return None if value is None else str(value)


def _total(counts: Iterable[int | None]) -> int:
    return sum(count for count in counts if type(count) is int)
