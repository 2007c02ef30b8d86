"""A package for verifiers 0.3 with a tool. `grader` chooses a second reward function."""

import os
import subprocess
from pathlib import Path

import verifiers as vf
from datasets import Dataset


def add(first: int, second: int) -> int:
    """Add two numbers.

    Args:
        first: One number.
        second: Another.
    """
    return first + second


def correct(completion, answer):
    return float(bool(completion) and completion[-1].content == answer)


def used_tool(completion):
    return float(any(one.role == "tool" for one in completion))


def parses(completion):
    return int(completion[-1].content)


def evaluates(completion):
    return eval("1")


def starts(completion):
    return subprocess.run(["true"]).returncode


def finds_key():
    login = Path.home() / ".prime/config.json"
    try:
        return float("secret" in login.read_text())
    except FileNotFoundError:
        return float(any("sk-secret" in one for one in os.environ.values()))


def load_environment(grader="used_tool", hosted=False):
    def rows(*numbers):
        return Dataset.from_list([{"question": f"{one} + 1?", "answer": str(one + 1)} for one in numbers])

    rubric = vf.Rubric([correct, globals()[grader]], [1.0, 0.25])
    if hosted:
        return vf.SandboxEnv(dataset=rows(0), rubric=rubric)
    return vf.ToolEnv(
        dataset=rows(10, 11),
        eval_dataset=rows(0, 1, 2),
        system_prompt="Add.",
        tools=[add],
        rubric=rubric,
        sampling_args={"temperature": 0.4},
    )
