import hashlib
import json
import shutil
from pathlib import Path

import pytest
from pydantic import BaseModel

from gym_core import (
    Environment,
    GymError,
    JudgeFailed,
    Model,
    Request,
    Response,
    StoredRun,
    ToolCall,
    Verdict,
    evaluate,
    model_for,
    tool,
)
from gym_core.reverify.command import Reverification

USAGE = {"input_tokens": 10, "output_tokens": 5}


def reverify(run=None, **keywords):
    with Reverification({"run": run, **keywords}) as reverification:
        return reverification.finish()


def flips(result):
    return [(one.task_index, one.was, one.now) for one in result.changes.changes]


def contents(folder):
    return {file.name: file.read_bytes() for file in Path(folder).iterdir() if file.is_file() and file.name[0] != "."}


def copied(shared, name):
    Path(name).mkdir()
    for file in (shared / "nemo-gym/recorded" / name).glob("rollouts*"):
        shutil.copyfile(file, Path(name, file.name))
    return name


class Adder(Model):
    """Adds 1 as often as its task says, with one id for every call, and then answers twice."""

    async def respond(self, request):
        if request.input[0]["content"] == "dead":
            raise RuntimeError("no answer")
        if len(request.input) == 2 and (times := int(request.input[0]["content"])):
            return Response.of(tool_calls=[ToolCall("add", call_id="same")] * times, usage=USAGE)
        return Response.of("done", usage=USAGE)


class Tally(Environment):
    class Config(BaseModel):
        goal: int = 2
        lie_at: int = 0
        opening: str = "Go."
        question: str = "Sure?"

    count, asked = 0, False

    async def setup(self, task):
        return self.config.opening

    @tool
    async def add(self) -> dict:
        """Add one."""
        self.count += 1
        return {"count": -1 if self.count == self.config.lie_at else self.count}

    async def reply(self, response):
        asked, self.asked = self.asked, True
        return None if asked else self.config.question

    async def verify(self, task, response):
        return Verdict(self.count >= self.config.goal, details={"cut_by": response.incomplete_details})


def tally(*tasks, **settings):
    return evaluate(
        environment=Tally, model=Adder(), input=[{"input": str(n)} for n in tasks], output="run", **settings
    )


@pytest.mark.parametrize("name", ["mcqa", "mcqa_one_failure", "example_single_tool_call"])
def test_a_recorded_run_of_nemo_gym_keeps_its_rewards(shared, name):
    before = contents(copied(shared, name))
    result = reverify(name)
    old, new = StoredRun(name), StoredRun(f"{name}/reverified")
    gists = [
        {(one.task_id, one.rollout_index): one.reward for one in run.rollouts(failures=True)} for run in (old, new)
    ]
    assert gists[0] == gists[1]
    assert (result.changes.regraded, flips(result)) == (len(list(old.rows())), [])
    assert contents(name) == before


def test_state_is_rebuilt_and_flips_are_listed():
    first = tally(0, 1, 2, 3, "dead", environment_options={"goal": 3})
    same = reverify("run", environment=Tally)
    assert (same.changes.regraded, same.changes.kept, flips(same)) == (4, 1, [])
    assert (same.summary.environments, same.summary.usage) == (first.environments, first.usage)
    assert same.summary.health.healthy == 4
    easier = reverify("run", environment=Tally, environment_options={"goal": 1})
    assert flips(easier) == [(1, 0, 1), (2, 0, 1)]
    assert (easier.changes.up, easier.changes.mean_was, easier.changes.mean_now) == (2, 0.25, 0.75)
    assert flips(reverify("run/reverified", environment=Tally)) == []


def test_a_grader_sees_the_response_as_it_did_in_the_run():
    tally(0, 2, max_steps=1)
    reverify("run", environment=Tally)
    for folder in ("run", "run/reverified"):
        gists = [(one.stop_reason, one.verdict.details) for one in StoredRun(folder).rollouts()]
        assert gists == [("max_steps", {"cut_by": {"reason": "max_steps"}})] * 2


@pytest.mark.parametrize(
    ("options", "divergence"),
    [
        ({"lie_at": 2}, {"turn": 1, "source": "add", "stored": '{"count":2}', "now": '{"count":-1}'}),
        ({"question": "Really?"}, {"turn": 2, "source": "reply", "stored": "Sure?", "now": "Really?"}),
        ({"opening": "Start."}, {"turn": 0, "source": "setup", "stored": "Go.", "now": "Start."}),
    ],
)
def test_the_first_observation_that_differs_is_shown_and_is_no_zero(options, divergence):
    tally(3, environment_options={"goal": 3})
    for force, now in [(False, "failed"), (True, 1)]:
        (change,) = reverify("run", environment=Tally, environment_options=options, force=force).changes.changes
        assert (change.was, change.now, change.divergence) == (1, now, divergence)


