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


ROCKS = ["copper", "neon", "basalt", "quartz"]
PUNCTUATION = [*"\u3001\uff0c\uff1b\uff0f\uff06\u30fb\xb7\u060c~\u2013\u2014\\\u2228\u2192", ". ", "? ", "... ", "\n\n"]
CONJUNCTIONS = [
    "或",
    "和",
    "以及",
    "と",
    " 또는 ",
    " или ",
    " oder ",
    " et ",
    " y ",
    " أو ",
    " या ",
    ", else ",
    "\nOr ",
]


@pytest.mark.parametrize("form", ["Answer: A@C", "答案\uff1aB@C。", "The answer is (A)@(C)", r"\boxed{B@C}"])
def test_two_options_are_a_hedge_in_any_script(form):
    texts = [form.replace("@", joiner) for joiner in PUNCTUATION + CONJUNCTIONS]
    assert [text for text in texts if extract_choice(text, ROCKS)] == []


def test_a_second_option_or_a_retraction_leaves_no_pick():
    endings = [", basalt", ". basalt", "(C)", ". It could also be C.", " (C is also possible)", ". Scratch that."]
    endings += [". Wait, no, it is granite.", ". Actually, A is wrong.", "\n\nAlternatively, C."]
    endings += [" if it shines; C if it is dark.", " (although C may be what is meant)", " (60%), C (40%)"]
    endings += ["\nAnswer 2: C", ", but I would not rule out C.", ". Wait, is it A? No.", "或20"]
    texts = [f"Answer: (A){ending}" for ending in endings]
    texts += ["Answer: copper. Or basalt.", r"\boxed{A}或\boxed{C}", r"\boxed{A \lor C}", "A\nor\nC"]
    assert [text for text in texts if extract_choice(text, ROCKS)] == []


def test_a_pick_is_found_in_prose_and_after_a_correction():
    texts = [
        "This corresponds to option (C), a volcanic rock.",
        "Option A is wrong because it is a metal. Option C matches the clue.",
        "The best match is\n\n**C. basalt**\n\nIt is volcanic.",
        "The rock is basalt (C). It is dark.",
        "The rock is a **basalt** (option C).",
        "It is volcanic, so option C is the one.",
        "B is a gas. This one is volcanic, making C the correct choice.",
        "It is not a metal, so it must be basalt.",
        "The correct answer is basalt, a volcanic rock.",
        "Answer: A. Wait, no, it is basalt.",
        "Answer: A. Sorry, I meant option C.",
        "Answer: C. Wait, let me double-check. Yes.",
        "Answer: C. Option A is also plausible, but it is a metal.",
        "答案是A。不对\uff0c应该是C",
        "答案是C\uff0c不是A",
    ]
    assert [text for text in texts if extract_choice(text, ROCKS) != "C"] == []


def test_to_mention_an_option_is_not_to_pick_it():
    texts = [
        "We can rule out option C.",
        "Let's consider option C.",
        "It does not match option C.",
        "It cannot be (C).",
        "I doubt that it matches option C.",
        "So option C is out.",
        "Option C describes lava, which is irrelevant.",
        "It could match option C.",
        "It matches option C. It also matches option D.",
        "It matches options C and D.",
        "It matches option C. Wait, no.",
        "The rock is:\n\nC. basalt\nD. quartz\n\nThese fit.",
        "Let me go through each:\n\nA. copper\n\nThis is a metal",
        "It is copper or it is basalt.",
    ]
    assert [text for text in texts if extract_choice(text, ROCKS)] == []


def test_a_boxed_formula_is_no_pick():
    for formula in (r"x B \gg A y", r"A \cap B", "n", "O(n)", "B(x)", "c/2", "B v^2", "12"):
        assert extract_choice(f"\\boxed{{{formula}}}\n\n**Answer: C**", ROCKS) == "C", formula
        assert extract_choice(f"Answer: C. The law is \\boxed{{{formula}}}", ROCKS) == "C", formula


@pytest.mark.parametrize(
    ("option", "same", "different"),
    [
        ("3/4", [r"\dfrac34", "0.75", r"75\%", r"x = \frac{6}{8}", "¾"], ["34", "-3/4", "0.7", "3/0"]),
        ("$1,200", ["1200", r"\$1{,}200.00", r"1200 \text{ dollars}"], ["1200 million", "1.200"]),
        ("12 cm", ["12", r"12.0\,\mathrm{cm}"], ["12 m", "-12", ">12", r"12\pi", "12x", "1^2", "1*2", "12, 13"]),
        ("2.5 million", ["2,500,000", "2.5"], ["2.5 billion", "25"]),
        ("5 mW", ["5"], ["5 MW"]),
        ("3 hours", ["3 hr", "3 Hours"], ["3 min"]),
        ("2π", [r"2\pi"], ["2"]),
        ("3 \xd7 10⁸ m/s", [r"3\times10^{8}", "3e8"], ["3", "3108"]),
        ("1½", [r"1\frac{1}{2}", "1.5"], ["11/2"]),
        ("4 or more", [], ["4"]),
    ],
)
def test_an_option_may_be_named_by_its_value(option, same, different):
    found = [value for value in same + different if extract_choice(rf"\boxed{{{value}}}", ["none", option]) == "B"]
    assert found == same


def test_a_value_must_be_the_only_one_and_fit_one_option():
    texts = [r"\boxed{13} or \boxed{6}", r"\boxed{6}. Redo: \boxed{13}", r"\boxed{6}, or maybe 7", r"\boxed{12}"]
    assert [text for text in texts if extract_choice(text, ["6 cm", "12 cm", "12 m"])] == []


@given(st.fractions(-999, 999, max_denominator=99))
def test_a_fraction_names_only_its_own_value(value):
    box = rf"\boxed{{{'-' * (value < 0)}\frac{{{abs(value.numerator) * 2}}}{{{value.denominator * 2}}}}}"
    assert extract_choice(box, [f"{value + 1} kg", f"{value} kg"]) == "B"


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
