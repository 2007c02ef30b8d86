"""The environment `mcp`: questions to answer with a server's tools."""

import unicodedata
from typing import Any

from pydantic import BaseModel, ConfigDict, field_validator, model_validator

from gym_core import Response, Task, Verdict
from gym_mcp.environment import McpEnvironment

_WRAPPING = " *_`\"'\N{LEFT DOUBLE QUOTATION MARK}\N{RIGHT DOUBLE QUOTATION MARK}"


class Questions(McpEnvironment):
    """The reward is 1 when the final reply is the task's `answer`, and 0 otherwise."""

    class Config(McpEnvironment.Config):
        @model_validator(mode="before")
        @classmethod
        def _example(cls, options: Any) -> Any:
            if any(options.get(name) is not None for name in ("command", "url", "servers", "env", "headers")):
                return options
            # The example only looks names up in a table, so it needs no sandbox.
            return {"sandbox": False, **options, "command": ["python", "-m", "gym_mcp.example_server"]}

    class TaskData(BaseModel):
        model_config = ConfigDict(coerce_numbers_to_str=True)

        answer: str

        @field_validator("answer")
        @classmethod
        def _not_blank(cls, answer: str) -> str:
            if not _normalised(answer):
                raise ValueError("is blank")
            return answer

    async def verify(self, task: Task, response: Response) -> Verdict:
        found = _normalised(response.text)
        return Verdict(float(found == _normalised(task.answer)), details={"extracted_answer": found[:200] or None})

    def references(self, task: Task) -> list[str]:
        return [form.format(task.answer) for form in ("{}", "{}.", "**{}**", " {}\n")]


def _normalised(text: str) -> str:
    words = " ".join(unicodedata.normalize("NFC", text.casefold()).split())
    return words.lstrip(_WRAPPING).rstrip(_WRAPPING + ".!")
