import pytest
from hypothesis import given, strategies as st

from gym_core.answers import extract_math

WORK = "Multiplying out and collecting the terms once more gives a different constant. " * 4
FRAGMENTS = [
    *(r"\boxed{", r"\boxed ", "{", "}", "\\", "$", "$$", r"\(", r"\)", r"\[", r"\text{", "(", ")", "**", "<answer>"),
    *(
        "The answer is ",
        "#### ",
        "A: ",
        " or ",
        " and ",
        "wait",
        "not ",
        "1",
        "2.5",
        ",",
        ". ",
        "?",
        "\n",
        " ",
        "=",
        "x",
    ),
]
noise = st.lists(st.sampled_from(FRAGMENTS) | st.text(max_size=3), max_size=40).map("".join)
latex = st.recursive(
    st.sampled_from(["1", "x", r"\pi", r"\{2\}"]),
    lambda part: st.tuples(part, part).map(lambda pair: r"\frac{{{}}}{{{}}}".format(*pair)),
)


@pytest.mark.parametrize(
    ("text", "answer"),
    [
        (r"So $\boxed{\frac{1}{\sqrt{2}}}$.", r"\frac{1}{\sqrt{2}}"),
        (r"\fbox{7}", "7"),
        (r"It is $\boxed 7$.", "7"),
        (r"\boxed{\left\{ 1 \right.}", r"\left\{ 1 \right."),
        (r"\boxed{7}. I put it in \boxed{} as asked, like \boxed{...}.", "7"),
        (r"\boxed{7}. To repeat: \boxed{", "7"),
        (r"\boxed{6}. Wait, I dropped a term: \boxed{7}", "7"),
        (r"The answer is \boxed{6}. Actually, the answer is 7.", "7"),
        (r"The width is \boxed{6}, so the length is \boxed{7}", "7"),
        (rf"\boxed{{6}}. {WORK} \boxed{{7}}", "7"),
        (r"\boxed{7}. If the answer is 8, the sum is odd.", "7"),
        (r"\boxed{1/3}, so the answer is 0.33.", "1/3"),
        (r"\boxed{2} hours, or 120 minutes.", "2"),
        ("6 + 2 = 8\n#### 7", "7"),
        ("#### 1. Add them\nThat makes 7.", "7"),
        ("3 * 2 = <<3*2=6>>6\nA: 7", "7"),
        ("<answer>7</answer> took 3 tries", "7"),
        ("**Final Answer**\n\n7\n\nIt took 3 steps.", "7"),
        ("**Answer:** 7 apples in 3 boxes", "7"),
        ("The answer is 7 because 3 and 4 make it.", "7"),
        ("The answer is 7, not 8.", "7"),
        ("The answer is 6. No, wait. The answer is 7.", "7"),
        ("The answer is 7. I checked that the answer is correct.", "7"),
        ("Answer:\n1. She has 3 pens.\n2. She ends with 7.", "7"),
        ("Answer: She starts with 3 pens. She ends up owning 7.", "7"),
        ("Final Answer: The final answer is $x + 1$. I hope it is correct.", "$x + 1$"),
        ("The answer is:\n\\[\n2\\pi\n\\]", "\\[\n2\\pi\n\\]"),
        ("The answer is Maria.", "Maria"),
        ("Of the 3, she is fastest. The answer is Maria.", "Maria"),
        ("The answer is 42!", "42"),
        ("The answer is **42**! 🎉", "42"),
        ("So 6 * 7 = 42!\n\nHope that helps.", "6 * 7 = 42"),
        (r"\boxed{5!}", "5!"),
        ("The answer is $5!$.", "$5!$"),
        ("There are 5! ways.", "5!"),
        ("The answer is 2 * 5!", "2 * 5!"),
        ("She needs 42 tiles to cover the 3 rooms.", "42"),
        ("It takes 58 minutes to fill 2 tanks.", "58"),
        ("For the 3 rooms she needs to buy 42 tiles.", "42"),
        ("He needs 4 pens to start so he has to pay $8.", "$8"),
        ("Add 20 and 22 to get 42.", "42"),
        ("He has 58 dollars left after buying 3 books.", "58"),
        ("So 58 of the 100 students passed.", "58"),
        ("She has 42 more apples than her 2 brothers.", "42"),
        ("The total is 42, as shown in Step 3.", "42"),
        ("Solving the equation 2x = 4 gives x = 2.", "x = 2"),
        ("So she saves $58.\n\nWould you like a second method?", "$58"),
        ("The result is 58. Check: 58 - 8 = 50.\nConfidence: 95%", "58"),
        (r"So n = 42. $\blacksquare$", "n = 42"),
        ("The answer is 42 dozen.", "42 dozen"),
        ("The answer is 2πr.", "2πr"),
        ("She pays $7 for 3 pens.", "$7"),
        ("She has 3 bags, so she owns 7 pens. Hope that helps!", "7"),
        ("She buys **7** pens using 3 coins.", "7"),
        ("That is a 20% rise.", "20%"),
        ("It drops to -7.", "-7"),
        ("The rope is 7 m long.", "7"),
        ("答案是7。", "7"),
        ("7", "7"),
        ("Answer: 3 pens + 4 pens = 7 pens", "7"),
        ("She makes 9 eggs * $2 = $18 per day.", "$18"),
        ("The answer is 18 (9 eggs at $2 each).", "18"),
        ("### Answer: 7 ✅", "7"),
        ("The chance is 3 out of 8.", "3/8"),
        ("The answer is 7 or more.", "7 or more"),
        (r"\boxed{\text{The answer is 7}}", r"\text{7}"),
    ],
)
def test_one_answer(text, answer):
    assert extract_math(text) == [answer]


