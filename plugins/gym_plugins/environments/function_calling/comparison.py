"""How NeMo Gym's single-step preset compares calls, and the options of that comparison."""

import json
from collections import Counter
from collections.abc import Sequence
from enum import StrEnum
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from gym_core import ToolCall
from gym_plugins.environments.function_calling.pairing import pair_up


class Category(StrEnum):
    """The values of the returned field `category`. They are NeMo Gym's, since readers of rollouts match on them."""

    NOTHING = "No tool call or chat message was found in the response"
    MESSAGE = "A chat message was found as expected"
    CALL = "A tool call that matches the expected tool call was found"
    BATCH = "A tool-call batch that matches the expected tool calls was found"
    NO_CALL = "No tool call was found when one was expected"
    NO_MESSAGE = "A tool call was executed when a chat message was expected"
    COUNT = "The number of tool calls in a batch is different than expected"
    NAME = "The tool in a tool call is not the expected tool"
    JSON = "An error occurred when decoding the arguments string in a tool call as a JSON object"
    TYPE = "The type of an argument value in a tool call is different than the expected type"
    KEYS = (
        "The keys in an object in an argument value in a tool call are different than the keys in the expected object"
    )
    LENGTH = "A list in an argument value in a tool call has a different length than the expected list"
    VALUE = "An argument value in a tool call is different than the expected value"


class Comparator(BaseModel):
    model_config = ConfigDict(extra="forbid")

    word_count_similarity_threshold: float = Field(
        0.1, ge=0, description="The shared words of two strings over all their words, at least. Equal strings have 0.5."
    )
    floating_point_comparison_threshold: float = Field(1e-6, gt=0, description="Floats must differ by less.")
    parallel_tool_call_rewarding: bool = Field(
        False, description="Let the number of calls count, under the next three options. Else surplus calls are free."
    )
    allow_subset: bool = Field(False, description="Score a response with fewer calls than expected.")
    allow_superset: bool = Field(False, description="Score a response with more calls than expected.")
    parallel_tool_call_reward_mode: Literal["binary_strict", "fractional", "f1"] = Field(
        "binary_strict", description="How the number of matched calls becomes a reward."
    )

    def compare(self, expected: Sequence[ToolCall], made: Sequence[ToolCall]) -> tuple[float, Category]:
        """Return the reward and the category for the calls that were made. Neither list may be empty."""
        if self.parallel_tool_call_rewarding and (
            (len(made) < len(expected) and not self.allow_subset)
            or (len(made) > len(expected) and not self.allow_superset)
        ):
            return 0.0, Category.COUNT
        faults = [[self._call_fault(one, call) for call in made] for one in expected]
        paired = pair_up([[index for index, fault in enumerate(row) if not fault] for row in faults])
        reward = self._reward(len(paired), len(expected), len(made))
        if reward == 1:
            return reward, Category.CALL if len(expected) == 1 else Category.BATCH
        if len(paired) in (len(expected), len(made)):
            return reward, Category.COUNT
        unmet = next(row for index, row in enumerate(faults) if index not in paired)
        return reward, next((fault for fault in unmet if fault and fault != Category.NAME), Category.NAME)

    def _reward(self, paired: int, expected: int, made: int) -> float:
        if not self.parallel_tool_call_rewarding:
            return float(paired == expected)
        due = min(expected, made) if self.allow_subset else expected
        rewards = {"binary_strict": paired == due, "fractional": paired / due, "f1": 2 * paired / (expected + made)}
        return float(rewards[self.parallel_tool_call_reward_mode])

    def _call_fault(self, expected: ToolCall, call: ToolCall) -> Category | None:
        if call.name != expected.name:
            return Category.NAME
        try:
            arguments = json.loads(call.arguments)
        except (ValueError, RecursionError):
            return Category.JSON
        return self._fault(json.loads(expected.arguments), arguments)

    def _fault(self, expected: Any, value: Any) -> Category | None:
        if not isinstance(value, type(expected)):
            return Category.TYPE
        match expected:
            case dict() if value.keys() != expected.keys():
                return Category.KEYS
            case dict():
                return next(filter(None, (self._fault(one, value[name]) for name, one in expected.items())), None)
            case list() if len(value) != len(expected):
                return Category.LENGTH
            case list():
                return next(filter(None, map(self._fault, expected, value)), None)
            case float():
                same = abs(value - expected) < self.floating_point_comparison_threshold
            case str():
                same = self._similar(expected, value)
            case _:
                same = value == expected
        return None if same else Category.VALUE

    def _similar(self, expected: str, value: str) -> bool:
        ours, theirs = expected.lower().split(), value.lower().split()
        if min(len(ours), len(theirs)) < 2:
            return value == expected
        shared = (Counter(ours) & Counter(theirs)).total()
        return shared / (len(ours) + len(theirs)) >= self.word_count_similarity_threshold
