"""Finding out whether a reference query orders its rows, and which rows it leaves tied."""

import re

_TOKEN = re.compile(r"""--[^\n]*|/\*.*?(?:\*/|\Z)|'[^']*'?|"[^"]*"?|`[^`]*`?|\[[^\]]*\]?|[\w$]+|[();]""", re.DOTALL)


def end_of_order(sql: str) -> int | None:
    """Return the position at which the outermost ORDER BY clause ends, or None if there is none."""
    depth, ordered = 0, False
    for token in _TOKEN.finditer(sql):
        word = token[0].upper()
        if word == "(":
            depth += 1
        elif word == ")":
            depth -= 1
        elif depth == 0 and word == "ORDER":
            ordered = True
        elif depth == 0 and word in ("LIMIT", ";") and ordered:
            return token.start()
    return len(sql) if ordered else None


def tie_breakers(sql: str, columns: int) -> list[str]:
    """Return two variants of a query that break its ties in opposite ways, or an empty list if it has no ORDER BY."""
    end = end_of_order(sql)
    if end is None:
        return []
    keys = ["".join(f", {column + 1} {way}" for column in range(columns)) for way in ("ASC", "DESC")]
    return [f"{sql[:end]}\n{key} {sql[end:]}" for key in keys]
