"""Descriptive statistics, intervals and distributions, in plain Python: SciPy alone would double a run's start."""

import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

_TINY = 1e-300
_Z = 1.959963984540054  # The normal distribution's 97.5th percentile.


class Sample:
    """The descriptive statistics of one or more numbers."""

    __slots__ = ("mean", "ordered", "std")

    def __init__(self, values: Iterable[float]) -> None:
        self.ordered = ordered = tuple(sorted(values))  # `math.dist` would copy a list.
        if ordered[0] == ordered[-1]:
            self.mean, self.std = ordered[0], 0.0
        else:
            self.mean = mean = math.fsum(ordered) / len(ordered)
            self.std = math.dist(ordered, (mean,) * len(ordered)) / math.sqrt(len(ordered) - 1)

    def quantile(self, share: float) -> float:
        """Return a quantile, interpolated linearly between the two nearest values."""
        index, part = divmod(share * (len(self.ordered) - 1), 1)
        low = self.ordered[int(index)]
        return low + part * (self.ordered[int(index) + 1] - low) if part else low

    @property
    def error(self) -> float:
        """The standard error of the mean."""
        return self.std / math.sqrt(len(self.ordered))

    def interval(self) -> tuple[float, float] | None:
        """Return Student's 95% interval of the mean, or None for a single value."""
        if len(self.ordered) < 2:
            return None
        margin = t_bound(0.05, len(self.ordered) - 1) * self.error
        return self.mean - margin, self.mean + margin


@dataclass(frozen=True)
class Estimate:
    mean: float
    error: float | None
    interval: tuple[float, float] | None


def clustered_mean(sums: Sequence[float], counts: Sequence[int], binary: bool) -> Estimate:
    """Estimate the mean over rollouts from each task's sum and count. Repeats of a task are not independent.

    The interval is Student's on the cluster-robust standard error. For rewards of 0 and 1 it is Wilson's on the
    effective sample size, which stays inside [0, 1] and keeps its width when every rollout agrees.
    """
    tasks, rollouts = len(sums), sum(counts)
    mean = math.fsum(sums) / rollouts
    if tasks < 2:
        return Estimate(mean, None, None)
    spread = _length(map(operator.sub, sums, map(operator.mul, itertools.repeat(mean), counts))) / rollouts
    error = spread * math.sqrt(tasks / (tasks - 1))
    if not binary:
        margin = t_bound(0.05, tasks - 1) * error
        return Estimate(mean, error, (mean - margin, mean + margin))
    size = float(tasks if mean in (0, 1) else rollouts)
    if spread:
        size = min(rollouts, mean * (1 - mean) / spread**2)
    # Only with repeats is the effective size an estimate, from as many numbers as there are tasks.
    critical = t_bound(0.05, tasks - 1) if size > tasks * (1 + 1e-9) else _Z
    weight = critical**2 / size
    centre = (mean + weight / 2) / (1 + weight)
    margin = math.sqrt(weight * (mean * (1 - mean) + weight / 4)) / (1 + weight)
    return Estimate(mean, error, (max(0.0, min(mean, centre - margin)), min(1.0, max(mean, centre + margin))))


def interval_in_range(
    sums: Sequence[float], counts: Sequence[int], low: float, high: float, value: float
) -> tuple[float, float] | None:
    """Return Wilson's interval for rewards that are all at the ends of a range, or all equal. `value` is one of them.

    If all are equal and between the ends, a share of other tasks could still have any reward in the range.
    """
    is_at_end = value in (low, high)
    highs = [round((one - low * count) / (high - low)) * is_at_end for one, count in zip(sums, counts, strict=True)]
    if not (shares := clustered_mean(highs, counts, binary=True).interval):
        return None
    if is_at_end:
        return low + shares[0] * (high - low), low + shares[1] * (high - low)
    return value - shares[1] * (value - low), value + shares[1] * (high - value)


def _length(vector: Iterator[float]) -> float:
    """Return a vector's length, a part at a time, since a million arguments to `math.hypot` take 50 MB."""
    length = 0.0
    while part := tuple(itertools.islice(vector, 2**16)):
        length = math.hypot(length, math.hypot(*part))
    return length


def t_tails(statistic: float, degrees: float) -> float:
    """Return P(|T| >= |statistic|) under Student's t. The degrees of freedom need not be whole."""
    square = statistic * statistic
    return _beta_below(degrees / (degrees + square), square / (degrees + square), degrees / 2, 0.5)


@functools.lru_cache(maxsize=256)
def t_bound(tails: float, degrees: float) -> float:
    """Return the statistic at which `t_tails` equals `tails`."""
    high = 2.0
    while t_tails(high, degrees) > tails:
        high *= 2
    return boundary(lambda bound: t_tails(bound, degrees) > tails, 0.0, high)


def coin_tails(heads: int, tails: int) -> float:
    """Return the chance that a fair coin splits at least as unevenly as this."""
    fewer, more = sorted((heads, tails))
    return 1.0 if more - fewer < 2 else 2 * _beta_below(0.5, 0.5, more, fewer + 1)


def boundary(holds: Callable[[float], bool], inside: float, outside: float) -> float:
    """Return the point between `inside` and `outside` at which `holds` turns false, found by bisection."""
    for _ in range(52):
        middle = (inside + outside) / 2
        if holds(middle):
            inside = middle
        else:
            outside = middle
    return outside


def _beta_below(x: float, rest: float, a: float, b: float) -> float:
    """Return the regularised incomplete beta function. `rest` is 1 - x, which the caller knows more exactly."""
    if x <= 0 or rest <= 0:
        return float(rest <= 0)
    if x > (a + 1) / (a + b + 2):  # The fraction converges quickly on one side only.
        return 1 - _beta_fraction(rest, x, b, a)
    return _beta_fraction(x, rest, a, b)


def _beta_fraction(x: float, rest: float, a: float, b: float) -> float:
    """Evaluate the continued fraction of the incomplete beta function by Lentz's method."""
    value, above, below = 1.0, 1.0, 0.0
    for step in range(1, 100_000):
        half = step // 2
        top = -(a + half) * (a + b + half) if step % 2 else half * (b - half)
        term = top * x / ((a + step - 1) * (a + step))
        above, below = (1 + term / above) or _TINY, 1 / ((1 + term * below) or _TINY)
        value *= above * below
        if abs(above * below - 1) < 1e-15:
            break
    scale = math.lgamma(a + b) - math.lgamma(a) - math.lgamma(b) + a * math.log(x) + b * math.log(rest)
    return math.exp(scale) / (a * value)
