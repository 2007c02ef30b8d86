"""Converting the rows of MMLU, MMLU-Pro and GPQA to tasks."""

import hashlib
from typing import Any

Row = dict[str, Any]


def mmlu(row: Row) -> Row:
    return {
        "question": row["question"],
        "choices": row["choices"],
        "answer": "ABCD"[int(row["answer"])],
        "subject": row["subject"],
    }


def mmlu_pro(row: Row) -> Row:
    choices = list(row["options"])
    while choices[-1] == "N/A":  # Some revisions pad every question to ten options.
        choices.pop()
    return {name: row[name] for name in ("question_id", "question", "answer", "category")} | {"choices": choices}


def gpqa(row: Row) -> Row:
    """Return the task for a GPQA row, with its options shuffled, since the source has the right one first.

    The new order depends only on the question, in any version of Python.
    """
    question = row["Question"].strip()
    texts = [row["Correct Answer"], *(row[f"Incorrect Answer {number}"] for number in (1, 2, 3))]
    order = sorted(range(4), key=lambda position: hashlib.sha256(f"{position} {question}".encode()).digest())
    return {
        "question": question,
        "choices": [texts[position].strip() for position in order],
        "answer": "ABCD"[order.index(0)],
        "subject": row["High-level domain"],
    }
