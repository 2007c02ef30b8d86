"""NeMo Gym's `code_gen`: its rows, options, returned fields and rewards, in a sandbox."""

import asyncio
import json
import time
from collections.abc import Iterator
from decimal import Decimal
from functools import partial
from typing import Any, Self

from pydantic import BaseModel, Field, model_validator

from gym_core import Environment, Metrics, Response, Task, Verdict, operational, text_of
from gym_plugins.environments.code.attempts import attempt
from gym_plugins.environments.code.io_tests import run_io_tests
from gym_plugins.environments.code.launch import IO_TESTS
from gym_plugins.environments.code.outputs import close
from gym_plugins.environments.code.packing import unpack

_CODES = {"wrong_answer": -2, "timeout": -3, "error": -4}
_TAGS = ("<think>", "</think>")
_TOTAL_SECONDS = 240
"""The time limit for all of a task's tests.

It is below the run's deadline for a grader, so that slow code gets a score instead of failing the episode.
"""


class UnitTests(BaseModel):
    inputs: list[str] = []
    outputs: list[str] = []
    packed: str | None = None
    fn_name: str | None = None

    @model_validator(mode="after")
    def _gradable(self) -> Self:
        if not self.packed and not 0 < len(self.inputs) == len(self.outputs):
            raise ValueError("should have at least one input, and as many outputs")
        return self

    def pairs(self) -> list[tuple[str, str]]:
        return unpack(self.packed) if self.packed else list(zip(self.inputs, self.outputs, strict=True))


class VerifierMetadata(BaseModel, extra="allow"):
    unit_tests: UnitTests
    difficulty: str | None = None


class CodeGen(Environment):
    """The reward is 1 if the code between the last two fences passes every test."""

    needs = ("sandbox",)
    metrics = Metrics(
        answer="extracted_model_code",
        subsets=("difficulty",),
        key=(
            *("mean/input_tokens", "mean/output_tokens"),
            *("pass@1[avg-of-{k}]/accuracy", "pass@{k}/accuracy", "majority@{k}/accuracy"),
            "*/pass@1[avg-of-{k}]/accuracy",
        ),
    )

    class Config(BaseModel):
        unit_test_timeout_secs: float = Field(10, gt=0, description="Seconds for each test.")
        reasoning_format_penalty: float = Field(0.0, description="The reward for code with stray think tags.")
        num_processes: int = operational(8, description="Ignored: the sandbox's `max_running` does this.")
        debug: bool = operational(False, description="Ignored.")

    class TaskData(BaseModel):
        verifier_metadata: VerifierMetadata

    async def verify(self, task: Task, response: Response) -> Verdict:
        text, tests = _raw_text(response), task.verifier_metadata.unit_tests
        code = _between_last_fences(text)
        details: dict[str, Any] = {
            "extracted_model_output": text if text.strip() else None,
            "extracted_model_code": code or None,
            **dict.fromkeys(("result", "metadata", "unit_tests_time_taken")),
            "reasoning_format_violation_rate": 0.0,
            "difficulty": task.verifier_metadata.difficulty,
        }
        if not code:
            return Verdict(0.0, details=details)
        run = partial(
            run_io_tests,
            code=code,
            tests=await asyncio.to_thread(tests.pairs),
            function=tests.fn_name,
            flags=["preload", "any_exit"],
            same=_same_result if tests.fn_name else _same_output,
            timeout=self.config.unit_test_timeout_secs,
            total_timeout=_TOTAL_SECONDS,
        )
        started = time.monotonic()
        outcome = await attempt(run, code, memory_mb=4096, modules=IO_TESTS)
        error = _CODES.get(outcome.status)
        thoughts = _reasoning_summaries(response)
        violation = any(tag in text or thoughts.count(tag) > 1 for tag in _TAGS)
        details |= {
            "result": [True] * outcome.tests_passed + ([error] if error else []),
            "metadata": {"error_code": error, "error_message": outcome.message} if error else {},
            "unit_tests_time_taken": time.monotonic() - started,
            "reasoning_format_violation_rate": float(violation),
        }
        return Verdict(self.config.reasoning_format_penalty if violation else float(not error), details=details)

    def references(self, task: Task) -> Iterator[str]:
        if solution := task.get("solution"):
            yield f"```python\n{solution}\n```"


def _raw_text(response: Response) -> str:
    """Return the assistant's text with any think tags that the server left in it, which `response.text` removes."""
    return "".join(text_of(item.get("content")) for item in response.output if item.get("role") == "assistant")


def _reasoning_summaries(response: Response) -> str:
    return "".join(text_of(item.get("summary")) for item in response.output if item.get("type") == "reasoning")


def _between_last_fences(text: str) -> str:
    lines = text.split("\n")
    fences = [index for index, line in enumerate(lines) if "```" in line]
    return "\n".join(lines[fences[-2] + 1 : fences[-1]]) if len(fences) > 1 else ""


def _same_output(actual: str, expected: str) -> bool:
    lines, goals = ([line.strip() for line in text.strip().split("\n")] for text in (actual, expected))
    return len(lines) == len(goals) and all(map(_same_line, lines, goals))


def _same_line(line: str, goal: str) -> bool:
    if line == goal or (line.lower() == goal.lower() and goal.lower() in ("yes", "no")):
        return True
    words, goals = line.split(), goal.split()
    try:
        return len(words) == len(goals) and all(map(_same_number, words, goals))
    except (ArithmeticError, ValueError):
        return False


def _same_number(word: str, goal: str) -> bool:
    fractional = any(mark in word + goal for mark in ".eE")
    return Decimal(word) == Decimal(goal) or (fractional and close(float(word), float(goal), 1e-6))


def _same_result(actual: str, expected: str) -> bool:
    try:
        value, goal = json.loads(actual), json.loads(expected)
        if value == goal or actual == json.dumps(goal):
            return True
        pairs = list(zip(value, goal, strict=True)) if type(value) is type(goal) is list else [(value, goal)]
        fractional = any(isinstance(number, float) for pair in pairs for number in pair)
        return fractional and all(abs(one - other) <= 1e-8 + 1e-5 * abs(other) for one, other in pairs)
    except (ValueError, TypeError, RecursionError, OverflowError):
        return False
