import pytest
from hypothesis import given, strategies as st

from gym_core import GymError
from gym_plugins.environments.exact_match.extraction import readings_of
from gym_plugins.environments.exact_match.words import words_of


@pytest.fixture
def grade(play):
    def run(text, answer, prompt="Say.", **options):
        return play("exact_match", text, task={"input": prompt, "answer": answer}, environment_options=options)

    return run


@pytest.mark.parametrize(
    ("text", "answer"),
    [
        ("  the  EIFFEL tower! ", "Eiffel Tower"),
        ("**Answer:** Saint-Denis", "Saint Denis"),
        ("The answer is St. Louis. It lies on a river.", "St. Louis"),
        ("The answer is Paris, because it is the capital.", "Paris"),
        ("Answer:\n\n**U.S.A.**", "USA"),
        (r"The answer is $\boxed{\text{Paris}}$.", "Paris"),
        ("Answer: <answer>Paris</answer>", "Paris"),
        ("Answer: Rome\nNo, I misread.\nAnswer: Paris", "Paris"),
        ("Answer: Paris. If the answer is Rome, I am lost.", "Paris"),
        ("If we look closely the answer is Paris.", "Paris"),
        ("The answer is not Rome. Answer: Paris", "Paris"),
        ("Answer: 1,000.", 1000),
        ("\u22125", -5),
        ("cafe\u0301", "Café"),
        ("Answer: ] } >.", "]}>"),
        ("A", "a"),
        ("Answer: Paris\n\nQuestion: And of Italy?\nAnswer: Rome", "Paris"),
        ("Format: <answer>...</answer>\n<answer>liver</answer>", "liver"),
        ('<answer type="text">liver</answer >', "liver"),
        ("<final_answer>liver</final_answer>", "liver"),
        ("## Final Answer\nLiver", "liver"),
        ('{"why": "bile", "answer": "liver"}', "liver"),
        ("Answer: liver\n\nThis answer is based on anatomy.", "liver"),
        ("J.K. Rowling", "J. K. Rowling"),
        ("Answer: NYC", ["New York", "NYC"]),
        ("NYC", '["New York", "NYC"]'),
        ("So the answer is B.", "(B)"),
        ("So the answer is 12 May, which is (B).", "(B)"),
    ],
)
def test_equal(grade, text, answer):
    assert grade(text, answer).reward == 1


@pytest.mark.parametrize(
    ("text", "answer"),
    [
        ("5", "-5"),
        ("5", ".5"),
        ("35", "3.5"),
        ("ANSWER: 836", "36"),
        ("C", "C#"),
        ("C", "C++"),
        ("O", "O-"),
        ("Vitamin", "Vitamin A"),
        ("काम", "कम"),
        ("]", ")"),
        ("not Paris", "Paris"),
        ("Paris or Rome", "Paris"),
        ("Answer: Paris. Or Rome.", "Paris"),
        (r"\boxed{Rome} or \boxed{Paris}", "Paris"),
        ("<answer>Paris</answer> or Rome", "Paris"),
        ("Answer: Rome\nAnswer: Paris", "Paris"),
        ("Answer: (B)\nNo, I misread.\nAnswer: none", "(B)"),
    ],
)
def test_different(grade, text, answer):
    assert grade(text, answer).reward == 0


def test_an_answer_that_is_taken_back_or_hedged_is_wrong():
    endings = [". Wait, no, it is Lyon.", ". Actually, Lyon is the capital, not Paris.", ". Scratch that.", "\nLyon"]
    endings += [". That's wrong.", "\n(or Lyon)", ". It could also be Lyon.", ". Lyon. Nice.", "。不对", ". Или Лион."]
    endings += [". Let me reconsider. Lyon is bigger.", ". However, the correct city is Lyon.", ". Make that Lyon."]
    endings += [". Instead, it's Lyon.", ". Although, Lyon seems more likely."]
    texts = [f"{answer}{ending}" for answer in ("Answer: Paris", r"\boxed{Paris}") for ending in endings]
    texts += [r"Lyon or \boxed{Paris}", r"It is not \boxed{Paris}", r"\boxed{Lyon}或\boxed{Paris}"]
    assert [text for text in texts if {"Paris", "Paris."} & set(readings_of(text))] == []


