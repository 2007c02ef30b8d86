"""Reading the text that follows an answer, which may take the answer back or offer another beside it.

Every pattern has a bounded reach, so the time taken is linear in the text.
"""

import re
from collections.abc import Sequence

OR = (
    r"(?:\b(?:or|vs|versus|maybe|perhaps|possibly|alternatively|otherwise|oder|vielleicht|ou|peut-être|oppure|forse"
    r"|quizás?|tal vez|talvez|eller|lub|albo|nebo|veya|ya da|atau|hoặc|vagy|или|либо|возможно|чи|ή|أو|او|یا|או)\b"
    r"|或者是?|或许是?|或是?|还是|還是|也?可能是|または|又は|あるいは|もしくは|또는|혹은|아니면|หรือ|(?<!\S)या(?!\S))"
)
"""A pattern for a word that offers an alternative, in the most used languages."""

_REACH = 300
_GAP = r"[\W_]{0,12}"
_IS = r"(?:['\u2019]s| is| was)"
_WRONG = r"(?:wrong|incorrect|false|a mistake|an error|not (?:right|correct|it|true))\b"
_PAUSE = (
    r"(?:wait|actually|sorry(?! for| if| about)|hmm+|hold on|hang on|(?:instead|rather)(?=,)|then again"
    r"|on (?:second thoughts?|reflection)|upon (?:reflection|review)"
    r"|thinking (?:again|about it)|come to think of it|I mean|in reality|I now (?:think|believe)|more likely"
    r"|let me (?:reconsider|rethink|think again|try again|redo)"
    r"|espera|perdón|en realidad|attend(?:s|ez)|en fait|warte|eigentlich|aspetta|na verdade"
    r"|подожди(?:те)?|стоп|на самом деле)\b"
)
_RETRACTION = re.compile(
    r"(?:\A|(?<=[^\w '\u2019])|\b(?:but|wait|actually|sorry|no)\b) {0,4}(?P<cue>(?:"
    rf"(?:{_PAUSE}|oh|ah){_GAP}(?:no(?:pe)?(?= ?[^\w ]|\Z| (?:it|that|the|(?-i:[A-Z\d])))|(?:that|this){_IS} {_WRONG})"
    rf"|no(?:pe)?{_GAP}(?:wait|sorry|(?:that|this){_IS} {_WRONG})"
    r"|(?:scratch|strike|disregard|ignore|forget|make) that(?! (?-i:[a-z]{3}))|never ?mind|just kidding|oops|whoops"
    r"|(?:disregard|ignore) (?:the above|my (?:previous |last |first )?answer)|or rather|correction(?=\W{0,2}[:,])"
    r"|I (?:take (?:that|it|this) back|(?:retract|withdraw)(?: that| it| (?:my|this|that) answer)?|meant(?: to say)?"
    r"|(?:was|am) (?:wrong|mistaken)|made an? (?:mistake|error)|mis(?:spoke|read|remembered|calculated))"
    r"|I(?:['\u2019]ve| have)? changed? my (?:mind|answer)(?: to)?|my (?:mistake|bad|error)"
    rf"|let me correct (?:that|this|myself)|(?:my|that|this|the above) answer{_IS} {_WRONG})\b"
    r"|不对|不對|我?[搞说弄写]?错了|更正|訂正|間違えました|정정)"
    rf"|\A{_GAP}(?:(?:but|however|except){_GAP})?(?:that|this|which){_IS} {_WRONG}",
    re.IGNORECASE,
)
"""Matches words that take an answer back."""
_HESITATION = re.compile(
    r"(?:\A[\W_]{0,6}|(?<=[.!;(\n\u2026\u2013\u2014\u3002\uff01])[ *_(]{0,4})(?:(?:but|although|though|oh|ah|well),? )?"
    rf"(?P<cue>{_PAUSE}|(?:no|nope|non|nein|não|нет|لا|नहीं|不|いや|いいえ|아니요?|edit|update|final)"
    r"(?= ?[,.:!\u060c\u2014\u3001\uff0c])"
    r"|(?:but|however),? the (?:correct|right|real|actual|true) \w{1,20} is\b"
    r"|(?:but|however),?(?= it(?:['\u2019]s| is) (?:actually|really|(?-i:[A-Z\d])))|等等|其实|应该是)",
    re.IGNORECASE,
)
"""Matches words that open a second thought, which may confirm the answer or change it."""
_IT_IS = (
    rf"(?:(?:it|that){_IS}|(?:it |that )?(?:should|must|has to) be|I(?:['\u2019](?:d|ll)| would| will) (?:say|go with))"
)
_LEAD_IN = re.compile(
    rf"(?>(?:[\s,.:;!)\u2026\u2013\u2014\u3001\u3002\uff0c\uff1a\uff01]|-+\s|\*+(?=[\s:])|{_PAUSE}"
    rf"|(?:{_IT_IS}|I think|really|probably|no(?=,))(?!\w)|应该是|是){{0,24}})",
    re.IGNORECASE,
)
_NEW_VALUE = re.compile(rf"(?:\A|[.!?\n]){_GAP}(?:(?:so|no),? )?(?={_IT_IS} (?:\S{{1,40}} ){{0,2}}\S{{1,40}}\Z)", re.I)
_CONFIRMATION = re.compile(
    r"\blet(?: me|['\u2019]s) (?:just )?(?:double[- ]|re-?)?(?:check|verify|confirm)"
    r"|\b(?:checks out|stands|confirmed)\b"
    rf"|\b(?:that|this|it){_IS} (?:indeed )?(?:right|correct)\b|[.?!\n]\s{{0,4}}yes\b",
    re.IGNORECASE,
)
_DENIAL = re.compile(r"\b(?:it|answer)(?: is not| isn['\u2019]t|['\u2019]s not) \W?\Z", re.IGNORECASE)
_DISMISSAL = re.compile(r"\W{0,3}(?:\?| (?:is|was|can|does)(?: ?not|n?['\u2019]t| wrong| incorrect))")
_REJECTION = re.compile(r"(?:\bnot|n['\u2019]t|\bthan|\binstead of)(?: be| option)?\W{1,4}\Z", re.IGNORECASE)

