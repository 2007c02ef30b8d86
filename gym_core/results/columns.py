"""Sorting and grouping rows that are kept as arrays, with as few Python objects alive at once as can be."""

import itertools
import operator
from array import array
from collections.abc import Iterable, Iterator, Sequence
from typing import Any


def order_by(major: Sequence[int], minor: Sequence[int]) -> "array[int]":
    """The numbers of the rows, sorted by two columns. Ties keep their order."""
    size, lowest = len(major), min(minor, default=0)
    span = max(minor, default=0) - lowest + 1
    # One integer for each row takes half the memory of sorting by a key.
    keys = [(one * span + other - lowest) * size + row for row, one, other in zip(itertools.count(), major, minor)]
    keys.sort()
    return array("q", map(operator.mod, keys, itertools.repeat(size)))


def rearrange(columns: Iterable["array[Any]"], order: Sequence[int]) -> None:
    for column in columns:
        column[:] = picked(column, order)


def picked(column: "array[Any]", rows: Iterable[int]) -> "array[Any]":
    return array(column.typecode, map(column.__getitem__, rows))


def bounds_of(column: "array[int]") -> "array[int]":
    """Where each stretch of equal values starts, and then where the last one ends."""
    changes = itertools.compress(itertools.count(1), map(operator.ne, column, column[1:]))
    return array("q", itertools.chain([0], changes, [len(column)] if column else []))


def between(bounds: "array[int]") -> Iterator[slice]:
    return itertools.starmap(slice, itertools.pairwise(bounds))
