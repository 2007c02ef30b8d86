"""Profiling a run's tasks for training: how their rewards spread, and what goes with a better reward on a task."""

import functools
import itertools
import json
import math
import statistics
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from gym_core import jsonio
from gym_core.contracts.metrics import Metrics, RewardScale
from gym_core.errors import GymError
from gym_core.results.aggregate import TaskEntries, Values, field_metrics, repeat_entries
from gym_core.results.compare.significance import paired_difference
from gym_core.results.probing import SkippedRollouts
from gym_core.results.stats import Sample
from gym_core.results.summary import RewardRange, summarize, total_range
from gym_core.results.table import PART, Table
from gym_core.schema.rollout import TRUNCATIONS, counted_players
from gym_core.schema.verdict import VERIFY
from gym_core.store.rows import (
    META,
    PARAMS,
    ROLLOUT_INDEX,
    TASK_INDEX,
    TYPED_TASK_ID,
    Row,
    StoredRow,
    fields_of,
    from_row,
)
from gym_core.store.stored import StoredRun

TRAITS = ("output_tokens", "truncated", "tool_calls")
_BINS = 10


@dataclass(frozen=True, slots=True)
class TaskProfile:
    rows: slice
    """Where the task's rollouts are in the table."""
    mean: float
    pass_rate: float
    """The mean of `verify`'s reward. Where lower is better it is mirrored in the range, so an easy task's is high."""
    has_signal: bool
    """Whether the task's total rewards differ, or those of a player of the policy's. If not, every advantage is 0."""


