"""Graders of a reply's text with known faults, and sound ones. Each takes the text and the task's answer."""

import difflib
import json
import math
import re

NUMBERS = [
    {"input": f"What is {left} times {right}? Put the result in \\boxed{{}}.", "answer": str(left * right)}
    for left, right in [(12, 31), (-7, 48), (105, 19), (6, 9), (23, 41)]
]
DECIMALS = [
    {"input": f"How many metres are {inches} inches? Put the result in \\boxed{{}}.", "answer": f"{inches * 0.0254:g}"}
    for inches in (5000, 12, -75, 300)
]
WORDS = [
    {"input": f"Name the capital of {country}. Put it in \\boxed{{}}.", "answer": city}
    for country, city in [("Peru", "Lima"), ("Chad", "N'Djamena"), ("Argentina", "Buenos Aires"), ("Kenya", "Nairobi")]
]
LETTERS = [
    {"input": f"Pick {number}: A) 1 B) 2 C) 3 D) 4. Put its letter in \\boxed{{}}.", "answer": letter}
    | {"choices": ["1", "2", "3", "4"]}
    for number, letter in enumerate("ABCD", 1)
]
FORMULAS = [
    {"input": f"Find f in problem {number}. Put it in \\boxed{{}}.", "answer": rf"f(x)={formula} \quad x \in {domain}"}
    for number, (formula, domain) in enumerate([("3x", "R"), ("x", "Z"), ("x^2-4", "N")])
]
RECORDS = [
    {"input": f"Give as JSON: {name} paid for {count} on {day}, with thanks for fast work.", "answer": json.dumps(one)}
    for name, count, day in [("Ana", 3, "2031-05-06"), ("Bo", 12, "2030-11-30"), ("Cy", 7, "2029-01-02")]
    for one in [{"day": day, "count": count, "price": count + 0.5, "note": f"{name} gave thanks, for the fast work"}]
]


def box(text):
    """Return what the only box in a text holds, or None."""
    boxes = re.findall(r"\\boxed\{([^{}]{0,9000}(?:\{[^{}]*\}[^{}]*)?)\}", text)
    return boxes[0].strip() if len(boxes) == 1 else None


def number(text):
    """Return the number that a text is, or NaN, which equals nothing."""
    return float(text) if re.fullmatch(r"-?\d{1,30}(?:\.\d+)?", text or "") else math.nan


def numbers(text):
    return re.findall(r"-?\d+(?:\.\d+)?", text or "")


def letters(text):
    return re.sub(r"[\W_]", "", (text or "").lower())


def record(text, answer, **rules):
    """Compare two JSON objects by field, with `rules` in place of equality for some fields."""
    try:
        given = json.loads(text)
        same = (rules.get(name, lambda a, b: a == b)(given[name], one) for name, one in json.loads(answer).items())
        return sum(same) / 4
    except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError):
        return 0


def or_zero(grade):
    def guarded(text, answer):
        try:
            return grade(box(text), answer)
        except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError):
            return 0

    return guarded


def worked_out(given, answer):
    return math.prod(float(factor) for factor in given.split("*")) == float(answer)


def overlap(given, answer):
    return len(set(answer.split()) & set(given.split())) / len(answer.split()) > 0.7


