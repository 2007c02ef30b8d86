"""Converting the rows of HumanEval, MBPP, their EvalPlus versions and LiveCodeBench to tasks."""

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

# These three tables say how EvalPlus 0.3.1 treats single tasks. A test compares them with that package.
_MBPP_ARGUMENT_TYPES = {
    ("tuple",): (
        *(2, 116, 132, 143, 222, 261, 273, 394, 399, 421, 424),
        *(429, 470, 560, 579, 596, 616, 630, 726, 740, 744, 809),
    ),
    ("tuple", "json"): (250, 307, 405, 446, 617, 720, 763, 808),
    ("json", "tuple"): (106, 750),
    ("list tuple",): (63, 64, 70, 94, 120, 237, 272, 299, 400, 409, 417, 438, 473, 614, 780),
    ("list tuple", "json"): (75, 413, 444, 753),
    ("tuple tuple",): (259, 401, 445),
    ("tuple tuple?",): (278,),
    ("tuples",): (580, 615, 791),
    ("dict tuple", "json"): (722,),
    ("list set",): (115,),
    ("float", "complex"): (124,),
    ("complex",): (252,),
}
_MBPP_COMPARISONS = {"set": (2, 7, 111, 140, 232, 249, 579, 769), "not_none": (737, 787, 794), "anything": (164,)}
_MBPP_OTHER_SOLUTIONS = {
    295: "def sum_div(number): return 0",
    558: (
        "def digit_distance_nums(a, b):\n"
        "    width = len(str(max(a, b)))\n"
        "    return sum(abs(a // 10**place % 10 - b // 10**place % 10) for place in range(width))"
    ),
    581: "def surface_Area(side, height): return round(side**2 + 2 * side * ((side / 2) ** 2 + height**2) ** 0.5)",
}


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


def human_eval_plus(row: dict[str, Any]) -> dict[str, Any]:
    comparison = "root" if row["entry_point"] == "find_zero" else "equal"
    return _evalplus(row) | {"starter": row["prompt"], "comparison": comparison}


def mbpp_plus(row: dict[str, Any]) -> dict[str, Any]:
    number = int(row["task_id"].removeprefix("Mbpp/"))
    return _evalplus(row) | {
        "question": row["prompt"].strip().removeprefix('"""').removesuffix('"""').strip(),
        "argument_types": next((list(types) for types, ids in _MBPP_ARGUMENT_TYPES.items() if number in ids), ["json"]),
        "comparison": next((name for name, ids in _MBPP_COMPARISONS.items() if number in ids), "equal"),
        "other_solution": _MBPP_OTHER_SOLUTIONS.get(number),
    }


def _evalplus(row: dict[str, Any]) -> dict[str, Any]:
    inputs = {name: json.dumps(list(row[name]), separators=(",", ":")) for name in ("base_input", "plus_input")}
    kept = {name: row[name] for name in ("task_id", "entry_point", "atol")}
    return kept | inputs | {"solution": row["canonical_solution"]}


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
