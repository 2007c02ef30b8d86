"""Running a command that a plugin offers."""

import inspect

from gym_core.cli.commands.offered import RUN_FLAGS
from gym_core.cli.parser import Call, parse
from gym_core.cli.terminal import show, show_json, stdout_to_stderr
from gym_core.errors import UsageError
from gym_core.registry.discovery import load


def run(call: Call) -> int:
    entry = call.command.entry
    assert entry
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
