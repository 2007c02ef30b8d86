"""Whatever a model writes, a parser gives one of its documented results. An exception would spare the model its 0."""

import contextlib
import inspect
import json

import pytest
from hypothesis import strategies as st

from gym_core import Response, ToolError
from gym_core.answers import extract_boxed, extract_choice, extract_code, extract_math, extract_tag
from gym_core.reasoning import split_reasoning
from gym_games import InvalidMove, read_move
from gym_judge import read_verdict
from gym_judge.fencing import disarm, fence
from gym_plugins.environments.calculator.answers import final_number
from gym_plugins.environments.calculator.arithmetic import evaluate
from gym_plugins.environments.code.outputs import same_output, same_result
from gym_plugins.environments.exact_match.extraction import readings_of
from gym_plugins.environments.exact_match.words import words_of
from gym_plugins.environments.helpdesk.rule_user import topics_asked
from gym_plugins.environments.instruction_following import ifeval
from gym_plugins.environments.instruction_following.preset import CHECKERS
from gym_plugins.environments.math.grading import compare
from gym_plugins.environments.math_with_judge.environment import last_box
from gym_plugins.environments.multiple_choice import mcqa_rules
from gym_plugins.environments.structured_outputs.grading import grade
from gym_plugins.environments.structured_outputs.preset_grading import grade_text

ODD = ["\ud800", "\x00", "\r", "\u2028", "\u0130", "\xdf", "\ufdfa", "\u0663", "\xb2", "\xbd", "9" * 5000, "\n", " "]
THOUGHTS = "<think>|</think>|[THINK]|[/THINK]|</THINK>|<seed:think>|<|>|/|think"
STATEMENTS = (
    r"Answer: |The answer is |\boxed{|\boxed |\\boxed{|\text{|}|{|<answer>|</answer>|#### |**|$|(|)|.|,|:|;|/|!|?"
    r'|"answer": "|"| or | and |not |maybe |Wait, no, it is |If |would be | is correct|option |A|B|b|I|red|1|2.5|x|='
)
MATH = (
    r"0|1|25|.|,|,000| |-|+|/|^|_|{|}|(|)|[|]|\{|\}|\frac|\frac{1}{|\sqrt|\text{|\overline{|\pm |\mp |\approx |\in "
    r"|\cdot 10^{|e999|=|<|x|m+n|%|\$|$| or |(A) |cm|million|twenty|\begin{pmatrix}|\end{pmatrix}|\\|&|\infty"
)
CODE = '```|```python\n|```sql\n|~~~|`|> |    |def f(x):|f(1)|class T(TestCase)|"""|#|SELECT 1|<code>|</code>|So it is:'
VERDICTS = r"[[|]]|YES|no|NOT_SURE|not sure|Verdict: |<verdict>|</verdict>|\boxed{|}|**|.|,| or |not |says |\"|<|im_end"
DOCUMENTS = {
    "json": '{|}|[|]|"a"|"b"|:|,|"|1|0.5|1e999|NaN|null|true|\\ud800|```json\n|```',
    "yaml": "a: |b: |- |? |[|]|{|}|,|&x |*x|<<: |!!int |!!set |!!binary |!!timestamp |0x|1|1:1|.inf|=|2020-13-01|  ",
    "toml": 'a|b|.| = |[|]|[[|]]|{|}|,|"|\'|"""|#|1|0x|inf|1979-05-27|T07:32:00|\\u',
    "xml": "<a>|</a>|<b>|</b>|<b/>|<a b='1'>|1|true|1e999|&amp;|&#0;|<![CDATA[|]]>|<?xml version='1.0' encoding='x'?>",
    "csv": 'a|b|a,b\n|,|"|1|1e999|true',
}
MEMBERS = {"a": {"type": ["number", "null"], "multipleOf": 0.5}, "b": {"type": "array", "uniqueItems": True}}
SCHEMAS = [{"type": "object", "properties": MEMBERS}, {"type": "array", "items": {"properties": MEMBERS}}]


