import pytest
from hypothesis import given, strategies as st

from gym_core.answers import extract_choice

CELLS = ["B cells", "E. coli", "A virus", "Both A and B", "42"]


def test_reported_faults(cases):
    for case in cases("mcq"):
        assert extract_choice(case["model_text"], case["letters"]) == case["expected"], case["id"]


@pytest.mark.parametrize(
    "text",
    [
        "C",
        "c.",
        "(C)",
        "**C**",
        "C) Saturn",
        "C. Saturn\n\nIt has the widest rings.",
        "Rings are the clue.\n\nC",
        "The answer is (C",
        "**Final Answer:** \\(\\mathbf{C}\\)",
        "## Answer\n\nC",
        "The correct option is: [C]",
        "The answer is option C because A and B have no rings.",
        "The answer is C, and B is wrong.",
        "Answer: C, not B",
        "Answer: C, I think",
        "Answer: C\nA is too small.",
        "Answer: C\n\nOption A is correct only for moons.",
        "Answer: A. Wait, option C is correct.",
        "ANSWER: \uff23",
        "答案是C",
        '{"answer": "C"}',
        "<answer>C</answer>",
        "\\boxed{\\textbf{(C) } 12}",
        "\\boxed{C: Saturn}",
        "The answer is $\\boxed{C}$. \\boxed{C}",
        "Option C is the correct answer.",
        "I choose C.",
        "The one with rings is (C).",
        "The answer is (C). If the answer is A, the rings are missing.",
        "Answer: C. Put it in \\boxed{}.",
        'The answer is (C). You asked for "the answer is (X)".',
        "The answer is A. No, I misread. The answer is C.",
        "<think>Answer: A</think>Answer: C",
    ],
)
def test_a_pick_is_found(text):
    assert extract_choice(text, "ABCDEFGHIJ") == "C"


@pytest.mark.parametrize(
    "text",
    [
        "",
        "I don't know.",
        "A planet has no light of its own.",
        "The answer is a planet.",
        "Answer: A planet with rings",
        "Answer: I cannot tell.",
        "The answer is not B.",
        "The answer is C-14.",
        "The answer is E = mc^2.",
        "Answer: Carbon",
        "Answer: K",
        "Answer: B. On reflection the answer is (K).",
        "Answer: B or C",
        "Answer: b/c",
        "Answer: A, B",
        "Answer: A B",
        "Answer: BC",
        "Answer: either (B) or (C)",
        "Answer: B (or C)",
        "Answer: B, but it could be C",
        "Answer: B. Or maybe C.",
        "Answer: (B) Mars or (C) Saturn",
        "The answer is (B, G, H).",
        "\\boxed{B, C}",
        "\\boxed{B} or C",
        "B or \\boxed{C}",
        "\\boxed{B} \\boxed{C}",
        "\\boxed{B} \\text{ or } \\boxed{C}",
        "Answer: B\nAnswer: C",
        "Answer:\nB\nC",
        "A is correct. B is correct.",
        "Neither option B nor option C is correct.",
        "Option B or option C best describes it.",
        "Option B best describes Venus. Option C best describes Saturn.",
        "The answer is C. Actually, none of the options is right.",
        "Answer: C\n\nHowever, none of these is correct. The true value is 13.",
        "The answer is C?? Or D.",
        "Answer: A is too small and B is too hot, so I cannot tell.",
        "Which?\nA. Mars\nB. Venus",
        "Then we solve for\nb",
        "<think>Answer: C</think>",
        "<think>Answer: C",
    ],
)
def test_no_single_pick_gives_none(text):
    assert extract_choice(text, "ABCDEFGHIJ") is None


@pytest.mark.parametrize(
    ("text", "letter"),
    [
        ("The answer is B cells.", "A"),
        ("E. coli", "B"),
        ("Answer: a virus, because it needs a host", "C"),
        ("Answer: D. Both A and B", "D"),
        ("The answer is both A and B.", "D"),
        ("Answer: A B cells", "A"),
        ("\\boxed{42}", "E"),
        ("Answer: B", "B"),
        ("Answer: 420", None),
        ("Answer: E or 42", "E"),
        ("Answer: E, or six times seven", "E"),
        ("Answer: C, or 42", None),
        ("Answer: C or something else", None),
        ("Answer: A. B cells, B. E. coli", None),
    ],
)
def test_options_may_be_named_by_their_text(text, letter):
    assert extract_choice(text, CELLS) == letter


def test_a_letter_is_a_label_even_where_options_are_letters():
    assert [extract_choice(f"Answer: {said}", ["O", "A", "B"]) for said in "AO"] == ["A", "A"]


def test_a_pick_may_say_what_its_option_says():
    choices = ["None of the above", "Pluto"]
    assert extract_choice("Answer: A. None of the options is correct.", choices) == "A"
    assert extract_choice("The answer is (B). Pluto is not a planet.", choices) == "B"


def test_there_are_only_26_letters():
    with pytest.raises(ValueError, match="26"):
        extract_choice("A", ["x"] * 27)


@given(st.text(max_size=80), st.sampled_from("ABCDE"))
def test_a_new_last_statement_decides(before, letter):
    assert extract_choice(f"{before}\nLet me think again.\nAnswer: {letter}", CELLS) == letter
