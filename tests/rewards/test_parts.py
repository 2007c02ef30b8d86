"""`end_episode`, `add_reward`, `@reward` and reward plugins, and what the summary and the metrics make of them."""

import json
import math
import os
from pathlib import Path

import pytest
from hypothesis import given, strategies as st
from pydantic import BaseModel

import gym_core
from gym_core import (
    Agent,
    Environment,
    GymError,
    Response,
    Reward,
    Verdict,
    group_reward,
    reward,
    tool,
    training_sequences,
)
from gym_core.testing import ScriptedModel, call, play

BRIEF = """
    from pydantic import BaseModel
    from gym_core import Reward

    class Brief(Reward):
        weight = 0.5

        class Config(BaseModel):
            per_letter: float = 0.1

        def score(self, task, response):
            return -self.config.per_letter * len(response.text)
"""


class Quiz(Environment):
    answer = None

    @tool
    def hint(self, cost: float = 0.25) -> str:
        """Buy a hint."""
        self.add_reward(-cost)
        return "It is even."

    @tool
    def submit(self, answer: int) -> str:
        """Answer."""
        self.answer = answer
        self.end_episode()
        return "Submitted."

    def verify(self, task, response):
        return Verdict(self.answer == 2, details={"extracted_answer": self.answer})


class Echo(Environment):
    def verify(self, task, response):
        return response.text.startswith("yes")


class Short(Reward):
    def score(self, task, response):
        return -len(response.text) / 100


@pytest.fixture
def brief(write):
    write({"brief/gym_brief.py": BRIEF, "brief/gym.yaml": "rewards: {brief: {target: 'gym_brief:Brief'}}"})


def test_after_end_episode_neither_the_model_nor_a_tool_is_called(run):
    model = ScriptedModel([call("submit", answer=1), call("submit", answer=2)], call("submit", answer=2))
    _, [rollout] = run(Quiz, model=model, max_steps=1)
    assert (rollout.reward, rollout.stop_reason, rollout.response.status) == (0, "completed", "completed")
    assert len(model.requests) == 1
    assert "the episode has ended" in rollout.response.output[-1]["output"]


def test_end_episode_in_reply_drops_the_turn_that_it_returns():
    class Curt(Echo):
        def reply(self, response):
            self.end_episode()
            return "Anything else?"

    rollout = play(Curt, "yes", "no", task={"input": "Well?"})
    assert (rollout.reward, len(rollout.response.output)) == (1, 1)


def test_an_agent_that_catches_the_end_still_completes(run):
    class Stubborn(Agent):
        async def run(self, request, env, model):
            turn = await model.respond(request)
            output = [*turn.output, await env.call(turn.tool_calls[0])]
            try:
                await model.respond(request.extended(output))
            except Exception:
                return Response(output=output, status="incomplete")

    _, [rollout] = run(Quiz, call("submit", answer=2), agent=Stubborn())
    assert (rollout.reward, rollout.stop_reason) == (1, "completed")


def test_an_environment_may_still_have_tools_and_attributes_with_the_new_names():
    class Older(Environment):
        players = 4
        done = False

        @tool
        def end_episode(self) -> str:
            """Say that you are done."""
            self.done = True
            return "Noted."

        def verify(self, task, response):
            return self.done and response.text == "Bye."

    assert play(Older, call("end_episode"), "Bye.", task={"input": "Go."}).reward == 1


def test_an_environment_that_uses_none_of_this_stores_nothing_new(run):
    summary, _ = run(Echo, "yes")
    row = json.loads(summary.output.read_text())
    assert "reward_components" not in row
    assert row["_gym"].keys().isdisjoint({"weights", "step_rewards", "players"})
    assert summary.to_dict()["environments"]["Echo"].keys().isdisjoint({"parts", "players"})


