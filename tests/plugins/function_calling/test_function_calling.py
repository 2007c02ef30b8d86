import itertools
import json
import re
from pathlib import Path

import pytest
from hypothesis import given, strategies as st
from jsonschema import Draft202012Validator

import gym_core
from gym_core import Response, ToolCall
from gym_core.testing import call
from gym_plugins.environments.function_calling.bfcl import load
from gym_plugins.environments.function_calling.expected import read_expected
from gym_plugins.environments.function_calling.functions import Function
from gym_plugins.environments.function_calling.matching import Matcher
from gym_plugins.environments.function_calling.pairing import pair_up

NAME = "function_calling"
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(max_size=4),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=2), inner, max_size=3),
    max_leaves=8,
)


def function(name="f", **properties):
    return {"name": name, "parameters": {"type": "dict", "properties": properties}}


def fault(schema, accepted, value, normalize=True):
    matcher = Matcher([Function(**function(x=schema))], normalize)
    mismatch = matcher.compare([read_expected({"f": {"x": accepted}})], [call("f", x=value)])
    return mismatch and mismatch.type


def array(kind):
    return {"type": "array", "items": {"type": kind}}


@pytest.mark.parametrize(
    ("schema", "accepted", "value", "expected"),
    [
        ({"type": "string"}, ["April 1, 2024"], "april 1 2024", None),
        ({"type": "string"}, ["Oslo", "Bergen"], "Oslo or Bergen", "wrong_value"),
        ({"type": "float"}, [2.0], 2, None),
        ({"type": "float"}, [2.0], 10**400, "wrong_value"),
        ({"type": "float"}, [2.0], float("nan"), "wrong_value"),
        ({"type": "integer"}, [2], 2.0, "wrong_type"),
        ({"type": "integer"}, [1], True, "wrong_type"),
        ({"type": "integer"}, [1, ""], "", "wrong_type"),
        ({"type": "boolean"}, [True], "true", "wrong_type"),
        ({"type": "float"}, ["", None], None, None),
        (array("string"), [["a b", "c"]], ["A_B", "c"], None),
        (array("string"), [["a", "b"]], ["b", "a"], "wrong_value"),
        (array("string"), [["a"], ""], [], None),
        (array("float"), [[1.0, 2.0]], [1, 2], "wrong_type"),
        (array("number"), [[1.0, 2.0]], [1, 2], None),
        (array("array"), [[["a"]]], [["A"]], "wrong_value"),
        (array("float"), ["data['x']"], "data['x']", None),
        (array("float"), ["data['x']"], "DATA['x']", "wrong_value"),
        (array("dict"), [[{"k": ["a", "b"]}]], [{"k": "B"}], None),
        ({"type": "dict"}, [{"k": [1], "j": ["", 2]}], {"k": 1}, None),
        ({"type": "dict"}, [{"k": [1], "j": [2]}], {"k": 1}, "wrong_value"),
        ({"type": "dict"}, [{"k": [1]}], {"k": 1, "j": 2}, "wrong_value"),
        ({"type": "dict"}, [{"k": [1]}], {"k": True}, "wrong_value"),
    ],
)
def test_values(schema, accepted, value, expected):
    assert fault(schema, accepted, value) == expected


@pytest.mark.parametrize(
    ("wanted", "given"), [("-1.5", "15"), ("rm -rf ./tmp/x", "rm -rf / tmp/x"), (["a/B"], ["a/b"]), ("x**2", "x*2")]
)
def test_only_bfcl_normalizes_strings(play, wanted, given):
    tools = [function(x={})]
    task = {"input": "Do it.", "tools": tools, "expected_calls": [{"name": "f", "arguments": {"x": wanted}}]}
    assert [play(NAME, call("f", x=one), task=task).reward for one in (wanted, given)] == [1, 0]
    assert play("bfcl", call("f", x=given), task=task | {"category": "simple_python"}).reward == 1


def test_only_bfcl_takes_no_integer_in_an_array_of_floats():
    assert [fault(array("float"), [[1.0, 2.5]], [1, 2.5], as_bfcl) for as_bfcl in (False, True)] == [None, "wrong_type"]


@given(VALUES, VALUES)
def test_a_plain_value_matches_itself_and_nothing_unequal(expected, other):
    matcher, wanted = Matcher([Function(**function(x={}))], False), {"name": "f", "arguments": {"x": expected}}
    assert matcher.compare([read_expected(wanted)], [call("f", x=expected)]) is None
    assert other == expected or matcher.compare([read_expected(wanted)], [call("f", x=other)])


