import json
import random
import shutil
from pathlib import Path

import pytest

from gym_core import ContextOverflow, Environment, Model, ModelError, Response, StoredRun, ToolCall, evaluate, tool
from gym_core.config.settings import HealthSettings
from gym_core.errors import GymError
from gym_core.results import health_checks
from gym_core.results.health import check_run

USAGE = {"input_tokens": 10, "output_tokens": 5, "total_tokens": 15}


def lines(path):
    return [json.loads(line) for line in Path(path).read_bytes().splitlines()]


def store(rows, name="rollouts.jsonl"):
    Path(name).write_text("".join((row if isinstance(row, str) else json.dumps(row)) + "\n" for row in rows))


def found(verdict):
    return [finding["check"] for finding in verdict["findings"]]


class Moody(Model):
    async def respond(self, request):
        match request.input[0]["content"], len(request.input):
            case "tool" | "overflow", 1:
                return Response.of(tool_calls=[ToolCall("look")], usage=USAGE)
            case "overflow", _:
                raise ContextOverflow("too long", status=400)
            case "empty", _:
                return Response.of(" ", usage=USAGE | {"output_tokens": 0})
            case "runaway", _:
                return Response.of(reasoning="hm " * 9, incomplete="max_output_tokens", usage=USAGE)
            case "long", _:
                return Response.of("It is", incomplete="max_output_tokens", usage=USAGE)
            case "uncounted", _:
                return Response.of("yes")
            case "dead", _:
                raise ModelError("no", status=500)
        return Response.of("yes", usage=USAGE)


class Room(Environment):
    @tool
    async def look(self) -> str:
        """Look around."""
        return "a room"

    async def verify(self, task, response):
        return 1


def run(*moods, **settings):
    return evaluate(environment=Room, model=Moody(), input=[{"input": one} for one in moods], **settings)


@pytest.mark.parametrize("name", ["mcqa", "mcqa_one_failure", "example_single_tool_call"])
def test_the_files_of_a_recorded_run_come_out_as_recorded(shared, name):
    original = shared / "nemo-gym/recorded" / name
    Path("run").mkdir()
    for file in original.glob("rollouts*"):
        shutil.copyfile(file, Path("run", file.name))
    check_run(StoredRun("run"))
    for file in ("quality_summary.json", "rollout_verdicts.jsonl"):
        assert Path("run", file).read_bytes() == (original / file).read_bytes()


def test_our_rollouts_are_observed_and_checked_as_they_are_stored():
    moods = ("fine", "tool", "empty", "runaway", "long", "uncounted", "overflow", "dead")
    health = run(*moods, output="out", num_repeats=2).health
    assert (health.healthy, health.unhealthy, health.unobserved) == (6, 8, 0)
    verdicts = lines("out/rollout_verdicts.jsonl")
    assert {moods[one["_ng_task_index"]]: found(one) for one in verdicts} == {
        "fine": [],
        "tool": [],
        "empty": ["agent_turn_hollow", "model_call_zero_completion_tokens"],
        "runaway": ["model_call_runaway_generation"],
        "long": [],
        "uncounted": ["model_call_missing_token_counts"],
        "overflow": ["rollout_ended_on_failed_model_call", "model_call_failed"],
    }
    during = [Path("out", name).read_bytes() for name in ("quality_summary.json", "rollout_verdicts.jsonl")]
    summary = json.loads(during[0])
    assert summary["run"]["issues"]["task_consistently_unhealthy"] == 4
    assert summary["run"]["stats"]["model_call_errors"]["by_status"] == {"400": 2}
    assert summary["run"]["stats"]["tokens"]["prompt"] == summary["run"]["stats"]["tokens"]["capture_prompt"] == 140
    assert check_run(StoredRun("out")) == health
    assert [Path("out", name).read_bytes() for name in ("quality_summary.json", "rollout_verdicts.jsonl")] == during