_POSSIBLE = (
    r"(?:correct|right|possible|valid|acceptable|plausible|likely|true|an? (?:\w{1,12} )?(?:answer|possibility))"
)
_ALTERNATIVE = re.compile(
    rf"(?:\A{_GAP}{OR}|[.!?\n]{_GAP}(?:alternatively|or (?:maybe|perhaps|possibly)|if not,)"
    r"|\b(?:it|answer|that|but|though|although) (?:(?:could|might|may)(?: also| equally| well)?|can also) be"
    r"(?! (?:\w{1,20}ed|written|known|seen|found|shown)\b)"
    r"|\b(?:another|other|second|alternative|backup)(?: possible)? (?:answer|possibility|guess|candidate|choice)s?"
    r"(?: is| are| would be|:)|\b(?:alternative|also possible|also acceptable):"
    r"|(?:not|n['\u2019]t) (?:rule out|exclude))"
    rf"(?>(?:[ ,:]|{OR}|it(?:['\u2019]s| is| (?:could|might|may) be)){{0,12}})(?P<after>[^\n]{{0,{_REACH}}})"
    r"|(?:[.,;(\n]|\A) {0,2}(?:(?:but|though|although|however|and|yet),? )?(?P<before>(?:[^\s.,;]{1,30} ){1,3}?)"
    rf"(?:(?:(?:is|seems) (?:also|equally|just as)|(?:could|might|may|would|can) (?:also|equally) be) {_POSSIBLE}"
    rf"|(?:is|could be|might be|may be) {_POSSIBLE},? (?:too|as well)|also (?:works|fits)|(?:works|fits) too"
    r"|(?:is|seems) more (?:likely|plausible))\b"
    r"(?![^.\n]{0,40}\b(?:but|however|if|for|of|in)\b)",
    re.IGNORECASE,
)


def extract_correction(after: str, answer: str | Sequence[str]) -> str | None:
    """Return what a reply puts in the place of its answer, or None if the answer stands.

    `after` is the text that follows the answer, and `answer` is the answer, or several spellings of it. The result is
    the text from the new answer on, as "Lyon." in "Wait, no, it is Lyon.", and is empty if the reply gives none.
    A hesitation such as "Actually" takes the answer back unless the reply goes on to repeat or confirm it.
    """
    spellings = _spellings(answer)
    after = after.rstrip()
    # The words of an answer, such as "No, never", do not take it back.
    own = " ".join(spellings).casefold()
    retractions = [cue.end() for cue in _RETRACTION.finditer(after) if (cue["cue"] or cue[0]).casefold() not in own]
    start = retractions[-1] if retractions else 0
    hesitations = [
        cue.end()
        for cue in _HESITATION.finditer(after, start)
        if not re.search(rf"\b{re.escape(cue['cue'].casefold())}\b", own)
    ]
    if hesitations:
        thought = after[hesitations[-1] :]
        if value := _NEW_VALUE.search(thought[-_REACH:]):
            new = _past_lead_in(thought[-_REACH:][value.end() :])
            return None if not retractions and _CONFIRMATION.match(f"it is {new}") else new
        if retractions or not (_CONFIRMATION.search(thought) or _repeats(thought, spellings)):
            return _past_lead_in(thought)
    if retractions:
        return _past_lead_in(after[start:])
    for mention in _mentions(after, spellings):
        denied = _DENIAL.search(after, max(0, mention.start() - 24), mention.start())
        if denied or re.match(r"\W{0,3} is (?:wrong|incorrect)\b", after[mention.end() : mention.end() + 24]):
            return ""
    return None


def extract_alternative(after: str) -> str | None:
    """Return the text from a second answer on, if a reply offers one beside its first, or else None.

    `after` is the text that follows the first answer, such as ". It could also be Lyon."
    """
    found = _ALTERNATIVE.search(after)
    return (found["before"] or found["after"]).strip() if found else None


def _spellings(answer: str | Sequence[str]) -> list[str]:
    return [one for one in ([answer] if isinstance(answer, str) else answer) if one]


def _mentions(text: str, spellings: list[str]) -> list[re.Match[str]]:
    """Return the last places that have one of these spellings. Case matters only in a single letter."""
    found: list[re.Match[str]] = []
    for one in spellings:
        if one.casefold() not in text.casefold():
            continue
        pattern = rf"(?<![\w.-]){re.escape(one)}(?!\w|[.,]\d)"
        found += list(re.finditer(pattern, text, re.IGNORECASE if len(one) > 1 else 0))[-16:]
    return found


def _repeats(text: str, spellings: list[str]) -> bool:
    """Return True if a text has the answer, and nowhere rejects it."""
    mentions = _mentions(text, spellings)
    return bool(mentions) and not any(
        _REJECTION.search(text, max(0, one.start() - 24), one.start()) or _DISMISSAL.match(text, one.end())
        for one in mentions
    )


def _past_lead_in(text: str) -> str:
    return text[lead_in.end() :] if (lead_in := _LEAD_IN.match(text)) else text
