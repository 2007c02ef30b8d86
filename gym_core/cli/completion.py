"""`gym completion`. The shell scripts only pass the line on, so they never go stale."""

import contextlib
import itertools
from collections.abc import Iterable, Sequence

from gym_core.cli import flags
from gym_core.cli.catalog import LIST_TYPES
from gym_core.cli.flags import Flag, argument, value
from gym_core.cli.parser import Call, all_commands, command
from gym_core.cli.terminal import show
from gym_core.errors import GymError, UsageError
from gym_core.registry import listing
from gym_core.registry.catalog import open_catalog
from gym_core.registry.manifest import KINDS

_SCRIPTS = {
    "bash": """_gym() {
    local word
    COMPREPLY=()
    while IFS= read -r word; do
        COMPREPLY+=("$word")
    done < <(gym completion bash --line="${COMP_LINE:0:COMP_POINT}" 2>/dev/null)
}
complete -o default -F _gym gym""",
    "zsh": """_gym() {
    local -a found
    found=(${(f)"$(gym completion --line="${words[1,CURRENT]}" 2>/dev/null)"})
    if (( $#found )); then compadd -a found; else _files; fi
}
compdef _gym gym""",
    "fish": """function __gym_words
    gym completion --line=(commandline -cp) 2>/dev/null
end
complete -c gym -n 'count (__gym_words) >/dev/null' -f -a '(__gym_words)'""",
}
_KINDS_BY_FLAG = {
    "environment": ("environments", "resources_servers"),
    "resources_server": ("resources_servers", "environments"),
    "entrypoint": ("resources_servers", "environments"),
    "reuse_verifier": ("environments", "resources_servers"),
    "benchmark": ("benchmarks",),
    "agent": ("agents",),
    "agent_type": ("agents",),
    "model_type": ("model_types",),
    "sandbox": ("sandboxes",),
    "storage": ("storages",),
}


@command(
    "Print the script that completes commands, flags and names in a shell.",
    'eval "$(gym completion bash)"',
    argument("shell", "One of bash, zsh, fish.", choices=("bash", "zsh", "fish")),
    value("--line", "TEXT", "Print the completions of this command line. The scripts call this."),
)
def completion(call: Call) -> int:
    if "line" in call.keywords:
        _complete(str(call.keywords["line"]), call.keywords.get("shell"))
    elif call.keywords.get("shell") in _SCRIPTS:
        show(_SCRIPTS[call.keywords["shell"]])
    else:
        raise UsageError("Name the shell, as in: gym completion bash")
    return 0


def _complete(line: str, shell: str | None) -> None:
    """Print each word that could stand in place of the last one of the line."""
    before = line.split()[1:]
    partial = before.pop() if before and not line.endswith(" ") else ""
    flag, equals, rest = partial.partition("=")
    if equals and flag.startswith("--"):
        before, partial = [*before, flag], rest
    prefix = f"{flag}=" if equals and shell != "bash" else ""  # bash replaces only what follows the equals sign.
    with contextlib.suppress(GymError):
        for word in sorted({word for word in _candidates(before, partial) if word.startswith(partial)}):
            show(prefix + word)


def _candidates(before: Sequence[str], partial: str) -> Iterable[str]:
    commands = all_commands()
    name = next((one for one in commands if one.split() == list(before[: len(one.split())])), None)
    if name is None:
        if not before:
            return [*(one.split()[0] for one in commands), *(["--version", "--help"] if partial else [])]
        return [one.split()[1] for one in commands if one.startswith(f"{' '.join(before)} ")]
    known, typed = (*commands[name].flags, flags.VERBOSE), before[len(name.split()) :]
    valued = {one: flag for flag in known if "metavar" in flag.options and not flag.is_positional for one in flag.names}
    roots = [folder for flag, folder in itertools.pairwise(typed) if flag == "--search-dir"]
    if typed and typed[-1] in valued:
        flag = valued[typed[-1]]
        is_new = name == "env init" and flag.key != "reuse_verifier"
        return flag.options.get("choices") or _component_names(
            () if is_new else _KINDS_BY_FLAG.get(flag.key, ()), roots
        )
    arguments = [word for last, word in zip(["", *typed], typed, strict=False) if word[0] != "-" and last not in valued]
    positional = [flag for flag in known if flag.is_positional][len(arguments) :]
    if positional and not partial.startswith("-"):
        return _argument_candidates(name, positional[0], arguments, roots)
    return ["--help", *(one for flag in known for one in flag.names if one.startswith("--"))]


def _argument_candidates(command: str, flag: Flag, arguments: Sequence[str], roots: Sequence[str]) -> Iterable[str]:
    if flag.key == "query":
        return LIST_TYPES[:-1]
    if flag.key == "name" and command != "env init":
        return _component_names(listing.TYPES.get(arguments[0], ()) if command == "list" else KINDS, roots)
    return tuple(flag.options.get("choices", ()))


def _component_names(kinds: Iterable[str], roots: Sequence[str]) -> list[str]:
    entries = [one for one in open_catalog({"search_dir": roots}).visible() if one.kind in kinds] if kinds else []
    # A manifest in the working directory may be anyone's, and bash inserts a completion unquoted.
    names = (name for one in entries for name in (one.name, *one.get("aliases", ())))
    return [name for name in names if all(char.isalnum() or char in "._-/" for char in name)]
