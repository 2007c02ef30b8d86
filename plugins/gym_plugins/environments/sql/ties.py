"""Deciding whether a result differs from the reference's only in what the reference leaves open.

A reference leaves open the order of tied rows, and which of them its LIMIT and OFFSET keep.
"""

import itertools
import sqlite3
from collections.abc import Iterator

from gym_plugins.environments.sql.ordering import inner_limits, read_clauses, tie_breakers, words_of
from gym_plugins.environments.sql.results import Rows, are_among, same_rows
from gym_plugins.environments.sql.runner import query, rows_of


def differs_only_in_ties(connection: sqlite3.Connection, reference: str, actual: Rows, tolerance: float) -> bool:
    """Return True if the reference could have given these rows, which are as many and as wide as those it gave."""
    clauses = read_clauses(reference)
    if not clauses.is_ordered:
        is_free = clauses.is_limited and not _has_implied_order(connection, reference)
        return is_free and are_among(actual, rows_of(query(connection, clauses.body)), tolerance)
    first = 0
    if clauses.offset:
        first = sum(1 for _ in query(connection, f"{clauses.body}\nLIMIT max(0, {clauses.offset}\n)"))
    last = first + len(actual)
    variants = [clauses.body + ending for ending in tie_breakers(len(actual[0]))]
    limit = f"LIMIT {last}"  # Sorting is far quicker with a limit, so it is dropped only if it cuts through a tie.
    ends = _tie_ends(connection, [variant + limit for variant in variants], last)
    if last not in ends:
        limit, ends = "", _tie_ends(connection, variants, last)
    rows = rows_of(query(connection, variants[0] + limit))
    for start, end in itertools.pairwise([0, *ends]):
        tied = itertools.islice(rows, end - start)
        if not are_among(actual[max(0, start - first) : max(0, end - first)], tied, tolerance):
            return False
        for _ in tied:
            pass
    return max(ends, default=0) >= last


def _tie_ends(connection: sqlite3.Connection, variants: list[str], last: int) -> list[int]:
    """Return where each group of tied rows ends, up to the group that holds row number `last`.

    A group ends wherever both ways of breaking ties have given the same rows so far. Sums of hashes tell that without
    holding a large group in memory.
    """
    ends, balance = [], 0
    ascending, descending = (query(connection, variant) for variant in variants)
    for end, (one, other) in enumerate(zip(ascending, descending, strict=False), 1):
        balance += hash(repr(one)) - hash(repr(other))
        if balance == 0:
            ends.append(end)
            if end >= last:
                break
    return ends


def _has_implied_order(connection: sqlite3.Connection, reference: str) -> bool:
    """Return True if a subquery, a view or a recursion may order the rows of a query that has no ORDER BY."""
    words = words_of(reference)
    for name, definition in connection.execute("SELECT name, sql FROM sqlite_master WHERE type = 'view'"):
        if name.upper() in reference.upper():
            words |= words_of(definition)
    return "ORDER" in words or {"WITH", "UNION"} <= words


def depends_on_inner_tie(connection: sqlite3.Connection, reference: str) -> bool:
    """Return True if the result depends on which of several tied rows the LIMIT of a subquery keeps."""
    for position in inner_limits(reference):
        variants = list(_inner_variants(connection, reference, position))
        if variants:
            one, other = (list(rows_of(query(connection, variant))) for variant in variants[-1])
            if not same_rows(one, other, 1e-9):
                return True
    return False


def _inner_variants(connection: sqlite3.Connection, reference: str, position: int) -> Iterator[list[str]]:
    """Yield pairs of variants that break a subquery's ties by more and more columns, until it has no more."""
    for columns in itertools.count(1):
        variants = [reference[:position] + ending + reference[position:] for ending in tie_breakers(columns)]
        try:
            query(connection, f"EXPLAIN {variants[0]}").close()
        except sqlite3.OperationalError:
            return
        yield variants
