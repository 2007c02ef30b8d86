"""Computing formulas, to tell whether two have the same value.

Arithmetic is exact while it stays rational, and otherwise has at least 300 bits. Formulas with variables are computed
at fixed points. Work is counted in steps, never in seconds, so the same two formulas always give the same result.
"""

import math
import threading
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

from gym_plugins.environments.math.grammar import TRIGONOMETRIC
from gym_plugins.environments.math.tree import Node, variables, walk

Value = Any
"""A `Fraction`, or a real or complex number of mpmath's."""

_BITS, _MAX_BITS = 320, 8192
_MAX_EXACT_BITS = 2**17
_MAX_TERMS = 5000
_DISCRETE = ("floor", "ceil", "factorial", "double factorial", "binomial", "mod", "gcd", "lcm")
_PIECEWISE = ("abs", "max", "min", "sgn")
_SMOOTH = (*TRIGONOMETRIC, "sinh", "cosh", "tanh", "coth", "sech", "csch", "exp", "ln", "arg", "Re", "Im", "Gamma")
_WHOLE_NUMBERS = (*range(2, 34), 48, 63, 64, 65, 81, 99, 100, 128, 2023, 2025, 10**6 + 3, 10**9 + 8)
_THREAD = threading.local()


class Undefined(ArithmeticError):
    """A formula has no value, such as 1/0, or is no number."""


class TooLarge(ArithmeticError):
    """A formula's value is too large or too small to compare."""


class OutOfSteps(Exception):
    """A comparison has used up its `Budget`."""


class Budget:
    """The work that a comparison may still do. A step takes a few microseconds."""

    def __init__(self, steps: float = math.inf) -> None:
        self._steps = steps

    def spend(self, steps: int) -> None:
        self._steps -= steps
        if self._steps < 0:
            raise OutOfSteps


@dataclass(frozen=True)
class Convention:
    """How to read what has two usual meanings."""

    converts_degrees: bool = False
    """Whether 180° is pi outside a trigonometric function too, and not 180."""
    converts_percent: bool = False
    """Whether 25% is 0.25, and not 25."""
    is_log_natural: bool = False


@dataclass(frozen=True)
class Tolerance:
    absolute: float = 0.0
    relative: float = 0.0


def same_value(
    reference: Node,
    answer: Node,
    budget: Budget,
    convention: Convention = Convention(),
    tolerance: Tolerance | None = None,
    is_positive: bool = False,
) -> bool:
    """Return True if two formulas are equal wherever both are real. With `is_positive`, no variable is negative.

    Raises `TooLarge` if that cannot be told.
    """
    names = sorted(variables(reference, answer))
    if not names:
        try:
            return _compare(reference, answer, {}, budget, convention, tolerance)[0]
        except Undefined:
            return False
    agreements, is_too_large = 0, False
    enough, points = _points(names, [*walk(reference), *walk(answer)], is_positive)
    for point in points:
        try:
            is_equal, has_left_the_reals = _compare(reference, answer, point, budget, convention, tolerance)
        except ArithmeticError as error:
            is_too_large |= isinstance(error, TooLarge)
            continue
        if not (is_equal or has_left_the_reals):
            return False
        agreements += is_equal
        if agreements == enough:
            break
    if is_too_large and not agreements:
        raise TooLarge
    return agreements >= 3


def real_value(node: Node, budget: Budget, point: Mapping[str, Fraction] | None = None) -> Fraction:
    """Return a real value as a fraction, which is rounded to 200 bits if it is irrational. Raises `ArithmeticError`."""
    computation = _Computation(point or {}, budget, Convention(), _BITS)
    value = computation.value(node)
    if isinstance(value, Fraction):
        return value
    value = computation.real(value)
    if abs(size := computation.mp.mag(value)) > _MAX_BITS:
        if value:
            raise TooLarge
        return Fraction(0)
    digits = int(computation.mp.nint(computation.mp.ldexp(value, 200 - size)))
    return digits * Fraction(2) ** int(size - 200)


def has_value(node: Node, budget: Budget) -> bool:
    """Return False for a formula without variables that divides by zero or the like. Raises `TooLarge`."""
    try:
        _Computation({}, budget, Convention(), _BITS).value(node)
    except Undefined:
        return False
    return True


