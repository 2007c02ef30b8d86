"""The benchmark with BFCL's real package, in the sandbox."""

import ast
import json
import os
import signal
import subprocess
from collections import Counter
from pathlib import Path

import pytest

import gym_core
from gym_core import Response, ToolCall
from gym_core.testing import call
from gym_plugins.environments.bfcl_multi_turn.environment import BfclMultiTurn

pytestmark = pytest.mark.hosting

BUILD = Path(__file__).parents[3] / "build"
CACHE = BUILD / "hosting-cache"
NAME = "bfcl_multi_turn"
CATEGORIES = [f"multi_turn_{name}" for name in ("base", "miss_func", "miss_param", "long_context")]
TASK = {
    "input": "Delete draft.txt.",
    "follow_ups": ["Try again."],
    "involved_classes": ["GorillaFileSystem", "MathAPI"],
    "initial_config": {"GorillaFileSystem": {"root": {"home": {"type": "directory", "contents": {}}}}},
    "missed_function": {"1": ["rm"]},
    "ground_truth": [["touch(file_name='draft.txt')"], ["rm(file_name='draft.txt')"]],
}
TOUCH, REMOVE = call("touch", file_name="draft.txt"), call("rm", file_name="draft.txt")


@pytest.fixture(autouse=True)
def _prefetched(monkeypatch):
    monkeypatch.setenv("GYM_CACHE_DIR", str(CACHE))


@pytest.fixture(scope="module")
def data():
    """The folder of BFCL's data in its package."""
    found = next(CACHE.glob("venvs/*/lib/*/site-packages/bfcl_eval/data"), None)
    assert found, "run `make test-hosting`, which installs bfcl-eval"
    return found


@pytest.fixture
def benchmark(data):
    return "--benchmark", "bfcl/multi_turn", "--source", data


@pytest.fixture(scope="module")
def gold(data):
    """Each task's gold calls, by turn."""
    functions = [one for file in (data / "multi_turn_func_doc").iterdir() for one in gym_core.read_rows(file)]
    parameters = {one["name"]: one["parameters"]["properties"] for one in functions}

    def read(text):
        tree = ast.parse(text, mode="eval").body
        given = [*zip(parameters[tree.func.id], tree.args, strict=False), *((k.arg, k.value) for k in tree.keywords)]
        return call(tree.func.id, **{name: ast.literal_eval(value) for name, value in given})

    files = [data / f"possible_answer/BFCL_v4_{category}.json" for category in CATEGORIES]
    rows = [row for file in files for row in gym_core.read_rows(file)]
    return {row["id"]: [[read(text) for text in calls] for calls in row["ground_truth"]] for row in rows}


def one_by_one(turns):
    return [step for calls in turns for step in (*([one] for one in calls), "Done.")]


def all_at_once(turns):
    return [step for calls in turns for step in ([calls, "Done."] if calls else ["No."])]


def replayed(gym, benchmark, scripts):
    """Run the whole benchmark on a script for each task, and return its summary and its accuracy in each category."""
    with Path("recording.jsonl").open("w") as file:
        for script in scripts:
            steps = [Response.of(step) if isinstance(step, str) else Response.of(tool_calls=step) for step in script]
            output = [item for step in steps for item in ({"role": "user", "content": "-"}, *step.output)]
            print(json.dumps({"response": {"output": output[1:]}}), file=file)
    model = ["--model-type", "replay", "--model", "recording.jsonl", "+model_options.match=order"]
    summary = json.loads(gym("eval", "run", *benchmark, *model, "--json").stdout)
    metrics = json.loads(Path(summary["metrics_file"]).read_text())[0]["agent_metrics"]
    return summary["scored"], [metrics[f"{category}/pass@1/accuracy"] for category in CATEGORIES]


def test_the_gold_calls_pass_on_every_task(gym, benchmark, gold):
    assert replayed(gym, benchmark, map(all_at_once, gold.values())) == (800, [100] * 4)


def test_silence_passes_on_no_task(gym, benchmark, gold):
    assert replayed(gym, benchmark, (["I cannot."] * len(turns) for turns in gold.values())) == (800, [0] * 4)


def changed(made):
    arguments = {key: f"{one}x" if isinstance(one, str) else one for key, one in made.parse().items()}
    return call(made.name, **arguments)