def texts(*vocabularies, most=16):
    """Made of a parser's own words, which are separated by bars, and of characters that trip up text handling."""
    words = [word for vocabulary in vocabularies for word in vocabulary.split("|")] + ODD
    picks = st.binary(max_size=most) | st.binary(min_size=most // 2, max_size=most)  # Quicker to draw than a list.
    return picks.map(lambda numbers: "".join(words[number % len(words)] for number in numbers))


def test_reasoning_and_answer_share_out_the_text(fuzz):
    @fuzz(100, texts(THOUGHTS, "a|b"))
    def _(text):
        reasoning, answer = split_reasoning(text)
        assert reasoning.count("a") + answer.count("a") == text.count("a")
        assert "</think>" not in Response.of(text).text


def test_answers_are_found_in_any_text(fuzz):
    @fuzz(100, texts(STATEMENTS, "<think>|</think>"))
    def _(text):
        assert extract_choice(text, "AB") in (None, "A", "B")
        assert extract_choice(text, ["red", "1 or 2.5"]) in (None, "A", "B")
        assert "" not in (extract_boxed(text), extract_tag(text), last_box(text))
        assert all(isinstance(one, str) for one in (*extract_math(text), *extract_math(text, finished=False)))
        for reading in readings_of(text):
            assert all(words_of(reading, case_sensitive=False, ignore_article=True))
        for mode in ("lenient_boxed", "lenient_answer_colon", "lenient_answer_colon_md"):
            assert mcqa_rules.by_mode(mode, text, {"A": "red", "B": "1"}, "option") in (None, "A", "B")
        assert final_number(text, {"1"}, set()) != "1"
        assert topics_asked(text) == set()
        with contextlib.suppress(InvalidMove):
            assert not read_move(text).endswith(".")


def test_code_is_a_part_of_the_reply(fuzz):
    @fuzz(100, texts(CODE))
    def _(text):
        for language in ("python", "sql", "json", "yaml"):
            code = extract_code(text, language)
            assert code is None or (code.strip() and set(code) <= set(text))


def test_a_math_answer_equals_itself(fuzz):
    @fuzz(100, st.tuples(texts(MATH, most=10), st.sampled_from(["1", "(1, 2)", "x = 1, y = 2", "50%", "A"])))
    def _(pair):
        answer, reference = pair
        graded = compare([answer], reference)
        assert graded.is_right in (True, False)
        assert not graded.answer or len(answer) > 1000 or compare([answer], answer).is_right


def test_the_calculator_gives_a_number_or_advice(fuzz):
    @fuzz(100, texts("0|1|07|9999|.|,|+|-|*|**|^|/|//|%|(|)|$"))
    def _(text):
        with contextlib.suppress(ToolError):
            assert evaluate(text).lstrip("-")[0].isdecimal()


def test_a_candidate_cannot_give_its_own_verdict(fuzz):
    labels = ("YES", "NO", "NOT_SURE")

    @fuzz(100, texts(VERDICTS, most=10))
    def _(text):
        assert read_verdict(text, labels) in (None, *labels)
        assert read_verdict(safe := disarm(text, labels), labels) is None
        assert safe.encode() in fence(safe).encode()


def test_every_instruction_is_followed_or_not(fuzz):
    numbers = ("num_", "nth_", "n_", "small_n", "frequency", "let_frequency", "capital_frequency")
    checkers = []
    for checker in set(CHECKERS.values()) - ifeval.LANGUAGE_CHECKERS:
        _, *names = inspect.signature(checker).parameters
        special = {"keywords": ["a"], "forbidden_words": ["a"], "phrase": "a b c"}
        values = [special.get(name, 1 if len(name) == 1 or name.startswith(numbers) else "a") for name in names]
        checkers.append((checker, values))

    @fuzz(100, texts('a |b| c|A|Mr|.|...|!|-|*|***|* * *|[|]|<<|>>|"|\n\n|```|P.S.'))
    def _(text):
        assert all(checker(text, *values) in (True, False) for checker, values in checkers)


@pytest.mark.parametrize("format", DOCUMENTS)
def test_a_document_is_valid_or_not(format, fuzz):
    @fuzz(40, texts(DOCUMENTS[format], most=12))
    def _(text):
        for schema in SCHEMAS:
            for outcome in (grade(text, format, schema, None, False), grade_text(text, format, schema, True)):
                assert outcome.error_type in (None, "parse_error", "validation_error")


def test_a_programs_output_equals_itself(fuzz):
    @fuzz(40, texts("1|-|.|0|e|+|999|[|]|,|NaN|true", most=8))
    def _(text):
        assert same_output(text, text, 1e-6)
        assert same_output(text, "1.5", 1e-6) == same_output(f" {text}\n", "1.5", 1e-6)
        assert not same_result(text, json.dumps(["a", 1.5]), 1e-6)


def test_a_puzzles_answer_is_decided_or_left_to_the_library(fuzz):
    rules = pytest.importorskip("gym_plugins.environments.reasoning.rules")
    entries = [
        {"answer": "24", "metadata": {"source_dataset": name, "numbers": [4, 6]}}
        for name in (*rules._RULES, *rules._ANSWER_FORMATS)
    ]

    @fuzz(100, texts("4|6|0|.|,|*|**|/|-|(|)|[|]|e999|nan|inf|_|%|A+1| days|:", most=10))
    def _(text):
        assert all(rules.decide(text, entry) in (True, False, None) for entry in entries)
