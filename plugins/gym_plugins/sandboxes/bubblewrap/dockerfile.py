"""Reading a machine's files and variables from a Dockerfile that runs nothing, and so needs no container engine."""

import json
import re
import stat
import tarfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath

from gym_core import GymError, Machine
from gym_plugins.sandboxes.bubblewrap.folders import Entry, absolute_path, folder_entries, resolve_inside

DEFAULT_WORKDIR = "/app"

_STOCK_IMAGES = ("alpine", "bash", "buildpack-deps", "busybox", "debian", "fedora", "python", "ubuntu")
_IMAGE = re.compile(r"(?:docker\.io/)?(?:library/)?([^:@]*)")
_IGNORED_INSTRUCTIONS = ("CMD", "EXPOSE", "LABEL", "MAINTAINER")  # A machine's own command is never run.
_WORD = re.compile(r"""(?:\\.|"(?:\\.|[^"\\])*"|'[^']*'|\$\{[^}]*\}|\S)+""")
_PART = re.compile(r"""\\(.)|"((?:\\.|[^"\\])*)"|'([^']*)'|\$(\w+|\{[^}]*\})|(["'])""")
_QUOTED_PART = re.compile(r"""\\(["$\\])|\$(\w+|\{[^}]*\})""")


@dataclass
class Contents:
    """A machine's files and variables, without those of its base image."""

    base: str | None = None
    workdir: PurePosixPath | None = None
    env: dict[str, str] = field(default_factory=dict)
    folders: list[PurePosixPath] = field(default_factory=list)
    files: list[Entry] = field(default_factory=list)


def read_contents(machine: Machine, env: Mapping[str, str]) -> Contents:
    """Return a machine's contents, given the variables `env` of its base.

    Raises `GymError`, naming the instruction, if the machine needs a container engine.
    """
    if machine.image:
        raise GymError(f"it names the image {machine.image}, which needs a container engine")
    contents = Contents(env=dict(env))
    if machine.context:
        for number, keyword, rest in read_instructions(machine.context / "Dockerfile"):
            try:
                apply_instruction(contents, keyword, rest, machine.context)
            except (GymError, OSError, ValueError) as error:
                raise GymError(f"{keyword} on line {number} of its Dockerfile: {error}") from None
        if not contents.base:
            raise GymError("its Dockerfile has no FROM")
    contents.workdir = absolute_path(machine.workdir or str(contents.workdir or DEFAULT_WORKDIR))
    contents.folders.append(contents.workdir)
    contents.env |= machine.env
    return contents


def read_instructions(file: Path) -> Iterator[tuple[int, str, str]]:
    try:
        text = resolve_inside(file, file.parent).read_text(encoding="utf-8-sig", errors="surrogateescape")
    except OSError as error:
        raise GymError(f"cannot read {file}: {error.strerror}") from None
    if re.search(r"\A(#.*\n)*#\s*escape\s*=\s*`", text, re.IGNORECASE):
        raise GymError("the escape directive of its Dockerfile needs a container engine")
    lines = [(n, line) for n, line in enumerate(text.split("\n"), 1) if line.strip()[:1] not in ("", "#")]
    whole, first = "", 0
    for number, line in [*lines, (0, "")]:
        first = first or number
        whole += line.rstrip().removesuffix("\\")
        if not line.rstrip().endswith("\\") and whole.strip():
            keyword, *rest = whole.split(None, 1)
            yield first, keyword.upper(), "".join(rest).strip()
            whole, first = "", 0


def apply_instruction(contents: Contents, keyword: str, rest: str, context: Path) -> None:
    words = _WORD.findall(rest)
    if keyword == "FROM":
        base = next((word for word in words if not word.startswith("--platform=")), "")
        if contents.base:
            raise GymError("a second stage needs a container engine")
        if _IMAGE.findall(base)[0] not in _STOCK_IMAGES:
            raise GymError(f"'{base}' is not a stock base ({', '.join(_STOCK_IMAGES)}), so it needs a container engine")
        contents.base = base
    elif keyword == "WORKDIR":
        contents.workdir = absolute_path(expand_variables(rest, contents.env), contents.workdir or "/")
        contents.folders.append(contents.workdir)
    elif keyword == "ENV":
        pairs = [word.split("=", 1) for word in words] if "=" in "".join(words[:1]) else [rest.split(None, 1)]
        if any(len(pair) != 2 or not pair[0] for pair in pairs):
            raise GymError("write NAME=VALUE")
        contents.env |= {name: expand_variables(value, contents.env) for name, value in pairs}
    elif keyword in ("COPY", "ADD"):
        _copy(contents, rest, context, unpacks=keyword == "ADD")
    elif keyword == "ENTRYPOINT":
        # Its services would be out of sight of the other commands, each of which has a PID namespace of its own.
        if not re.fullmatch(r'\[\s*(""\s*)?\]', rest):  # An empty one only clears the base's.
            raise GymError("it needs a container engine")
    elif keyword not in _IGNORED_INSTRUCTIONS:
        raise GymError("it needs a container engine")