def test_an_answer_stands_through_remarks_and_a_correction_counts():
    endings = [". Actually, Paris is very old.", ". Wait, let me check. Yes.", ". Some say Lyon, but that is wrong."]
    endings += [". Is it Lyon? No, Lyon is smaller.", "\n\n**Explanation**\nIt is big.", ". No other city comes close."]
    texts = [f"Answer: Paris{ending}" for ending in endings]
    texts += ["Answer: Lyon. Wait, no, it is Paris", "Answer: Lyon\nSorry, I meant **Paris**."]
    assert [text for text in texts if "Paris" not in readings_of(text)] == []


def test_spellings_of_signs_and_numbers():
    def same(one, other):
        first, second = (words_of(text, case_sensitive=False, ignore_article=True) for text in (one, other))
        return first == second

    equal = [(f"{dash}8", "-8") for dash in "\u2010\u2011\u2012\u2013\u2014\u2212\uff0d"]
    equal += [("\u0668", "8"), ("1\u202f200", "1{,}200"), ("<b>AT&amp;T</b>", "AT&T"), ("1990\u20131995", "1990-1995")]
    different = [("\u20138", "8"), ("-$8", "$8"), ("-x", "x"), ("10²", "102"), ("1½", "11/2"), ("1e-5", "1e5")]
    assert [pair for pair in equal + different if same(*pair)] == equal


def test_numbers_are_compared_by_value(grade):
    equal = [("3", 3.0), ("3.00", 3), ("3", "3.0"), ("2.50", 2.5), ("0.0000001", 1e-7), ("Answer: 1,200.", 1200.0)]
    different = [("3.1", "3.10"), ("007", 7), ("3%", 3.0), ("3.01", 3.0)]
    assert [pair for pair in equal + different if grade(*pair).reward] == equal


def test_a_disowned_answer_is_wrong(grade):
    assert grade("I don't think the answer is liver.", "liver").reward == 0


def test_no_answer_is_told_from_a_wrong_one(grade):
    found = [grade(text, "Paris").verdict.details["extracted_answer"] for text in ("Rome.", "", "...so " * 999)]
    assert found == ["rome", None, None]


def test_an_echoed_example_is_no_answer(grade):
    prompt = "Q: Is ice cold?\nA: So the answer is yes.\n\nQ: Is fire hot?\nA:"
    assert [grade(text, "yes", prompt).reward for text in (prompt, f"{prompt} So the answer is yes.")] == [0, 1]


def test_options(grade):
    assert grade("co", "Co", case_sensitive=True).reward == 0
    assert grade("Who", "The Who", ignore_article=False).reward == 0
    assert grade("=> Rome\n=> Paris\nAnswer: Oslo", "paris", extract_pattern="^=> (.*)").reward == 1
    assert grade("Paris", "Paris", extract_pattern="^=> (.*)").verdict.details["extracted_answer"] is None


def test_f1(grade):
    assert grade("Mary Shelley", ["Byron", "Mary Wollstonecraft Shelley"], mode="f1").reward == pytest.approx(0.8)
    assert grade("Mary Mary Mary", "Mary", mode="f1").reward == 0.5
    assert grade("北京市", "北京", mode="f1").reward == pytest.approx(0.8)


def test_a_pattern_must_match_in_full(grade):
    assert [grade(text, "gr[ae]y", mode="regex").reward for text in ("Answer: Grey.", "grey or red")] == [1, 0]


def test_a_pattern_that_hangs_scores_zero(grade):
    assert grade("a" * 99, "(a+)+b", mode="regex", timeout=0.2).reward == 0


@pytest.mark.parametrize(("answer", "mode"), [([], "text"), (None, "text"), (["a", ""], "f1"), ("(", "regex")])
def test_an_ungradable_row_is_refused(grade, answer, mode):
    with pytest.raises(GymError):
        grade("a", answer, mode=mode)


PIECES = ["Answer: ", "<answer>", "</answer>", r"\boxed{", "}", "**", " or ", *"a1.,-$\n \ud800"]


@given(st.lists(st.sampled_from(PIECES), max_size=20).map("".join))
def test_any_text_is_read(text):
    for reading in readings_of(text):
        assert all(words_of(reading, case_sensitive=False, ignore_article=True))


@pytest.mark.parametrize("piece", PIECES, ids=ascii)
def test_a_huge_repetition_is_scored(grade, piece):
    assert grade(f"Answer: {piece * 100_000}", "Paris").reward == 0


def test_the_audit_finds_nothing(gym):
    gym("env", "audit", "exact_match")
