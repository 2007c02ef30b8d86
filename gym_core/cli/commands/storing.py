"""Moving datasets to and from storages."""

from gym_core.cli.commands.command import Command

COMMANDS: dict[str, Command] = {}
