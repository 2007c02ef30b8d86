"""Tool calls: finding them in generated text, checking their arguments, and grading them."""

import asyncio
import contextlib
import json
from typing import Literal

from hypothesis import strategies as st
from pydantic import BaseModel

from gym_core import Environment, Response, Task, ToolCall, ToolError, jsonio, tool
from gym_core.contracts.tools import tools_of
from gym_plugins.environments.function_calling.comparison import Comparator
from gym_plugins.environments.function_calling.environment import FunctionCalling
from gym_plugins.models.local.calls import split_calls

GENERATED = [
    *("<tool_call>", "</tool_call>", "[TOOL_CALLS]", "[CALL_ID]", "[ARGS]", "<|python_tag|>", "<function=f>"),
    *("<function=g>", "</function>", "<parameter=x>", "</parameter>", '{"name": "f", "arguments": ', '{"name": '),
    *('"f"', '"', "{", "}", "[", "]", ",", ";", "\\", "\n", " ", "1", "NaN", "True", "\ud800", "9" * 5000, "[" * 2000),
    *("<tool_call><function=f><parameter=x>", "</parameter></function>", "<tool_call><function=g>"),
]
SCALARS = [
    *("1", "-0", "2.5", "1e999", "NaN", "true", "null", '""', '"a"', '"1"', '"\\ud800"', '"\ud800"', '"\\u0000"', "{"),
    *("9" * 400, "9" * 5000, "[" * 150 + "]" * 150, "[" * 900 + "]" * 900, "[" * 5000 + "]" * 5000),
]
KEYS = ['"count"', '"ratio"', '"text"', '"kind"', '"points"', '"anything"', '"self"', '""', '"\\ud800"']


def objects(values):
    pairs = st.lists(st.tuples(st.sampled_from(KEYS), values).map(": ".join), max_size=3)
    return pairs.map(lambda members: "{" + ", ".join(members) + "}")


scalars = st.sampled_from(SCALARS)
arguments = objects(scalars | objects(scalars) | (scalars | objects(scalars)).map("[{}]".format)) | scalars


class Point(BaseModel):
    count: int


class Desk(Environment):
    @tool
    def typed(
        self,
        count: int = 0,
        ratio: float = 0,
        text: str = "",
        kind: Literal["a", 1] = "a",
        points: list[Point] | None = None,
        anything=None,
    ): ...

    @tool
    def open_ended(self, count: int = 0, **others): ...


def test_generated_text_is_prose_or_named_calls(fuzz):
    tools = [
        {"function": {"name": "f", "parameters": {"properties": {"x": {"type": "integer"}}}}},
        {"function": {"name": "g"}},
    ]

    @fuzz(100, st.lists(st.sampled_from(GENERATED), max_size=10).map("".join))
    def _(text):
        prose, calls = split_calls(text, tools)
        assert all(call.name and isinstance(call.arguments, str) for call in calls)
        assert calls or prose == text


def test_arguments_fit_or_the_model_is_told_why(fuzz):
    tools = tools_of(Desk)

    @fuzz(80, arguments)
    def _(text):
        for one in tools.values():
            try:
                keywords = one.check(ToolCall(one.name, text))
            except ToolError as error:
                assert jsonio.loads(jsonio.dumps(str(error))).startswith("Invalid tool call arguments")
            else:
                assert type(keywords["count"]) is int
                getattr(Desk(), one.attribute)(**keywords)


def test_only_the_expected_arguments_are_rewarded(fuzz):
    types = {"count": "integer", "ratio": "float", "text": "string", "points": "array", "anything": "dict"}
    right = {"count": 7, "ratio": 2.5, "text": "a", "points": [{"count": 1}], "anything": {"text": "a"}}
    row = {
        "tools": [{"name": "f", "parameters": {"properties": {name: {"type": one} for name, one in types.items()}}}],
        "expected_calls": [{"f": {"count": [7], "ratio": [2.5, ""], "text": ["a", ""], "points": [[1], ""]}}],
    }
    task = Task(**dict(FunctionCalling.TaskData.model_validate(row)))

    with contextlib.closing(asyncio.new_event_loop()) as loop:

        @fuzz(80, st.tuples(arguments, st.booleans()))
        def _(pair):
            text, counted = pair
            call = ToolCall("f", text.replace("{", '{"count": 7, ', 1) if counted else text)
            verdict = loop.run_until_complete(FunctionCalling().verify(task, Response.of(tool_calls=[call])))
            assert counted or verdict.reward == 0
            for name, value in right.items():
                reward, _ = Comparator().compare([ToolCall("f", json.dumps({name: value}))], [call])
                assert reward == 0 or call.parse().keys() == {name}
