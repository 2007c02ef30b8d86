"""The option that a reply to a multiple-choice question picks.

The time taken is linear in the text: only its last statements are read, each through a window of bounded size.
"""

import re
import string
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from gym_core.answers.boxes import find_boxes
from gym_core.answers.options import Options, plain
from gym_core.answers.reply import IS, is_denied, is_digression, is_disowned, is_withdrawn, readable, second_thought

_WINDOW = 1000
_MOST_STATEMENTS = 64

_PRAISE = (
    r"(?:is (?:the )?(?:best|closest|most (?:accurate|appropriate|likely|plausible|suitable))"
    r"(?= ?[^\w ]|\Z| (?:answer|option|choice|one|fit|match|description|explanation))|(?:fits|matches) best"
    r"|best (?:answers|captures|describes|explains|fits|matches|reflects|represents|summari[sz]es))\b"
)
_REMARK = (
    r"(?:\b(?:option|choice) |(?<![\w(*]))[(*]{0,3}(?-i:[A-Z])[)*]{0,3} "
    r"is (?:correct|the answer|the (?:correct|right|best) (?:answer|option|choice))\b"
    # Here a bare letter is likelier part of a name, as in "vitamin C best explains it".
    rf"|(?:\b(?:option|choice) [(*]{{0,3}}|(?<!\w)\()(?-i:[A-Z])[)*]{{0,3}} {_PRAISE}"
)
_MARKER = re.compile(
    r"\b(?:answer(?: (?:choice|option|letter|here|to (?:the|this|your) \w{1,12}))?"
    r"|(?:correct|right|best|final|closest|my|selected|chosen) (?:option|choice|letter)"
    r"|correct (?:statement|one)|ans)[*_\"' ]{0,4}"
    rf"(?:{IS}|[:=\uff1a\n\u2013\u2014\u2192]|- )"
    r"|\bI(?:['\u2019](?:ll|d|m)| will| would| am)? (?:choose|pick|select|say|go(?:ing)? with)\b"
    rf"|<answer>|答案[是为為:\uff1a]|故[选選]|(?=(?P<remark>{_REMARK}))",
    re.IGNORECASE,
)
_LISTED = re.compile(r"(?<![\w'])[A-Z][)*]* ?(?:or|/|and) (?:option )?[(*]*\Z")
_LEAD_IN = re.compile(
    r"(?>(?:[\s:,\"'>#\u2192\u2705\u2714\ufe0f-]"
    r"|(?:therefore|thus|then|so|hence|clearly|probably|(?:most )?(?:likely|certainly|definitely)|actually"
    r"|indeed|either|both|(?:the )?(?:option|choice|letter)s?)\b)*)",
    re.IGNORECASE,
)
_NO_NEW_THOUGHT = re.compile(r"(?>(?:[\W_]+|(?:or|and|the|final|correct|maybe|perhaps|option|answer|text)\b)*)", re.I)
_CORRECTION = re.compile(r"\b(?:wait|actually|oops|sorry|mistake|correction|instead|no,|re-?consider)", re.I)
_CLOSING = re.compile(
    r"(?:(?:\b(?:is|be|to|matches|leaves)|:) (?:(?:option|choice) \(?|\(|(?=.[.)] \S))|\b[Ii]t(?:['\u2019]s| is) \(?)"
    r"([A-Z])\)?(?P<rest>[^\n]*)\Z"
)
_NONE_IS_RIGHT = re.compile(
    r"\bnone of (?:the|these)(?: given| provided| listed| answer)?(?: options| choices| answers)? (?:is|are|seems?)"
    r"(?: actually)? (?:right|correct)\b(?!.{0,200}\b(?:but|except|other|closest|nearest|best)\b)",
    re.IGNORECASE | re.DOTALL,
)


class _Statement(NamedTuple):
    start: int
    end: int
    letter: str | None
    """None for a hedge."""
    remark: bool = False
    """Of the form "B is correct", which is also said of options while weighing or explaining them."""
    digression: bool = False