class Profile:
    """The profile of one environment."""

    def __init__(self, metrics: Metrics, scale: RewardScale, first: StoredRow) -> None:
        self.scale = scale
        self.agent = first.agent_name or first.environment
        self.table = Table(metrics)
        self.expected: Counter[int] = Counter()
        """The number of rollouts that were requested of each task."""
        self.tasks: dict[int, TaskProfile] = {}
        self._traits: defaultdict[str | None, Table] = defaultdict(lambda: Table(Metrics()))
        """The traits of each player that counts, or under None those of the only one. Rows are as in `table`."""

    def add(self, row: StoredRow) -> None:
        self.table.add(row)
        if not row.is_masked:
            for player, traits in _traits_by_player(row):
                self._traits[player].append(*row.key, traits)

    def finish(self) -> None:
        for traits in self._traits.values():
            traits.sizes()  # This sorts its rows, as `by_task` does those of the table.
        totals = [self._totals(player) for player in self._traits]
        for task, rows in self.table.by_task():
            mean, verified = _mean(self.table.columns["reward"][rows]), _mean(self.table.verify_rewards[rows])
            pass_rate = verified if self.scale.higher_is_better else sum(self.scale.ends) - verified
            self.tasks[task] = TaskProfile(rows, mean, pass_rate, any(len(set(one[rows])) > 1 for one in totals))

    def _totals(self, player: str | None) -> "array[float]":
        return self.table.columns["reward" if player is None else f"players/{player}/reward"]

    def _verified(self, player: str | None) -> "array[float]":
        return self.table.verify_rewards if player is None else self.table.columns[f"players/{player}/{PART}{VERIFY}"]

    def summary(self) -> Values:
        seen = total_range(self.table, self.scale)
        counts = {
            "tasks": len(self.tasks),
            "rollouts": len(self.table),
            "masked": self.table.masked.total(),
            "higher_is_better": self.scale.higher_is_better,
            "reward_range": [seen.low, seen.high],
            "reward_range_source": seen.source,
            "mean_bounds": self._mean_bounds(seen),
        }
        if not self.tasks:
            return counts | {"task_reward": None, "histogram": [], "signal": None, "within_task": {}}
        return counts | {
            **_spread([task.mean for task in self.tasks.values()], seen),
            "signal": self._signal(),
            "within_task": {name: self._within_task(name) for name in TRAITS},
            **self._breakdown(),
        }

    def _breakdown(self) -> Values:
        """Return the means of the parts and the players, and how `verify`'s own reward spreads over the tasks."""
        table = self.table
        if not (table.weights or table.players):
            return {}
        summary = summarize(table, self.expected.total(), self.scale).to_dict()
        found: Values = {name: summary[name] for name in ("parts", "players") if name in summary}
        if table.weights:
            tasks, verified = list(self.tasks.values()), table.verify_rewards
            spread = _spread([_mean(verified[task.rows]) for task in tasks], RewardRange.of(self.scale, verified))
            found[VERIFY] = spread | self._at_the_ends(tasks)
        return found

    def _mean_bounds(self, reward_range: RewardRange) -> list[float] | None:
        """Return the bounds of the mean over the tasks, or None if no rollout is missing."""
        bounds, is_whole = [], True
        for index, expected in self.expected.items():
            rewards = self.table.columns["reward"][self.tasks[index].rows] if index in self.tasks else array("d")
            missing = expected - self.table.masked[index] - len(rewards)
            is_whole &= not missing
            if rewards or missing:
                bounds.append(reward_range.bounds(math.fsum(rewards), len(rewards), missing))
        return None if is_whole else [statistics.fmean(ends) for ends in zip(*bounds, strict=True)]

    def _signal(self) -> Values:
        """Count the tasks whose rewards are all the same. A task with one rollout cannot show that, and is left out."""
        repeated = [task for task in self.tasks.values() if task.rows.stop - task.rows.start > 1]
        flat = [task for task in repeated if not task.has_signal]
        return {
            "repeated_tasks": len(repeated),
            "no_signal_tasks": len(flat),
            "no_signal_share": len(flat) / len(repeated) if repeated else None,
            **self._at_the_ends(flat),
        }

    def _at_the_ends(self, tasks: Sequence[TaskProfile]) -> Values:
        """Count the tasks on which `verify` always gave the policy the lowest reward, and the highest."""
        columns = [self._verified(player) for player in self._traits]
        low, high, _ = RewardRange.of(self.scale, [end(column) for column in columns for end in (min, max)])
        values = Counter(frozenset(one for column in columns for one in column[task.rows]) for task in tasks)
        highest = values[frozenset([high])] if high > low else 0
        return {"always_lowest": values[frozenset([low])], "always_highest": highest}

    def _within_task(self, trait: str) -> Values | None:
        """Relate a trait to the reward within each task. Return None if it never varies in a task with signal."""
        better, worse = array("d"), array("d")
        sum_xy = sum_xx = sum_yy = 0.0
        sign = 1 if self.scale.higher_is_better else -1
        for task in self.tasks.values():
            by_player = []
            for rewards, values in self._groups(task, trait):
                reward, value = _mean(rewards), _mean(values)
                xs, ys = [one - reward for one in rewards], [one - value for one in values]
                sum_xy += math.fsum(x * y for x, y in zip(xs, ys, strict=True))
                sum_xx += math.fsum(x * x for x in xs)
                sum_yy += math.fsum(y * y for y in ys)
                above = [one for x, one in zip(xs, values, strict=True) if sign * x > 0]
                rest = [one for x, one in zip(xs, values, strict=True) if sign * x <= 0]
                if above and rest:
                    by_player.append((_mean(above), _mean(rest)))
            if by_player:  # A task counts once in the test, however many players the policy played.
                better.append(_mean([one for one, _ in by_player]))
                worse.append(_mean([one for _, one in by_player]))
        if not (better and sum_xx and sum_yy):
            return None
        return {
            "tasks": len(better),
            "in_better_rollouts": math.fsum(better) / len(better),
            "in_worse_rollouts": math.fsum(worse) / len(worse),
            "correlation": max(-1.0, min(1.0, sum_xy / math.sqrt(sum_xx) / math.sqrt(sum_yy))),
            "p_value": paired_difference([a - b for a, b in zip(better, worse, strict=True)], False).p_value,
        }

    def _groups(self, task: TaskProfile, trait: str) -> Iterator[tuple[Sequence[float], Sequence[float]]]:
        """Yield a task's rewards and trait values, for each player whose rewards differ where the trait is known."""
        for player, traits in self._traits.items():
            if task.has_signal and trait in traits.columns:
                both = zip(self._totals(player)[task.rows], traits.columns[trait][task.rows], strict=True)
                known = [two for two in both if not math.isnan(two[1])]
                if len({reward for reward, _ in known}) > 1:
                    yield [reward for reward, _ in known], [value for _, value in known]


