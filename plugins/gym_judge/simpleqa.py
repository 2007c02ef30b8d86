"""From a row of SimpleQA to a task."""

import ast
from typing import Any


def to_task(row: dict[str, Any]) -> dict[str, Any]:
    """The question is sent as it is. The source's `metadata` is a Python dict, written out."""
    metadata = ast.literal_eval(row["metadata"]) if isinstance(row["metadata"], str) else row["metadata"]
    labels = {name: metadata[name] for name in ("topic", "answer_type")}
    return {"input": row["problem"], "answer": str(row["answer"]), **labels}