@given(st.lists(st.lists(st.integers(0, 3), unique=True), max_size=4))
def test_the_pairing_is_a_largest_one(fits):
    orders = itertools.permutations(range(4))
    assert len(pair_up(fits)) == max(sum(map(list.__contains__, fits, order)) for order in orders)


def test_reported_faults(play, cases):
    for case in cases("tool_match"):
        gold, made = case["gold_call"], case["model_call"]
        tools = [function(gold["name"], **{name: {} for name in case.get("tool_parameters", gold["arguments"])})]
        task = {"input": "Do it.", "tools": tools, "expected_calls": [gold]}
        assert play(NAME, call(gold["name"], **gold["arguments"]), task=task).reward == 1
        assert play(NAME, call(made["name"], **made["arguments"]), task=task).reward == (case["expected"] == "match")


@pytest.mark.parametrize("arguments", ["{", "[]", '{"a":' * 100_000, '{"days": ' + "9" * 9000 + "}"], ids=range(4))
def test_broken_arguments_are_wrong(play, arguments):
    rollout = play(NAME, ToolCall("harbour_tides", arguments))
    assert rollout.reward == 0
    assert rollout.verdict.details["error_type"] in ("invalid_arguments", "missing_argument")


def test_no_call_is_no_answer_unless_it_is_the_answer(play):
    assert play(NAME, "High tide is at six.").verdict.details["extracted_answer"] is None
    assert play(NAME, "Bach.", task=5).verdict.details["extracted_answer"] == "no call"
    assert play(NAME, Response.of("I will call", incomplete="max_output_tokens"), task=5).reward == 0


@pytest.mark.parametrize(
    ("tools", "calls", "message"),
    [
        ([function()], [{"name": "g"}], "not among the tools"),
        ([function("a.b"), function("a_b")], [], "under one name"),
        ([function(x={"type": "str"})], [], "unknown type 'str'"),
        ([function(x={})], [{"f": {"x": 1}}], "list of accepted values"),
        ([function(x={})], [{"f": {"y": [1]}}], "'y' is not expected"),
        ([function(x={"type": "integer"})], [{"f": {"x": ["", "2"]}}], "no accepted value of 'x'"),
        ([function(x={"enum": ["a"]})], [{"name": "f", "arguments": {"x": "b"}}], "'b' is not one of"),
        ([function(x=array("integer"))], [{"f": {"x": [["1"]]}}], "no accepted value of 'x'"),
        ([function(x={"properties": {"k": {"maximum": 3}}})], [{"f": {"x": [{"k": [4]}]}}], "greater than"),
        ([function(x={"$ref": "#/nowhere"})], [{"f": {"x": [1]}}], "not a usable JSON Schema"),
        ([function()], [{"name": "f", "args": {}}], "a call should be"),
    ],
)
def test_an_ungradable_row_is_refused(play, tools, calls, message):
    with pytest.raises(gym_core.GymError, match=message):
        play(NAME, "Hi", task={"input": "Do it.", "tools": tools, "expected_calls": calls})


def test_one_value_that_fits_the_schema_is_enough(play):
    tools = [function(x={"type": "integer"}, y={"type": "float"})]
    task = {"input": "Do it.", "tools": tools, "expected_calls": [{"f": {"x": ["2", 2], "y": ["", None]}}]}
    assert play(NAME, call("f", x=2), task=task).reward == 1


def test_a_server_is_called_once_with_standard_tools(serve):
    made = {"id": "1", "type": "function", "function": {"name": "math_half", "arguments": '{"type": 3}'}}
    message = {"role": "assistant", "content": None, "tool_calls": [made]}
    server = serve(lambda body: {"choices": [{"message": message, "finish_reason": "tool_calls"}]})
    tools = [function("math.half", type={"type": "float"}, optional={"type": "tuple", "optional": True})]
    task = {"input": "Halve 3.", "tools": tools, "expected_calls": [{"math.half": {"type": [3.0]}}]}
    summary = gym_core.evaluate(environment=NAME, input=[task], model_url=server.url, model="m")
    assert summary.mean_reward == 1
    (request,) = server.requests
    assert request["tools"][0]["function"]["name"] == "math_half"
    assert request["tools"][0]["function"]["parameters"] == {
        "type": "object",
        "properties": {"type": {"type": "number"}, "optional": {"type": "array", "items": {}}},
    }


