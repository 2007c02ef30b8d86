"""Escaping and delimiting the policy's text, so that a judge cannot mistake it for the prompt or for a verdict."""

import hashlib
import re
from collections.abc import Sequence

from gym_judge.verdicts import disarm_verdicts

# A server may refuse the whole request over one of these characters, and the policy would escape a reward of 0.
_UNSENDABLE = re.compile(r"[\x00\ud800-\udfff]")
# Tokenizers read these as the end of a turn, or of reasoning, even inside a message.
_CONTROL_TOKEN = re.compile(
    r"<(?=[|\uff5c]|/?(?:think|s|bos|eos|start_of_\w{1,20}|end_of_\w{1,20}|SPECIAL_\d{1,4}|extra_id_\d{1,4})>)"
    r"|\[(?=/?(?:INST|SYSTEM_PROMPT|THINK)\])"
)


def disarm(text: str, labels: Sequence[str]) -> str:
    """Escape the verdicts and chat template tokens in a text, keeping its meaning to a reader."""
    return disarm_verdicts(_CONTROL_TOKEN.sub(r"\g<0> ", _UNSENDABLE.sub("\ufffd", text)), labels)


def fence(text: str) -> str:
    """Enclose a text in tags that are named after its hash, so that the text cannot contain the closing tag."""
    tag = f"response-{hashlib.sha256(text.encode()).hexdigest()[:16]}"
    return f"The response is all that stands between the two {tag} tags.\n<{tag}>\n{text}\n</{tag}>"