VARIANTS = [
    one_by_one,
    all_at_once,
    lambda turns: one_by_one([calls[:-1] for calls in turns]),
    lambda turns: one_by_one([calls[::-1] for calls in turns]),
    lambda turns: one_by_one([[*calls[:-1], *map(changed, calls[-1:])] for calls in turns]),
    lambda turns: one_by_one([[call("invented", a=1), *calls] for calls in turns]),
    lambda turns: one_by_one([*turns[1:], []]),
    lambda turns: one_by_one([[one for calls in turns for one in calls], *[[call("invented")]] * (len(turns) - 1)]),
    lambda turns: one_by_one([[*[call("invented")] * (20 - len(calls)), *calls] for calls in turns]),
    lambda turns: one_by_one([[*[call("invented")] * (21 - len(turns[0])), *turns[0]], *turns[1:]]),
    lambda turns: one_by_one([*turns[:-1], [*[call("invented")] * (21 - len(turns[-1])), *turns[-1]]]),
]


def chat_server(serve, scripts):
    """Start a server that plays the scripts in turn, each to a conversation of its own."""
    remaining, current = iter(scripts), []

    def reply(body):
        if not body.get("tools"):
            step = "Ready."
        else:
            said = sum(message["role"] == "assistant" for message in body["messages"])
            current[:] = current if said else next(remaining)
            step = current[said]
        message = {"role": "assistant", "content": step}
        if not isinstance(step, str):
            functions = [{"name": one.name, "arguments": one.arguments} for one in step]
            calls = [{"id": f"c{said}_{n}", "type": "function", "function": one} for n, one in enumerate(functions)]
            message |= {"content": None, "tool_calls": calls}
        usage = {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2}
        return {"model": "model", "choices": [{"message": message, "finish_reason": "stop"}], "usage": usage}

    return serve(reply, models=["model"])


def comparable(body):
    """Return a request's messages and tools, with each result's schema where BFCL puts it for most other APIs."""
    tools = [dict(tool["function"]) for tool in body["tools"]]
    for tool in tools:
        if "response" in tool:
            tool["description"] += f" The response field has the following schema: {json.dumps(tool.pop('response'))}"
    return [{key: value for key, value in one.items() if value} for one in body["messages"]], tools


def test_the_authors_harness_sends_the_same_requests_and_gives_the_same_verdicts(gym, benchmark, data, serve, gold):
    names = list(gold)[::18]
    scripts = [VARIANTS[number % len(VARIANTS)](gold[name]) for number, name in enumerate(names)]
    theirs, ours = chat_server(serve, scripts), chat_server(serve, scripts)
    variables = {"OPENAI_BASE_URL": theirs.url, "OPENAI_API_KEY": "none", "BFCL_PROJECT_ROOT": ".", "TZ": "UTC"}
    variables["PYTHONPATH"] = str(data.parents[1])
    command = [BUILD / "bfcl-venv/bin/python", Path(__file__).with_name("authors_harness.py"), *names]
    subprocess.run(command, env=os.environ | variables, check=True, stdout=subprocess.DEVNULL)
    flags = ["--model-url", ours.url, "--only-tasks", ",".join(names), "--concurrency", 1, "--output", "out.jsonl"]
    gym("eval", "run", *benchmark, *flags)

    sent = [body for body in ours.requests if body.get("tools")]
    for our_request, their_request in zip(sent, theirs.requests, strict=True):
        assert comparable(our_request) == comparable(their_request)
    verdicts = {one.task.id: one.verdict.details["error_type"] for one in gym_core.read_rollouts("out.jsonl")}
    assert verdicts == json.loads(Path("verdicts.json").read_text())
    print(len(sent), "requests", Counter(verdicts.values()))
    assert len(set(verdicts.values())) == 5  # A pass, and each of BFCL's four objections.

    gym("eval", "reverify", "out.jsonl", "--output", "again.jsonl")
    assert {one.task.id: one.verdict.details["error_type"] for one in gym_core.read_rollouts("again.jsonl")} == verdicts


def results(rollout):
    return [item["output"] for item in rollout.response.output if item.get("type") == "function_call_output"]


def test_names_are_never_evaluated_and_held_back_functions_are_not_named(play):
    attempts = [
        ToolCall("str(6*7)+str"),
        call("_load_scenario", scenario={}),
        call("globals"),
        call("echo", **{"content=str(6*7),file_name": None}),
        call("echo", content="'+str(6*7)+'\\"),
    ]
    rollout = play(NAME, attempts, TOUCH, "Done.", REMOVE, "Done.", task=TASK)
    assert results(rollout)[:5] == [
        "Error during execution: name 'str(6*7)+str' is not defined",
        "Error during execution: name '_load_scenario' is not defined",
        "Error during execution: name 'globals' is not defined",
        "Error during execution: echo() got an unexpected keyword argument 'content=str(6*7),file_name'",
        json.dumps({"terminal_output": "'+str(6*7)+'\\"}),
    ]
    assert rollout.reward == 1


