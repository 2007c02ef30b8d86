"""The commands that plugins offer. Their manifests describe them, so help and completion import no plugin."""

import functools
import inspect

from gym_core.cli import flags
from gym_core.cli.parser import RUN_FLAGS, Call, Command, parse
from gym_core.cli.terminal import show, show_json, stdout_to_stderr
from gym_core.errors import UsageError
from gym_core.registry.catalog import open_catalog
from gym_core.registry.discovery import load
from gym_core.registry.manifest import Entry


def plugin_commands(search_dirs: list[str]) -> dict[str, Command]:
    commands: dict[str, Command] = {}
    for entry in open_catalog({"search_dir": search_dirs}).entries:
        if entry.kind == "commands" and not entry.problem:
            commands.setdefault(entry.name, _command(entry))
    return commands


def _command(entry: Entry) -> Command:
    described = entry.get("flags", {})
    own = [_flag(usage, help) for usage, help in described.items() if usage != "OVERRIDES"]
    return Command(
        functools.partial(_run, entry),
        entry.get("description", ""),
        entry.get("example", f"gym {entry.name}"),
        (*own, flags.SEARCH_DIR, flags.JSON),
        settings="OVERRIDES" in described,
        keys={},
    )


def _flag(usage: str, help: str) -> flags.Flag:
    """Make a flag from the way that `--help` shows it: `NAME`, `--force` or `-o --output PATH`."""
    *names, last = usage.split()
    help = help.replace("%", "%%")
    if usage == RUN_FLAGS.upper():
        return flags.argument(RUN_FLAGS, help, nargs="*")
    if last.startswith("-"):
        return flags.switch(usage, help)
    return flags.value(" ".join(names), last, help) if names else flags.argument(last.lower(), help)


def _run(entry: Entry, call: Call) -> int:
    keywords = {key: value for key, value in call.keywords.items() if key != "search_dir"}
    if RUN_FLAGS in keywords:
        keywords[RUN_FLAGS] = parse(["eval", "run", *keywords[RUN_FLAGS]]).keywords
    with stdout_to_stderr():
        function = load(entry)
        parameters = inspect.signature(function).parameters
        for flag in call.command.flags:
            is_required = flag.key in parameters and parameters[flag.key].default is inspect.Parameter.empty
            if is_required and flag.key not in keywords:
                name = flag.options["metavar"] if flag.is_positional else flag.names[-1]
                raise UsageError(f"gym {entry.name} needs {name}, as in: {call.command.example}")
        result = dict(function(**keywords) or {})
    message, status = result.pop("message", None), result.pop("exit_status", 0)
    if call.json:
        show_json(result)
    elif message:
        show(str(message))
    return int(status)