def _points(names: list[str], nodes: list[Node], is_positive: bool) -> tuple[int, Iterator[dict[str, Fraction]]]:
    """Return how many agreements are enough, and the points to try.

    Beside a floor, a factorial or the like, variables are whole numbers, except for x, y, z and t. A variable is tried
    below zero if it is x or y, or beside an absolute value: any other is more likely to be a length or a count.
    """
    functions = {node.value for node in nodes if node.kind == "call"}
    is_discrete = bool(functions.intersection(_DISCRETE)) or any(map(_needs_whole_numbers, nodes))
    is_piecewise = bool(functions.intersection(_PIECEWISE))

    def value(name: str, index: int) -> Fraction:
        drawn = zlib.crc32(f"{name} {index}".encode()) ** 2 >> 16  # Squaring mixes the bits of a linear checksum.
        if is_discrete and name not in ("x", "y", "z", "t"):
            return Fraction(_WHOLE_NUMBERS[index if len(names) == 1 else drawn % min(index + 8, len(_WHOLE_NUMBERS))])
        size = Fraction(500 + drawn % 9000, 1009) * Fraction(10) ** (drawn // 9000 % (2 if index < 8 else 5) - 1)
        may_be_negative = not is_positive and (name in ("x", "y") or (is_piecewise and "abs" in functions))
        is_negative = index % 2 if name == names[0] else drawn // 7 % 2
        return -size if may_be_negative and is_negative else size

    count = len(_WHOLE_NUMBERS)
    return count if is_discrete or is_piecewise else 6, (
        {one: value(one, index) for one in names} for index in range(count)
    )


def _needs_whole_numbers(node: Node) -> bool:
    """Return True for a sum or a product of a varying number of terms, and for a power such as (-1)^n."""
    if node.kind in ("sum", "product"):
        return bool(variables(*node.parts[:2]))
    return node.kind == "power" and node.parts[0].kind == "negate" and bool(variables(node.parts[1]))


def _compare(
    reference: Node,
    answer: Node,
    point: Mapping[str, Fraction],
    budget: Budget,
    convention: Convention,
    tolerance: Tolerance | None,
) -> tuple[bool, bool]:
    """Return whether two formulas are equal at a point, and whether either took the root or log of a negative."""
    bits = _BITS
    while True:
        computation = _Computation(point, budget, convention, bits)
        wanted, given = computation.value(reference), computation.value(answer)
        if not (isinstance(wanted, Fraction) and isinstance(given, Fraction)):
            wanted, given = computation.inexact(wanted), computation.inexact(given)
        gap, has_left = abs(wanted - given), computation.has_left_the_reals
        if tolerance:
            absolute, relative = (Fraction(str(one)) for one in (tolerance.absolute, tolerance.relative))
            if not isinstance(gap, Fraction):
                absolute, relative = computation.inexact(absolute), computation.inexact(relative)
            if gap <= absolute or gap <= relative * abs(wanted):
                return True, has_left
        if isinstance(gap, Fraction):
            return not gap, has_left
        if gap and computation.mp.mag(gap) > computation.largest - bits * 3 // 4:
            return False, has_left
        # What looks like rounding could be a small term that was lost beside a large one.
        needed = 2 * (computation.largest - computation.smallest) + 192
        if needed <= bits or bits > _BITS:
            return True, has_left
        if needed > _MAX_BITS:
            if gap * 2**64 > abs(wanted) + abs(given):
                return False, has_left
            raise TooLarge
        bits = -(-needed // 512) * 512


class _Computation:
    """Computes formulas at one point, and notes the sizes of the inexact numbers on the way."""

    def __init__(self, point: Mapping[str, Fraction], budget: Budget, convention: Convention, bits: int) -> None:
        self._point = dict(point)
        self._budget = budget
        self._convention = convention
        self._bits = bits
        self._is_angle = convention.converts_degrees
        self.largest = self.smallest = 0
        """The highest and the lowest power of two among the inexact numbers."""
        self.has_left_the_reals = False

    @property
    def mp(self) -> Any:
        """This thread's mpmath context, set to this computation's precision."""
        if not hasattr(_THREAD, "context"):
            import mpmath

            _THREAD.context = mpmath.MPContext()
        if _THREAD.context.prec != self._bits:
            _THREAD.context.prec = self._bits
        return _THREAD.context

    def value(self, node: Node) -> Value:
        self._budget.spend(1)
        try:
            value = self._compute(node)
        except (ZeroDivisionError, ValueError, TypeError):  # mpmath raises the last two at poles and for complex input.
            raise Undefined from None
        return self._checked(value)

    def _checked(self, value: Value) -> Value:
        if not isinstance(value, Fraction):
            self._budget.spend(1 + (self._bits // 512) ** 2)
            return self.inexact(value)
        length = value.numerator.bit_length() + value.denominator.bit_length()
        self._budget.spend((length // 2048) ** 2)
        return value if length <= _MAX_EXACT_BITS else self.inexact(value)

    def inexact(self, value: Value) -> Value:
        mp = self.mp
        if isinstance(value, Fraction):
            value = mp.mpf(value.numerator) / value.denominator
        if not mp.isfinite(value):
            raise Undefined
        if value:
            size = mp.mag(value)
            if abs(size) > 2**40:
                raise TooLarge
            self.largest, self.smallest = max(self.largest, size), min(self.smallest, size)
        return value

    def real(self, value: Value) -> Value:
        if isinstance(value, Fraction):
            return value
        if value.imag and self.mp.mag(value.imag) > self.largest - self._bits // 2:
            raise Undefined
        return value.real

    def _whole(self, value: Value) -> int | None:
        """Return a value as an integer if it is one, up to rounding."""
        if isinstance(value, Fraction):
            return value.numerator if value.denominator == 1 else None
        if self.mp.mag(value) > self._bits // 4:
            return None
        nearest = int(self.mp.nint(value.real))
        return nearest if value == nearest or self.mp.mag(value - nearest) < -self._bits // 2 else None

    def _alike(self, *values: Value) -> list[Value]:
        """Return the values all exact or all inexact, so that they can be combined."""
        is_exact = all(isinstance(one, Fraction) for one in values)
        return list(values) if is_exact else [self.inexact(one) for one in values]

    def _combine(self, is_sum: bool, left: Value, right: Value) -> Value:
        left, right = self._alike(left, right)
        return self._checked(left + right if is_sum else left * right)

    def _compute(self, node: Node) -> Value:
        kind = node.kind
        if kind == "number":
            return node.value
        if kind == "symbol":
            if node.value not in self._point:
                raise Undefined
            return self._point[node.value]
        if kind == "constant":
            return {"pi": +self.mp.pi, "e": +self.mp.e, "i": self.mp.j}[node.value]
        if kind in ("sum", "product"):
            return self._series(node)
        if kind == "call":
            return self._call(node)
        if kind not in ("add", "multiply", "negate", "divide", "ratio", "power", "degrees", "percent", "apply"):
            raise Undefined
        first, *others = (self.value(part) for part in node.parts)
        if kind in ("add", "multiply"):
            for other in others:
                first = self._combine(kind == "add", first, other)
            return first
        if kind == "negate":
            return -first
        if kind == "degrees":
            return self.inexact(first) * self.mp.pi / 180 if self._is_angle else first
        if kind == "percent":
            return first / 100 if self._convention.converts_percent else first
        if kind == "power":
            return self._power(first, others[0])
        if kind == "apply":
            return self._unknown_function(node.value, [first, *others])
        top, bottom = self._alike(first, *others)
        return top / bottom

    def _power(self, base: Value, exponent: Value) -> Value:
        if isinstance(base, Fraction) and isinstance(exponent, Fraction) and exponent.denominator == 1:
            length = max(abs(base.numerator), base.denominator).bit_length() - 1
            if length * abs(exponent) <= _MAX_EXACT_BITS:
                return base ** (exponent.numerator if length else _sign_and_parity(exponent.numerator))
        if isinstance(exponent, Fraction) and exponent.denominator % 2 and self._is_negative(base):
            return self._power(-base, exponent) * (-1) ** (exponent.numerator % 2)  # An odd root is the real one.
        self.has_left_the_reals |= self._is_negative(base)
        return self._smooth("power", self.inexact(base), self._moderate(exponent))

    def _is_negative(self, value: Value) -> bool:
        return not value.imag and value.real < 0

    def _moderate(self, value: Value) -> Value:
        """Return an inexact value that is small enough to be an exponent or an angle."""
        if self.mp.mag(value := self.inexact(value)) > 36:
            raise TooLarge
        return value

    def _smooth(self, name: str, *arguments: Value) -> Value:
        self._budget.spend(self._bits**2 // (200 if name == "gamma" else 8000))
        return getattr(self.mp, name)(*arguments)

    def _unknown_function(self, name: str, arguments: list[Value]) -> Value:
        """Stand in for a function such as `f` with a polynomial that its name determines."""
        total: Value = Fraction(zlib.crc32(name.encode()), 2**32)
        for index, argument in enumerate(arguments):
            weight = Fraction(zlib.crc32(f"{index} {name}".encode()), 2**33)
            total = self._combine(True, total, self._combine(False, weight, argument))
        return total * total + total

    def _series(self, node: Node) -> Value:
        first, last, term = node.parts
        is_sum, is_endless = node.kind == "sum", last.kind == "infinity"
        start = self._whole(self.value(first))
        end = (start or 0) + _MAX_TERMS - 1 if is_endless else self._whole(self.value(last))
        if start is None or end is None or end < start - 1 or (is_endless and not is_sum):
            raise Undefined
        if end - start >= _MAX_TERMS:
            raise TooLarge
        total: Value = Fraction(0 if is_sum else 1)
        outer, unchanged = dict(self._point), 0
        for index in range(start, end + 1):
            self._point[node.value] = Fraction(index)
            before, total = total, self._combine(is_sum, self.inexact(total) if is_endless else total, self.value(term))
            unchanged = unchanged + 1 if is_endless and index > start and total == before else 0
            if unchanged == 8:
                break
        self._point = outer
        if is_endless and unchanged < 8:
            raise TooLarge
        return total

    def _call(self, node: Node) -> Value:
        name, was_angle = node.value, self._is_angle
        if name == "det":
            return self._determinant(node.parts[0])
        self._is_angle |= name in TRIGONOMETRIC
        arguments = [self.value(part) for part in node.parts]
        self._is_angle = was_angle
        if name in ("max", "min"):
            return (max if name == "max" else min)(self._alike(*map(self.real, arguments)))
        if name in _DISCRETE:
            return self._discrete(name, arguments)
        if name == "log" and len(arguments) == 2:
            return self._logarithm(arguments[0]) / self._logarithm(arguments[1])
        (argument,) = arguments
        if name in ("log", "lg", "ln"):
            is_natural = name == "ln" or (name == "log" and self._convention.is_log_natural)
            return self._logarithm(argument) / (1 if is_natural else self.mp.ln10)
        if name == "abs":
            return abs(argument)
        if name == "sgn":
            return Fraction((self.real(argument) > 0) - (self.real(argument) < 0))
        value = self._smooth(name.lower() if name in _SMOOTH else name.replace("arc", "a"), self._moderate(argument))
        self.has_left_the_reals |= bool(value.imag) and not argument.imag
        return value

    def _logarithm(self, value: Value) -> Value:
        self.has_left_the_reals |= self._is_negative(value)
        return self.inexact(self._smooth("ln", self.inexact(value)))

    def _discrete(self, name: str, arguments: list[Value]) -> Value:
        whole = [self._whole(one) for one in arguments]
        if name in ("floor", "ceil"):
            (value,) = map(self.real, arguments)
            if whole[0] is not None:
                return Fraction(whole[0])
            if isinstance(value, Fraction):
                return Fraction(math.floor(value) if name == "floor" else math.ceil(value))
            rounded = getattr(self.mp, name)(value)
            return rounded if self.mp.mag(rounded) > self._bits // 4 else Fraction(int(rounded))
        numbers = [one for one in whole if one is not None]
        if len(numbers) < len(whole):
            return self._between_whole_numbers(name, arguments)
        if name == "mod":
            return Fraction(numbers[0] % numbers[1])
        if name in ("gcd", "lcm"):
            self._budget.spend((sum(one.bit_length() for one in numbers) // 2048) ** 2)
            return Fraction(getattr(math, name)(*numbers))
        count = min(numbers[1], numbers[0] - numbers[1]) if name == "binomial" else numbers[0]
        if count * numbers[0].bit_length() > _MAX_EXACT_BITS:
            return self._between_whole_numbers(name, arguments)
        self._budget.spend(max(count, 0) // 4)
        if name == "binomial":
            return Fraction(math.comb(*numbers) if numbers[1] >= 0 else 0)
        return Fraction(math.factorial(*numbers) if name == "factorial" else math.prod(range(numbers[0], 0, -2)))

    def _between_whole_numbers(self, name: str, arguments: list[Value]) -> Value:
        """Compute a factorial or a binomial coefficient inexactly, by the gamma function."""

        def factorial(value: Value) -> Value:
            return self._smooth("gamma", self._moderate(value) + 1)

        if name == "factorial":
            return factorial(*arguments)
        if name != "binomial":
            raise Undefined
        top, bottom = self._alike(*arguments)
        return factorial(top) / (factorial(bottom) * factorial(top - bottom))

    def _determinant(self, matrix: Node) -> Value:
        if matrix.kind != "matrix" or any(len(row.parts) != len(matrix.parts) for row in matrix.parts):
            raise Undefined
        self._budget.spend(len(matrix.parts) ** 3 * (1 + self._bits // 512) ** 2)
        return (
            self.mp.det([[self._moderate(self.value(one)) for one in row.parts] for row in matrix.parts]) + self.mp.zero
        )


def _sign_and_parity(exponent: int) -> int:
    """Return a small exponent that gives the same power of 0, 1 and -1."""
    return 0 if exponent == 0 else (2 - exponent % 2) * (1 if exponent > 0 else -1)