def test_a_refused_call_does_not_stand_in_for_a_gold_call_that_returns_nothing(play):
    task = TASK | {"ground_truth": [["touch(file_name='draft.txt')", "rm(file_name='draft.txt')"], []]}
    task["ground_truth"][0].insert(1, "echo(content='a', file_name='draft.txt')")
    rollout = play(NAME, [TOUCH, call("invented"), REMOVE], "Done.", "Done.", task=task)
    assert rollout.verdict.details["error_type"] == "execution_response_mismatch"


def test_a_call_that_never_ends_is_undone_and_the_state_is_kept(play):
    steps = [TOUCH, call("power", base=9, exponent=10**9), call("logarithm", value=8, base=2, precision=5), "Done."]
    rollout = play(NAME, *steps, REMOVE, "Done.", task=TASK, environment_options={"call_timeout": 1})
    assert results(rollout)[1:3] == ["Error during execution: no result within 1 s", "{'result': mpf('3.0')}"]
    assert rollout.reward == 1


def test_calls_that_keep_the_checker_from_finishing_are_scored(play, monkeypatch):
    monkeypatch.setattr("gym_plugins.environments.bfcl_multi_turn.simulators._REPLAY_SECONDS", 0.5)
    slow = [call("power", base=7, exponent=2_000_000)] * 8
    rollout = play(NAME, [*slow, TOUCH], "Done.", REMOVE, "Done.", task=TASK)
    assert (rollout.reward, rollout.verdict.details["error_type"]) == (0, "unusable_state")


def test_a_task_whose_gold_calls_break_the_checker_is_a_failure(play):
    """BFCL's checker compares folders recursively, and raises on ones that are this deep."""
    nested = ["mkdir(dir_name='a')", "cd(folder='a')"] * 400
    steps = [[call("mkdir", dir_name="a"), call("cd", folder="a")] * 50] * 8
    failure = play(NAME, *steps, "Done.", "Done.", task=TASK | {"ground_truth": [nested, []]}).failure
    assert (failure.type, "RecursionError" in failure.message) == ("Unavailable", True)


class Disturbed(BfclMultiTurn):
    """Has something killed from outside once the model names it."""

    async def reply(self, response):
        if response.text == "process":
            self._simulators._process.kill()
        elif response.text == "sandbox":
            os.kill(self._simulators._workspace._pid, signal.SIGKILL)
        if response.text in ("process", "sandbox"):
            await self._simulators._process.wait()
        return await super().reply(response)


@pytest.mark.parametrize(
    ("first", "second", "stage"), [("process", "", "tool"), ("sandbox", "", "tool"), ("Done.", "sandbox", "grader")]
)
def test_a_kill_from_outside_is_a_failure(play, first, second, stage):
    failure = play(Disturbed, TOUCH, first, REMOVE, second, task=TASK, agent="bfcl").failure
    assert failure.type == "Unavailable"
    assert failure.stage in (stage, "reply")


def test_a_first_state_that_the_simulators_cannot_load_is_a_failure(play):
    task = TASK | {"initial_config": {"GorillaFileSystem": {"root": 5}}}
    for steps in ([TOUCH], ["Done.", "Done."]):
        assert "do not work on this task" in play(NAME, *steps, task=task).failure.message


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"involved_classes": ["WebSearchAPI"]}, "no simulator 'WebSearchAPI'"),
        ({"ground_truth": [["ls()"]]}, "each of the user's 2 turns"),
        ({"ground_truth": [[], []]}, "any episode would pass"),
        ({"ground_truth": [["open('x')"], []]}, "should be a function of the task's simulators"),
        ({"missed_function": {"2": ["rm"]}}, "number of a follow-up"),
        ({"missed_function": {"1": ["shred"]}}, "has 'shred' twice, or no simulator"),
    ],
)
def test_a_bad_row_is_refused(play, change, message):
    with pytest.raises(gym_core.GymError, match=message):
        play(NAME, task=TASK | change)


def test_an_agent_that_would_show_the_held_back_functions_is_refused(gym, benchmark, saying):
    assert "bfcl" in gym("eval", "run", *benchmark, *saying("No."), "--agent", "simple", status=None).stderr
    assert not list(Path().rglob("rollouts.jsonl"))


def test_the_checks_pass_and_the_audit_finds_nothing(gym):
    gym("env", "test", NAME)
    gym("env", "audit", NAME)
