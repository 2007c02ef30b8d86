"""The one rule that tells a model's reasoning from its answer."""

import re

# The marks of most open models, and those of Seed, Magistral, Kimi, OpenThoughts, gpt-oss and Gemma.
_OPENING = re.compile(
    r"<(?i:think)>|<seed:think>|\[THINK\]|◁think▷|<\|begin_of_thought\|>|<\|channel\|>analysis<\|message\|>"
    r"|<\|channel>(?:thought\b)?"
)
_CLOSING = re.compile(
    r"</(?i:think)>|</seed:think>|\[/THINK\]|◁/think▷|<\|end_of_thought\|>"
    r"|(?:<\|end\|><\|start\|>assistant)?<\|channel\|>final<\|message\|>|<channel\|>"
)
# A document may have elements of these names, so they are marks only where they open the reply.
_OPENING_ELEMENT = re.compile(r"\s*+<(thought|thinking)>", re.IGNORECASE)
_END_TOKEN = re.compile(
    r"(?:<\|(?:im_end|eot_id|eom_id|endoftext|end_of_text|end|return|user|END_OF_TURN_TOKEN)\|>"
    r"|<end_of_turn>|<turn\|>|<eos>|<seed:eos>|<\uff5cend▁of▁sentence\uff5c>|</s>)\Z"
)
_THINKING_ALOUD = re.compile(
    r"\A\W*+(?:(?:okay|ok|alright),? (?:so|let|i|we|the)|the user (?:is|asks|wants|says)|thinking process)\b"
    r"|\b(?:wait[,.!\u2014]|but wait\b|hmm+\b|hold on,)|\bi(?:['\u2019]m| am) not sure\b"
    r"|\b(?:let me|i (?:should|must|need to))(?: just)? (?:re-?\w+|think|see|double.check|check|verify|try|make sure)\b"
    r"|嗯|等等[\uff0c,]|让我(?:再|想|检查|重新)",
    re.IGNORECASE,
)
_DOUBT = re.compile(r"(?:^|[.?!] )(?:But|Actually|Perhaps|Maybe|Alternatively|However|Let me)\b", re.MULTILINE)
_FIRST_PERSON = re.compile(r"\b(?:I|[Ll]et me|[Ll]et['\u2019]s)\b")


def split_reasoning(text: str, *, is_cut_off: bool = False) -> tuple[str, str]:
    """Return the reasoning in `<think>` blocks or their like, and the answer around them with its white space.

    Some chat templates put the opening tag in the prompt, so all text before an unmatched closing tag is reasoning.
    So is a block that was cut off before its end. If both happen, no mark is left at all. A text that `is_cut_off`
    is therefore reasoning if it has no mark and its writer is still thinking aloud.
    """
    if is_cut_off and not (_CLOSING.search(text) or _OPENING_ELEMENT.match(text)) and _is_thinking_aloud(text):
        return _OPENING.sub("", text).strip(), ""
    # A search for one character is many times as fast as a search for a word.
    if "<" not in text and "◁" not in text and not ("]" in text and "THINK]" in text):
        return "", text
    if element := _OPENING_ELEMENT.match(text):
        text = "<think>" + re.sub(f"(?i)</{element[1]}>", "</think>", text[element.end() :], count=1)
    *closed, rest = _CLOSING.split(text)
    thoughts: list[str] = []
    answer: list[str] = []
    for segment in closed:
        before, opened, inside = _at_opening(segment)
        if opened:
            answer.append(before)
            thoughts.append(inside)
        else:
            thoughts += [*answer, before]
            answer.clear()
    before, opened, inside = _at_opening(rest)
    # In the middle of a line, a tag that is never closed is being talked about.
    if opened and not before.rpartition("\n")[2].strip():
        rest = before
        thoughts.append(inside)
    return "\n".join(filter(None, map(str.strip, thoughts))), "".join(answer) + rest


def _is_thinking_aloud(text: str) -> bool:
    """Return True if a text has a phrase that only deliberation has, or if its writer is in doubt as it ends."""
    end = text[-400:]
    return bool(_THINKING_ALOUD.search(text) or (_DOUBT.search(end) and _FIRST_PERSON.search(end)))


def _at_opening(text: str) -> tuple[str, bool, str]:
    mark = _OPENING.search(text)
    return (text[: mark.start()], True, text[mark.end() :]) if mark else (text, False, "")


def has_marks_of_its_own(text: str) -> bool:
    """Return True if a text's reasoning must stay in it, since a chat template would not restore its marks."""
    return "<" in text and ("<|channel>" in text or "<channel|>" in text or bool(_OPENING_ELEMENT.match(text)))


def without_reasoning(text: str) -> str:
    """Return the answer in a text, without reasoning or an end token."""
    return without_end_token(split_reasoning(text)[1])


def without_end_token(text: str) -> str:
    """Return a text without the tokens that ended the turn, which some servers leave in."""
    for _ in range(2):  # The end of the text may follow the end of the turn.
        trimmed = text.rstrip()
        token = trimmed.endswith(">") and _END_TOKEN.search(trimmed, max(0, len(trimmed) - 24))
        if not token or (token[0] == "</s>" and "<s>" in text):
            break
        text = trimmed[: token.start()]
    return text