def test_the_short_cut_passes_only_rows_on_which_every_check_passes():
    chance = random.Random(6)
    pieces = [Response.of(text).output[0] for text in ("a", "a", "a", " ")]
    pieces += [*Response.of(reasoning="r", tool_calls=[ToolCall("f")]).output]
    passed = 0
    for _ in range(4000):
        calls, output = [], []
        for _ in range(chance.randint(0, 3)):
            call = {"role": "judge", "ended": chance.choice(["completed"] * 9 + ["failed", "max_output_tokens"])}
            call |= {"input_tokens": 2, "output_tokens": chance.choice([1] * 9 + [0])} if chance.random() < 0.95 else {}
            if chance.random() < 0.8:
                call |= {"role": "policy", "items": chance.choice([0, 1, 1, 1, 1, 2])}
                output += [*chance.choices(pieces, k=call["items"]), {"role": "user", "content": "more"}]
            calls.append(call)
        steps = sum("items" in call for call in calls)
        usage = {"input_tokens": 2 * steps, "output_tokens": steps + (chance.random() < 0.05)}
        response = {"output": output[chance.random() < 0.05 :], "usage": usage}
        row = {"response": response, "_gym": {"calls": calls, "steps": steps + (chance.random() < 0.05)}}
        if health_checks.plain_tokens(row["_gym"], row["response"]):
            passed += 1
            outcome = health_checks.examine(row, ())
            assert (outcome.findings, outcome.unobserved) == ([], [])
    assert passed > 300


def traced(task, *calls, turn=None, gaps=(), usage=(10, 5)):
    """A row of NeMo Gym's with one turn, which refers to the call `c0`."""
    turn = {"invocation_id": "root", "turn_no": 1, "answer": "yes", "model_calls": [{"model_call_id": "c0"}]} | (
        turn or {}
    )
    captured = [
        {
            "model_call_id": f"c{number}",
            "started_at": number,
            "response": {"choices": [{"message": {"content": call.get("text", "yes")}}]},
            "response_metadata": {"status_code": 200, "model_ref": {"type": "models", "name": "policy"}} | call,
            "token_stats": call.get("tokens", {"prompt_tokens": 10, "completion_tokens": 5}),
        }
        for number, call in enumerate(calls)
    ]
    trajectory = {"task_id": "t", "rollout_id": f"r{task}", "turns": [turn], "model_calls": captured}
    return {
        "_ng_task_index": task,
        "_ng_rollout_index": 0,
        "response": {"usage": {"input_tokens": usage[0], "output_tokens": usage[1]}},
        "ng_trajectory": trajectory | {"gaps": [{"code": code} for code in gaps]},
    }


def test_the_trajectories_of_nemo_gym_are_checked():
    store(
        [
            traced(0, {}),
            traced(1, {}, usage=(10, 6)),
            traced(2, {"status_code": 503}),
            traced(3, {"status_code": 503}, {}, turn={"model_calls": [{"model_call_id": "c1"}]}),
            traced(4, {"finish_reason": "length", "text": ""}, turn={"answer": None}),
            traced(5, {"tokens": {"prompt_tokens": 10}}),
            traced(6),
            traced(7, {}, gaps=["model_call_capture_incomplete"]),
            traced(8, {}, turn={"answer": [], "model_calls": []}),
            traced(9, {}, turn={"turn_no": 0}),
        ]
    )
    check_run(StoredRun("."))
    verdicts = lines("rollout_verdicts.jsonl")
    assert [(one["verdict"], *found(one)) for one in verdicts] == [
        ("healthy",),
        ("unhealthy", "rollout_token_count_mismatch"),
        ("unhealthy", "rollout_ended_on_failed_model_call", "model_call_failed"),
        ("healthy",),
        ("unhealthy", "agent_turn_hollow", "model_call_runaway_generation"),
        ("unhealthy", "model_call_missing_token_counts"),
        ("unhealthy", "trajectory_capture_mismatch"),
        ("unobserved",),
        ("unhealthy", "rollout_missing_agent_turns", "agent_turn_hollow"),
        ("unhealthy", "record_unreadable"),
    ]
    assert verdicts[2]["rollout_id"] == "r2"
    assert verdicts[2]["findings"][1]["detail"] == {"status": 503, "error_category": None, "terminal": True}
    tasks = json.loads(Path("quality_summary.json").read_text())["tasks"]
    assert [task for task, entry in tasks.items() if entry["flags"]] == ["2"]


