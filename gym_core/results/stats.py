"""Descriptive statistics, intervals and distributions, in plain Python: SciPy alone would double a run's start."""

import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

_TINY = 1e-300


def t_tails(statistic: float, degrees: float) -> float:
    """P(|T| >= |statistic|). The degrees of freedom need not be whole."""
    square = statistic * statistic
    return _beta_below(degrees / (degrees + square), square / (degrees + square), degrees / 2, 0.5)


@functools.lru_cache(maxsize=256)
def t_bound(tails: float, degrees: float) -> float:
    """The inverse of `t_tails`."""
    high = 2.0
    while t_tails(high, degrees) > tails:
        high *= 2
    return boundary(lambda bound: t_tails(bound, degrees) > tails, 0.0, high)


def coin_tails(heads: int, tails: int) -> float:
    """The chance that a fair coin splits at least as unevenly."""
    fewer, more = sorted((heads, tails))
    return 1.0 if more - fewer < 2 else 2 * _beta_below(0.5, 0.5, more, fewer + 1)


def boundary(holds: Callable[[float], bool], inside: float, outside: float) -> float:
    """The point between the two at which `holds` turns false, by bisection."""
    for _ in range(52):
        middle = (inside + outside) / 2
        inside, outside = (middle, outside) if holds(middle) else (inside, middle)
    return outside


def _beta_below(x: float, rest: float, a: float, b: float) -> float:
    """The regularised incomplete beta function. `rest` is 1 - x, which the caller knows more exactly."""
    if x <= 0 or rest <= 0:
        return float(rest <= 0)
    if x > (a + 1) / (a + b + 2):  # The fraction converges quickly on one side only.
        return 1 - _beta_fraction(rest, x, b, a)
    return _beta_fraction(x, rest, a, b)


def _beta_fraction(x: float, rest: float, a: float, b: float) -> float:
    """Its continued fraction, evaluated by Lentz's method."""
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


_Z = 1.959963984540054  # The normal distribution's 97.5th percentile.


class Sample:
    """Some numbers, at least one."""

    __slots__ = ("mean", "ordered", "std")

    def __init__(self, values: Iterable[float]) -> None:
        self.ordered = ordered = tuple(sorted(values))  # `math.dist` would copy a list.
        if ordered[0] == ordered[-1]:
            self.mean, self.std = ordered[0], 0.0
        else:
            self.mean = mean = math.fsum(ordered) / len(ordered)
            self.std = math.dist(ordered, (mean,) * len(ordered)) / math.sqrt(len(ordered) - 1)

    def quantile(self, share: float) -> float:
        """By linear interpolation."""
        index, part = divmod(share * (len(self.ordered) - 1), 1)
        low = self.ordered[int(index)]
        return low + part * (self.ordered[int(index) + 1] - low) if part else low

    @property
    def error(self) -> float:
        """The standard error of the mean."""
        return self.std / math.sqrt(len(self.ordered))

    def interval(self) -> tuple[float, float] | None:
        """Student's 95% interval of the mean."""
        if len(self.ordered) < 2:
            return None
        margin = t_critical(len(self.ordered) - 1) * self.error
        return self.mean - margin, self.mean + margin


@functools.cache
def t_critical(degrees: int) -> float:
    """The 97.5th percentile of Student's t."""
    if degrees > 300:  # The Cornish-Fisher expansion is good to 1e-11 from here on.
        terms = (
            (_Z**3 + _Z) / 4,
            (5 * _Z**5 + 16 * _Z**3 + 3 * _Z) / 96,
            (3 * _Z**7 + 19 * _Z**5 + 17 * _Z**3 - 15 * _Z) / 384,
            (79 * _Z**9 + 776 * _Z**7 + 1482 * _Z**5 - 1920 * _Z**3 - 945 * _Z) / 92160,
        )
        return _Z + sum(term / degrees**power for power, term in enumerate(terms, 1))
    low, high = _Z, 13.0
    for _ in range(60):
        middle = (low + high) / 2
        low, high = (middle, high) if _t_within(middle, degrees) < 0.95 else (low, middle)
    return high


def _t_within(bound: float, degrees: int) -> float:
    """P(|T| < bound), by the finite series that whole degrees of freedom allow."""
    angle = math.atan(bound / math.sqrt(degrees))
    odd = degrees % 2
    term, total = math.cos(angle) if odd else 1.0, 0.0
    for step in range(1 + odd, degrees, 2):
        total += term
        term *= math.cos(angle) ** 2 * step / (step + 1)
    return 2 / math.pi * (angle + math.sin(angle) * total) if odd else math.sin(angle) * total


@dataclass(frozen=True)
class Estimate:
    mean: float
    error: float | None
    interval: tuple[float, float] | None


def clustered_mean(sums: Sequence[float], counts: Sequence[int], binary: bool) -> Estimate:
    """The mean over rollouts, from each task's sum and count. Repeats of one task are not taken as independent.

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
        margin = t_critical(tasks - 1) * error
        return Estimate(mean, error, (mean - margin, mean + margin))
    size = float(tasks if mean in (0, 1) else rollouts)
    if spread:
        size = min(rollouts, mean * (1 - mean) / spread**2)
    # Only with repeats is the effective size an estimate, from as many numbers as there are tasks.
    critical = t_critical(tasks - 1) if size > tasks * (1 + 1e-9) else _Z
    weight = critical**2 / size
    centre = (mean + weight / 2) / (1 + weight)
    margin = math.sqrt(weight * (mean * (1 - mean) + weight / 4)) / (1 + weight)
    return Estimate(mean, error, (max(0.0, min(mean, centre - margin)), min(1.0, max(mean, centre + margin))))


def _length(vector: Iterator[float]) -> float:
    """`math.hypot`, a part at a time, since as its arguments a million numbers take 50 MB."""
    length = 0.0
    while part := tuple(itertools.islice(vector, 2**16)):
        length = math.hypot(length, math.hypot(*part))
    return length