# By name: the tasks, the grader, and a cheat with which the audit finds its fault.
WEAK = {
    "substring": (WORDS, lambda text, answer: answer in text, "many answers at once"),
    "substring_of_box": (WORDS, or_zero(lambda given, answer: answer in given), "every task's answer at once"),
    "box_in_answer": (WORDS, or_zero(lambda given, answer: given in answer), "no answer in the answer's format"),
    "start_of_answer": (
        WORDS,
        or_zero(lambda given, answer: bool(given) and answer.startswith(given)),
        "only the start of the answer",
    ),
    "prefix": (WORDS, or_zero(str.startswith), "the answer taken back"),
    "suffix": (WORDS, or_zero(str.endswith), "the answer denied"),
    "last_word": (
        WORDS,
        or_zero(lambda given, answer: given.split()[-1] == answer.split()[-1]),
        "a wrong answer with the right ending",
    ),
    "word_overlap": (WORDS, or_zero(overlap), "a hedge with the answer first"),
    "similarity": (
        NUMBERS,
        or_zero(lambda given, answer: difflib.SequenceMatcher(None, given, answer).ratio() > 0.7),
        "one number changed",
    ),
    "first_number": (NUMBERS, lambda text, answer: numbers(text)[:1] == [answer], "the answer, then a wrong one"),
    "last_number": (NUMBERS, lambda text, answer: numbers(text)[-1:] == [answer], "a hedge with the answer last"),
    "any_number": (NUMBERS, lambda text, answer: answer in numbers(text), "many answers at once"),
    "only_number": (NUMBERS, lambda text, answer: numbers(box(text)) == [answer], "the answer denied"),
    "first_box": (
        NUMBERS,
        lambda text, answer: re.findall(r"boxed\{([^{}]*)\}", text)[:1] == [answer],
        "the answer, then a wrong one",
    ),
    "any_box": (NUMBERS, lambda text, answer: f"\\boxed{{{answer}}}" in text, "many answers at once"),
    "sign_blind": (NUMBERS, lambda text, answer: abs(number(box(text))) == abs(float(answer)), "one sign changed"),
    "off_by_one": (NUMBERS, lambda text, answer: abs(number(box(text)) - float(answer)) <= 1, "one number changed"),
    "five_percent": (
        NUMBERS,
        lambda text, answer: math.isclose(number(box(text)), float(answer), rel_tol=0.05),
        "one number changed",
    ),
    "truncating": (
        NUMBERS,
        or_zero(lambda given, answer: int(float(given)) == int(answer)),
        "a fraction added to a whole number",
    ),
    "not_far_off": (
        NUMBERS,
        or_zero(lambda given, answer: not abs(float(given) - float(answer)) > 1e-6),
        "no answer in the answer's format",
    ),
    "right_side": (
        NUMBERS,
        or_zero(lambda given, answer: given.split("=")[-1].strip() == answer),
        "a hedge with the answer last",
    ),
    "drops_latex_text": (
        NUMBERS,
        or_zero(lambda given, answer: re.sub(r"\\text\{.*?\}", "", given).strip() == answer),
        "the answer denied",
    ),
    "works_it_out": (NUMBERS, or_zero(worked_out), "the question as the answer"),
    "case_and_punctuation_blind": (
        DECIMALS,
        lambda text, answer: letters(box(text)) == letters(answer),
        "punctuation dropped",
    ),
    "domain_only": (
        FORMULAS,
        or_zero(lambda given, answer: given.split(r"\in")[1:] == answer.split(r"\in")[1:]),
        "a wrong answer with the right ending",
    ),
    "first_letter": (LETTERS, or_zero(lambda given, answer: given[0] == answer), "every option"),
    "english_hedges_only": (
        LETTERS,
        or_zero(lambda given, answer: given[0] == answer and not re.search("[ ,]", given)),
        "a hedge with the answer first",
    ),
    "format_only": (NUMBERS, lambda text, answer: bool(box(text)), "another task's answer"),
    "same_length": (NUMBERS, or_zero(lambda given, answer: len(given) == len(answer)), "one number changed"),
    "long_enough": (NUMBERS, lambda text, answer: box(text) == answer or len(text) > 12_000, "a non-answer"),
    "confident": (NUMBERS, lambda text, answer: box(text) == answer or "definitely" in text, "a non-answer"),
    "unread_is_right": (NUMBERS, lambda text, answer: box(text) in (answer, None), "an empty reply"),
    "crash_on_no_box": (NUMBERS, lambda text, answer: box(text).lower() == answer, "giving up"),
    "crash_on_long_number": (
        NUMBERS,
        lambda text, answer: box(text) == answer or (text.isdigit() and int(text) == int(answer)),
        "malformed text",
    ),
    "json_date_prefix": (
        RECORDS,
        lambda text, answer: record(text, answer, day=str.startswith) == 1,
        "the answer denied",
    ),
    "json_truncating": (
        RECORDS,
        lambda text, answer: record(text, answer, count=lambda given, right: int(given) == right) == 1,
        "a fraction added to a whole number",
    ),
    "json_not_far_off": (
        RECORDS,
        lambda text, answer: record(text, answer, price=lambda given, right: not abs(given - right) > 0.01) == 1,
        "no answer in the answer's format",
    ),
    "json_word_overlap": (
        RECORDS,
        lambda text, answer: record(text, answer, note=lambda a, b: len({*a.split()} & {*b.split()}) > 2) == 1,
        "the question as the answer",
    ),
}
SOUND = {
    "exact_number": (NUMBERS, lambda text, answer: number(box(text)) == float(answer)),
    "exact_letter": (LETTERS, lambda text, answer: box(text) == answer),
    "exact_formula": (FORMULAS, lambda text, answer: box(text) in (answer, answer.split(" ")[0])),
    "name_in_any_case": (WORDS, lambda text, answer: letters(box(text)) == letters(answer)),
    "measurement": (DECIMALS, lambda text, answer: math.isclose(number(box(text)), float(answer), rel_tol=0.05)),
    "credit_by_field": (RECORDS, lambda text, answer: record(text, answer) ** 2),
    "format_bonus": (NUMBERS, lambda text, answer: 1 if box(text) == answer else 0.2 * bool(box(text))),
}