def test_step_rewards_are_stored_with_their_turns_and_are_part_of_the_total(run):
    turns = [[call("hint"), call("hint")], call("nothing"), call("hint", cost=0.125), call("submit", answer=2)]
    _, [rollout] = run(Quiz, *turns)
    assert rollout.verdict.step_rewards == [-0.5, 0, -0.125, 0]
    assert (rollout.reward, rollout.verify_reward) == (0.375, 1)
    assert rollout.verdict.parts == {"verify": 1, "steps": -0.625}


def test_a_step_reward_that_verify_includes_is_not_added_twice():
    class Summed(Environment):
        def reply(self, response):
            self.add_reward(0.5, in_verify=True)

        def verify(self, task, response):
            return 0.5

    verdict = play(Summed, "Move.", task={"input": "Go."}).verdict
    assert (verdict.reward, verdict.weights, verdict.step_rewards) == (0.5, {}, [0.5])


@pytest.mark.parametrize("placement", ["inline", "process"])
def test_a_step_reward_from_setup_or_verify_counts(run, write, placement):
    source = """
        from gym_core import Environment

        class Edges(Environment):
            def setup(self, task):
                self.add_reward(1)

            def verify(self, task, response):
                self.add_reward(2)
                return 4
    """
    write({"edges.py": source, "gym.yaml": "environments: {edges: {target: 'edges:Edges'}}"})
    _, [rollout] = run("edges", "Hi.", placement=placement)
    assert (rollout.reward, rollout.verdict.parts, rollout.verdict.step_rewards) == (7, {"verify": 4, "steps": 3}, [1])


def test_a_step_reward_that_is_not_finite_is_a_failure_and_not_the_models_mistake(run):
    class Wrong(Quiz):
        @tool
        def hint(self) -> str:
            """Buy a hint."""
            self.add_reward(math.nan)

    _, [rollout] = run(Wrong, call("hint"), call("submit", answer=2))
    assert (rollout.failure.stage, rollout.tool_errors) == ("tool", [])
    assert "A step reward must be a finite number" in rollout.failure.message


def test_training_turns_have_their_spans_and_rewards(run):
    def turn(tool_call, prompt, generation):
        return Response.of(tool_calls=[tool_call]).with_tokens(prompt, generation, [-1.0] * len(generation))

    turns = [
        turn(call("hint"), [1, 2], [3, 4]),
        turn(call("hint"), [1, 2, 3, 4, 5], [6]),
        turn(call("submit", answer=2), [9], [8, 7]),
    ]
    _, [rollout] = run(Quiz, *turns)
    first, second = training_sequences(rollout)
    assert [(one.index, one.start, one.end, one.reward) for one in first.turns] == [(0, 2, 4, -0.25), (1, 5, 6, -0.25)]
    assert [(one.index, one.start, one.end, one.reward) for one in second.turns] == [(2, 1, 3, 1)]
    assert first.reward == second.reward == 0.5


def test_rewards_are_weighted_and_a_weight_of_zero_only_measures():
    class Shaped(Echo):
        @reward(weight=0.25)
        def polite(self, task, response):
            return "please" in response.text

        @reward(weight=0)
        async def length(self, task, response):
            return len(response.text)

        @reward
        @staticmethod
        def bonus(task, response):
            return 2

    class Changed(Shaped):
        bonus = None

        def polite(self, task, response):
            return 4

    verdict = play(Shaped, "yes please", task={"input": "Tea?"}).verdict
    assert (verdict.reward, verdict.components) == (3.25, {"verify": 1, "polite": 1, "length": 10, "bonus": 2})
    assert play(Changed, "yes", task={"input": "Tea?"}).verdict.parts == {"verify": 1, "polite": 4, "length": 3}
    reweighted = {"polite": {"weight": 2}, "bonus": False}
    assert play(Shaped, "yes please", task={"input": "Tea?"}, rewards=reweighted).reward == 3


