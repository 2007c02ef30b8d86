"""Testing whether a difference is more than noise. Each task gives one number, however often it was run."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist

from gym_core.results.stats import Sample, boundary, coin_tails, t_bound, t_tails

LEVEL = 0.05
POWER = 0.8


@dataclass(frozen=True)
class Difference:
    mean: float
    interval: tuple[float, float] | None
    """The 95% interval. None where the tasks show no spread to take it from."""
    p_value: float
    """The two-sided p-value."""
    detectable: float | None
    """The true difference that would be found significant four times in five. None if there is none, or no telling."""
    method: str


def paired_difference(differences: Sequence[float], binary: bool, tests: int = 1) -> Difference:
    """Test the differences on the tasks. `binary` says that all rewards are 0 or 1.

    `tests` is the number of comparisons that share the risk of a false alarm. It changes only `detectable`.
    """
    if binary and all(one in (-1, 0, 1) for one in differences):
        return _mcnemar_test(differences.count(1), differences.count(-1), len(differences), LEVEL / tests)
    return _paired_t_test(differences, LEVEL / tests)


def holm(p_values: Sequence[float]) -> list[float]:
    """Return the p-values with Holm's correction, which keeps the chance of any false alarm among them at the level."""
    corrected, highest = list(p_values), 0.0
    for rank, place in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        corrected[place] = highest = max(highest, min(1.0, p_values[place] * (len(p_values) - rank)))
    return corrected


def welch_interval(baseline: Sequence[float], candidate: Sequence[float]) -> tuple[float, float] | None:
    """Return the 95% interval of the candidate's mean less the baseline's, for samples that are not paired."""
    if min(len(baseline), len(candidate)) < 2:
        return None
    old, new = Sample(baseline), Sample(candidate)
    margin = error = math.hypot(old.error, new.error)
    if error:
        margin *= t_bound(LEVEL, 1 / sum((one.error / error) ** 4 / (len(one.ordered) - 1) for one in (old, new)))
    return new.mean - old.mean - margin, new.mean - old.mean + margin


def _mcnemar_test(up: int, down: int, tasks: int, level: float) -> Difference:
    """Run McNemar's exact test, with Tango's score interval, which keeps its width when few tasks or none flip."""
    normal, mean = NormalDist(), (up - down) / tasks
    critical = normal.inv_cdf(1 - LEVEL / 2)

    def plausible(difference: float) -> bool:
        # The likeliest share of tasks that flip down, were this the true difference, solves a quadratic.
        linear = (2 * tasks - up + down) * difference - up - down
        root = math.sqrt(max(0.0, linear**2 + 8 * tasks * down * difference * (1 - difference)))
        variance = tasks * (2 * (root - linear) / (4 * tasks) + difference * (1 - difference))
        return (up - down - tasks * difference) ** 2 <= critical**2 * variance

    reach = normal.inv_cdf(1 - level / 2) + normal.inv_cdf(POWER)
    # A difference brings flips of its own, which is the second bound. The 1 is for a count being whole.
    detectable = max(reach * math.sqrt(up + down) + 1, reach**2) / tasks
    return Difference(
        mean=mean,
        interval=(boundary(plausible, mean, -1.0), boundary(plausible, mean, 1.0)),
        p_value=coin_tails(up, down),
        detectable=detectable if detectable <= 1 else None,
        method="mcnemar",
    )


def _paired_t_test(differences: Sequence[float], level: float) -> Difference:
    """Run the paired t-test. A few tasks that happen to agree would fool it, so p is at least a sign test's least."""
    sample, degrees = Sample(differences), len(differences) - 1
    least = coin_tails(len(differences) - differences.count(0), 0)
    if sample.error <= 1e-12 * abs(sample.mean):
        return Difference(sample.mean, None, least, None, "paired t")
    reach = t_bound(level, degrees) + t_bound(2 * (1 - POWER), degrees)
    return Difference(
        mean=sample.mean,
        interval=sample.interval(),
        p_value=max(least, t_tails(sample.mean / sample.error, degrees)),
        detectable=reach * sample.error if coin_tails(len(differences), 0) < level else None,
        method="paired t",
    )
