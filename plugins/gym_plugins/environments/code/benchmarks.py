"""Converting the rows of HumanEval, MBPP and LiveCodeBench to tasks."""

import ast
import base64
import json
import pickletools
import warnings
import zlib
from typing import Any

from gym_plugins.environments.code.packing import pack

_MBPP_SPLITS = ((10, "prompt"), (510, "test"), (600, "validation"), (974, "train"))
_STDIO = "Write a Python program that reads from standard input and writes to standard output."


def human_eval(row: dict[str, Any]) -> dict[str, Any]:
    kept = {name: row[name] for name in ("task_id", "entry_point", "test")}
    return kept | {"starter": row["prompt"], "solution": row["canonical_solution"]}


def mbpp(row: dict[str, Any]) -> dict[str, Any]:
    """Return the task for an MBPP row.

    MBPP's tests were written to run after the solution in one program, so they name no entry point and may rely on the
    solution's imports.
    """
    asserts = "\n".join(row["test_list"])
    with warnings.catch_warnings(action="ignore"):
        solution = ast.parse(row["code"]).body
        used = {node.id for node in ast.walk(ast.parse(asserts)) if isinstance(node, ast.Name)}
    modules = [alias.name for node in solution if isinstance(node, ast.Import) for alias in node.names]
    imports = dict.fromkeys([*row["test_imports"], *(f"import {name}" for name in modules if name in used)])
    defined = {node.name for node in solution if isinstance(node, ast.FunctionDef | ast.ClassDef)}
    return {
        "task_id": row["task_id"],
        "split": next(name for last, name in _MBPP_SPLITS if row["task_id"] <= last),
        "question": row["prompt"],
        "entry_point": sorted(defined & used),
        "test": "\n".join([*imports, asserts]),
        "solution": row["code"],
    }


def mbpp_test(row: dict[str, Any]) -> dict[str, Any] | None:
    task = mbpp(row)
    return task if task["split"] == "test" else None


def livecodebench(row: dict[str, Any]) -> dict[str, Any]:
    tests = json.loads(row["public_test_cases"]) + _private_tests(row["private_test_cases"])
    starter = row["starter_code"].rstrip()
    return {
        **{name: row[name] for name in ("question_id", "platform", "contest_date", "difficulty")},
        "question": row["question_content"],
        "instruction": f"Complete this Python code:\n```python\n{starter}\n```" if starter else _STDIO,
        "entry_point": json.loads(row["metadata"]).get("func_name"),
        "tests": pack([(test["input"], test["output"]) for test in tests]),
    }


def _private_tests(text: str) -> list[dict[str, str]]:
    """Read LiveCodeBench's private tests, which are JSON or a pickled string of JSON.

    The pickle is only disassembled, so nothing in it can run.
    """
    if not text.lstrip().startswith("["):
        steps = [(op.name, value) for op, value, _ in pickletools.genops(zlib.decompress(base64.b64decode(text)))]
        framing = ("PROTO", "FRAME", "MEMOIZE", "PUT", "BINPUT", "STOP")
        content = [(name, value) for name, value in steps if name not in framing]
        if len(content) != 1 or "UNICODE" not in content[0][0]:
            raise ValueError("'private_test_cases' should be a pickle of one string, and holds something else")
        text = str(content[0][1])
    return list(json.loads(text))
