"""Preparing and checking task files."""

from gym_core.cli.commands.command import Command

COMMANDS: dict[str, Command] = {}
