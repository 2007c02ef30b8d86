"""The `instruction_following` environment, its options and its rows."""

from typing import Any, Literal, Self

from pydantic import BaseModel, Field, model_validator

from gym_core import Environment, Metrics, Request, Response, Task, Verdict
from gym_plugins.environments.instruction_following.ifeval import IFEVAL
from gym_plugins.environments.instruction_following.instructions import (
    Instruction,
    first_followed,
    loose_readings,
    read_instructions,
)


class InstructionFollowing(Environment):
    """The reward is 1 if the reply follows all of the row's instructions. Only its form is graded."""

    class Config(BaseModel):
        mode: Literal["strict", "loose"] = Field("strict", description="Which of the two verdicts gives the reward.")
        partial_credit: bool = Field(False, description="Reward the share of the instructions that were followed.")

    class TaskData(BaseModel):
        instruction_id_list: list[str] = Field(min_length=1, description="IFEval's ids of the instructions.")
        kwargs: list[dict[str, Any] | None] = Field(description="The arguments of each instruction.")
        prompt: str | None = Field(None, description="The request, for a row that has no `input`.")
        reference: str | None = Field(None, description="A reply that follows them all, for the audit.")

        @model_validator(mode="after")
        def _checkable(self) -> Self:
            read_instructions(self.instruction_id_list, self.kwargs, IFEVAL)
            return self

    metrics = Metrics(
        ratios={f"instruction_level/{way}": (f"instructions_{way}", "instructions") for way in ("strict", "loose")},
        key=("mean/reward", "mean/prompt_*", "instruction_level/*"),
    )

    def prepare(self, task: Task, request: Request) -> Request | None:
        if request.input or not task.prompt:
            return None
        return request.extended([{"role": "user", "content": task.prompt}])

    async def verify(self, task: Task, response: Response) -> Verdict:
        text = response.text
        answered = bool(text.strip()) and not _is_echo(text, task)
        indexes = await first_followed(_instructions(task), loose_readings(text) if answered else [])
        verdicts = {"strict": [index == 0 for index in indexes], "loose": [index is not None for index in indexes]}
        details: dict[str, Any] = {"extracted_answer": text.strip()[:200] if answered else None}
        details["instructions"] = len(indexes)
        for mode, followed in verdicts.items():
            details[f"prompt_{mode}"] = all(followed)
            details[f"instructions_{mode}"] = sum(followed)
            details[f"followed_{mode}"] = followed
        followed = verdicts[self.config.mode]
        return Verdict(sum(followed) / len(followed) if self.config.partial_credit else all(followed), details=details)

    def references(self, task: Task) -> list[str]:
        return [task.reference, f"  {task.reference}  "] if task.reference else []

    def cheats(self, task: Task) -> dict[str, Any]:
        return {"only white space": " \n\n "}


def _instructions(task: Task) -> list[Instruction]:
    return read_instructions(task.instruction_id_list, task.kwargs, IFEVAL)


def _is_echo(text: str, task: Task) -> bool:
    """Return True if the reply only repeats an input message.

    A request names its own keywords and shows its own format, so a mere copy of it would often pass.
    """
    requests = [one.get("content") for one in task.responses_create_params["input"]]
    said = text.lower().split()
    return any(isinstance(one, str) and one.lower().split() == said for one in requests)