def test_the_output_never_replaces_the_run_or_an_earlier_output_unasked():
    tally(1, 2, 3)
    before = contents("run")
    for output in ("run", "run/rollouts.json", "run/rollouts_materialized_inputs.jsonl"):
        with pytest.raises(GymError, match="would replace a file of the run"):
            reverify("run", environment=Tally, output=output, overwrite=True)
    assert reverify("run", environment=Tally, output="new", limit=2).summary.requested == 2
    with pytest.raises(GymError, match="Give --overwrite"):
        reverify("run", environment=Tally, output="new")
    reverify("run", environment=Tally, output="new", overwrite=True)
    rows = Path("new/rollouts.jsonl")
    rows.write_bytes(rows.read_bytes()[:-20])
    assert reverify("run", environment=Tally, output="new", resume=True).changes.regraded == 3
    assert contents("run") == before


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda rows, inputs: rows.write_bytes(b""), "is empty"),
        (lambda rows, inputs: rows.write_bytes(b'{"a": 1}\n'), "not a rollout"),
        (lambda rows, inputs: rows.write_bytes(rows.read_bytes() * 2), "twice"),
        (lambda rows, inputs: inputs.unlink(), "--inputs"),
        (lambda rows, inputs: inputs.write_bytes(inputs.read_bytes().splitlines(True)[0]), "lacks rollout 0 of task 1"),
    ],
)
def test_a_damaged_run_is_refused(damage, message):
    tally(1, 2)
    damage(Path("run/rollouts.jsonl"), Path("run/rollouts_materialized_inputs.jsonl"))
    with pytest.raises(GymError, match=message):
        reverify("run", environment=Tally)
    assert not Path("run/reverified/rollouts.jsonl").exists()


class Referee(Model):
    def __init__(self, *unsure):
        self.unsure, self.asked = unsure, []

    async def respond(self, request):
        self.asked.append(request.input[0]["content"])
        return Response.of("?" if self.asked[-1] in self.unsure else "1", usage=USAGE)


class Judged(Environment):
    needs = ("judge",)

    async def verify(self, task, response):
        if (said := (await model_for("judge").respond(Request(input=task.input))).text) == "?":
            raise JudgeFailed("no verdict")
        return float(said)


def test_only_what_the_judge_failed_on_is_judged_again():
    rows = [{"input": one} for one in ("0", "00", "000", "dead")]
    evaluate(environment=Judged, model=Adder(), models={"judge": Referee("00", "000")}, input=rows, output="run")
    judge = Referee("000")
    given = {"environment": Judged, "models": {"judge": judge}, "judge_failed_only": True}
    result = reverify("run", **given)
    assert (judge.asked, flips(result), result.changes.failed) == (["00", "000"], [(1, "failed", 1)], 1)
    assert (result.summary.scored, result.summary.failed) == (2, 2)
    judge.unsure = ()
    assert [reverify("run", append=True, **given).changes.regraded for _ in range(2)] == [2, 0]
    run = StoredRun("run")
    assert {one.task.input: one.stop_reason for one in run.rollouts(failures=True)} == {
        **dict.fromkeys(("0", "00", "000"), "completed"),
        "dead": "failed",
    }
    assert run.record["summary"]["scored"] == 3
    assert len(json.loads(Path("run/rollouts_aggregate_metrics.json").read_text())[0]["group_level_metrics"]) == 3
    resumed = evaluate(
        environment=Judged, model=Adder(), models={"judge": judge}, input=rows, output="run", resume=True
    )
    assert (resumed.scored, resumed.failed) == (3, 1)


def test_a_judge_failure_of_nemo_gym_is_appended_in_its_own_form(shared):
    rows = Path(copied(shared, "mcqa"), "rollouts.jsonl")
    first, *others = rows.read_text().splitlines(True)
    rows.write_text("".join(others))
    failure = json.loads(first) | {"reward": 0.0, "_ng_failure_class": "judge_failed"}
    Path("mcqa/rollouts_failures.jsonl").write_text(json.dumps(failure) + "\n")
    assert flips(reverify(rollouts_jsonl_fpath=rows, output=rows, judge_failed_only=True, append=True)) == [
        (0, "failed", 1)
    ]
    assert "_gym" not in json.loads(rows.read_text().splitlines()[-1])
    assert not list(StoredRun("mcqa").failure_rows())


