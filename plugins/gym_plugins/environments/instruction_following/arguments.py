"""The types of instructions' arguments."""

from typing import Annotated, Literal

from pydantic import AfterValidator, Field, StringConstraints

from gym_plugins.environments.instruction_following.language import known_languages


def _detectable(code: str) -> str:
    if code not in known_languages():
        raise ValueError(f"should be one of {', '.join(sorted(known_languages()))}")
    return code


Count = Annotated[int, Field(ge=0)]
Position = Annotated[int, Field(ge=1)]
Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
Texts = Annotated[list[Text], Field(min_length=1)]
Character = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=1)]
Language = Annotated[str, AfterValidator(_detectable)]
Relation = Literal["less than", "at least"]


def holds(count: int, relation: Relation, bound: int) -> bool:
    return count < bound if relation == "less than" else count >= bound
