"""The aggregate metrics file, with NeMo Gym's keys: the statistics of each environment, and of each task."""

import itertools
import math
import re
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO

from gym_core import jsonio
from gym_core.files import replacing
from gym_core.results.passk import Curves, TaskScores
from gym_core.results.stats import Sample
from gym_core.results.table import NO_ANSWER, PART, Table, between, bounds_of, order_by, picked, present
from gym_core.store.rows import ROLLOUT_INDEX, TASK_INDEX

Values = dict[str, Any]
MOST_ENTRIES = 10_000
"""Up to this many tasks, and repeats, the file has an entry for each unless that is turned off."""
_EVERY_K_UP_TO = 1024
_STATISTICS = ("mean", "max", "min", "median", "std")
_MOST_LISTED = 100
_OF_REWARDS = re.compile(rf"/reward$|/{PART}|/players/")


def aggregate(table: Table, per_task: bool | None = None) -> Values:
    """Return one environment's entry of the metrics file.

    The entry has exactly NeMo Gym's keys, and `with_summary_metrics` adds ours. Its long lists are iterators, so that
    they are never in memory at once.
    """
    tasks = len(table.sizes())  # This sorts the table, which all that follows relies on.
    repeats = _Repeats(table)
    coverage = _coverage(table, tasks)
    metrics: Values = {}
    if tasks:
        metrics |= _describe(table)
        metrics |= _across_repeats(table, repeats)
        metrics |= _score_metrics(table)
        metrics |= _ratios(table)
        metrics["num_repeats"] = len(table.repeats_seen)
    with_tasks = tasks <= MOST_ENTRIES if per_task is None else per_task
    with_repeats = per_task or len(repeats) <= MOST_ENTRIES
    return {
        "agent_metrics": metrics | coverage,
        "key_metrics": _key_metrics(metrics, table.metrics.key) | coverage,
        "group_level_metrics": iter(TaskEntries(table) if with_tasks else ()),
        "repeat_level_metrics": _repeat_entries(table, repeats, tasks) if with_repeats else iter(()),
    }


def with_own_rewards(theirs: Values, ours: Values) -> Values:
    """Return a server's metrics, which are of `verify`'s rewards, with ours of the total, parts and players."""
    merged = dict(theirs)
    for section in theirs.keys() & {"agent_metrics", "key_metrics"}:
        own = {key: one for key, one in ours[section].items() if _OF_REWARDS.search(key)}
        merged[section] = theirs[section] | own
    return merged


def field_metrics(table: Table) -> Values:
    """Return the statistics of each field, without pass@k and the other metrics of scores."""
    described = _describe(table) | _across_repeats(table, _Repeats(table))
    return described | _coverage(table, len(set(table.task)))


def repeat_entries(table: Table) -> Iterator[Values]:
    return _repeat_entries(table, _Repeats(table), len(set(table.task)))


def _describe(table: Table) -> Values:
    return TaskEntries(table).describe(slice(0, len(table)))


def _ratios(table: Table) -> Values:
    ratios = {}
    for name, fields in table.metrics.ratios.items():
        part, whole = (math.fsum(present(table.columns.get(field, array("d")))) for field in fields)
        if whole:
            ratios[name] = part / whole
    return ratios


def _coverage(table: Table, tasks: int) -> Values:
    if not table.masked:
        return {}
    return {
        "coverage/measured_rollouts": len(table),
        "coverage/masked_rollouts": table.masked.total(),
        "coverage/measured_tasks": tasks,
        "coverage/fully_masked_tasks": len(table.masked.keys() - set(table.task)),
    }


def _score_metrics(table: Table) -> Values:
    scores = {name: table.columns[field] for name, field in table.metrics.scores.items() if field in table.columns}
    if not scores:
        return {}
    scores |= {name: table.verify_rewards for name in scores if table.metrics.scores[name] == "reward"}
    if table.has_answers:
        scores["no_answer"] = array("d", (answer == NO_ANSWER for answer in table.answers))
    metrics = _pass_family(table, scores, None)
    subsets = {field: table.members(field) for field in table.subsets}
    fields_with = Counter(itertools.chain(*subsets.values()))
    for field, members in subsets.items():
        for value, tasks in sorted(members.items()):
            family = _pass_family(table, scores, tasks)
            prefix = value if fields_with[value] == 1 else f"{field}={value}"
            metrics |= {f"{prefix}/{key}": one for key, one in family.items() if key != "per_sample_aggregate"}
    return metrics


