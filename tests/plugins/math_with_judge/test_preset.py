import json
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given, strategies as st

import gym_core
from gym_core.testing import ScriptedModel
from gym_plugins.environments.math_with_judge.environment import last_box

NAME = "math_with_judge"
PAIRS = [
    (r"\frac{1}{3}", r"\boxed{0.333333}", True),
    (r"\frac{1}{3}", r"\boxed{0.33}", False),
    ("0.5", r"\boxed{\frac12}", True),
    ("1000", r"\boxed{1,000}", True),
    ("(1, 2)", r"\boxed{(2, 1)}", False),
    ("x^2+x", r"\boxed{x(x+1)}", True),
    (r"\pi^2/6", r"\boxed{\sum_{n=1}^{\infty} \frac{1}{n^2}}", True),
    ("2", r"\boxed{\sum_{n=0}^{\infty} \frac{1}{3^n}}", False),
    ("3.5", "The final answer is 1 + 10/4. I hope", True),
    ("7", "The final answer is 2^3 - 1.5. I hope", False),
    ("7", r"\boxed{\text{__import__('os').mkdir('owned')}}", False),
]
# In a process of its own, since an audit hook cannot be removed.
COMPARE = """
import json, sys
from gym_plugins.environments.math_with_judge.library import compare, math_verify
pairs = json.loads(sys.argv[1])
executed = []
def watch(event, arguments):
    if event == "exec" and arguments[0].co_filename.startswith(("<string>", "<lambdify")):
        executed.append(sys._getframe(1).f_globals["__name__"])
sys.addaudithook(watch)
ours = [compare(*pair)[0] for pair in pairs]
# The module for monomials compiles templates of its own, which hold no text.
by_us = [name for name in executed if name.startswith("sympy") and name != "sympy.polys.monomials"]
from math_verify import parser
parser.parse_latex_cached.cache_clear(), parser.parse_expr_cached.cache_clear()
targets = [math_verify.ExprExtractionConfig(), math_verify.LatexExtractionConfig()]
parse = lambda text: math_verify.parse(text, targets, parsing_timeout=None)
plain = [math_verify.verify(parse("\\\\boxed{%s}" % gold), parse(text), timeout_seconds=None) for gold, text in pairs]
print(json.dumps([ours, plain, by_us, "sympy.parsing.sympy_parser" in executed]))
"""


def test_the_results_are_those_of_math_verify_and_nothing_is_evaluated():
    command = [sys.executable, "-c", COMPARE, json.dumps([pair[:2] for pair in PAIRS])]
    ours, plain, executed, plain_executes = json.loads(subprocess.check_output(command))
    assert ours == plain == [pair[2] for pair in PAIRS]
    assert (executed, plain_executes) == ([], True)
    assert not Path("owned").exists()


@given(st.text("{}ab\\ "), st.recursive(st.text("ab", min_size=1), lambda inner: inner.map("x{{{}}}".format)))
def test_the_last_box_is_balanced(noise, content):
    assert last_box(rf"{noise}\boxed{{{content}}}{noise}") == content
    assert last_box(rf"\boxed{{1}} \boxed{{{content}") is None


def test_a_percentage_is_read(play):
    assert play(NAME, r"\boxed{25\%}", task={"input": "?", "question": "?", "expected_answer": "0.25"}).reward == 1


def test_an_answer_that_hangs_is_wrong(play):
    options = {"library_verifier_timeout_seconds": 0.5}
    rollout = play(NAME, r"\boxed{9^{9^{9^{9}}} - 1}", environment_options=options)
    assert (rollout.reward, rollout.verdict.details["judge_evaluations"]) == (0, None)


@pytest.mark.parametrize(
    ("reply", "verdicts", "reward"),
    [
        ("400", [], 0),
        (r"\boxed{\text{four hundred}}", ["[[A=B]]", "[[A=B]], not [[A!=B]]"], 1),
        (r"\boxed{\text{four hundred}}", ["[[A=B]]", "[[A!=B]]"], 0),
        (r"\boxed{399}", ["", "", "", ""], None),
        (r"\boxed{399}", [*[""] * 3, "[[A=B]]", *[""] * 8, *["[[A=B]]"] * 7], 0),
    ],
)
def test_the_judge_must_agree_in_both_orders(play, reply, verdicts, reward):
    judge = ScriptedModel(*verdicts)
    rollout = play(NAME, reply, models={"judge": judge}, environment_options={"should_use_judge": True})
    assert (rollout.reward, len(judge.requests)) == (reward, len(verdicts))
    for request, side in zip(judge.requests, "AB" if len(verdicts) == 2 else "", strict=False):
        assert f"Answer {side}:\n400\n" in request.input[0]["content"]


def test_the_judge_is_needed_only_when_it_is_on(gym):
    done = gym("eval", "run", "--resources-server", NAME, "+environment_options.should_use_judge=true", status=2)
    assert "--judge-url" in done.stderr


@pytest.mark.full
def test_the_recorded_rewards(gym, nemo_gym_wheel):
    data = nemo_gym_wheel / "resources_servers" / NAME / "data"
    model = ["--model-type", "replay", "--model", data / "example_rollouts.jsonl"]
    model += ["+environment_options.library_verifier_timeout_seconds=200"]  # One answer takes 7 s on an idle core.
    gym("eval", "run", "--resources-server", NAME, "--input", data / "example.jsonl", *model, "--output", "out.jsonl")
    ours, theirs = (
        {row["expected_answer"]: (row["reward"], row["library_reward"]) for row in gym_core.read_rows(path)}
        for path in (Path("out.jsonl"), data / "example_rollouts.jsonl")
    )
    assert len(ours) == 5 and ours == theirs
