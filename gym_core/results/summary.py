"""What a run came to."""

import math
from array import array
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from gym_core.results.health import HealthSummary
from gym_core.results.passk import Curves
from gym_core.results.spending import RoleUsage
from gym_core.results.stats import clustered_mean
from gym_core.results.table import NO_ANSWER, Table
from gym_core.schema.rollout import TRUNCATIONS


@dataclass(frozen=True, kw_only=True)
class EnvironmentSummary:
    """Failed and masked rollouts are in no mean."""

    requested: int
    scored: int
    failed: int
    truncated: int
    """Scored rollouts that a limit cut short."""
    masked: int
    """Scored rollouts whose verdict was masked."""
    no_answer: int | None
    """Rollouts in which the grader found no answer, if it reports that."""
    tasks: int
    """Tasks with a reward."""
    mean_reward: float | None
    standard_error: float | None
    ci95: tuple[float, float] | None
    """The 95% interval of the mean, clustered by task. None for fewer than two tasks."""
    pass_at_k: dict[int, float]
    """For k = 1, 2, 4, ... and the highest.

    It is of the reward if that is 0 or 1, else of the environment's first such score, else the best of the first k.
    """
    stop_reasons: dict[str, int]


@dataclass(frozen=True, kw_only=True)
class Summary:
    """The counts cover the whole output, including what a resumed run found there."""

    status: str
    """`finished` when every rollout was tried, else `interrupted` or `stopped`."""
    output: Path
    failures_file: Path
    metrics_file: Path | None
    requested: int
    scored: int
    failed: int
    truncated: int
    mean_reward: float | None
    retries: int
    seconds: float
    environments: dict[str, EnvironmentSummary]
    failure_causes: dict[str, int]
    """The commonest causes, with their counts."""
    notes: list[str]
    usage: dict[str, RoleUsage] = field(default_factory=dict)
    """By role, such as `policy` and `judge`. Failed attempts count."""
    cost: float | None = None
    """None unless every model that was used has a price."""
    health: HealthSummary | None = None

    def to_dict(self) -> dict[str, Any]:
        """The summary as JSON values."""
        fields = {name: str(one) if isinstance(one, Path) else one for name, one in asdict(self).items()}
        for environment in fields["environments"].values():  # type: ignore[union-attr]
            environment["pass_at_k"] = {str(k): value for k, value in environment["pass_at_k"].items()}
            environment["ci95"] = environment["ci95"] and list(environment["ci95"])
        return fields


def _is_binary(column: "array[float]") -> bool:
    return frozenset((0.0, 1.0)).issuperset(column)


def summarize(table: Table, requested: int) -> EnvironmentSummary:
    counts = table.sizes()
    estimate, pass_at_k = None, {}
    if counts:
        rewards = table.columns["reward"]
        sums = array("d", map(math.fsum, map(rewards.__getitem__, table.slices())))
        estimate = clustered_mean(sums, counts, binary=_is_binary(rewards))
        scores = (table.columns[name] for name in table.metrics.scores.values() if name in table.columns)
        passes = next(filter(_is_binary, (rewards, *scores)), rewards)
        curves = Curves(((tuple(passes[rows]), ()) for rows in table.slices()), max(counts))
        for k in sorted({*(2**power for power in range(curves.highest.bit_length())), curves.highest}):
            pass_at_k[k] = (curves.passed.percent(k) or 0.0) / 100
    return EnvironmentSummary(
        requested=requested,
        scored=table.stop_reasons.total(),
        failed=table.failed.total(),
        truncated=sum(count for reason, count in table.stop_reasons.items() if reason in TRUNCATIONS),
        masked=table.masked.total(),
        no_answer=table.answers.count(NO_ANSWER) if table.has_answers else None,
        tasks=len(counts),
        mean_reward=estimate.mean if estimate else None,
        standard_error=estimate.error if estimate else None,
        ci95=estimate.interval if estimate else None,
        pass_at_k=pass_at_k,
        stop_reasons=dict(table.stop_reasons.most_common()),
    )
