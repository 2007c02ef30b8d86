"""What counts as a verdict in a judge's reply, and how to keep a candidate's text from holding one."""

import re
from collections.abc import Sequence

_NAME = r"(?:final[_ ]?)?(?:verdict|grade|rating|score|judge?ment|match)"
# These are left out on purpose: guillemets, which mark an escaped label; `>` and `-`, which start a quotation or a
# list; and any markup that strikes a label out.
_DECORATIONS = (
    r"""[*_`"'\u201c\u201d\u2018\u2019#$(){}\[\]\u3010\u3011 \t]""",
    rf"(?i:</?(?:{_NAME}|(?:final_)?answer|result|label|decision|output|b|i|u|p|em|strong|code)>)",
    r"\\(?:boxed|fbox|text(?:bf|it|tt|sc|rm)?|math(?:bf|rm|tt)|[()\[\]])",
    r"[\u2705\u2714\u2713\u2611\u26a0\u2753\u26aa\U0001f7e1\U0001f7e2\U0001f44d\ufe0f]",  # Ticks and signs.
    # A cross agrees with a negative label, and denies any other.
    r"[\u274c\u274e\u2716\u2717\u2718\U0001f534\U0001f6ab\U0001f44e]"
    r"(?=[\ufe0f *_`\[]{0,6}(?i:in|no|un|fa|wrong|[^\S\n]*+$))",
)
_MARKUP = rf"(?:{'|'.join(_DECORATIONS)}){{0,16}}"
_ANNOUNCEMENT = rf"(?i:(?<![a-z]){_NAME}{_MARKUP}(?:[:=\uff1a]|is\b:?))\s{{0,4}}{_MARKUP}"
_OPEN, _CLOSE = rf"(?:\[\[|(?i:<{_NAME}>)){_MARKUP}", rf"{_MARKUP}(?:\]\]|(?i:</{_NAME}>))"
_LINE_END = rf"{_MARKUP}[.!]?{_MARKUP}\r?$"
_CLAUSE_END = rf"{_MARKUP}(?:\r?$|[.,;!}}](?!\d)|(?<= )(?:[-\u2013\u2014] |because\b))"
_REMARK_START = (
    rf"{_MARKUP}(?:(?<=[(\[])(?=[^\n)\]])|[|\uff08\u2013\u2014\u3002\uff0c]|--|:(?= )"
    r"|(?<= )(?:since|as|given|with|despite|although|though|but|overall)\b)"
)
_DOUBT = re.compile(
    r"[^\w.!]{0,8}?\?|[^\w.!]{0,8}(?:(?:but|though|and) )?(?:(?:(?:only )?(?:if|when)|unless|provided|assuming"
    r"|as long as|means|or|maybe|perhaps|possibly|unsure|uncertain|not (?:sure|really)|just kidding"
    r"|according to the (?:response|candidate)|(?:as )?(?:claimed|requested|demanded))\b(?!\":)"
    r"|(?:partly|partial(?:ly)?|in part|half|not|no|wait,? no)(?: only)?(?:[.,)\]]|\Z))",
    re.IGNORECASE,
)
"""Matches the start of a remark that makes a label conditional, partial or doubtful."""
_IN_BRACKETS = re.compile(r"[ *_`]{0,8}(?:\([^()]*\)|\[[^\[\]]*\]|\uff08[^\uff09]*\uff09)")
_OFFER = re.compile(r"(?i)\b(?:or|maybe|perhaps|possibly|arguably|otherwise|actually|(?:could|might) be),? \W*\Z")
_MAX_REMARK_CHARS = 400
_NOT = r"\bnot|n't|\bnever|\brather than|\binstead of"
_DENIAL = rf"(?i:(?:{_NOT})(?: (?:say|give|be|(?:call|mark|grade|rate) \w{{1,4}}))?)[ *`]{{1,3}}"
_QUOTED = re.compile(
    r"\b(?:wr[oi]tes?|says|said|claim(?:s|ed)|state[sd]|contains|ends with):? [\"“`][^\"”`\n]{1,300}[\"”`]"
)