class RunProfile:
    """The profile of each environment of a run.

    Making one raises `GymError` if a rollout is there twice, or is not in the materialized inputs.
    """

    def __init__(self, run: StoredRun) -> None:
        self.run = run
        self.environments: dict[str, Profile] = {}
        self._by_owner: dict[str, Profile] = {}
        self._skips = SkippedRollouts(run)
        waiting = {hash(f"{row.owner} {row.key}") for row in run.inputs() if not self._skips.count_if_skipped(row)}
        self.skipped = self._skips.rollouts.total()
        """The rollouts that `--probe-repeats` skipped. They do not count as requested."""
        self.requested = len(waiting)
        self.scored = self.failed = 0
        for row in run.distinct_rows():
            self._cross_off(row, waiting)
            if (name := row.environment) not in self.environments:
                self.environments[name] = self._by_owner[row.owner] = Profile(
                    run.metrics(name), run.reward_scale(name), row
                )
            self.environments[name].add(row)
            self.scored += 1
        for row in run.failure_rows():
            self._cross_off(row, waiting)
            self.failed += 1
        self.missing = len(waiting)
        for profile in self.environments.values():
            profile.finish()
        for row in self.asked():
            if found := self.profile_of(row):
                found.expected[row.task_index] += 1

    def asked(self) -> Iterator[StoredRow]:
        """Yield the materialized inputs. Where they are lost, the rollouts stand for them."""
        if self.requested:
            return itertools.filterfalse(self._skips.is_skipped, self.run.inputs())
        return itertools.chain(self.run.rows(), self.run.failure_rows())

    def profile_of(self, row: StoredRow) -> Profile | None:
        if owner := row.owner:
            return self._by_owner.get(owner)
        return next((one for one in self.environments.values() if row.task_index in one.tasks), None)

    def tasks(self) -> Iterator[tuple[Profile, StoredRow]]:
        """Yield each task that has a reward, as its environment's profile and its first row of the inputs."""
        seen = set()
        for row in self.asked():
            profile, index = self.profile_of(row), row.task_index
            if profile and index in profile.tasks and (id(profile), index) not in seen:
                seen.add((id(profile), index))
                yield profile, row

    def _cross_off(self, row: StoredRow, waiting: set[int]) -> None:
        for owner in (row.owner, ""):  # NeMo Gym's typed inputs may name no agent.
            if (key := hash(f"{owner} {row.key}")) in waiting:
                waiting.remove(key)
                return
        if self.requested:
            raise GymError(
                f"{self.run.path} has {row.label}, which {self.run.inputs_path} lacks. They are not of one run."
            )


def _mean(values: Sequence[float]) -> float:
    return math.fsum(values) / len(values)


def _traits_by_player(row: StoredRow) -> Iterator[tuple[str | None, Values]]:
    """Yield the traits of a rollout, or those of the own conversation of each player whose reward counts."""
    if not (roles := row.meta.get("players")):
        yield None, _traits(row.response, row.stop_reason)
        return
    rollout = from_row(row)
    for player in counted_players(roles):
        own = rollout.of_player(player)
        yield player, _traits(own.response.to_dict(), own.stop_reason)


def _traits(response: Row, stop_reason: str) -> Values:
    calls = sum(1 for item in response.get("output") or () if str(item.get("type")).endswith("_call"))
    tokens = (response.get("usage") or {}).get("output_tokens")
    return {"output_tokens": tokens, "truncated": stop_reason in TRUNCATIONS, "tool_calls": calls}


def _spread(task_means: Sequence[float], reward_range: RewardRange) -> Values:
    """Return the quartiles and the histogram of the tasks' means."""
    means = Sample(task_means)
    quantiles = {"min": 0, "p25": 0.25, "median": 0.5, "p75": 0.75, "max": 1}
    spread = {name: means.quantile(share) for name, share in quantiles.items()}
    return {
        "task_reward": {"mean": means.mean, "std": means.std, **spread},
        "histogram": _histogram(means.ordered, reward_range.low, reward_range.high),
    }


