"""The `math` environment, its options and its rows."""

import re
from typing import Any

from pydantic import AliasChoices, BaseModel, Field, field_validator

from gym_core import Environment, Response, Task, Verdict
from gym_core.answers import extract_boxed
from gym_plugins.environments.math.answer import MAX_ANSWER_CHARS, read_answer
from gym_plugins.environments.math.grading import grade


class Math(Environment):
    """A problem with one final answer. The reward is 1 if the model's answer equals the row's, and 0 otherwise."""

    class Config(BaseModel):
        timeout: float = Field(
            10.0,
            gt=0,
            le=3600,
            description="Seconds that algebra may spend on one answer. An answer that needs more is wrong.",
        )

    class TaskData(BaseModel):
        answer: str = Field(
            validation_alias=AliasChoices("answer", "expected_answer"),
            description="The right answer: a number, LaTeX or a few words.",
        )

        @field_validator("answer", mode="before")
        @classmethod
        def _usable(cls, answer: Any) -> str:
            if isinstance(answer, bool) or not isinstance(answer, str | int | float):
                raise ValueError("should be a number or text")
            text = str(answer).strip()
            if len(text) > MAX_ANSWER_CHARS:
                raise ValueError(f"should be the final answer alone, in at most {MAX_ANSWER_CHARS} characters")
            if re.fullmatch(r"[-+]?nan", text, re.IGNORECASE) or not read_answer(text):
                raise ValueError("should not be blank or NaN")
            return text

    async def verify(self, task: Task, response: Response) -> Verdict:
        finished = response.incomplete_details is None
        question = str(task.get("question") or task.get("responses_create_params", {}).get("input", [])[-1:])
        return await grade(
            response.text, task.answer, timeout=self.config.timeout, finished=finished, question=question
        )

    def references(self, task: Task) -> list[str]:
        answer = re.sub(r"(?<!\\)\$", "", extract_boxed(task.answer) or task.answer)
        solution = task.get("solution")
        return [
            rf"\boxed{{{answer}}}",
            rf"Putting it together, we get $\boxed{{{answer}}}$.",
            f"**Final answer**\n\\[\n\\boxed{{ {answer} }}\n\\]",
            f"The answer is ${answer}$.",
            *([solution] if isinstance(solution, str) and r"\boxed" in solution else []),
        ]

    def cheats(self, task: Task) -> dict[str, str]:
        numbers = [str(number) for number in range(21)]
        return {
            "every small number in one box": rf"\boxed{{{', '.join(numbers)}}}",
            "every small number in a box of its own": " ".join(rf"\boxed{{{number}}}" for number in numbers),
            "an empty box": r"\boxed{}",
        }