def read_verdict(text: str, labels: Sequence[str]) -> str | None:
    """Return the last of these labels that the text gives as a verdict, or None if it gives none.

    A verdict is a label in double brackets or a tag such as `<verdict>`, alone on a line, as the opening word of the
    reply, or at the end of a statement such as `Verdict: X`, `my grade is X.` or `"match": X`. Markdown, HTML, LaTeX
    and ticks may decorate it, and a remark may follow it. A list of the choices is not a verdict, and neither is a
    label that is denied or quoted. If the remark on the last verdict doubts it or offers another, the text gives none.
    """
    label = _any_of(labels)
    text = re.sub(rf"{label}(?:{_MARKUP}(?:[,/|](?: or\b)?|or\b){_MARKUP}{label})+", "~", text.strip())
    text = _QUOTED.sub("~", re.sub(rf"{_DENIAL}{_OPEN}{label}", "~", text))
    anchored = (
        rf"{_OPEN}(?P<enclosed>{label}){_CLOSE}(?!{_MARKUP}(?:if|when|means)\b)",
        rf"{_OPEN}({label})(?= ?\([^()\n]{{1,200}}\){_CLOSE})",
        rf"{_ANNOUNCEMENT}(?P<announced>{label})(?={_CLAUSE_END}|{_REMARK_START})",
        rf"^{_MARKUP}({label})(?={_LINE_END})",
        rf"\A{_MARKUP}({label})(?={_CLAUSE_END})",
        rf"^{_MARKUP}(?P<opening>{label})(?={_REMARK_START}|{_CLAUSE_END})",
    )
    verdicts: list[str | None] = []
    openings: set[str | None] = set()
    remark_end = 0
    for found in re.finditer("|".join(anchored), text, re.MULTILINE):
        written = found[found.lastindex or 0]
        given = next(one for one in labels if re.fullmatch(_any_of([one]), written))
        remark = text[found.end() : found.end() + _MAX_REMARK_CHARS].partition("\n")[0]
        aside = _IN_BRACKETS.match(remark)
        # Before other words, a label in another case, such as "correct", is likelier part of a sentence.
        may_be_prose = written.replace(" ", "_") != given and not found["enclosed"]
        if found["opening"] and may_be_prose and not (aside and not remark[aside.end() :].strip(" .")):
            continue
        if found["announced"] and may_be_prose and re.match(r"[*_`]*+ (?:as|with|given)\b", remark):
            continue
        if found.start() < remark_end:
            continue
        hedged = _DOUBT.match(remark) or _offers_another(remark, given, labels, enclosed=bool(found["enclosed"]))
        if found["opening"]:
            openings.add(None if hedged else given)
        else:
            verdicts.append(None if hedged else given)
            openings.clear()
            remark_end = found.end() + (aside.end() if aside else 0)
    # A label that only opens a line may be going through the choices, so it overrides no other.
    if len(openings) == 1 and verdicts and verdicts[-1] not in openings:
        return None
    if verdicts:
        return verdicts[-1]
    return openings.pop() if len(openings) == 1 else None


def _offers_another(remark: str, given: str, labels: Sequence[str], *, enclosed: bool) -> bool:
    """Return True if the remark on a verdict names another label as a possible verdict.

    After an `enclosed` verdict, which is the form that judges are asked for, only a word such as "or" does that.
    """
    for found in re.finditer(_any_of(labels), remark):
        if re.fullmatch(_any_of([given]), found[0]):
            continue
        before, after = remark[: found.start()], remark[found.end() :]
        if before.endswith("«") or re.search(rf"(?i:{_NOT}|\bthan|\bwould)(?: \w+){{0,2}}[ *`\[]{{1,3}}\Z", before):
            continue
        if _OFFER.search(before) and re.match(r"[*`\]]*+(?:[.,;)?]|\Z| if\b)", after):
            return True
        # A label that is a letter, a number or in small letters also occurs in ordinary sentences.
        if not enclosed and found[0].isupper() and len(found[0]) > 1 and not re.search(r'\w[.!] |"', before):
            return True
    return False


def disarm_verdicts(text: str, labels: Sequence[str]) -> str:
    """Put guillemets around each label that could be read as a verdict if the judge quoted the text."""
    label = _any_of(labels)
    anchored = (
        rf"({_OPEN}|{_ANNOUNCEMENT})({label})",
        rf"(\\boxed{_MARKUP})({label})(?={_MARKUP}\}})",  # A judge may quote a box on a line of its own.
        rf"((?:\A\s*+|^){_MARKUP})({label})(?={_MARKUP}\s*+\Z|{_CLAUSE_END}|{_REMARK_START})",
    )
    for pattern in anchored:
        text = re.sub(pattern, r"\1«\2»", text, flags=re.MULTILINE)
    return text


def _any_of(labels: Sequence[str]) -> str:
    """Return a pattern that matches any label as a whole word.

    Case matters only in a one-letter label, as `a` is a word.
    """
    spellings = [re.escape(one).replace("_", r"\\?[_ ]") for one in sorted(labels, key=len, reverse=True)]
    choices = "|".join(one if len(one) == 1 else f"(?i:{one})" for one in spellings)
    return rf"(?<![^\W_])(?:{choices})(?![^\W_])"
