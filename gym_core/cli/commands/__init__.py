"""The table of commands. A target is imported only when its command runs."""

import itertools
from collections.abc import Sequence

from gym_core.cli import flags
from gym_core.cli.commands import (
    authoring,
    checking,
    comparing,
    datasets,
    exporting,
    finding,
    running,
    serving,
    storing,
    upkeep,
    viewing,
)
from gym_core.cli.commands.command import Command
from gym_core.cli.commands.finding import LIST_TYPES
from gym_core.cli.commands.offered import offered_commands

__all__ = ["COMMANDS", "GROUPS", "LIST_TYPES", "VERSION", "Command", "all_commands"]

GROUPS = {
    "eval": "Run evaluations, and understand their results.",
    "env": "Write, check, serve and share environments and other plugins.",
    "dataset": "Make, check and move task files and task folders.",
    "dev": "Work on gym-core itself.",
}

_PARTS = (running, comparing, checking, exporting, viewing, finding, authoring, serving, datasets, storing, upkeep)
COMMANDS = {name: command for part in _PARTS for name, command in part.COMMANDS.items()}

VERSION = Command(
    "gym_core.cli.version:run", "Print versions.", "gym --version", (flags.JSON,), keys={"json_format": "json"}
)


def all_commands(words: Sequence[str] = ()) -> dict[str, Command]:
    """Ours, and then the plugins', each beside the others of its group. `words` may name folders to search."""
    spaced = [part for word in words for part in (word.split("=", 1) if word.startswith("--") else [word])]
    folders = [folder for flag, folder in itertools.pairwise(spaced) if flag == "--search-dir"]
    offered = offered_commands(folders).items()
    commands = COMMANDS | {name: one for name, one in offered if name not in COMMANDS and name not in GROUPS}
    groups = sorted(dict.fromkeys(name.split()[0] for name in commands), key=lambda group: group == "dev")
    return dict(sorted(commands.items(), key=lambda pair: groups.index(pair[0].split()[0])))
