"""Words for bash. A word is plain text, in which `variable` marks what the shell is to fill in."""

import re
import shlex
from collections.abc import Iterable

_MARK = "\0"  # No word can hold it, so no input can pose as a variable.
_IN_DOUBLE_QUOTES = r"\\.|\$\{(?P<braced>[A-Za-z_]\w*)\}|\$(?P<bare>[A-Za-z_]\w*)|(?P<code>\$[({]|`)"
_ANYWHERE = rf"""'[^']*'|"(?P<quoted>(?:\\.|[^"\\])*)"|{_IN_DOUBLE_QUOTES}"""


def variable(name: str) -> str:
    return f"{_MARK}{name}{_MARK}"


def pieces(word: str) -> list[str]:
    """Split a word into text and the names of variables, by turns."""
    return word.split(_MARK)


def quote(word: str) -> str:
    """Quote a word so that bash reads it as one, whatever it holds."""
    parts = (f'"${{{part}}}"' if at % 2 else part and shlex.quote(part) for at, part in enumerate(pieces(word)))
    return "".join(parts) or "''"


def join(words: Iterable[str]) -> str:
    return " ".join(map(quote, words))


def split(arguments: str) -> list[str]:
    """Return the words of a command line, which may use quotes and `$NAME`."""

    def mark(found: re.Match[str]) -> str:
        if found["code"]:
            raise ValueError("can use $NAME but no other expansion. Set a variable in pre_command")
        if name := found["braced"] or found["bare"]:
            return variable(name)
        if (quoted := found.groupdict().get("quoted")) is not None:
            return f'"{re.sub(_IN_DOUBLE_QUOTES, mark, quoted, flags=re.A | re.S)}"'
        return {"\\\n": "", "\\$": "$", "\\`": "`"}.get(found[0], found[0])

    return shlex.split(re.sub(_ANYWHERE, mark, arguments, flags=re.A | re.S))


def directive(option: str, value: str | None) -> str:
    """Return an `#SBATCH` line. Sbatch reads these itself, with rules of its own for quotes."""
    if value is None:
        return f"#SBATCH --{option}"
    if not re.fullmatch(r"[\w@%+=:,./-]+", value, re.A):
        value = '"' + re.sub(r'["\\]', r"\\\g<0>", value) + '"'
    return f"#SBATCH --{option}={value}"


def as_variable_name(name: str) -> str:
    return re.sub("[^A-Z0-9]", "_", name.upper())
