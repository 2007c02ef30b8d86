"""A multiple-choice row: its options, and which of them is right."""

import json
import re
from string import ascii_uppercase
from typing import Any, Self

from pydantic import AliasChoices, BaseModel, Field, field_validator, model_validator

_LABELLED = re.compile(r"[(\[]?([A-Za-z])(?:[)\]:\uff09\uff0e\uff1a\u3001]\.?|\.(?![A-Za-z]\.)| - )\s*(.+)", re.DOTALL)
"""Matches an option behind its letter, such as "B. Plum" or "(b) Plum"."""


class Question(BaseModel):
    choices: list[str] = Field(
        min_length=1,
        max_length=len(ascii_uppercase),
        description="The options' texts, which are lettered from A. In a CSV file, a JSON array.",
    )
    answer: Any = Field(
        None,
        validation_alias=AliasChoices("answer", "expected_answer"),
        description="The right option's letter, in any case, or its text. It is read as the capital letter.",
    )
    answer_index: int | None = Field(None, ge=0, description="In place of `answer`: the right option's place, from 0.")

    @field_validator("choices", mode="before")
    @classmethod
    def _as_texts(cls, choices: Any) -> Any:
        if isinstance(choices, str):
            try:
                choices = json.loads(choices)
            except (ValueError, RecursionError):
                raise ValueError('should be a list, or a JSON array such as ["red", "green"]') from None
        if not isinstance(choices, list):
            return choices
        texts = [str(one).strip() if isinstance(one, str | int | float) else one for one in choices]
        labelled = [_LABELLED.fullmatch(text) if isinstance(text, str) else None for text in texts]
        letters = "".join(found[1].upper() if found else "?" for found in labelled)
        if len(texts) > 1 and ascii_uppercase.startswith(letters):  # The environment adds the letters itself.
            return [found[2] for found in labelled if found]
        return texts

    @field_validator("answer_index", mode="before")
    @classmethod
    def _blank_is_absent(cls, index: Any) -> Any:
        return None if index == "" else index

    @model_validator(mode="after")
    def _find_letter(self) -> Self:
        if not any(self.choices):
            raise ValueError("the choices are all blank")
        index = self.answer_index
        if index is not None and index >= len(self.choices):
            raise ValueError(f"'answer_index' counts from 0, so it should be below {len(self.choices)}")
        if self.answer not in (None, ""):
            index = _index_of(self.answer, self.choices)
            if self.answer_index not in (None, index):
                raise ValueError("'answer' and 'answer_index' name different options")
        if index is None:
            raise ValueError("the row needs an 'answer': the right option's letter or text")
        self.answer = ascii_uppercase[index]
        return self


def _index_of(answer: Any, choices: list[str]) -> int:
    """Return the index of the option that an answer names by its letter or its text."""
    letters, text = ascii_uppercase[: len(choices)], str(answer).strip()
    label = re.fullmatch(r"\(?([A-Za-z])[).]?", text)
    if label and label[1].upper() in letters:
        return letters.index(label[1].upper())
    positions = [position for position, choice in enumerate(choices) if choice == text]
    positions = positions or [
        position for position, choice in enumerate(choices) if choice.casefold() == text.casefold()
    ]
    if not positions and (labelled := _LABELLED.fullmatch(text)):
        position = letters.find(labelled[1].upper())
        if position >= 0 and choices[position].casefold() == labelled[2].casefold():
            return position
    # Data sets count from 0 or from 1, and their options may be numbers too. A guess would be silently wrong.
    could_be_a_position = type(answer) in (int, float) and answer in range(len(choices) + 1)
    if could_be_a_position or (text.isdecimal() and not positions):
        raise ValueError(
            f"the answer {text} could be a place counted from 0 or from 1, or an option's text. "
            "Give the letter, or the text as a string, or name the field 'answer_index' if it counts from 0"
        )
    if len(positions) != 1:
        problem = (
            "the text of several options" if positions else f"no letter from A to {letters[-1]}, nor an option's text"
        )
        raise ValueError(f"the answer {text!r:.80} is {problem}")
    return positions[0]
