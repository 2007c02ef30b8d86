"""NeMo Gym's `instruction_following`."""

from types import MappingProxyType
from typing import Any, Literal, Self

from pydantic import BaseModel, Field, model_validator

from gym_core import Environment, Metrics, Response, Task, Verdict
from gym_plugins.environments.instruction_following.ifeval import IFEVAL, SET_ANSWERS
from gym_plugins.environments.instruction_following.iftrain import IFTRAIN
from gym_plugins.environments.instruction_following.instructions import first_followed, read_instructions


def _any_set_answer(text: str) -> bool:
    return any(answer in text for answer in SET_ANSWERS)


CHECKERS = MappingProxyType({**IFEVAL, **IFTRAIN, "detectable_format:constrained_response": _any_set_answer})


class Preset(Environment):
    """NeMo Gym's grader, which checks the first part of the last output item in IFEval's strict mode."""

    class TaskData(BaseModel):
        instruction_id_list: list[str] = Field(min_length=1, description="Ids out of IFEval's and IFTrain's.")
        kwargs: list[dict[str, Any] | None] = Field(description="The arguments of each instruction.")
        grading_mode: Literal["binary", "fraction"] = Field("binary", description="All or nothing, or the share.")
        reference: str | None = Field(None, description="A reply that follows them all, for the audit.")

        @model_validator(mode="before")
        @classmethod
        def _metadata_wins(cls, row: Any) -> Any:
            metadata = row.get("verifier_metadata")
            return row | metadata if isinstance(metadata, dict) else row

        @model_validator(mode="after")
        def _checkable(self) -> Self:
            read_instructions(self.instruction_id_list, self.kwargs, CHECKERS)
            return self

    metrics = Metrics(scores={})

    async def verify(self, task: Task, response: Response) -> Verdict:
        last = response.output[-1] if response.output else {}
        content = (last.get("content") if last.get("role") == "assistant" else None) or ""
        text = content if isinstance(content, str) else content[0].get("text") or ""
        instructions = read_instructions(task.instruction_id_list, task.kwargs, CHECKERS)
        followed = [index is not None for index in await first_followed(instructions, [text])]
        reward = sum(followed) / len(followed) if task.grading_mode == "fraction" else all(followed)
        return Verdict(reward, details={"follow_all_instructions": all(followed), "follow_instruction_list": followed})

    def references(self, task: Task) -> list[str]:
        return [task.reference] if task.reference else []
