"""Finding the option that a reply to a multiple-choice question picks, by its letter or by its words.

The time taken is linear in the text: only its last statements are read, each through a window of bounded size.
"""

import re
import string
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from gym_core.answers.markup import find_boxes
from gym_core.answers.reply import IS, is_denied, is_digression, is_disowned, is_withdrawn, readable, second_thought

_MARKUP = re.compile(
    r"\\(?:boxed|fbox|text\w{0,4}|math\w{2,3}|bf|left|right)\b|\\[()\[\],;!]|[$*_`{}]|</?(?:b|strong)>"
)
_SPACE = re.compile(r"(?>(?:[^\S\n]|\\ |\\q?quad\b)+)")
_LABEL = re.compile(
    r"[(\[] ?(?P<enclosed>[A-Za-z]) ?(?:[)\]]|\Z)|(?P<bare>[A-Za-z])(?![\w^]|['\u2019.-]\w| ?[=+<>^])\)?"
)
_LABEL_LAST = re.compile(r"(.+) \((?:[Oo]ption )?([A-Z])\)")
_ENTRY = re.compile(r"[\s>#-]*+(?:[(\[][A-Z][)\]]|[A-Z](?:[).:](?!\w)| - | *\Z))")
_WORD_FOLLOWS = re.compile(r" (?!(?:or|and|because|since|as|is|which)\b)[\w\"']")
_REJECTED = re.compile(r" is (?:wrong|incorrect|not|too)\b")
_SEVERAL = re.compile(r"[A-Z]{2,26}\b(?! \w)")
_JOINER = re.compile(
    r"(?>(?:[ ,;/|&+(](?![A-Za-z]\))|[ ,;/|&+]|[.?]++(?=\s+(?:or|maybe|perhaps|alternatively)\b)\s+"
    r"|(?:and|also|as well as|but|options?|choices?|it)\b"
    r"|(?P<doubt>or|vs|maybe|perhaps|possibly|alternatively|(?:could|might|may)(?: also)? be)\b)+)",
    re.IGNORECASE,
)
_LATER_RIVAL = re.compile(
    r"[^.\n]{0,200}?\b(?:or|(?P<else>otherwise)) (?:option )?(?:\((?P<enclosed>[A-Z])\)"
    r"|(?P<bare>[A-Z])(?(else)(?:[).:]|$)|[).:] ))"
)
_REASON = re.compile(r"\b(?:because|since|as|not|than|unlike|neither|while|whereas)\b")


class Pick(NamedTuple):
    letter: str
    hedged: bool = False


def plain(text: str, *, trim: bool = True) -> str:
    """Return a text without the Markdown and LaTeX around an answer."""
    text = unicodedata.normalize("NFKC", text).replace("</answer>", "\n")
    text = _SPACE.sub(" ", _MARKUP.sub("", text))
    text = re.sub(r"\[\[([A-Z])\]\]|(?<!\w)<([A-Z])>", r"(\1\2)", text)
    return text.strip() if trim else text


def _key(text: str) -> str:
    return " ".join(text.split()).strip("\"' ").rstrip(".!\"' ")


