"""How a short piece of text refers to the options of a question: by letter, or by an option's words."""

import re
import unicodedata
from collections.abc import Mapping
from typing import NamedTuple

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
    """The text without the Markdown and LaTeX that dress an answer."""
    text = unicodedata.normalize("NFKC", text).replace("</answer>", "\n")
    text = _SPACE.sub(" ", _MARKUP.sub("", text))
    text = re.sub(r"\[\[([A-Z])\]\]|(?<!\w)<([A-Z])>", r"(\1\2)", text)
    return text.strip() if trim else text


def _key(text: str) -> str:
    return " ".join(text.split()).strip("\"' ").rstrip(".!\"' ")


class Options:
    """The methods take text that has been through `plain`."""

    def __init__(self, texts: Mapping[str, str]) -> None:
        self.texts = {letter: _key(plain(text)) for letter, text in texts.items()}

    def named(self, text: str) -> str | None:
        """The one option that has exactly these words. A lone letter is a label, whatever the options say."""
        key = _key(text)
        if not key or ((label := _LABEL.fullmatch(key)) and label[label.lastindex or 0].upper() in self.texts):
            return None
        if (labelled := _LABEL_LAST.fullmatch(key)) and self.texts.get(labelled[2]) == labelled[1]:
            return labelled[2]
        exact = [letter for letter, own in self.texts.items() if own == key]
        found = exact or [letter for letter, own in self.texts.items() if own.casefold() == key.casefold()]
        return found[0] if len(found) == 1 else None

    def read(self, text: str, *, by_label: bool = True) -> Pick | None:
        """The option that a text starts with. Its letter may be one that the question does not have."""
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
        """The option on a line that has only its letter, and perhaps its words."""
        label = self._label(line.strip())
        return label[0] if label and not self._past_words(*label).strip(" .!") else None

    def starts_entry(self, line: str) -> bool:
        return bool(_ENTRY.match(line))

    def has_rival(self, letter: str, rest: str) -> bool:
        """Whether what follows a pick offers another option too."""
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
        """The letter that a text starts with, and what follows it."""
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
