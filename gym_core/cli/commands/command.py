"""One row of the table of commands."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from gym_core.cli.flags import Flag
from gym_core.registry.manifest import Entry


@dataclass(frozen=True)
class Command:
    target: str
    """A function that takes a `Call` and returns the exit status."""
    summary: str
    example: str
    flags: tuple[Flag, ...] = ()
    settings: bool = False
    """Whether it takes the settings of a run as overrides. If not, an override is another spelling of a flag."""
    keys: Mapping[str, str] = field(default_factory=dict)
    """NeMo Gym's override keys for this command, each with the keyword that it sets."""
    entry: Entry | None = None
    """For a command that a plugin offers."""