class Options:
    """The options of a question. Its methods take text that has been through `plain`."""

    def __init__(self, texts: Mapping[str, str]) -> None:
        self.texts = {letter: _key(plain(text)) for letter, text in texts.items()}

    def named(self, text: str) -> str | None:
        """Return the one option that has exactly these words. A lone letter is a label, whatever the options say."""
        key = _key(text)
        if not key or ((label := _LABEL.fullmatch(key)) and label[label.lastindex or 0].upper() in self.texts):
            return None
        if (labelled := _LABEL_LAST.fullmatch(key)) and self.texts.get(labelled[2]) == labelled[1]:
            return labelled[2]
        exact = [letter for letter, own in self.texts.items() if own == key]
        found = exact or [letter for letter, own in self.texts.items() if own.casefold() == key.casefold()]
        return found[0] if len(found) == 1 else None

    def read(self, text: str, *, by_label: bool = True) -> Pick | None:
        """Return the option that a text starts with. Its letter may be one that the question does not have."""
        line = text.partition("\n")[0]
        if letter := self.named(line) or self.named(re.split(r"(?<=\w\w)\. |,? (?:because|since) ", line)[0]):
            return Pick(letter)
        if not by_label:
            return None
        if (several := _SEVERAL.match(text)) and set(several[0]) <= self.texts.keys():
            return Pick(text[0], hedged=True)
        if not (label := self._label(text)) or _REJECTED.match(label[1]):
            return None
        letter, rest = label
        # "X" stands for the letter in an instruction that the reply repeats.
        return Pick(letter, self.has_rival(letter, rest)) if letter in self.texts or letter != "X" else None

    def alone(self, line: str) -> str | None:
        """Return the option on a line that has only its letter, and perhaps its words."""
        label = self._label(line.strip())
        return label[0] if label and not self._past_words(*label).strip(" .!") else None

    def has_rival(self, letter: str, rest: str) -> bool:
        """Return True if the text after a pick offers another option too."""
        while True:
            rest = self._past_words(letter, rest)
            joiner = _JOINER.match(rest)
            label = self._label(rest[joiner.end() :]) if joiner else None
            if not (joiner and label and label[0] in self.texts):
                break
            if label[0] != letter:
                # In "B, and C is wrong" the second letter starts a remark.
                return bool(joiner["doubt"]) or not re.match(r" (?!or\b|and\b)[a-z]{2}", self._past_words(*label))
            rest = label[1]
        if joiner and joiner["doubt"] and (other := rest[joiner.end() :].partition("\n")[0].strip(" .)")):
            # After a comma, as in "B, or 12 metres", the pick may only be restated.
            named = self.named(other)
            if named != letter and (named or rest.startswith(" or ")):
                return True
        if (later := _LATER_RIVAL.match(rest)) and not _REASON.search(later[0]):
            return (later["enclosed"] or later["bare"]) in self.texts.keys() - {letter}
        line, _, following = rest.partition("\n")
        return not line.strip(" .,") and self.alone(following.partition("\n")[0]) in self.texts.keys() - {letter}

    def _label(self, text: str) -> tuple[str, str] | None:
        """Return the letter that a text starts with, and what follows it."""
        if not (label := _LABEL.match(text)):
            return None
        written, rest = label["enclosed"] or label["bare"], text[label.end() :]
        letter = written.upper()
        could_be_a_word = len(label[0]) == 1 and (written.islower() or written in "AI")
        if could_be_a_word and _WORD_FOLLOWS.match(rest) and self._past_words(letter, rest) == rest:
            return (letter, rest) if re.match(r" [B-HJ-Z]\b(?![\w-]| [a-z]{2})", rest) else None
        return letter, rest

    def _past_words(self, letter: str, rest: str) -> str:
        """Skip the option's own words, which may mention others: "Both A and B"."""
        own, words = self.texts.get(letter), rest.lstrip(" .:,(\"'-\u2013\u2014")
        if own and words[: len(own)].casefold() == own.casefold() and not words[len(own) : len(own) + 1].isalnum():
            return words[len(own) :].lstrip(")\"'")
        return rest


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
    """The option picked, or None for a hedge between several."""
    remark: bool = False
    """True for the form "B is correct", which is also said of options while weighing or explaining them."""
    digression: bool = False


def extract_choice(text: str, choices: str | Sequence[str]) -> str | None:
    """Return the capital letter of the option that a reply picks, or None if it picks none or several.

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
        letter, end = _final_pick(text, statements), statements[-1].end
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


def _final_pick(text: str, statements: list[_Statement]) -> str | None:
    """Return the last pick, unless another is offered right beside it."""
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
    """Return the option that a reply gives without stating that it is the answer."""
    if len(text) <= _WINDOW and (letter := options.named(plain(text))):
        return letter
    head, tail = (plain(part).splitlines() for part in (text[:_WINDOW], text[-_WINDOW:]))
    for lines in (tail[::-1], head):
        first, second, *_ = (*filter(str.strip, lines), "", "")
        # Beside another option it is part of a list, and a small letter beside any text is likelier a variable.
        alone = not second or not (_ENTRY.match(second) or first.strip(" .").islower())
        if alone and (letter := options.alone(_past_lead_in(first))):
            return letter
    if (closing := _CLOSING.search(tail[-1] if tail else "")) and options.alone(f"({closing[1]}){closing['rest']}"):
        return closing[1]
    opening = options.read(head[0]) if head and _ENTRY.match(head[0]) else None
    if opening and not opening.hedged and not any(map(_ENTRY.match, head[1:])):
        return opening.letter
    return None
