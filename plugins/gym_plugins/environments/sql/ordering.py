"""Whether a reference query orders its rows, and how to find the rows that it leaves tied."""

import re

_TOKEN = re.compile(r"""--[^\n]*|/\*.*?(?:\*/|\Z)|'[^']*'?|"[^"]*"?|`[^`]*`?|\[[^\]]*\]?|[\w$]+|[();]""", re.DOTALL)


def end_of_order(sql: str) -> int | None:
    """Where the outermost ORDER BY ends, if there is one."""
    depth, ordered = 0, False
    for token in _TOKEN.finditer(sql):
        word = token[0].upper()
        depth += (word == "(") - (word == ")")
        if depth == 0 and word in ("LIMIT", ";") and ordered:
            return token.start()
        ordered |= depth == 0 and word == "ORDER"
    return len(sql) if ordered else None


def tie_breakers(sql: str, columns: int) -> list[str]:
    """The query with its ties broken one way, and then the opposite way. Empty if it has no order."""
    if (end := end_of_order(sql)) is None:
        return []
    keys = ["".join(f", {column + 1} {way}" for column in range(columns)) for way in ("ASC", "DESC")]
    return [f"{sql[:end]}\n{key} {sql[end:]}" for key in keys]
