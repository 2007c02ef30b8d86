"""Converting the rows of the competitions' data sets to tasks."""

from typing import Any

Row = dict[str, Any]


def math_500(row: Row) -> Row:
    kept = {name: row[name] for name in ("answer", "solution", "subject", "unique_id")}
    return {"question": row["problem"], "level": f"level_{row['level']}", **kept}


def aime(row: Row) -> Row:
    """Return the task for an AIME row. The answer is a whole number, which one source pads with zeros, as in "025"."""
    return {"question": row["problem"], "answer": str(int(row["answer"]))}


def hmmt(row: Row) -> Row:
    return {"question": row["problem"], "answer": str(row["answer"])}
