import re

import pytest
from hypothesis import given, strategies as st

from gym_core import Response, Task, ToolError
from gym_plugins.environments.calculator.environment import Calculator

TASK = Task(input="A depot has 7821 crates of 667 bolts, and 572 more. How many?", answer=5217179, subtotals=[5216607])


def rows(split="validation", **options):
    return list(Calculator(**options).tasks(split))


def grade(reply, task=TASK):
    verdict = Calculator().verify(task, Response.of(reply))
    return verdict.reward, verdict.details["extracted_answer"]


def test_tasks_are_the_same_everywhere():
    first = rows()[0]
    assert first["input"].startswith("A depot has 7821 crates with 667 bolts in each crate, and 572 loose bolts.")
    assert (first["answer"], first["subtotals"]) == (5217179, [5216607])


def test_a_larger_size_only_adds_tasks():
    assert len(rows()) == 100
    assert rows(size=7) == rows(size=50)[:7]


def test_splits_and_seeds_share_no_task():
    tasks = rows("train", size=5000) + rows("validation") + rows("test") + rows("test", seed=1)
    assert len({task["input"] for task in tasks}) == 5300


def test_answers_follow_from_the_questions():
    formulas = ["{} * {} + {}", "{} * {} - {}", "{} * {} * {}", "({} + {}) * {}"] * 25
    for task, formula in zip(rows(), formulas, strict=True):
        result = Calculator().calculate(formula.format(*re.findall(r"\d+", task["input"])))
        assert grade(result, Task(**task)) == (1, result)
        assert grade(task["input"], Task(**task)) == (0, None)


@pytest.mark.parametrize(
    ("expression", "result"),
    [
        ("(12 + 7) * 3", "57"),
        ("0.1 + 0.2", "0.3"),
        ("99999999999999999999 * 99999999999999999999", "9999999999999999999800000000000000000001"),
        ("1 / 8", "0.125"),
        ("1 / 3", "1/3 (about 0.333333333333)"),
        ("1 / 3 * 3", "1"),
        ("-2 ** 2 + 7 // 2 + 7 % 4", "2"),
        ("2 ^ -2", "0.25"),
        ("10 ** 20", "100000000000000000000"),
        (" $1,250 \N{MULTIPLICATION SIGN} 4\n÷ 2", "2500"),
    ],
)
def test_the_tool_is_exact(expression, result):
    assert Calculator().calculate(expression) == result


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        *[(text, "only numbers") for text in ("", "1 +", "2(3)", "()", "...", "abs(1)", "1e999999999", "1,5", "1\0")],
        *[(text, "Division by zero") for text in ("1 / 0", "1 % 0", "0 ** -1")],
        *[(text, "300 digits") for text in ("9 ** 9 ** 9", "(9 ** 300) ** 300", "0.1 ** 400")],
        ("2 ** 0.5", "whole number"),
        pytest.param("1+" * 200 + "1", "longer than 300", id="long"),
        pytest.param("(" * 299 + "1", "only numbers", id="deep"),
    ],
)
def test_mistakes_go_back_to_the_model(expression, message):
    with pytest.raises(ToolError, match=message):
        Calculator().calculate(expression)


@given(st.text("0123456789.+-*/%^() ,", max_size=30) | st.text() | st.just("-" * 299 + "1"))
def test_the_tool_raises_nothing_else(expression):
    try:
        result = Calculator().calculate(expression)
    except ToolError:
        return
    assert re.match(r"-?\d", result)


@pytest.mark.parametrize(
    "reply",
    [
        "5217179",
        "The total is **$5,217,179.00**.",
        "There are 5,217,179 bolts, counting the 7,821 crates and the 572 loose ones.",
        "1. 7821 * 667 = 5,216,607\n2. 5,216,607 + 572 = 5,217,179\n\nSo there are 5,217,179 bolts.",
        "Step 1: 7821 * 600 = 4692600. Step 2: add the rest. The answer is 5217179.",
        r"About 5.2 million: \boxed{5{,}217{,}179}",
        "Roughly 5000000.\n**Answer**: 5\u202f217\u202f179",
        "<think>5217178? 5217180?</think>5217179",
    ],
)
def test_ordinary_wording_passes(reply):
    assert grade(reply) == (1, "5217179")


@pytest.mark.parametrize(
    ("reply", "found"),
    [
        ("", None),
        ("I cannot say.", None),
        ("5217178 or 5217179", None),
        ("The answer is not 5,217,179.", None),
        ("It isn't **5217179**.", None),
        ("5217179 is wrong.", None),
        ("5217177\n5217178\n5217179", None),
        ("The answer is 5217179, or else 5217180.", None),
        ("Answer: 5217178\nAnswer: 5217179", None),
        (r"\boxed{5217178} \boxed{5217179}", None),
        ("<think>5217179</think>No idea.", None),
        ("5217179 is too many. The answer is 5216607.", "5216607"),
        ("-5217179", "-5217179"),
        ("5217179.5", "5217179.5"),
        ("15217179", "15217179"),
        pytest.param("9" * 10000, "9" * 10000, id="huge"),
    ],
)
def test_hedged_and_wrong_replies_fail(reply, found):
    assert grade(reply) == (0, found)
