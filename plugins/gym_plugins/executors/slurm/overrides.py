"""Writing settings as the overrides that `gym` reads back to the same values."""

import json
import re
from collections.abc import Mapping
from typing import Any

from gym_plugins.executors.slurm import shell
from gym_plugins.executors.slurm.secrets import Secrets

_AS_FLAGS = {"config": "--config", "search_dir": "--search-dir"}


def as_words(settings: Mapping[str, Any], secrets: Secrets, literal: bool = False) -> list[str]:
    """Return the command-line words for these settings.

    A secret becomes `${oc.env:NAME}`, so that `ps` does not show it. Unless `literal`, `${...}` keeps its meaning.
    """
    words = []
    for key, value in settings.items():
        if key in _AS_FLAGS:
            words += [f"{_AS_FLAGS[key]}={one}" for one in (value if isinstance(value, list) else [value])]
        else:
            words.append(f"+{key}={_value(value, secrets, literal)}")
    return words


def _value(value: Any, secrets: Secrets, literal: bool) -> str:
    if isinstance(value, Mapping):
        return "{" + ",".join(f"{_key(key)}:{_value(child, secrets, literal)}" for key, child in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ",".join(_value(child, secrets, literal) for child in value) + "]"
    pieces = shell.pieces(secrets.hide(str(value)))
    if not isinstance(value, str) and len(pieces) == 1:
        return json.dumps(value).replace("Infinity", "inf")
    text = ""
    for at, piece in enumerate(pieces):
        if at % 2:
            text = re.sub(r"\\+\Z", r"\g<0>\g<0>", text) + f"${{oc.env:{piece}}}"
        else:
            text += re.sub(r"(\\*)\$\{", r"\1\1\\${", piece) if literal else piece
    if re.fullmatch(r"[A-Za-z/][\w/.-]*", text, re.A) and text.lower() not in ("null", "true", "false", "inf", "nan"):
        return text
    return '"' + re.sub(r'(\\*)("|\Z)', lambda found: found[1] * 2 + (found[2] and '\\"'), text) + '"'


def _key(key: object) -> str:
    return re.sub(r"[\\()\[\]{}:=, \t]", r"\\\g<0>", str(key))
