"""Grading the answers that a reply states against a reference."""

import dataclasses
import functools
import re
from collections.abc import Sequence
from typing import NamedTuple

from gym_core import WorkerKilled, run_killable
from gym_core.answers import extract_math
from gym_plugins.environments.math.answer import MAX_ANSWER_CHARS, Entry, read_answer, write_answer
from gym_plugins.environments.math.form import is_unfinished
from gym_plugins.environments.math.matching import Matcher
from gym_plugins.environments.math.question import Question
from gym_plugins.environments.math.tokens import MARK, NUMBER, WORD, spell, tokenize
from gym_plugins.environments.math.tree import Node, has, variables
from gym_plugins.environments.math.values import Budget, OutOfSteps, Tolerance, TooLarge, has_value
from gym_plugins.environments.math.words import TAKEN_BACK

_STEPS_IN_PROCESS = 20_000
"""A comparison that needs more is moved to a worker, so that it holds up no other episode."""
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,100}")
_WORKED_SOLUTION = re.compile(r"\\boxed|\\fbox|^####|\banswer(?: is\b|:)", re.IGNORECASE | re.MULTILINE)
_YES_AND_NO = (Node("word", (), "yes"), Node("word", (), "no"))


class Grade(NamedTuple):
    is_right: bool
    answer: str | None
    """The answer in its canonical spelling, or None if the reply has none."""
    is_reference_unreadable: bool = False
    """True if the reference is neither mathematics nor one word, and so was compared as text."""
    is_killed: bool = False
    """True if the answer was called wrong because it could not be computed."""


@functools.lru_cache(maxsize=4096)
def checked_reference(text: str) -> str:
    """Return the final answer in a reference, which may be a worked solution. Raises `ValueError` for a faulty one."""
    if _WORKED_SOLUTION.search(text):
        text = ", ".join(extract_math(text, finished=False)) or text
    text = re.sub(r"(?:\\noindent|\\\\|\s){1,40}\Z", "", text)  # What is left of a page of LaTeX.
    if _INTEGER.fullmatch(text):
        return text
    if len(text) > MAX_ANSWER_CHARS:
        raise ValueError(rf"should have at most {MAX_ANSWER_CHARS} characters, or its final answer in \boxed{{}}")
    entries = _read_reference(text, Question(), True)
    if not entries or re.fullmatch(r"[-+]?nan", text, re.IGNORECASE):
        raise ValueError("should not be blank or NaN")
    braces = re.findall(r"\\.|([{}])", text)
    if braces.count("{") != braces.count("}"):
        raise ValueError("should close each brace that it opens")
    for value in (entry.value for entry in entries if entry.value.kind in ("divide", "negate", "add", "multiply")):
        is_number = not (variables(value) or has(value, "infinity", "tuple", "matrix", "set", "numbers", "ellipsis"))
        try:
            if is_number and not has_value(value, Budget(_STEPS_IN_PROCESS)):
                raise ValueError("should have a value, and this one is undefined")
        except (TooLarge, OutOfSteps):
            continue
    return text


def stated_answers(reply: str, reference: str, is_finished: bool = True) -> list[str]:
    """Return the final answers in a reply. Only the kind of the reference matters here, never its value."""
    is_yes_or_no = not _INTEGER.fullmatch(reference) and _is_yes_or_no(_read_reference(reference, Question(), True))
    return extract_math(reply, finished=is_finished, yes_or_no=is_yes_or_no)


async def grade(
    stated: Sequence[str], reference: str, question: str = "", tolerance: Tolerance | None = None, timeout: float = 10
) -> Grade:
    """Compare the answers that `stated_answers` found with a reference that `checked_reference` returned."""
    try:
        return compare(stated, reference, question, tolerance, _STEPS_IN_PROCESS)
    except OutOfSteps:
        pass
    try:
        graded: Grade = await run_killable(compare, stated, reference, question, tolerance, timeout=timeout)
    except WorkerKilled:
        return Grade(False, write_answer(_read_stated(stated, Question(question), True)), is_killed=True)
    return graded


def compare(
    stated: Sequence[str], reference: str, text: str = "", tolerance: Tolerance | None = None, steps: int | None = None
) -> Grade:
    """Do the work of `grade`, for the question in `text`. Raises `OutOfSteps` after that many `steps`."""
    if len(stated) == 1 and not tolerance and _INTEGER.fullmatch(stated[0]) and _INTEGER.fullmatch(reference):
        return Grade(stated[0] == reference, stated[0])
    question = _question(text)
    matcher = Matcher(question, Budget(steps) if steps else Budget(), tolerance)
    wanted, given = _read_reference(reference, question, True), _read_stated(stated, question, True)
    is_unreadable = any(entry.value.kind == "text" for entry in wanted)
    if not (wanted and given):
        return Grade(False, write_answer(given) or None, is_unreadable)
    if len(stated) == 1 and _spelling(stated[0]) == _spelling(reference):
        return Grade(True, write_answer(given), is_unreadable)
    if _is_yes_or_no(wanted) and len(stated) == 1 and (word := _opening_word(stated[0])):
        return Grade(word == wanted[0].value, word.value)
    if letters := _letters_of_options(wanted, question):
        picked = _picked(given, question, matcher)
        return Grade(picked == letters, ", ".join(picked) or write_answer(given))
    is_right = _is_right(wanted, given, question, matcher)
    if not is_right and len(wanted) + len(given) > 2 and re.search(r"\d,\d", " ".join([reference, *stated])):
        # In a list, the commas of 100,200 may as well separate two numbers.
        is_right = _is_right(
            _read_reference(reference, question, False), _read_stated(stated, question, False), question, matcher
        )
    return Grade(is_right, write_answer(given), is_unreadable, matcher.has_met_too_large and not is_right)