def _pass_family(table: Table, scores: "dict[str, array[float]]", subset: Sequence[int] | None) -> Values:
    """Return pass@k and its relatives for each score, over all tasks or those at the positions in `subset`."""
    metrics: Values = {}
    per_repeat = {}
    highest = max(rows.stop - rows.start for rows in table.slices(subset)) if subset else max(table.sizes())
    for name, column in scores.items():
        curves = Curves(_task_scores(table, column, subset), highest, table.metrics.wants_all_passed)
        every_k = range(1, curves.highest + 1)
        runs = [percent for k in every_k if (percent := curves.by_repeat.percent(k)) is not None]
        for k in sorted({*every_k[:_EVERY_K_UP_TO], curves.highest}):
            metrics[f"pass@{k}/{name}"] = curves.passed.percent(k)
            metrics[f"pass^{k}/{name}"] = curves.all_passed.percent(k)
            metrics[f"pass@1[avg-of-{k}]/{name}"] = curves.mean.percent(k)
            metrics[f"majority@{k}/{name}"] = curves.majority.percent(k)
            if len(runs[:k]) > 1:
                sample = Sample(runs[:k])
                metrics[f"pass@1[avg-of-{k}]/{name}/std_dev_across_runs"] = sample.std
                metrics[f"pass@1[avg-of-{k}]/{name}/std_err_across_runs"] = sample.error
        if runs:
            per_repeat[name] = runs
    return {key: value for key, value in metrics.items() if value is not None} | {"per_sample_aggregate": per_repeat}


def _task_scores(table: Table, scores: "array[float]", subset: Sequence[int] | None) -> Iterator[TaskScores]:
    answers = map(tuple, map(table.answers.__getitem__, table.slices(subset)))
    kept = answers if table.has_answers else itertools.repeat(())
    return zip(map(tuple, map(scores.__getitem__, table.slices(subset))), kept, strict=False)


def _key_metrics(metrics: Values, patterns: Sequence[str]) -> Values:
    """Return the metrics that match the patterns of `Metrics.key`."""
    chosen: Values = {}
    for pattern in patterns:
        expression = re.compile(re.escape(pattern).replace(r"\{k\}", r"(\d+)").replace(r"\*", ".*"))
        matches = {key: [int(k) for k in match.groups()] for key in metrics if (match := expression.fullmatch(key))}
        highest = max(matches.values(), default=None)
        chosen |= {key: metrics[key] for key, k in matches.items() if k == highest}
    return chosen


class TaskEntries:
    """The entry of each task in the metrics file. Make it only once the table has all its rows."""

    def __init__(self, table: Table) -> None:
        self._table = table
        self._columns = [
            (name, column, [f"{statistic}/{name}" for statistic in _STATISTICS])
            for name, column in table.columns.items()
        ]

    def __iter__(self) -> Iterator[Values]:
        return itertools.starmap(self.entry, self._table.by_task())

    def entry(self, task: int, rows: slice, expected: int | None = None) -> Values:
        """Return one task's entry. Above 100 rollouts, its `rollout_infos` are an iterator."""
        count = rows.stop - rows.start
        expected = expected or count + self._table.failed.get(task, 0)
        infos = map(self._info, range(rows.start, rows.stop))
        return {
            TASK_INDEX: task,
            **self.describe(rows),
            "sample": {"agent_ref": {"name": "agent"}},
            "num_rollouts": count,
            "expected_num_rollouts": expected,
            "missing_num_rollouts": expected - count,
            "reward_profile_completion_pct": 100 * count / expected,
            "rollout_infos": list(infos) if count <= _MOST_LISTED else infos,
        }

    def describe(self, rows: slice) -> Values:
        """Return the statistics of each field over these rows, with the means first."""
        means, others = {}, {}
        is_alone = rows.stop - rows.start == 1
        for _, column, (mean, highest, lowest, median, std) in self._columns:
            if is_alone:
                if not math.isnan(value := column[rows.start]):
                    means[mean] = others[highest] = others[lowest] = others[median] = value
                    others[std] = 0.0
            elif not all(map(math.isnan, values := column[rows])):
                sample = Sample(itertools.filterfalse(math.isnan, values))
                means[mean], others[highest], others[lowest] = sample.mean, sample.ordered[-1], sample.ordered[0]
                others[median], others[std] = sample.quantile(0.5), sample.std
                del sample  # Or two columns would be held as Python's floats, at five times their size.
        return means | others

    def _info(self, row: int) -> Values:
        table = self._table
        task, repeat = table.task[row], table.repeat[row]
        info = {"rollout_id": f"{task}:{repeat}", TASK_INDEX: task, ROLLOUT_INDEX: repeat}
        for name, column, _ in self._columns:
            if not math.isnan(value := column[row]):
                info[name] = value if name in table.fractional else int(value)
        return info