def test_a_torn_line_and_a_duplicate_are_findings(gym):
    store([traced(10, {}), '{"_ng_task_index": 1, "resp', traced(2, {}), traced(10, {})], "shard.jsonl")
    summary = json.loads(gym("eval", "health-check", ".", "--rollouts-file", "shard.jsonl", "--json").stdout)
    assert {name: n for name, n in summary["run"]["issues"].items() if n} == {
        "record_unreadable": 1,
        "rollout_duplicate_identity": 2,
    }
    assert list(summary["tasks"]) == ["10", "2", "__unreadable_record__:input-0:line-2"]
    assert [found(one) for one in lines("rollout_verdicts.jsonl")][:2] == [[], ["rollout_duplicate_identity"]]
    shown = gym("eval", "health-check", "shard.jsonl", "--ignore", "rollout_duplicate_identity").stdout
    assert "4 rollouts checked: 3 healthy, 1 unhealthy, 0 unobserved" in shown
    misspelt = gym("eval", "health-check", "shard.jsonl", "--ignore-checks", "agent_turn_holow", status=2)
    assert "Did you mean 'agent_turn_hollow'?" in misspelt.stderr


@pytest.mark.parametrize(
    ("rows", "message"), [([], "is empty"), (["a,b"], "not a rollouts"), ([{"a": 1}], "not a rollouts")]
)
def test_what_is_no_run_gets_no_health_files(rows, message):
    store(rows)
    with pytest.raises(GymError, match=message):
        check_run(StoredRun("."))
    assert [file.name for file in Path().iterdir()] == ["rollouts.jsonl"]


def test_failures_count_against_the_two_limits():
    limits = {"health_check_max_final_failure_fraction": 0, "health_check_max_not_final_failure_fraction": 0.25}
    starts = [run("a", "b", "c", "dead", output="out", resume=True, **limits).health.over_limit for _ in range(3)]
    assert starts[0] == starts[1] == ["not final failures 1 of 4 (25.0%), limit 25%"]
    assert starts[2] == ["final failures 1 of 4 (25.0%), limit 0%"]
    assert check_run(StoredRun("out"), HealthSettings.among(limits)).issues == {"run_excessive_failures": 1}
    looser = {"health_check_max_final_failure_fraction": "0.26", "health_check_max_not_final_failure_fraction": "NONE"}
    assert check_run(StoredRun("out"), HealthSettings.among(looser)).issues == {}
    coverage = json.loads(Path("out/quality_summary.json").read_text())["run"]["artifacts"]["coverage"]
    assert coverage["run_excessive_failures"] == {"evaluated": 1, "unobserved": 0, "ignored": 0}


def test_runs_in_one_folder_keep_their_own_health_files():
    run("a", output="out/first.jsonl")
    run("a", "b", output="out/second.jsonl")
    assert len(lines("out/rollout_verdicts.jsonl")) == 1
    run("a", "b", "c", output="out")
    run("a", "b", "c", "d", output="out/second.jsonl")
    counts = [len(lines(f"out/{prefix}rollout_verdicts.jsonl")) for prefix in ("first_", "", "second_")]
    assert counts == [1, 3, 4]
    assert run("a", output="out", disable_health_check=True).health is None
    assert not Path("out/quality_summary.json").exists()


def test_the_summary_of_a_run_shows_findings(gym, saying):
    shown = gym("eval", "run", "--environment", "mcqa", "--limit", 2, *saying("")).stdout
    assert "Health: 2 of 2 rollouts have findings" in shown
    assert "2 agent_turn_hollow" in shown


def test_a_replay_owes_no_token_counts():
    tasks = [{"input": "tool", "response": "yes"}]
    store(tasks, "answers.jsonl")
    bare = evaluate(environment=Room, model_type="replay", model="answers.jsonl", input=tasks, output="bare").health
    run("tool", output="first")
    again = evaluate(environment=Room, model_type="replay", model="first", input=[{"input": "tool"}], output="again")
    assert (bare.issues, bare.unobserved, again.health.issues, again.health.healthy) == ({}, 1, {}, 1)
