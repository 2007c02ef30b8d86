"""Reading TOML, refusing the deeply dotted keys on which `tomllib` spends quadratic time and memory."""

import re
import tomllib
from typing import Any

from gym_plugins.environments.structured_outputs.outcome import MAX_DEPTH, TOO_DEEP

_STRING_OR_COMMENT = re.compile(
    r'"""(?>(?:[^"\\]++|\\.|"(?!""))*)"{0,5}|"(?>(?:[^"\\\n]++|\\.)*)"?'
    r"|'''(?>(?:[^']++|'(?!''))*)'{0,5}|'[^'\n]*+'?|#[^\n]*+",
    re.DOTALL,
)
_DOTTED = re.compile(r"\.[\w. \t-]*+")


def read_toml(text: str) -> dict[str, Any]:
    """Parse TOML. Raise `ValueError` if it is invalid or nested too deeply."""
    if any(key.count(".") > MAX_DEPTH for key in _DOTTED.findall(_STRING_OR_COMMENT.sub("_", text))):
        raise ValueError(TOO_DEEP)
    return tomllib.loads(text)
