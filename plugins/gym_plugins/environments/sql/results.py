"""Comparing the results of two queries."""

import bisect
import math
from collections.abc import Iterable, Sequence
from typing import Any

Rows = Sequence[Sequence[Any]]
"""The rows of a result. A value is None, a number, text, or for a blob a list that holds its hex digits."""


def same_rows(actual: Rows, expected: Rows, tolerance: float) -> bool:
    """Return True if two results have the same rows in any order, with duplicates counted."""
    pairs = zip(sorted(actual, key=_sort_key), sorted(expected, key=_sort_key), strict=False)
    return len(actual) == len(expected) and all(_same_row(one, other, tolerance) for one, other in pairs)


def same_order(actual: Rows, expected: Rows, tolerance: float) -> bool:
    """Return True if two results of the same length have the same rows in the same order."""
    return all(_same_row(one, other, tolerance) for one, other in zip(actual, expected, strict=True))


def are_among(actual: Rows, candidates: Iterable[Sequence[Any]], tolerance: float) -> bool:
    """Return True if each row has a candidate of its own. The candidates are read once, and are not held."""
    missing: dict[str, list[Sequence[Any]]] = {}
    for row in actual:
        missing.setdefault(_without_numbers(row), []).append(row)
    for rows in missing.values():
        rows.sort(key=_sort_key)
    left = len(actual)
    for candidate in candidates:
        rows = missing.get(_without_numbers(candidate), [])
        place = bisect.bisect_left(rows, _sort_key(candidate), key=_sort_key) if rows else 0
        for index in (place, place - 1):
            if 0 <= index < len(rows) and _same_row(rows[index], candidate, tolerance):
                del rows[index]
                left -= 1
                break
        if not left:
            break
    return not left


def _without_numbers(row: Sequence[Any]) -> str:
    return repr([0 if isinstance(one, int | float) else one for one in row])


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