def _histogram(means: Sequence[float], low: float, high: float) -> list[Values]:
    """Return a bin for each value if there are few.

    Otherwise the two ends have bins of their own, and each bin between them includes its lower edge.
    """
    if len(counts := Counter(means)) <= _BINS + 1:
        return [{"from": mean, "to": mean, "tasks": count} for mean, count in counts.items()]
    width = (high - low) / _BINS
    bins = Counter(min(_BINS - 1, int((mean - low) / width + 1e-9)) for mean in means if low < mean < high)
    inner = [{"from": low + at * width, "to": low + (at + 1) * width, "tasks": bins[at]} for at in range(_BINS)]
    return [{"from": low, "to": low, "tasks": counts[low]}, *inner, {"from": high, "to": high, "tasks": counts[high]}]


@dataclass(frozen=True)
class PassRateBand:
    """Inclusive bounds on a task's pass rate. With neither bound, it contains the tasks whose rewards differ."""

    low: float | None
    high: float | None

    def contains(self, task: TaskProfile) -> bool:
        if self.low is None and self.high is None:
            return task.has_signal
        rate = round(task.pass_rate, 12)
        return (self.low is None or self.low <= rate) and (self.high is None or rate <= self.high)


def profile_files(profile: RunProfile) -> dict[str, Iterator[bytes]]:
    """Return the contents of the profile's three files, by file name."""
    parts = [(one.table, {"agent_ref": {"name": one.agent}}) for one in profile.environments.values()]
    stem = profile.run.path.stem
    return {
        f"{stem}_reward_profiling.jsonl": map(jsonio.dump_line, _task_entries(profile)),
        f"{stem}_agent_metrics.json": _array(agent | field_metrics(table) for table, agent in parts),
        f"{stem}_repeat_level_metrics.json": _array(
            agent | entry for table, agent in parts for entry in repeat_entries(table)
        ),
    }


def training_rows(profile: RunProfile, band: PassRateBand) -> Iterator[Row]:
    """Yield the band's tasks with their prompts applied, and without this run's sampling, seeds and indices."""
    record = profile.run.typed_record
    sampling = record.fingerprint.get("sampling", {}) if record else {}
    for environment, row in profile.tasks():
        if band.contains(environment.tasks[row.task_index]):
            params = {name: one for name, one in row.get(PARAMS, {}).items() if sampling.get(name) is None}
            stamps: Row = {name: row[name] for name in ("agent_ref", TYPED_TASK_ID) if name in row}
            yield {PARAMS: _unseeded(params, row.rollout_index), **fields_of(row), **stamps}


def _task_entries(profile: RunProfile) -> Iterator[Values]:
    entries_of = functools.cache(TaskEntries)
    for environment, row in profile.tasks():
        table, index = environment.table, row.task_index
        expected = environment.expected[index] - table.masked[index]
        entry = entries_of(table).entry(index, environment.tasks[index].rows, expected)
        entry["rollout_infos"] = list(entry["rollout_infos"])
        sample = row if profile.requested else {name: row[name] for name in (PARAMS, "agent_ref") if name in row}
        numbers = (TASK_INDEX, ROLLOUT_INDEX, META)
        yield entry | {"sample": {name: value for name, value in sample.items() if name not in numbers}}


def _array(entries: Iterator[Values]) -> Iterator[bytes]:
    yield b"["
    for index, entry in enumerate(entries):
        yield (b",\n" if index else b"\n") + jsonio.dumps(entry)
    yield b"\n]\n"


def _unseeded(params: Mapping[str, Any], seed: int) -> Row:
    """Return a request without the repeat's seed, which would make all of a trainer's samples the same."""
    try:
        extra = json.loads(params["metadata"]["extra_body"])
        if extra.pop("seed") != seed:
            return dict(params)
    except (KeyError, TypeError, ValueError, AttributeError):
        return dict(params)
    metadata = {name: one for name, one in params["metadata"].items() if name != "extra_body"}
    if extra:
        metadata["extra_body"] = json.dumps(extra)
    others = {name: one for name, one in params.items() if name != "metadata"}
    return others | {"metadata": metadata} if metadata else others
