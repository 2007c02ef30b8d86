"""Finding the ORDER BY and LIMIT clauses of a reference query, and writing variants of it that break its ties."""

import re
from dataclasses import dataclass

_TOKEN = re.compile(r"""--[^\n]*|/\*.*?(?:\*/|\Z)|'[^']*'?|"[^"]*"?|`[^`]*`?|\[[^\]]*\]?|[\w$]+|[();,]""", re.DOTALL)


@dataclass(frozen=True)
class Clauses:
    """How the outermost level of a query ends."""

    body: str
    """The query without its LIMIT clause and its semicolon."""
    is_ordered: bool
    is_limited: bool
    offset: str | None
    """The expression for the number of rows that the LIMIT clause skips."""


def read_clauses(sql: str) -> Clauses:
    outermost, depth = [], 0
    for token in _TOKEN.finditer(sql):
        depth += (token[0] == "(") - (token[0] == ")")
        if depth == 0:
            outermost.append(token)
    words = [token[0].upper() for token in outermost]
    end = outermost[words.index(";")].start() if ";" in words else len(sql)
    if "LIMIT" not in words:
        return Clauses(sql[:end], "ORDER" in words, False, None)
    limit, *later = outermost[words.index("LIMIT") :]
    offset = None
    for token in later:
        if token[0].upper() == "OFFSET":
            offset = sql[token.end() : end]
        elif token[0] == ",":
            offset = sql[limit.end() : token.start()]
    return Clauses(sql[: limit.start()], "ORDER" in words, True, offset)


def inner_limits(sql: str) -> list[int]:
    """Return the position of each LIMIT that follows the ORDER BY of a subquery."""
    positions, ordered = [], [False]
    for token in _TOKEN.finditer(sql):
        word = token[0].upper()
        if word == "(":
            ordered.append(False)
        elif word == ")":
            ordered.pop()
        elif word == "ORDER":
            ordered[-1] = True
        elif word == "LIMIT" and len(ordered) > 1 and ordered[-1]:
            positions.append(token.start())
    return positions


def words_of(sql: str) -> set[str]:
    """Return a query's keywords and names in capitals. A quoted text or a comment is one word."""
    return {token.upper() for token in _TOKEN.findall(sql)}


def tie_breakers(columns: int) -> list[str]:
    """Return two endings for an ORDER BY clause, which break its ties in opposite ways."""
    keys = [[f", {column + 1} COLLATE BINARY {way}" for column in range(columns)] for way in ("ASC", "DESC")]
    return [f"\n{''.join(one)} " for one in keys]
