"""Converting a row of SimpleQA to a task."""

import ast
from typing import Any


def to_task(row: dict[str, Any]) -> dict[str, Any]:
    """Return the task for a row, with the question unchanged. The row's `metadata` may be a Python dict as text."""
    metadata = ast.literal_eval(row["metadata"]) if isinstance(row["metadata"], str) else row["metadata"]
    labels = {name: metadata[name] for name in ("topic", "answer_type")}
    return {"input": row["problem"], "answer": str(row["answer"]), **labels}