@pytest.mark.parametrize("agent", ["single_turn", "non_executing_simple_agent", "tool_simulation_agent"])
def test_the_agent_runs_no_tool(play, agent):
    rollout = play(NAME, call("harbour_tides"), "More.", agent=agent)
    assert [item["type"] for item in rollout.response.output] == ["function_call"]


@pytest.fixture(scope="module")
def bfcl(shared):
    folder = shared / "data/bfcl"
    return list(load({str(one.relative_to(folder)).removesuffix(".gz"): one for one in folder.rglob("BFCL*")}))


def choices(value):
    """Values that use each accepted alternative at least once."""
    if isinstance(value, list):
        options = [choices(one) for one in value]
        return [[one[n % len(one)] for one in options] for n in range(max(map(len, options), default=1))]
    if not isinstance(value, dict):
        return [value]
    options = {
        name: [each for one in accepted if one != "" for each in choices(one)] for name, accepted in value.items()
    }
    turns = range(max([1, *map(len, options.values())]))
    return [{name: one[n % len(one)] for name, one in options.items() if one} for n in turns]


def test_every_accepted_value_of_bfcl_passes_and_no_altered_call_does(bfcl):
    assert len(bfcl) == 1240
    for task in bfcl:
        matcher = Matcher([Function(**one) for one in task["tools"]], True)
        for wanted in task["expected_calls"]:
            ((name, accepted),) = wanted.items()
            schema = next(one["parameters"] for one in task["tools"] if one["name"] == name)
            expected = [read_expected(wanted)]
            for arguments in choices({key: one for key, one in accepted.items() if key in schema["properties"]}):
                assert matcher.compare(expected, [call(name, **arguments)]) is None, task["id"]
            altered = [arguments | {"invented": 1}]
            for key, value in arguments.items():
                changed = value + 7919 if type(value) in (int, float) else f"not {value}"
                altered.append(arguments | {key: changed})
                if "" not in accepted[key] or key in schema["required"]:
                    altered.append({other: one for other, one in arguments.items() if other != key})
            assert all(matcher.compare(expected, [call(name, **one)]) for one in altered), task["id"]


def test_bfcls_tools_are_standard(bfcl):
    for task in bfcl[::4]:
        for tool in (Function(**one).as_tool() for one in task["tools"]):
            assert re.fullmatch(r"[A-Za-z0-9_-]{1,64}", tool["name"])
            Draft202012Validator.check_schema(tool["parameters"])


@pytest.mark.slow
def test_bfcls_answers_score_fully_in_every_category(gym, shared, bfcl):
    with Path("answers.jsonl").open("w") as file:
        for task in bfcl:
            calls = []
            for wanted in reversed(task["expected_calls"]):
                ((name, accepted),) = wanted.items()
                declared = next(one["parameters"]["properties"] for one in task["tools"] if one["name"] == name)
                arguments = choices({key: one for key, one in accepted.items() if key in declared})[0]
                calls.append(call(name.replace(".", "_"), **arguments))
            response = Response.of("" if calls else "I cannot do that.", tool_calls=calls).to_dict()
            print(json.dumps({"id": task["id"], "response": response}), file=file)
    order = ["simple_python", "multiple", "parallel", "parallel_multiple", "irrelevance"]
    lines = Path("answers.jsonl").read_text().splitlines()
    lines.sort(key=lambda line: order.index(json.loads(line)["id"].rpartition("_")[0]))
    Path("answers.jsonl").write_text("\n".join(lines))
    model = ["--model-type", "replay", "--model", "answers.jsonl", "+model_options.match=order"]
    done = gym("eval", "run", "--benchmark", "bfcl", "--source", shared / "data/bfcl", *model, "--json")
    summary = json.loads(done.stdout)
    assert (summary["scored"], summary["mean_reward"]) == (1240, 1)
    metrics = json.loads(Path(summary["metrics_file"]).read_text())[0]["agent_metrics"]
    assert [metrics[f"{category}/pass@1/accuracy"] for category in order] == [100] * 5


def test_questions_without_their_answers_are_refused(shared):
    with pytest.raises(ValueError, match="answer to parallel_0 is missing"):
        list(load({"BFCL_v4_parallel.json": shared / "data/bfcl/BFCL_v4_parallel.json"}))


def test_the_audit_finds_nothing(gym):
    gym("env", "audit", NAME)


@pytest.mark.full
def test_the_audit_finds_nothing_in_bfcl_once_strings_are_compared_exactly(gym, shared):
    gym("env", "audit", "bfcl", "--source", shared / "data/bfcl", "+environment_options.normalize_strings=false")
