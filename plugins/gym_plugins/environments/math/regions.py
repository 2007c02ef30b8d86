"""Sets of real numbers, whether they are written as inequalities, intervals or points."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from operator import eq, ge, gt, le, lt, ne
from types import MappingProxyType

from gym_plugins.environments.math.answer import Entry
from gym_plugins.environments.math.tree import Node, has, size, variables, walk
from gym_plugins.environments.math.values import Budget, Undefined, real_value

_COMPARISONS = MappingProxyType({"<": lt, ">": gt, r"\le": le, r"\ge": ge, r"\ne": ne, "=": eq})
_SET_KINDS = ("union", "intersection", "without", "numbers", "builder")
_INFINITY = Fraction(2) ** 20_000
_NEARBY = Fraction(1, 2**150)

Test = Callable[[Fraction], bool]


@dataclass(frozen=True)
class Region:
    holds: Test
    ends: frozenset[Fraction]
    """Every number in its description. Between two of them, `holds` does not change."""
    variables: frozenset[str]
    is_solved: bool
    """False for an inequality such as `2x > 4`, whose ends are not among its numbers."""


def is_region(entry: Entry) -> bool:
    """Return True for what can only be a set of numbers. A pair such as `(1, 2)` may also be a point."""
    return any(node.kind in (*_SET_KINDS, "relation") for node in walk(entry.value))


def same_region(reference: Sequence[Entry], answer: Sequence[Entry], budget: Budget) -> bool | None:
    """Return whether two answers hold the same real numbers, or None if either is no set with known ends."""
    try:
        wanted, given = _Reader(budget).read(reference), _Reader(budget).read(answer)
        if not (wanted.is_solved or given.is_solved):
            return None
        if len(wanted.variables | given.variables) > 1:
            return False
        return all(wanted.holds(one) == given.holds(one) for one in _probes(wanted.ends | given.ends))
    except Undefined:
        return None


def _probes(ends: frozenset[Fraction]) -> list[Fraction]:
    """Return each end and its negative, with a number just below and one just above."""
    centres = {sign * end for end in ends for sign in (1, -1) if abs(end) != _INFINITY} | {Fraction(0)}
    return [centre + side * _NEARBY * (abs(centre) or _NEARBY**4) for centre in centres for side in (-1, 0, 1)]


class _Reader:
    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self._ends: set[Fraction] = set()
        self._variables: set[str] = set()
        self._is_solved = True

    def read(self, entries: Sequence[Entry]) -> Region:
        if any(entry.earlier for entry in entries):
            raise Undefined
        self._variables |= {entry.name for entry in entries if entry.subject}
        excluded = [self._test(entry.value) for entry in entries if entry.value.value == (r"\ne",)]
        parts = [self._test(entry.value) for entry in entries if entry.value.value != (r"\ne",)]
        ends = frozenset(self._ends)
        points = (self._end(one.value) for one in entries if not (is_region(one) or has(one.value, "tuple", "set")))
        if any(sum(part(point) for part in parts) > 1 for point in points):
            raise Undefined  # A number beside a set that holds it is a second answer.
        # In "x > 1 and x < 3" both hold. In "x < 1 and x > 3" either does, whatever word joins them.
        is_everything = all(any(part(one) for part in parts) for one in _probes(ends))
        are_bounds = all(entry.value.kind == "relation" and not entry.is_alternative for entry in entries)
        join = all if not parts or (is_everything and are_bounds) else any

        def holds(number: Fraction) -> bool:
            self._budget.spend(4 * len(entries))
            return join(part(number) for part in parts) and all(other(number) for other in excluded)

        if len(self._variables) > 1:
            raise Undefined
        return Region(holds, ends, frozenset(self._variables), self._is_solved)

    def _end(self, node: Node) -> Fraction:
        if node.kind == "infinity":
            return _INFINITY
        if node.kind == "negate" and node.parts[0].kind == "infinity":
            return -_INFINITY
        self._ends.add(end := real_value(node, self._budget))
        return end

    def _test(self, node: Node) -> Test:
        """Return the function that says whether a number is in a set. Raises `Undefined` if the node is none."""
        self._budget.spend(4 * len(self._ends))
        match node:
            case Node("tuple", (low, high), brackets) if len(brackets) == 2:
                first, last = self._end(low), self._end(high)
                above, below = (le if bracket in "[]" else lt for bracket in brackets)
                return lambda number: above(first, number) and below(number, last)
            case Node("numbers", _, "R" | "R+" | "R-" as name):
                return lambda number: name == "R" or (number > 0 if name == "R+" else number < 0)
            case Node("without", (whole, part)) | Node("add", (whole, Node("negate", (Node("set") as part,)))):
                inside, outside = self._test(whole), self._test(part)
                return lambda number: inside(number) and not outside(number)
            case Node("relation", (Node("symbol", _, name), members), ("\\in",)):
                self._variables.add(name)
                return self._test(members)
            case Node("relation"):
                return self._inequality(node)
            case Node("union" | "set" | "intersection" | "builder"):
                tests = [self._test(part) for part in node.parts if part.kind != "symbol" or node.kind != "builder"]
                join = any if node.kind in ("union", "set") else all
                return lambda number: join(test(number) for test in tests)
        point = self._end(node)
        return lambda number: number == point

    def _inequality(self, node: Node) -> Test:
        unknown = [side for side in node.parts if variables(side)]
        if len(unknown) != 1 or len(variables(node)) != 1 or not _COMPARISONS.keys() >= set(node.value):
            raise Undefined
        side, (name,) = unknown[0], variables(node)
        if size(side) > 3 or side.kind == "power":  # An inequality such as x^2 > 4 is a question, not its answer.
            raise Undefined
        self._variables.add(name)
        self._is_solved &= side.kind == "symbol" or (side.value == "abs" and size(side) == 2)
        ends = [None if one is side else self._end(one) for one in node.parts]

        def holds(number: Fraction) -> bool:
            value = real_value(side, self._budget, {name: number})
            values = [value if end is None else end for end in ends]
            return all(_COMPARISONS[sign](*values[index : index + 2]) for index, sign in enumerate(node.value))

        return holds
