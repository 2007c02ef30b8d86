"""`${NAME}` and `${NAME:-default}` in a task's variables. A stranger's task gets none of the host's unasked."""

import os
import re
from collections.abc import Collection, Mapping

from gym_core import GymError

_TEMPLATE = re.compile(r"\$\{([^}:]+)(?::-(.*))?\}")
_SHORTEST_SECRET = 8


def resolve(written: Mapping[str, str], allowed: Collection[str]) -> dict[str, str]:
    return {name: _value(value, allowed) for name, value in written.items()}


def _value(written: str, allowed: Collection[str]) -> str:
    if not (match := _TEMPLATE.fullmatch(written)):
        return written
    name, default = match.groups()
    if (value := os.environ.get(name, default) if name in allowed else default) is None:
        advice = "Set it" if name in allowed else f"If you trust it, add '+environment_options.pass_env=[{name}]'"
        raise GymError(f"it wants the variable {name} from this machine. {advice}.")
    return value


def hidden(text: str, allowed: Collection[str]) -> str:
    """Without the values that were passed on, since a program's output is stored."""
    for name in allowed:
        if len(value := os.environ.get(name, "")) >= _SHORTEST_SECRET:
            text = text.replace(value, f"${{{name}}}")
    return text