class _Repeats:
    """The table's rows, grouped by rollout index. It is empty unless there are two repeats to compare."""

    def __init__(self, table: Table) -> None:
        differ = table.repeat and min(table.repeat) < max(table.repeat)
        self._indices = table.repeat
        self._order = order_by(table.repeat, table.task) if differ else array("q")
        self._bounds = bounds_of(picked(table.repeat, self._order))

    def __len__(self) -> int:
        return len(self._bounds) - 1

    def items(self) -> Iterator[tuple[int, Sequence[int]]]:
        return ((self._indices[self._order[part.start]], self._order[part]) for part in between(self._bounds))

    def means(self, column: "array[float]") -> "array[float]":
        """Return a column's mean in each repeat that has a value."""
        parts = map(picked(column, self._order).__getitem__, between(self._bounds))
        return array("d", (math.fsum(values) / len(values) for values in map(present, parts) if values))


def _repeat_entries(table: Table, repeats: _Repeats, tasks: int) -> Iterator[Values]:
    for repeat, rows in repeats.items():
        entry: Values = {ROLLOUT_INDEX: repeat, "sample_count": len(rows), "missing_count": tasks - len(rows)}
        for name, column in table.columns.items():
            if values := present(map(column.__getitem__, rows)):
                sample = Sample(values)
                spread = _spread(sample, "sem") | {"p25": sample.quantile(0.25), "p75": sample.quantile(0.75)}
                entry |= {f"{statistic}/{name}": value for statistic, value in spread.items()}
        yield entry


def _across_repeats(table: Table, repeats: _Repeats) -> Values:
    metrics: Values = {}
    for name, column in table.columns.items():
        if means := repeats.means(column):
            spread = _spread(Sample(means), "se")
            metrics |= {f"{statistic}_across_repeats/mean/{name}": value for statistic, value in spread.items()}
    return metrics


def _spread(sample: Sample, error_name: str) -> Values:
    spread = {"mean": sample.mean, "median": sample.quantile(0.5), "std": sample.std, error_name: sample.error}
    spread |= {"min": sample.ordered[0], "max": sample.ordered[-1]}
    if interval := sample.interval():
        spread["ci_low_95"], spread["ci_high_95"] = interval
    return spread


def write_aggregate(path: Path, entries: Iterable[Values]) -> None:
    with replacing(path) as file:
        _write(file, iter(entries), b"\n")
        file.write(b"\n")


def _write(file: BinaryIO, value: Any, newline: bytes) -> None:
    """Write indented JSON, with iterators as arrays. Each value inside an environment's metrics takes one line."""
    inner = newline + b"  "
    if hasattr(value, "__next__"):
        opening = b"["
        for element in value:
            file.write(opening + inner)
            _write(file, element, inner)
            opening = b","
        file.write(b"[]" if opening == b"[" else newline + b"]")
    elif isinstance(value, dict) and value and (len(newline) <= 5 or hasattr(value.get("rollout_infos"), "__next__")):
        opening = b"{"
        for key, child in value.items():
            file.write(opening + inner + jsonio.dumps(key) + b": ")
            _write(file, child, inner)
            opening = b","
        file.write(newline + b"}")
    else:
        file.write(jsonio.dumps(value))
