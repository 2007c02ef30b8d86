"""The commands that plugins offer. Their manifests describe them, so help and completion import no plugin."""

from gym_core.cli import flags
from gym_core.cli.commands.command import Command
from gym_core.registry.manifest import Entry

RUN_FLAGS = "run_flags"
"""The argument that takes what follows `--`, as flags of `gym eval run`."""


def offered_commands(search_dirs: list[str]) -> dict[str, Command]:
    from gym_core.registry.catalog import open_catalog

    entries = [one for one in open_catalog({"search_dir": search_dirs}).entries if one.kind == "commands"]
    commands: dict[str, Command] = {}
    for entry in entries:
        if not entry.problem:
            commands.setdefault(entry.name, _command(entry))
    return commands


def _command(entry: Entry) -> Command:
    described = entry.get("flags", {})
    own = [_flag(usage, help) for usage, help in described.items() if usage != "OVERRIDES"]
    return Command(
        "gym_core.cli.offered:run",
        entry.get("description", ""),
        entry.get("example", f"gym {entry.name}"),
        (*own, flags.SEARCH_DIR, flags.JSON),
        settings="OVERRIDES" in described,
        entry=entry,
    )


def _flag(usage: str, help: str) -> flags.Flag:
    """From the way that `--help` shows it: `NAME`, `--force` or `-o --output PATH`."""
    *names, last = usage.split()
    help = help.replace("%", "%%")
    if usage == RUN_FLAGS.upper():
        return flags.argument(RUN_FLAGS, help, nargs="*")
    if last.startswith("-"):
        return flags.switch(usage, help)
    return flags.value(" ".join(names), last, help) if names else flags.argument(last.lower(), help)