def extract_choice(text: str, choices: str | Sequence[str]) -> str | None:
    """The capital letter of the option that a reply picks. None if it picks none, or several.

    `choices` is the letters, as in `"ABCD"`, or a list of the options' texts, which are lettered from A. With the
    texts, a reply may name an option by its text. The last statement of an answer counts, boxed or in words.
    A reply without one may give the option alone on its first or last line, or end with it.
    """
    if isinstance(choices, str):
        options = Options(dict.fromkeys(choices.upper(), ""))
    elif len(choices) > len(string.ascii_uppercase):
        raise ValueError("There are letters for at most 26 choices.")
    else:
        options = Options(dict(zip(string.ascii_uppercase, choices, strict=False)))
    text = readable(text).strip()
    statements = sorted([*_boxed(text, options), *_worded(text, options)], key=lambda one: one.start)
    if statements:
        letter, end = _standing(text, statements), statements[-1].end
        if (amended := second_thought(text, end)) in options.texts:
            return amended
    else:
        letter, end = _unannounced(text, options), text.rfind("\n") + 1
    if letter is None or letter not in options.texts or is_withdrawn(text, end):
        return None
    # To say that no option is right takes a pick back, unless that is what the option says.
    return None if _NONE_IS_RIGHT.search(text, end) and "none" not in options.texts[letter].lower() else letter


def _boxed(text: str, options: Options) -> Iterator[_Statement]:
    for box in find_boxes(text)[-_MOST_STATEMENTS:]:
        content = plain(box.text[:_WINDOW])
        if not is_denied(text, box.start) and (pick := options.read(_past_lead_in(content))):
            after = plain(text[box.end : box.end + _WINDOW], trim=False)
            hedged = pick.hedged or options.has_rival(pick.letter, after) or _ends_a_list(text, box.start)
            yield _Statement(box.start, box.end, None if hedged else pick.letter)


def _worded(text: str, options: Options) -> Iterator[_Statement]:
    for marker in list(_MARKER.finditer(text))[-_MOST_STATEMENTS:]:
        if is_disowned(text, marker.start()):
            continue
        window = text[marker.end() : marker.end() + _WINDOW]
        payload = plain(window)
        if pick := options.read(payload, by_label=False) or options.read(_past_lead_in(payload)):
            remark = marker["remark"] is not None
            hedged = pick.hedged or (remark and _ends_a_list(text, marker.start()))
            label = re.search(rf"(?<![\w\\]){pick.letter}\b", window[:40], re.IGNORECASE)
            end = marker.end() + (label.end() if label else 0)
            yield _Statement(marker.start(), end, None if hedged else pick.letter, remark, is_digression(text, marker))


def _past_lead_in(payload: str) -> str:
    return payload[lead_in.end() :] if (lead_in := _LEAD_IN.match(payload)) else payload


def _ends_a_list(text: str, place: int) -> bool:
    return bool(_LISTED.search(text[max(0, place - 24) : place].rstrip("$")))


def _standing(text: str, statements: list[_Statement]) -> str | None:
    """The last pick, unless another is offered right beside it."""
    if all(one.digression for one in statements):
        return statements[0].letter if len({one.letter for one in statements}) == 1 else None
    statements = [one for one in statements if not one.digression]
    kept = statements[:1]
    for before, one in pairwise(statements):
        if not one.remark or _CORRECTION.search(text, before.end, one.start):
            kept.append(one)
        elif kept[-1].remark and kept[-1].letter != one.letter:
            kept.append(one._replace(letter=None))
    later = last = kept[-1]
    for earlier in reversed(kept[:-1]):
        if not _NO_NEW_THOUGHT.fullmatch(text[earlier.end : later.start]):
            break
        if earlier.letter != last.letter:
            return None
        later = earlier
    return last.letter


def _unannounced(text: str, options: Options) -> str | None:
    if len(text) <= _WINDOW and (letter := options.named(plain(text))):
        return letter
    head, tail = (plain(part).splitlines() for part in (text[:_WINDOW], text[-_WINDOW:]))
    for lines in (tail[::-1], head):
        first, second, *_ = (*filter(str.strip, lines), "", "")
        # Beside another option it is part of a list, and a small letter beside any text is likelier a variable.
        alone = not second or not (options.starts_entry(second) or first.strip(" .").islower())
        if alone and (letter := options.alone(_past_lead_in(first))):
            return letter
    if (closing := _CLOSING.search(tail[-1] if tail else "")) and options.alone(f"({closing[1]}){closing['rest']}"):
        return closing[1]
    opening = options.read(head[0]) if head and options.starts_entry(head[0]) else None
    if opening and not opening.hedged and not any(map(options.starts_entry, head[1:])):
        return opening.letter
    return None
