"""The final answer to a math problem, boxed or plainly stated.

The time taken is linear in the text: the patterns that scan all of it have bounded repeats, and the others see a window
of bounded size.
"""

import re
from collections.abc import Iterator
from itertools import islice, pairwise

from gym_core.answers.markup import Mention, find_boxes
from gym_core.answers.prose import (
    BARE_NUMBER,
    HEDGE,
    NUMBER,
    VALUE,
    WINDOW,
    closing_values,
    find_values,
    split_sentences,
    with_rivals,
    without_reason,
)
from gym_core.answers.reply import IS, is_denied, is_digression, is_disowned, is_withdrawn, readable, second_thought

_NEARBY = 200
"""More characters than this between two answers are further work, which supersedes the first."""
_MOST_ANSWERS = 64

_MARKER = re.compile(
    rf"\banswer(?: to (?:the|this|your) \w{{1,12}})?[*_ ]{{0,4}}(?:{IS}|[:=\n\u2192])"
    r"|<answer>|^(?P<terse>####|(?-i:A:))",
    re.IGNORECASE | re.MULTILINE,
)
_LEAD_IN = re.compile(r"(?>(?:\n> |[\s:*_`]|(?:therefore|thus|then|simply|exactly|approximately|about|equal to)\b,?)*)")
_LIST_ITEM = re.compile(r"\d+[.)] +\S")
# A number in running text that ends its sentence with "!". As in "5! ways" and "2 * 5!", others are factorials.
_EXCLAIMED = re.compile(
    rf"((?:[a-z]{{2}}|[:=]\**+) \**+{NUMBER}%?\**+)!++(?=\**+\s*+\Z|\**+\s++[^a-z\d\\$=+/(\u00d7-])"
)

_CORRECTION = re.compile(
    r"\b(?:wait|actually|oops|sorry|mistake|error|wrong|incorrect|correct\w*|instead|however|but|no,"
    r"|re-?(?:check|calculat|comput|consider|do)\w*)",
    re.IGNORECASE,
)
_CONCLUSION = re.compile(
    r"\b(?:answer|therefore|thus|hence|so|finally|total|giv(?:es|ing))\b|\bthen\b.*=", re.IGNORECASE
)
_OR = (
    r"(?>(?:[\s$,(*]|\\[()\[\] ,]|\\q?quad|\\text\{|\})*)or(?: maybe| perhaps| possibly)?"
    r"(?>(?:[\s$*}]|\\[(\[ ,]|\\q?quad)*)"
)
_OR_AFTER = re.compile(rf"{_OR}(?P<value>{NUMBER}|\\d?frac\{{\d+\}}\{{\d+\}})(?=[$*]*(?:[.,)\n]|\\[)\]]|\s*\Z| or ))")
_OR_BEFORE = re.compile(rf"(?<![\w^{{.,/])(?P<value>{NUMBER})\$?(?=[\s,\\]){_OR}\Z")


def extract_math(text: str, *, finished: bool = True) -> list[str]:
    """Return a text's final answer as written: nothing, one answer, or several that it offers side by side.

    A box is preferred to a statement such as "the answer is", and that to the value in the closing sentence. A text
    that was cut short (`finished=False`) has no closing sentence.
    """
    text = _EXCLAIMED.sub(r"\1.", readable(text))
    if boxes := [box for box in find_boxes(text) if not is_denied(text, box.start)]:
        found = _unboxed_rivals(text, _final_answers(text, boxes + _amendment(text, boxes[-1])))
    else:
        statements = list(islice(_statements(text, 0), _MOST_ANSWERS))[::-1]
        found = _final_answers(text, [one for one in statements if VALUE.search(one.text)])
        if statements and not found and not VALUE.search(text, statements[-1].end):
            found = statements[-1:]
        if finished and not found:
            return closing_values(text) or [one.text for one in statements[-1:]]
    if not found or is_withdrawn(text, found[-1].end):
        return []
    if finished and (amended := second_thought(text, found[-1].end)) and BARE_NUMBER.fullmatch(amended):
        return [amended]
    return list(dict.fromkeys(one.text for one in found))


def _amendment(text: str, box: Mention) -> list[Mention]:
    """Return a number declared to be the answer after the last box, unless it may only be the box rounded."""
    if later := next(_statements(text, box.end), None):
        changed = box.text.lstrip("-").isdecimal() or _CORRECTION.search(text, box.end, later.start)
        if changed and BARE_NUMBER.fullmatch(later.text):
            return [later]
    return []


def _final_answers(text: str, mentions: list[Mention]) -> list[Mention]:
    """Return the last answer, with those before it that were neither withdrawn nor a step towards it."""
    standing = mentions[-1:]
    for later, earlier in islice(pairwise(reversed(mentions)), _MOST_ANSWERS):
        gap = text[earlier.end : later.start]
        if len(gap) > _NEARBY:
            break
        declared = "answer" in text[max(0, earlier.start - 30) : earlier.start].lower()
        moved_on = _CORRECTION.search(gap) or (_CONCLUSION.search(gap) and not declared)
        if moved_on and not HEDGE.search(gap[-40:]):
            break
        standing.append(earlier)
    return standing[::-1]


def _unboxed_rivals(text: str, boxes: list[Mention]) -> list[Mention]:
    """Return the boxes, with any number that "or" joins to either end of them."""
    before = _OR_BEFORE.search(text, max(0, boxes[0].start - 60), boxes[0].start)
    after = _OR_AFTER.match(text, boxes[-1].end, boxes[-1].end + _NEARBY)
    first, last = ([Mention(*rival.span(), rival["value"])] if rival else [] for rival in (before, after))
    return first + boxes + last


def _statements(text: str, start: int) -> Iterator[Mention]:
    """Yield the values, or the few words, that follow a phrase such as "the answer is", from last to first."""
    last_line = text.rstrip().rfind("\n")
    markers = list(_MARKER.finditer(text, start))
    answered = start or (markers and not is_digression(text, markers[0]))
    for marker in markers[: -_MOST_ANSWERS - 1 : -1]:
        if is_disowned(text, marker.start()) or (answered and is_digression(text, marker)):
            continue
        window = text[marker.end() : marker.end() + WINDOW]
        lead = lead_in.end() if (lead_in := _LEAD_IN.match(window)) else 0
        sentences = split_sentences(window[lead:])
        sentence = next(sentences, "")
        if "\n" in marker[0] + window[:lead] and _LIST_ITEM.match(window, lead):
            continue
        # "####" also starts a heading, and "A:" a few-shot solution.
        if marker["terse"] and marker.start() < last_line and not BARE_NUMBER.fullmatch(window.partition("\n")[0]):
            continue
        if sentence.endswith("?"):
            continue
        begin, end = marker.end() + lead, marker.end() + lead + len(sentence)
        for following in sentences:
            if not (BARE_NUMBER.fullmatch(following) or HEDGE.match(following.lstrip())):
                break
            sentence = f"{sentence.rstrip('.')} or {following}"
        values = find_values(without_reason(sentence))
        if values and not any(map(str.isalpha, values[0][0])):
            yield from (Mention(begin, end, value) for value in reversed(with_rivals(values, 0)))
        elif not values and 0 < len(sentence.split()) <= 4 and not sentence.endswith(":"):
            yield Mention(begin, end, sentence.strip("*_`. "))
