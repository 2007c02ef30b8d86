"""`${NAME}` and `${NAME:-default}` in a task's variables.

A task gets only the host's variables that the user allows.
"""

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


def placeholders(allowed: Collection[str]) -> dict[bytes, bytes]:
    """Map the value of each host variable in `allowed` to its placeholder `${NAME}`, longest value first."""
    values = sorted(((os.environ.get(name, ""), name) for name in allowed), key=lambda pair: -len(pair[0]))
    return {os.fsencode(value): os.fsencode(f"${{{name}}}") for value, name in values if len(value) >= _SHORTEST_SECRET}


def hide_values(data: bytes, allowed: Collection[str]) -> bytes:
    """Return a program's output with `${NAME}` in place of the value of each variable in `allowed`.

    Call this before shortening the output, so that no part of a value is left at the cut.
    """
    for value, placeholder in placeholders(allowed).items():
        data = data.replace(value, placeholder)
    return data
