"""Converting a row of GSM8K to a task."""

from typing import Any


def to_task(row: dict[str, Any]) -> dict[str, Any]:
    """Split the source's `answer`, a worked solution that ends in `#### N`, into the solution and the number."""
    solution, marker, number = row["answer"].rpartition("####")
    if not marker:
        raise ValueError("A GSM8K answer ends in '#### N', and this one does not.")
    return {"question": row["question"], "answer": number.strip().replace(",", ""), "solution": solution.strip()}
