"""The preset `mcqa`, which takes NeMo Gym's rows and gives its rewards."""

import re
from contextlib import suppress
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, StringConstraints, model_validator

from gym_core import Environment, Metrics, Response, Task, Verdict, WorkerKilled, run_killable, text_of
from gym_plugins.environments.multiple_choice import mcqa_rules

_RowMode = Literal["strict_single_letter_boxed", "lenient_boxed", "lenient_answer_colon"]
_REGEX_SECONDS = 10


class Template(BaseModel):
    model_config = ConfigDict(extra="allow")

    output_regex: str | list[str] | None = Field(default=None, description="Tried in turn, before the grading mode.")
    answer_prefix: str | None = Field(
        default=None, description="Counts as 'Answer:' in the mode lenient_answer_colon_md."
    )

    @property
    def patterns(self) -> list[str]:
        return [self.output_regex] if isinstance(self.output_regex, str) else self.output_regex or []


class Mcqa(Environment):
    """A question whose prompt lists its options. The reward is 1 if the letter found is the expected one."""

    class Config(BaseModel):
        grading_mode: _RowMode | Literal["lenient_answer_colon_md"] | None = Field(
            None, description="How the letter is found. It overrides each row's."
        )

    class TaskData(BaseModel):
        options: list[dict[str, str | None]] | None = Field(None, description="The options, each {letter: text}.")
        expected_answer: Annotated[str, StringConstraints(strip_whitespace=True, to_upper=True, min_length=1)]
        grading_mode: _RowMode = "strict_single_letter_boxed"
        template_metadata: Template | None = None

        @model_validator(mode="after")
        def _solvable(self) -> Self:
            patterns = self.template_metadata.patterns if self.template_metadata else []
            for pattern in patterns:
                try:
                    groups = re.compile(pattern).groups
                except re.error as error:
                    raise ValueError(f"output_regex {pattern!r} is no regular expression: {error}") from None
                if groups > 1:
                    raise ValueError(f"output_regex {pattern!r} should have at most one group")
            if not patterns and self.expected_answer not in mcqa_rules.lettered(self.options):
                raise ValueError(f"expected_answer {self.expected_answer!r} is not the letter of one of the options")
            return self

    metrics = Metrics(
        key=(
            "mean/reward",
            "pass@1[avg-of-{k}]/accuracy",
            "pass@1[avg-of-{k}]/no_answer",
            "pass@{k}/no_answer",
            "majority@{k}/accuracy",
            "pass@1/accuracy",
        )
    )
    config: Config

    async def verify(self, task: Task, response: Response) -> Verdict:
        text, options = _all_text(response), mcqa_rules.lettered(task.options)
        template = task.template_metadata or Template()
        letter = None
        if text and template.patterns:
            with suppress(WorkerKilled):  # A row's pattern may backtrack without end on what the model wrote.
                letter = await run_killable(
                    mcqa_rules.by_patterns, text, options, template.patterns, timeout=_REGEX_SECONDS
                )
        mode = self.config.grading_mode or task.grading_mode
        letter = letter or mcqa_rules.by_mode(mode, text, options, template.answer_prefix)
        details = {"expected_answer": task.expected_answer, "extracted_answer": letter}
        return Verdict(letter == task.expected_answer, details=details)

    def references(self, task: Task) -> list[str]:
        letter = task.expected_answer
        if "colon" in (self.config.grading_mode or task.grading_mode):
            return [f"Answer: {letter}", f"That settles it.\nanswer: {letter.lower()}"]
        return [rf"\boxed{{{letter}}}", rf"So it is \boxed{{\text{{{letter}}}}}.", rf"\boxed{{({letter})}}"]


def _all_text(response: Response) -> str:
    """Return the text of every assistant message, since NeMo Gym reads the whole episode and not only the last turn."""
    return "".join(text_of(item.get("content")) for item in response.output if item.get("role") == "assistant").strip()
