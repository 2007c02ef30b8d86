"""The one rule that tells a model's reasoning from its answer."""

import re

# The marks of most open models, and those of Seed, Magistral, Kimi, OpenThoughts and gpt-oss.
_OPENING = re.compile(
    r"<(?i:think)>|<seed:think>|\[THINK\]|◁think▷|<\|begin_of_thought\|>|<\|channel\|>analysis<\|message\|>"
)
_CLOSING = re.compile(
    r"</(?i:think)>|</seed:think>|\[/THINK\]|◁/think▷|<\|end_of_thought\|>"
    r"|(?:<\|end\|><\|start\|>assistant)?<\|channel\|>final<\|message\|>"
)


def split_reasoning(text: str) -> tuple[str, str]:
    """Return the reasoning in `<think>` blocks or their like, and the answer around them with its white space.

    Some chat templates put the opening tag in the prompt, so all text before an unmatched closing tag is reasoning.
    So is a block that was cut off before its end.
    """
    if "<" not in text and "THINK]" not in text and "◁" not in text:
        return "", text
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


def _at_opening(text: str) -> tuple[str, bool, str]:
    mark = _OPENING.search(text)
    return (text[: mark.start()], True, text[mark.end() :]) if mark else (text, False, "")


def without_reasoning(text: str) -> str:
    return split_reasoning(text)[1]
