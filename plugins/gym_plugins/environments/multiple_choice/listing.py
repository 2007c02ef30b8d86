"""Show the model a question's options."""

import re
from collections.abc import Sequence
from string import ascii_uppercase
from typing import Any

from gym_core import Request


def with_choices(request: Request, choices: Sequence[str], instruction: str) -> Request | None:
    """Return the request with the options and the instruction added to its last user message.

    Return None if that message already lists the options.
    """
    positions = [position for position, item in enumerate(request.input) if item.get("role") == "user"]
    if positions and _lists(_text_of(request.input[positions[-1]]["content"]), choices):
        return None
    listing = "\n".join(f"{letter}. {choice}" for letter, choice in zip(ascii_uppercase, choices, strict=False))
    addition = f"{listing}\n\n{instruction}".rstrip()
    if not positions:
        return request.extended([{"role": "user", "content": addition}])
    items = list(request.input)
    content = items[positions[-1]]["content"]
    if isinstance(content, str):
        content = f"{content.rstrip()}\n\n{addition}"
    else:
        content = [*content, {"type": "input_text", "text": addition}]
    items[positions[-1]] = items[positions[-1]] | {"content": content}
    return request.model_copy(update={"input": items})


def _text_of(content: str | list[dict[str, Any]]) -> str:
    return content if isinstance(content, str) else "\n".join(str(part.get("text", "")) for part in content)


def _lists(prompt: str, choices: Sequence[str]) -> bool:
    """Return True if the prompt has each option after its own letter. Only mentioning the options is not enough."""
    prompt = " ".join(prompt.casefold().split())
    labels = list(re.finditer(r"(?<!\w)([a-z])\** ?[)\].:-]+\** ?", prompt))
    for letter, choice in zip(ascii_uppercase.lower(), choices, strict=False):
        words = " ".join(choice.casefold().split())
        if not any(label[1] == letter and prompt.startswith(words, label.end()) for label in labels):
            return False
    return True
