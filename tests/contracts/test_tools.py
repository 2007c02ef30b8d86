"""What the model is told of a tool, and what becomes of its calls."""

import enum
import functools
import json
from typing import TYPE_CHECKING, Annotated, Literal

import pytest
from pydantic import BaseModel, Field

import gym_core
from gym_core import Environment, GymError, Response, ToolCall, ToolError, tool

if TYPE_CHECKING:
    from decimal import Decimal


class Caller(gym_core.Model):
    async def respond(self, request):
        return Response.of(tool_calls=self.calls if len(request.input) == 1 else [])


class Base(Environment):
    def verify(self, task, response):
        return 1


def play(environment, *calls, **params):
    model = Caller()
    model.calls = [ToolCall(name, text if isinstance(text, str) else json.dumps(text)) for name, text in calls]
    row = {"responses_create_params": {"input": "Go.", **params}}
    [rollout] = gym_core.stream(environment=environment, model=model, input=[row])
    assert rollout.reward == 1, rollout.failure
    return rollout


def outputs(environment, *calls, **params):
    return [item["output"] for item in play(environment, *calls, **params).response.output if "output" in item]


def specs(environment):
    return {spec["name"]: spec for spec in play(environment).request.tools}


class Stop(BaseModel):
    city: str


class Seat(enum.Enum):
    AISLE = "aisle"


class Travel(Base):
    @tool
    def book(self, city: "str", nights: Annotated[int, Field(ge=1)] = 1, unit: Literal["c", "f"] = "c") -> "Decimal":
        """Book a room.

        It is paid later.

        Args:
            city (str): Where to stay,
                by its English name.
            nights: How long.

        Returns:
            The price.

        Note:
            Pets are welcome.
        """
        return f"{city} {nights} {unit}"

    @tool(name="plan-trip")
    async def plan(self, stops: list[Stop], seat: Seat):
        return {"first": stops[0], "seat": seat, "price": 2**70}

    @tool
    def echo(self, json=None, schema=None, _x=None, **rest):
        return [json, schema, _x, rest]

    @tool
    def refuse(self):
        raise ToolError("Sold out.")


def test_the_schema_comes_from_the_signature_and_the_docstring():
    assert list(specs(Travel)) == ["book", "plan-trip", "echo", "refuse"]
    assert specs(Travel)["book"] == {
        "type": "function",
        "name": "book",
        "description": "Book a room.\n\nIt is paid later.\n\nNote:\n    Pets are welcome.",
        "strict": False,
        "parameters": {
            "type": "object",
            "additionalProperties": False,
            "required": ["city"],
            "properties": {
                "city": {"type": "string", "description": "Where to stay, by its English name."},
                "nights": {"type": "integer", "minimum": 1, "default": 1, "description": "How long."},
                "unit": {"type": "string", "enum": ["c", "f"], "default": "c"},
            },
        },
    }


def described(docstring):
    def move(self, x: int, y: int): ...

    move.__doc__ = docstring
    spec = specs(type("Board", (Travel,), {"move": tool(move)}))["move"]
    return spec["description"], [one.get("description") for one in spec["parameters"]["properties"].values()]


STYLES = {
    "google": "Args:\n    x (int): The column,\n        from 0.\n    y: The row.\n\nReturns:\n    The board.",
    "google, uneven": "Args:\nThese two:\nx: The column,\nfrom 0.\n    y: The row.",
    "numpy": "Parameters\n----------\nx : int\n    The column,\n    from 0.\ny\n    The row.\nz\n    Gone.",
    "sphinx": ":param int x: The column,\n    from 0.\n:param y: The row.\n:type y: int\n:returns: The board.",
}


@pytest.mark.parametrize("style", STYLES)
def test_each_style_of_docstring_gives_the_same_schema(style):
    text = "Move a piece.\n\nIt takes a turn."
    assert described(f"{text}\n\n{STYLES[style]}") == (text, ["The column, from 0.", "The row."])


