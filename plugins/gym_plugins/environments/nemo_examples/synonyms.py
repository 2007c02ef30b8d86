"""NeMo Gym's `example_multi_step`: the model looks up the values of synonyms and submits them in order."""

from pydantic import BaseModel, Field

from gym_core import Environment, Metrics, Response, Task, Verdict, tool


class MultiStep(Environment):
    class TaskData(BaseModel):
        expected_synonym_values: list[int] = Field(min_length=1)
        minefield_label_value: int
        """The value of the term itself, which a careless model submits with the values of its synonyms."""

    metrics = Metrics(scores={})

    @tool
    async def get_synonym_value(self, synonym: str, **ignored: object) -> dict[str, int]:
        """Look up the value of a synonym."""
        return {"synonym_value": sum(map(ord, synonym))}

    @tool
    async def extract_synonym_values(self, synonym_values: list[int], **ignored: object) -> dict[str, bool]:
        """Hand in the values, in order."""
        return {"success": True}

    async def verify(self, task: Task, response: Response) -> Verdict:
        expected, given = task.expected_synonym_values, _submitted_values(response)
        correct = given == expected
        overlap = len(set(given) & set(expected)) / len(expected)
        details = {
            "parsed_synonym_values": given,
            "accuracy": correct,
            "set_overlap": overlap,
            "original_term_minefield_hit": task.minefield_label_value in given
            or task.get("minefield_label", ()) in given,
            "order_instruction_following_failure": not correct and overlap == 1,
        }
        return Verdict(correct, details=details)


def _submitted_values(response: Response) -> list[object]:
    """Return the list in the last call of `extract_synonym_values`. A malformed call gives [], a wrong answer."""
    calls = [call for call in response.tool_calls if call.name == "extract_synonym_values"]
    try:
        values = calls[-1].parse()["synonym_values"]
    except (LookupError, ValueError):
        return []
    return values if isinstance(values, list) and not any(isinstance(one, list | dict) for one in values) else []