@functools.lru_cache(maxsize=256)
def _question(text: str) -> Question:
    return Question(text)


@functools.lru_cache(maxsize=4096)
def _read_reference(text: str, question: Question, groups_digits: bool) -> Sequence[Entry]:
    """Read a reference once for all its task's rollouts. A "yes" or "no" loses its reason if that has no number."""
    if (word := _opening_word(text)) and re.match(r"\W*(?:\\text\w*\{)?\w+\}?[,.:;]\D*\Z", text):
        return [Entry(word, word.value)]
    return read_answer(text, question, groups_digits=groups_digits)


def _read_stated(stated: Sequence[str], question: Question, groups_digits: bool) -> list[Entry]:
    """Read answers that are offered side by side as one list, in which a value that is repeated counts once."""
    if sum(map(len, stated)) > MAX_ANSWER_CHARS:
        stated = [", ".join(stated)]
    entries = [entry for one in stated for entry in read_answer(one, question, groups_digits=groups_digits)]
    if len(stated) == 1:
        return entries
    has_names = len({entry.name for entry in entries if entry.name}) > 1
    return list({(entry.name if has_names else "", write_answer([entry])): entry for entry in entries}.values())


def _spelling(text: str) -> str:
    return spell(tokenize(text[: MAX_ANSWER_CHARS + 1]))


def _is_right(wanted: Sequence[Entry], given: Sequence[Entry], question: Question, matcher: Matcher) -> bool:
    if matcher.same_answer(wanted, given):
        return not is_unfinished(wanted, given, question, matcher)
    letters = _letters_of_options(given, question)
    if len(letters) != 1 or given[0].option:
        return False
    if wanted[0].option:
        return letters == [wanted[0].option]
    return matcher.same_answer(wanted, read_answer(question.options.get(letters[0], ""), question))


def _is_yes_or_no(entries: Sequence[Entry]) -> bool:
    return len(entries) == 1 and entries[0].value in _YES_AND_NO


def _opening_word(text: str) -> Node | None:
    """Return the "yes" or "no" that an answer opens with, unless it goes on to doubt it or to offer the other."""
    tokens = tokenize(text[:MAX_ANSWER_CHARS])
    words = [{"true": "yes", "false": "no"}.get(one.text.lower(), one.text.lower()) for one in tokens]
    following = next((one.text for one in tokens[1:] if one.kind != MARK), "")
    if not words or words[0] not in ("yes", "no") or following in ("or", "maybe", "perhaps", "is") or "wait" in words:
        return None
    for index, word in enumerate(words):
        is_alone = index + 1 == len(words) or tokens[index + 1].kind not in (WORD, NUMBER)
        is_opposite = word in ("yes", "no") and word != words[0] and (word == "yes" or is_alone)
        if is_opposite and not (tokens[index].text.lower() in ("true", "false") and words[index - 1] in ("is", "not")):
            return None
    return Node("word", (), words[0])


def _letters_of_options(entries: Sequence[Entry], question: Question) -> list[str]:
    """Return the letters in order, if the entries are nothing but letters that can be those of options."""
    letters = [entry.spelling.strip("()") for entry in entries if not (entry.subject or entry.earlier or entry.option)]
    word = letters[0] if len(entries) == len(letters) == 1 else ""
    if word[1:] and word.isupper() and list(word) == sorted(question.options.keys() & set(word)):
        return list(word)  # Several options, as in "ACD".
    if len(letters) != len(entries) or not all(re.fullmatch("[A-Ha-h]", one) for one in letters):
        return []
    is_letter = [
        one.upper() in question.options or (one.isupper() and one not in question.variables) for one in letters
    ]
    return sorted(map(str.upper, letters)) if all(is_letter) else []


def _picked(given: Sequence[Entry], question: Question, matcher: Matcher) -> list[str]:
    """Return the options that an answer picks, by their letters or by their values."""
    if letters := _letters_of_options(given, question):
        return sorted(set(letters))
    options = {letter: read_answer(text, question) for letter, text in question.options.items()}
    unlabelled = [dataclasses.replace(entry, option="") for entry in given]
    by_value = [letter for letter, option in options.items() if matcher.same_answer(option, unlabelled)]
    if labels := {entry.option for entry in given if entry.option}:
        labels.update(letter for entry in given for letter in _letters_of_options([entry], question))
        contradicts = len(labels) == 1 and by_value and not labels.intersection(by_value)
        is_taken_back = not by_value and any(TAKEN_BACK.search(entry.spelling) for entry in given)
        return [] if contradicts or is_taken_back or not given[0].option else sorted(labels)
    if len(by_value) > 1:  # The options are forms of one value, so only the same form picks one.
        by_value = [letter for letter in by_value if write_answer(options[letter]) == write_answer(given)]
    return [letter for letter in by_value if not is_unfinished(options[letter], given, question, matcher)]
