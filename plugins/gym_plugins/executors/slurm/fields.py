"""The kinds of value that a submit file holds."""

import re
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

from gym_plugins.executors.slurm import shell

_OURS = ("array", "chdir", "export", "export-file", "wrap", "wait", "test-only", "clusters", "no-requeue")


class Block(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True, protected_namespaces=())


def seconds_in(duration: str) -> int:
    """As Slurm reads `M`, `M:S`, `H:M:S`, `D-H`, `D-H:M` and `D-H:M:S`. No limit is 0."""
    if duration.upper() in ("UNLIMITED", "INFINITE"):
        return 0
    days, dash, rest = duration.rpartition("-")
    numbers = [int(part) for part in rest.split(":")]
    units = (3600, 60, 1) if dash or len(numbers) == 3 else (60, 1)
    return int(days or 0) * 86400 + sum(number * unit for number, unit in zip(numbers, units, strict=False))


def _matching(pattern: str, advice: str) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text, re.A | re.S):
            raise ValueError(advice)
        return text

    return AfterValidator(check)


def _no_number(value: Any) -> Any:
    if isinstance(value, int | float):
        raise ValueError("should be like '04:00:00', in quotes: YAML reads a time without them as a number")
    return value


def _splits(text: str) -> str:
    shell.split(text)
    return text


def _not_ours(option: str) -> str:
    if option in _OURS:
        raise ValueError("is an option that gym eval submit has to decide itself")
    return option


def _bare(value: Any) -> Any:
    return None if value is True or value == "" else value


Count = Annotated[int, Field(ge=1)]
Port = Annotated[int, Field(ge=1, le=65535)]
Line = Annotated[str, _matching(r"[^\n]+", "should be one line of text")]
Name = Annotated[str, _matching(r"\w[\w.-]{0,99}", "should be a name of letters, digits, '_', '.' and '-'")]
Hostname = Annotated[str, _matching(r"\w[\w.@:%-]*", "should be a host as ssh takes it, such as me@login")]
Mount = Annotated[str, _matching(r"[^,:\n]+(:[^,:\n]+){0,2}", "should be like /data, /data:/data or /data:/data:ro")]
Arguments = Annotated[str, AfterValidator(_splits)]
Duration = Annotated[
    str,
    BeforeValidator(_no_number),
    _matching(r"(\d{1,4}-)?\d{1,9}(:\d{1,9}){0,2}|(?i:unlimited|infinite)", "should be like 04:00:00 or 2-00:00:00"),
]
Variables = dict[
    Annotated[str, _matching(r"[A-Za-z_]\w*", "is no name of an environment variable")],
    Annotated[str, _matching(r"lit:.*|(host|runtime):[A-Za-z_]\w*", "should be lit:TEXT, host:NAME or runtime:NAME")],
]
Options = dict[
    Annotated[
        str, _matching("[a-z][a-z0-9-]*", "should be a long option without its dashes"), AfterValidator(_not_ours)
    ],
    Annotated[Line | None, BeforeValidator(_bare)],
]
"""For sbatch."""