def test_numpy_style_may_describe_two_arguments_at_once():
    assert described("Move.\n\nParameters\n----------\nx, y : int\n    From 0.") == ("Move.", ["From 0."] * 2)


@pytest.mark.parametrize("rest", ["Example:\n    move(1, 2)", ":) Enjoy.", "::\n\n    a: b", "Notes\n-----\nSlow."])
def test_a_docstring_that_describes_no_argument_is_sent_whole(rest):
    assert described(f"Move.\n\n{rest}") == (f"Move.\n\n{rest}", [None, None])


def test_arguments_arrive_parsed_and_results_go_back_as_text_or_json():
    assert outputs(
        Travel,
        ("book", {"city": "Tromsø", "nights": "2"}),
        ("plan-trip", {"stops": [{"city": "Oslo"}], "seat": "aisle"}),
        ("echo", {"json": 1, "schema": 2, "_x": 3, "self": 4, "function": 5}),
    ) == [
        "Tromsø 2 c",
        '{"first":{"city":"Oslo"},"seat":"aisle","price":1180591620717411303424}',
        '[1,2,3,{"function":5}]',
    ]


@pytest.mark.parametrize(
    "name, arguments, words",
    [
        ("book", {}, "'city' is missing"),
        ("book", {"city": "Oslo", "nights": 0}, "'nights': should be greater than or equal to 1"),
        ("book", {"city": "Oslo", "view": True}, "'view': Extra inputs are not permitted"),
        ("book", "[1]", "expected a JSON object. You sent: [1]"),
        ("book", "[" * 100_000, "nested too deeply"),
        ("book", '{"nights": ' + "9" * 5000 + "}", "Invalid tool call arguments"),
        ("refuse", {}, "Sold out."),
        ("verify", {}, "Unknown tool 'verify'. Available tools: book, plan-trip, echo, refuse."),
        ("plan", {}, "Unknown tool 'plan'"),
        ("", {}, "Unknown tool ''"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_wrong_call_goes_back_to_the_model(name, arguments, words):
    [output] = outputs(Travel, (name, arguments))
    assert words in json.loads(output)["error"]


def test_a_task_with_its_own_list_of_tools_gets_only_those():
    results = outputs(Travel, ("echo", {}), ("refuse", {}), tools=[{"type": "function", "name": "echo"}])
    assert results == ["[null,null,null,{}]", '{"error":"Unknown tool \'refuse\'. Available tools: echo."}']


def test_the_reported_arguments(cases):
    class Echo(Base):
        @tool
        def echo(self, **arguments):
            return {"outcome": "call", "args": arguments}

    for case in cases("tool_args"):
        result = json.loads(outputs(Echo, ("echo", case["arguments"]))[0])
        outcome = {"outcome": "error_to_model"} if "error" in result else result
        assert outcome in case["expected"].get("allowed", [case["expected"]]), case["id"]


def test_tools_may_be_inherited_overridden_static_or_decorated():
    def logged(method):
        return functools.wraps(method)(lambda *arguments, **keywords: method(*arguments, **keywords))

    class More(Travel):
        def refuse(self):
            return "Fine."

        @staticmethod
        @tool
        def double(n: int):
            return 2 * n

        @tool
        @classmethod
        def name(cls):
            return cls.__name__

        @logged
        @tool
        async def where(self, stop: "Stop"):
            return stop.city

    calls = ("refuse", {}), ("double", {"n": 4}), ("name", ""), ("where", {"stop": {"city": "Oslo"}})
    assert outputs(More, *calls) == ["Fine.", "8", "More", "Oslo"]


def test_a_tool_that_cannot_work_is_refused_before_the_run():
    class Opaque(Base):
        @tool
        def use(self, thing: Base): ...

    class Reserved(Base):
        @tool
        def close(self): ...

    class Twice(Travel):
        @tool(name="book")
        def other(self): ...

    for environment, words in (Opaque, "types that JSON can hold"), (Reserved, "cannot be a tool"), (Twice, "second"):
        with pytest.raises(GymError, match=words):
            play(environment)