@pytest.mark.parametrize(("value", "cause"), [(math.inf, "finite"), (None, "finite"), ("1", "finite"), (KeyError, "")])
def test_a_reward_that_raises_or_is_no_number_is_a_failure_that_keeps_its_transcript(run, value, cause):
    class Shaped(Echo):
        @reward
        def odd(self, task, response):
            if value is KeyError:
                raise KeyError("style")
            return value

    summary, [rollout] = run(Shaped, "yes")
    assert (summary.mean_reward, rollout.failure.stage, rollout.response.text) == (None, "grader", "yes")
    assert not cause or "The reward 'odd' must be a finite number" in rollout.failure.message


def test_a_masked_verdict_gets_no_other_reward(run):
    class Masked(Environment):
        def verify(self, task, response):
            return Verdict(0, masked=True)

    _, [rollout] = run(Masked, "yes", reward=Short())
    assert (rollout.verdict.masked, rollout.verdict.weights) == (True, {})


def test_a_component_of_verify_keeps_its_value_beside_a_part_of_that_name(run):
    class Detailed(Environment):
        def verify(self, task, response):
            return Verdict(1, components={"Short": 7, "other": 2})

    _, [rollout] = run(Detailed, "yes", reward=Short())
    assert rollout.verdict.components == {"verify/Short": 7, "other": 2, "verify": 1, "Short": -0.03}


def test_a_penalty_makes_a_reward_worse_where_lower_is_better(run, write):
    write({"gym.yaml": "environments: {golf: {environment: math, reward: {higher_is_better: false}}}"})
    _, [rollout] = run("golf", "\\boxed{3}", input=[{"input": "1 + 1?", "answer": 2}], reward=Short())
    assert (rollout.verify_reward, rollout.reward) == (0, 0.09)


def test_a_plugin_can_be_the_only_reward(run):
    class Grouped(Echo):
        @group_reward
        def ranked(self, task, rollouts):
            return [1] * len(rollouts)

    assert run(Grouped, "yes", reward=Short(), skip_verification=True)[0].mean_reward == -0.03


def test_a_plugin_sees_the_request_that_was_sent(run):
    class Opening(Echo):
        def setup(self, task):
            return "Ready?"

    class Counts(Reward):
        def score(self, task, response):
            return len(task.responses_create_params["input"]) + task.number

    assert run(Opening, "no", reward=Counts())[0].mean_reward == 2


def test_accuracy_stays_accuracy(run, by_repeat):
    scripts = [[call("submit", answer=2)], [call("hint"), call("submit", answer=2)], [call("submit", answer=3)]]

    def results(**settings):
        summary, _ = run(Quiz, tasks=4, num_repeats=3, model=by_repeat(*scripts), **settings)
        return summary.environments["Quiz"], json.loads(summary.metrics_file.read_text())[0]["agent_metrics"]

    class Penalty(Reward):
        def score(self, task, response):
            return -0.125

    for part, metrics in (results(concurrency=1), results(reward=Penalty())):
        assert part.pass_at_k == pytest.approx({1: 2 / 3, 2: 1, 3: 1})
        assert [metrics["pass@1/accuracy"], metrics["pass@1[avg-of-3]/accuracy"]] == pytest.approx([200 / 3] * 2)
        assert metrics["majority@3/accuracy"] == 100
        # A rollout with no step reward counts as 0 there, whether it comes first or last.
        assert metrics["mean/reward_components/steps"] == part.parts["steps"].mean == pytest.approx(-0.25 / 3)
        assert metrics["mean/reward_components/verify"] == part.parts["verify"].mean == pytest.approx(2 / 3)
        assert part.mean_reward == pytest.approx(sum(one.mean * one.weight for one in part.parts.values()))
    assert part.best_of_k[3] == 0.875
    assert gym_core.summarize_run(gym_core.StoredRun("out"))["Quiz"] == part


def test_each_part_has_bounds_while_rollouts_are_missing(run):
    class Flaky(Echo):
        def verify(self, task, response):
            return 1 / (task.number > 0)

        @reward(weight=0.5)
        def rare(self, task, response):
            return 0

    part = run(Flaky, "yes", tasks=4, reward=Short())[0].environments["Flaky"]
    assert part.parts["verify"].bounds == (0.75, 1)
    assert part.parts["Short"].bounds == pytest.approx((-1.09 / 4, -0.09 / 4))
    assert part.parts["rare"].bounds == (-0.25, 0.25)
    assert (part.reward_range, part.reward_range_source) == ((-1.5, 1.5), "assumed")
    assert part.mean_bounds == pytest.approx(((2.91 - 1.5) / 4, (2.91 + 1.5) / 4))