def _copy(contents: Contents, rest: str, context: Path, *, unpacks: bool) -> None:
    mode, files = None, list[Entry]()
    while flag := re.match(r"(--[\w-]+)=?(\S*)\s*", rest):
        if flag[1] == "--chmod" and re.fullmatch("[0-7]{3,4}", flag[2]):
            mode = int(flag[2], 8)
        elif flag[1] not in ("--chown", "--link"):
            raise GymError(f"{flag[0].strip()} needs a container engine")
        rest = rest[flag.end() :]
    if rest.startswith("<<"):
        raise GymError("a here-document needs a container engine")
    if (context / ".dockerignore").exists():
        raise GymError(".dockerignore needs a container engine")
    listed = json.loads(rest) if re.match(r'\[\s*"', rest) else _WORD.findall(rest)
    words = [expand_variables(str(word), contents.env) for word in listed]
    if len(words) < 2:
        raise GymError("it needs a source and a destination")
    target = absolute_path(words[-1], contents.workdir or "/")
    sources = [source for word in words[:-1] for source in _sources(word, context)]
    for source in sources:
        real = resolve_inside(source, context)
        if real.is_dir():
            contents.folders.append(target)
            files += folder_entries(real, target, context)
        elif not real.is_file() or (unpacks and tarfile.is_tarfile(real)):
            raise GymError(f"{source.name} is not a plain file to copy, so it needs a container engine")
        else:
            into = len(sources) > 1 or words[-1].rpartition("/")[2] in ("", ".", "..") or _is_folder(contents, target)
            files.append(Entry(real, target / source.name if into else target, real.stat().st_mode))
    contents.files += [one if mode is None else replace(one, mode=stat.S_IFMT(one.mode) | mode) for one in files]


def _sources(word: str, context: Path) -> list[Path]:
    if "://" in word or word.startswith("git@"):
        raise GymError("a download needs a container engine")
    resolve_inside(context / word.lstrip("/"), context)
    pattern = re.sub(r"\*+", "*", str(absolute_path(word))[1:]).replace("[^", "[!")
    if found := sorted(context.glob(pattern)) if pattern else [context]:
        return found
    raise GymError(f"there is no {word} in {context}")


def _is_folder(contents: Contents, path: PurePosixPath) -> bool:
    usual = ("/etc", "/home", "/mnt", "/opt", "/root", "/srv", "/usr/local/bin", "/usr/src", "/var/tmp", "/tmp")
    folders = [one.path if stat.S_ISDIR(one.mode) else one.path.parent for one in contents.files]
    return any(folder.is_relative_to(path) for folder in (*map(PurePosixPath, usual), *contents.folders, *folders))


def expand_variables(text: str, env: Mapping[str, str]) -> str:
    """Return the text without its quotes and escapes, and with the values of its variables."""

    def part(match: re.Match[str]) -> str:
        escaped, double, single, name, stray = match.groups()
        if stray:
            raise GymError(f"a {stray} is not closed")
        if double is not None:
            return _QUOTED_PART.sub(lambda inner: inner[1] or _variable(inner[2], env), double)
        return _variable(name, env) if name else escaped or single

    return _PART.sub(part, text)


def _variable(text: str, env: Mapping[str, str]) -> str:
    if not (match := re.fullmatch(r"\{?(\w+)(?::([-+])([^{}]*))?\}?", text)):
        raise GymError(f"${text} needs a container engine")
    value, other = env.get(match[1], ""), expand_variables(match[3] or "", env)
    if match[2] == "+":
        return other if value else ""
    return value or other