def test_atif_trajectories_are_graded(shared):
    inputs = Path(copied(shared, "mcqa"), "rollouts_materialized_inputs.jsonl")

    def graded(*steps, digest=None):
        trajectory = {"schema_version": "ATIF-v1.7", "agent": {"name": "other", "version": "1"}}
        steps = [{"step_id": n, **step} for n, step in enumerate([{"source": "user", "message": "2 + 3?"}, *steps], 1)]
        Path("t.json").write_text(json.dumps(trajectory | {"steps": steps}))
        digest = digest or hashlib.sha256(Path("t.json").read_bytes()).hexdigest()
        entry = {"trajectory_path": "t.json", "_ng_task_index": 0, "_ng_rollout_index": 1, "expected_sha256": digest}
        Path("manifest.jsonl").write_text(json.dumps(entry))
        reverify(input_format="atif", atif_manifest="manifest.jsonl", inputs=inputs)
        (row,) = StoredRun("reverified").rows()
        assert row["_ng_atif_provenance"]["source_sha256"] == digest
        return row["reward"]

    assert graded({"source": "agent", "message": [{"type": "text", "text": "\\boxed{A}"}]}) == 1
    assert graded({"source": "agent", "message": "\\boxed{B}", "reasoning_content": "\\boxed{A}"}) == 0
    with pytest.raises(GymError, match="has changed since"):
        graded({"source": "agent", "message": "A"}, digest="0" * 64)
    with pytest.raises(GymError, match="no step of the agent's"):
        graded()
    with pytest.raises(GymError, match="more than text"):
        graded({"source": "agent", "message": [{"type": "image"}]})


def test_a_saved_run_is_a_regression_test(gym, serve, write):
    source = """
        from pydantic import BaseModel
        from gym_core import Environment, Request, model_for, tool
        class Shop(Environment):
            class Config(BaseModel):
                price: int = 1
            needs = ("judge",)
            @tool
            def ask(self) -> str:
                "Ask for the price."
                return f"{self.config.price} coins"
            async def verify(self, task, response):
                return float((await model_for("judge").respond(Request(input=response.text))).text)
    """
    write({"gym.yaml": "environments: {shop: {target: 'shop:Shop', description: A shop}}", "shop.py": source})
    write({"tasks.jsonl": '{"input": "How much?"}'})
    call = {"id": "c", "type": "function", "function": {"name": "ask", "arguments": "{}"}}

    def answer(body):
        is_first = "tools" in body and len(body["messages"]) == 1
        return {
            "choices": [
                {"message": {"role": "assistant", **({"tool_calls": [call]} if is_first else {"content": "1"})}}
            ]
        }

    policy, judge = serve(answer), serve(answer)
    settings = {"model_url": policy.url, "judge_url": judge.url, "environment_options": {"price": 7}}
    gym(
        "eval",
        "run",
        "--environment",
        "shop",
        "-i",
        "tasks.jsonl",
        "-o",
        "run",
        *(f"+{k}={v}".replace("'", "") for k, v in settings.items()),
    )
    assert judge.url in gym("eval", "reverify", "run", status=2).stderr
    shown = gym("eval", "reverify", "run", "--trust-run", "--fail-on-change", "--placement", "process").stdout
    assert shown.startswith("1 rollouts graded again: 0 changed.")
    write({"shop.py": source.replace("coins", "coins\\x1b[2J, today")})
    shown = gym("eval", "reverify", "run", "--judge-url", judge.url, "--force", "--fail-on-change", status=1).stdout
    assert "in turn 1, ask gave\n  then  '7 coins'\n  now   '7 coins\\x1b[2J, today'" in shown
    report = json.loads(
        gym("eval", "reverify", "+rollouts_jsonl_fpath=run", "+force=true", "--trust-run", "--json").stdout
    )
    assert (report["diverged"], report["changes"][0]["now"]) == (1, 1)
    assert (len(policy.requests), len(judge.requests)) == (2, 4)


class Door(Environment):
    is_open = False

    def solve(self):
        self.is_open = True

    def verify(self, task, response):
        return float(self.is_open)


@pytest.mark.parametrize(("agent", "reward"), [("oracle", 1), ("noop", 0)])
def test_an_agent_without_a_model_keeps_its_reward_and_its_health(agent, reward):
    evaluate(environment=Door, agent=agent, input=[{"input": "Open it"}], output="out")
    result = reverify("out", environment=Door)
    assert (result.summary.mean_reward, flips(result), result.summary.health.issues) == (reward, [], {})