def test_a_reward_can_change_neither_the_stored_transcript_nor_what_the_next_one_sees(run):
    class Careless(Echo):
        def setup(self, task):
            self.erased = 0.5  # An attribute may have the name of a reward.

        @reward(weight=0)
        def erased(self, task, response):
            response.output[0]["content"].clear()
            return self.erased

    _, [rollout] = run(Careless, "yes", reward=Short())
    assert (rollout.response.text, rollout.verdict.parts) == ("yes", {"verify": 1, "erased": 0.5, "Short": -0.03})


def test_a_step_reward_after_verify_is_refused(run, caplog):
    class Late(Echo):
        def close(self):
            self.add_reward(1)

    class Later(Echo):
        @reward
        def bonus(self, task, response):
            self.add_reward(1)

    assert run(Late, "yes")[0].mean_reward == 1
    assert "add_reward cannot be called after verify" in caplog.text
    assert "add_reward cannot be called after verify" in run(Later, "yes")[1][0].failure.message


@given(st.lists(st.tuples(st.sampled_from("abcd"), st.floats(-9, 9), st.floats(-9, 9)), max_size=8), st.floats(-9, 9))
def test_the_total_is_the_weighted_sum_and_parts_can_be_taken_out_again(parts, first):
    verdict = plain = Verdict(first, components={"own": 1})
    for name, value, weight in parts:
        verdict = verdict.with_part(name, value, weight)
    last = {name: value * weight for name, value, weight in parts}
    assert verdict.reward == math.fsum([first, *last.values()])
    assert verdict.verify_reward == first
    assert verdict.without_parts("abcd") == plain
    assert Verdict.from_dict(json.loads(json.dumps(verdict.to_dict()))) == verdict


def test_the_flag_adds_a_plugin_and_the_summary_shows_each_part(gym, saying, brief):
    command = ["eval", "run", "--environment", "calculator", "--limit", 2, *saying("1234"), "--reward", "brief"]
    shown = gym(*command, "-o", "a").stdout
    assert "mean reward  -0.200" in shown
    assert "parts        verify   0.000" in shown
    assert "brief   -0.400 x 0.5" in shown
    options = ["+rewards.brief.weight=2", "+rewards.brief.per_letter=1"]
    assert json.loads(gym(*command, *options, "-o", "b", "--json").stdout)["mean_reward"] == -8
    refusal = gym(*command, *options, "-o", "a", "--resume", status=1).stderr
    assert "rewards.brief.weight was 0.5 and is now 2.0" in refusal


def test_a_config_file_names_its_rewards(gym, saying, brief, write):
    write({"run.yaml": "environment: calculator\nlimit: 1\nrewards:\n  brief:\n"})
    assert json.loads(gym("eval", "run", "-c", "run.yaml", *saying("1234"), "--json").stdout)["mean_reward"] == -0.2


def test_a_hook_can_offer_a_reward(gym, saying, write):
    hook = """
        from gym_core import hookimpl

        @hookimpl
        def gym_rewards():
            return {"terse": {"target": "gym_brief:Brief", "options": {"weight": 1, "per_letter": 1}}}
    """
    info = ".site/gym_offer-1.dist-info"
    write({".site/gym_offer.py": hook, ".site/gym_brief.py": BRIEF})
    write(
        {
            f"{info}/METADATA": "Name: gym-offer\nVersion: 1\n",
            f"{info}/entry_points.txt": "[gym_core]\noffer = gym_offer",
        }
    )
    command = ["eval", "run", "--environment", "calculator", "--limit", 1, *saying("1234"), "--reward", "terse"]
    done = gym(*command, "--json", env=os.environ | {"PYTHONPATH": str(Path(".site").resolve())})
    assert json.loads(done.stdout)["mean_reward"] == -4


