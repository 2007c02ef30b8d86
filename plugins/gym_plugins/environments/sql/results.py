"""Comparing the results of two queries."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

Rows = Sequence[Sequence[Any]]
"""The rows of a result. A value is None, a number, text, or for a blob a list that holds its hex digits."""


def same_rows(actual: Rows, expected: Rows, tolerance: float) -> bool:
    """Return True if two results have the same rows in any order, with duplicates counted."""
    pairs = zip(sorted(actual, key=_sort_key), sorted(expected, key=_sort_key), strict=False)
    return len(actual) == len(expected) and all(_same_row(one, other, tolerance) for one, other in pairs)


def same_order(actual: Rows, expected: Rows, ascending: Rows, descending: Rows, tolerance: float) -> bool:
    """Return True if two results have the same rows in the same order, apart from ties.

    `ascending` and `descending` are `expected` with its ties broken in ascending and in descending order.
    """
    ends = list(_ties(ascending, descending)) if len(ascending) == len(descending) == len(expected) else []
    # If no group of ties is seen to end, as when OFFSET cuts through one, no rows are treated as tied.
    edges = [0, *(ends or range(1, len(expected))), len(expected)]
    return len(actual) == len(expected) and all(
        same_rows(actual[start:end], expected[start:end], tolerance) for start, end in pairwise(edges)
    )


def _ties(ascending: Rows, descending: Rows) -> Iterator[int]:
    """Yield the end of each group of tied rows, which is wherever both orders have given the same rows so far."""
    balance: Counter[str] = Counter()
    for end, rows in enumerate(zip(ascending, descending, strict=True), 1):
        for row, change in zip(map(repr, rows), (1, -1), strict=True):
            balance[row] += change
            if not balance[row]:
                del balance[row]
        if not balance:
            yield end


def _sort_key(row: Sequence[Any]) -> list[tuple[str, Any]]:
    """Return a row's sort key. Floats are rounded, so that noise in one column does not upset the order by the next."""
    return [
        ("number", float(f"{one:.9g}")) if isinstance(one, int | float) else (type(one).__name__, one or "")
        for one in row
    ] + [("exact", one) for one in row if isinstance(one, int | float)]


def _same_row(row: Sequence[Any], goal: Sequence[Any], tolerance: float) -> bool:
    return len(row) == len(goal) and all(map(_same_value, row, goal, [tolerance] * len(row)))


def _same_value(value: Any, goal: Any, tolerance: float) -> bool:
    if isinstance(goal, float) and isinstance(value, int | float):
        return math.isclose(value, goal, rel_tol=tolerance, abs_tol=tolerance)
    return bool(value == goal)