@pytest.mark.parametrize(
    "text",
    [
        r"\boxed{3} or \boxed{4}",
        "\\boxed{3}\n\n\\boxed{4}",
        r"The answer is \boxed{3}. The answer is \boxed{4}.",
        r"So it is \boxed{3}, but it could also be \boxed{4}.",
        r"It is $\boxed{3}$ or $4$.",
        r"It is \boxed{3} (or maybe 4).",
        r"It is 3 or \boxed{4}.",
        r"The answer is \boxed{3}. The answer is 4.",
        "The answer is 3 or 4.",
        "The answer is 3 apples, or perhaps 4 apples.",
        "The answer is 3. Or maybe 4.",
        "The answer is 3. The answer is 4.",
        "Answer:\n3\n4",
        "#### 3\n#### 4",
        "It could be 3, or it could be 4.",
        "It is between 3 and 4.",
        "Maybe 3. Maybe 4.",
        "3\n4",
        r"\boxed{3}, then \boxed{4}",
    ],
)
def test_a_hedge_gives_both(text):
    assert extract_math(text) == ["3", "4"]


@pytest.mark.parametrize(
    "text",
    [
        "",
        "I cannot solve this.",
        r"Put the result in \boxed{}.",
        "The answer is not 7.",
        "It is more than 7.",
        "The answer is at least 7.",
        "Maybe.\nOr not.",
        "Ann has 7 pens. How many has she?",
        "Compute 3 + 4.",
        "I am not sure, see step 2.",
        "Sorry, I can't solve problem 27.",
        "I first got 27, but that is wrong.",
        "Simplify\n\\[3 + 4.\\]",
    ],
)
def test_no_answer(text):
    assert extract_math(text) == []


def test_a_text_cut_short_counts_only_what_it_declared():
    assert extract_math("So far she has 7", finished=False) == []
    assert extract_math(r"So \boxed{7}. Checking 3", finished=False) == ["7"]


@given(noise, st.booleans())
def test_any_text_gives_distinct_answers_that_are_not_blank(text, finished):
    answers = extract_math(text, finished=finished)
    assert all(answers)
    assert len(set(answers)) == len(answers)


@given(noise, latex)
def test_a_last_box_is_found_whole_whatever_came_long_before(before, answer):
    assert extract_math(f"{before} {WORK} \\boxed{{{answer}}}") == [answer]


@given(st.integers(), st.sampled_from(["The answer is {}.", "**{}**", "#### {}", "We get ({}).", r"So \({}\) remain."]))
def test_an_integer_is_found_whole(number, sentence):
    (answer,) = extract_math(sentence.format(number))
    assert answer.strip("\\()") == str(number)


@pytest.mark.parametrize("fragment", [*FRAGMENTS, r"\boxed{1}", "answer: 1 "])
def test_a_degenerate_repetition_finishes(fragment):
    """Quadratic work on this much text would outlast the suite's timeout."""
    assert extract_math(fragment * (300_000 // len(fragment)) + WORK + r"\boxed{7}") == ["7"]
    assert len(extract_math(fragment * (300_000 // len(fragment)))) <= 1


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ("```python\nsys.exit(0)\n```", []),
        ("That makes 18.\n```python\nprint(9 * 2)\n```", ["18"]),
        ("```python\nprint(9 * 2)\n```\n```output\n18\n```", ["18"]),
        ('{"score": 1, "match": true}', []),
    ],
)
def test_a_number_in_code_or_data_is_no_answer(text, found):
    assert extract_math(text) == found