def test_reverify_adds_a_reward_keeps_the_runs_and_can_drop_one(gym, saying, brief):
    gym("eval", "run", "--environment", "calculator", "--limit", 2, *saying("1234"), "-o", "run", "--reward", "brief")

    def parts(*flags):
        gym("eval", "reverify", "run", *flags)
        return next(gym_core.read_rollouts("run/reverified")).verdict.parts

    assert parts("--fail-on-change") == {"verify": 0, "brief": -0.4}
    assert parts("--reward", "tool_errors") == {"verify": 0, "brief": -0.4, "tool_errors": 0}
    assert parts("+rewards.brief=false") == {"verify": 0}
    refusal = gym("eval", "reverify", "run", "--judge-failed-only", "--reward", "tool_errors", status=2).stderr
    assert "cannot change the rewards" in refusal


def test_a_resume_regrades_when_a_rewards_code_has_changed(gym, saying, brief):
    command = ["eval", "run", "--environment", "calculator", "--limit", 2, *saying("1234"), "--reward", "brief"]
    gym(*command)
    Path("brief/gym_brief.py").write_text(Path("brief/gym_brief.py").read_text().replace("return -", "return 10 * "))
    summary = json.loads(gym(*command, "--resume", "--json").stdout)
    assert summary["mean_reward"] == 2
    assert "2 verdicts moved" in summary["notes"][0]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--reward", "breif"], "Unknown reward 'breif'. Did you mean 'brief'?"),
        (["+rewards.breif.weight=1"], "Unknown reward 'breif'"),
        (["--reward", "brief", "+rewards.brief.weight=heavy"], "the weight of 'brief' should be a finite number"),
        (["+rewards.brief.weight=true"], "the weight of 'brief' should be a finite number"),
        (["+rewards.brief.weight=nan"], "the weight of 'brief' should be a finite number"),
        (["+rewards.brief=0.5"], "+rewards.brief.weight=0.5"),
        (["+rewards.brief.per_leter=1"], "Did you mean 'per_letter'?"),
        (["+rewards.brief.wieght=1"], "Did you mean 'weight'?"),
        (["+rewards.verify.weight=2"], "always has the weight 1"),
        (["--reward", "rubric"], "'rubric' needs a judge model"),
    ],
)
def test_a_bad_reward_is_refused_before_the_run(gym, serve, brief, flags, message):
    server = serve(lambda body: None)
    assert (
        message in gym("eval", "run", "--environment", "calculator", "--model-url", server.url, *flags, status=2).stderr
    )
    assert (server.requests, Path("results").exists()) == ([], False)


def test_a_badly_written_reward_is_refused_before_the_run(run):
    class Unnamed(Echo):
        @reward
        def short(self, response):
            return 1

    class Taken(Environment):
        @reward
        def verify(self, task, response):
            return 1

    class Own(Echo):
        @reward
        def format(self, task, response):
            return 1

    class Idle(Reward):
        class Config(BaseModel):
            size: int = 1

    with pytest.raises(GymError, match=r"Unnamed\.short should take the parameters \(self, task, response\)"):
        run(Unnamed)
    with pytest.raises(GymError, match=r"Taken\.verify cannot be a reward"):
        run(Taken)
    with pytest.raises(GymError, match="has a reward 'format' of its own"):
        run(Own, reward="format")
    with pytest.raises(GymError, match="Did you mean 'format'"):
        run(Own, rewards={"formt": {"weight": 2}})
    with pytest.raises(GymError, match="needs a method score"):
        run(Echo, reward=Idle())
    with pytest.raises(GymError, match=r"score should take the parameters \(self, task, response\)"):
        run(Echo, reward=type("Blind", (Reward,), {"score": lambda self, response: 1})())
    with pytest.raises(ValueError, match="weight must be a finite number"):
        reward(weight="heavy")
    with pytest.raises(TypeError, match="by name"):
        reward(0.5)
