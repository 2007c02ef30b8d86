"""NeMo Gym's `structured_outputs`."""

import json
from typing import Any

from pydantic import BaseModel, Field, field_validator

from gym_core import Environment, Metrics, Request, Response, Task, Verdict, text_of
from gym_plugins.environments.structured_outputs.outcome import Format, Outcome, check_in_worker
from gym_plugins.environments.structured_outputs.preset_grading import closed
from gym_plugins.environments.structured_outputs.validation import check_schema, unmodified_validator

_GRADING = "gym_plugins.environments.structured_outputs.preset_grading"
_SECONDS = 10
_BARE_LABELS = {"schema_type": "", "problem_type": "", "schema_repr": "repr_"}
_NAMED_LABELS = """
    response_mode tool_schema_mode tool_choice parallel_tool_calls num_tools has_distractors instruction_layout
    instruction_detail_level system_instruction_style tool_name_style distractor_style tool_union_mode
    """.split()  # noqa: SIM905


class Preset(Environment):
    """NeMo Gym's grader, which validates the raw text or one tool call's arguments, with every property required."""

    class Config(BaseModel):
        xml_coerce_types: bool = Field(True, description="Give XML's text the types that the schema asks for.")

    class TaskData(BaseModel):
        schema_str: str = Field(description="A JSON Schema, as JSON text.")
        schema_type: Format = Field("json", description="What the reply is written in.")
        response_mode: str | None = Field("text", description="`tool_call` grades a call's arguments, not the text.")
        tool_name: str | None = Field(None, description="The tool that must be called.")
        tool_payload_key: str | None = Field(None, description="The argument that holds the value, if not all do.")
        reference: str | None = Field(None, description="A right reply, or right arguments, for the audit.")

        @field_validator("schema_str")
        @classmethod
        def _is_object(cls, text: str) -> str:
            if not isinstance(json.loads(text), dict):
                raise ValueError("should hold a JSON object")
            return text

    metrics = Metrics(scores={})

    def prepare(self, task: Task, request: Request) -> None:
        check_schema(unmodified_validator(closed(json.loads(task.schema_str))))

    async def verify(self, task: Task, response: Response) -> Verdict:
        if task.response_mode == "tool_call":
            outcome = await self._check_call(task, response)
        else:
            outcome = await self._check_text(task, response)
        return Verdict(outcome.reward, details=outcome.details | dict.fromkeys(_label_fields(task), outcome.reward))

    def references(self, task: Task) -> list[Any]:
        if task.reference and task.response_mode == "tool_call":
            return [[{"tool": task.tool_name or "submit", "arguments": task.reference}]]
        return [task.reference] if task.reference else []

    async def _check_text(self, task: Task, response: Response) -> Outcome:
        text = "".join(text_of(item.get("content")) for item in response.output if item.get("role") == "assistant")
        if not text.strip():
            return Outcome("empty_response", "The reply is empty.")
        arguments = (text, task.schema_type, json.loads(task.schema_str), self.config.xml_coerce_types)
        return await check_in_worker(f"{_GRADING}:grade_text", *arguments, timeout=_SECONDS)

    async def _check_call(self, task: Task, response: Response) -> Outcome:
        calls = response.tool_calls
        if len(calls) != 1:
            kind = "multiple_tool_calls" if calls else "missing_tool_call"
            return Outcome(kind, f"One call is expected, and there are {len(calls)}.")
        if task.tool_name and calls[0].name != task.tool_name:
            return Outcome("wrong_tool_name", f"'{task.tool_name}' is expected, not '{calls[0].name}'.")
        arguments = (calls[0].arguments, task.tool_payload_key, json.loads(task.schema_str))
        return await check_in_worker(f"{_GRADING}:grade_arguments", *arguments, timeout=_SECONDS)


def _label_fields(task: Task) -> list[str]:
    """Return a field name for each of the row's labels. Each holds the reward, for metrics like `mean/reward_yaml`."""
    prefixes = _BARE_LABELS | {name: f"{name}_" for name in _NAMED_LABELS}
    fields = []
    for name, prefix in prefixes.items():
        value = task.get(name)
        if value not in (None, ""):
            fields.append(f"reward_{prefix}{str(value).lower() if isinstance(value, bool) else value}")
    return fields
