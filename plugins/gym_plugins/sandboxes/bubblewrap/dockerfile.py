"""What a machine holds, where that can be known without a container engine: a Dockerfile that runs nothing."""

import json
import re
import stat
import tarfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath

from gym_core import GymError, Machine
from gym_plugins.sandboxes.bubblewrap.folders import Entry, absolute, entries, inside

DEFAULT_WORKDIR = "/app"

_STOCK = ("alpine", "bash", "buildpack-deps", "busybox", "debian", "fedora", "python", "ubuntu")
_IMAGE = re.compile(r"(?:docker\.io/)?(?:library/)?([^:@]*)")
_INERT = ("CMD", "EXPOSE", "LABEL", "MAINTAINER")  # A machine's own command is never run.
_WORD = re.compile(r"""(?:\\.|"(?:\\.|[^"\\])*"|'[^']*'|\$\{[^}]*\}|\S)+""")
_PART = re.compile(r"""\\(.)|"((?:\\.|[^"\\])*)"|'([^']*)'|\$(\w+|\{[^}]*\})|(["'])""")
_QUOTED_PART = re.compile(r"""\\(["$\\])|\$(\w+|\{[^}]*\})""")


@dataclass
class Blueprint:
    """A machine's files and variables, less those of its base."""

    base: str | None = None
    workdir: PurePosixPath | None = None
    env: dict[str, str] = field(default_factory=dict)
    folders: list[PurePosixPath] = field(default_factory=list)
    files: list[Entry] = field(default_factory=list)


def read_blueprint(machine: Machine, env: Mapping[str, str]) -> Blueprint:
    """`env` is what the base sets. Raises `GymError`, naming the instruction, if the machine needs an engine."""
    if machine.image:
        raise GymError(f"it names the image {machine.image}, which needs a container engine")
    plan = Blueprint(env=dict(env))
    for number, keyword, rest in _instructions(machine.context / "Dockerfile") if machine.context else ():
        try:
            assert machine.context
            _apply(plan, keyword, rest, machine.context)
        except (GymError, OSError, ValueError) as error:
            raise GymError(f"{keyword} on line {number} of its Dockerfile: {error}") from None
    if machine.context and not plan.base:
        raise GymError("its Dockerfile has no FROM")
    plan.workdir = absolute(machine.workdir or str(plan.workdir or DEFAULT_WORKDIR))
    plan.folders.append(plan.workdir)
    plan.env |= machine.env
    return plan


def _instructions(file: Path) -> Iterator[tuple[int, str, str]]:
    try:
        text = inside(file, file.parent).read_text(encoding="utf-8-sig", errors="surrogateescape")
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


def _apply(plan: Blueprint, keyword: str, rest: str, context: Path) -> None:
    words = _WORD.findall(rest)
    if keyword == "FROM":
        base = next((word for word in words if not word.startswith("--platform=")), "")
        if plan.base:
            raise GymError("a second stage needs a container engine")
        if _IMAGE.findall(base)[0] not in _STOCK:
            raise GymError(f"'{base}' is not a stock base ({', '.join(_STOCK)}), so it needs a container engine")
        plan.base = base
    elif keyword == "WORKDIR":
        plan.workdir = absolute(_expand(rest, plan.env), plan.workdir or "/")
        plan.folders.append(plan.workdir)
    elif keyword == "ENV":
        pairs = [word.split("=", 1) for word in words] if "=" in "".join(words[:1]) else [rest.split(None, 1)]
        if any(len(pair) != 2 or not pair[0] for pair in pairs):
            raise GymError("write NAME=VALUE")
        plan.env |= {name: _expand(value, plan.env) for name, value in pairs}
    elif keyword in ("COPY", "ADD"):
        _copy(plan, rest, context, unpacks=keyword == "ADD")
    elif keyword == "ENTRYPOINT":
        # Its services would be out of sight of the other commands, each of which has a PID namespace of its own.
        if not re.fullmatch(r'\[\s*(""\s*)?\]', rest):  # An empty one only clears the base's.
            raise GymError("it needs a container engine")
    elif keyword not in _INERT:
        raise GymError("it needs a container engine")


def _copy(plan: Blueprint, rest: str, context: Path, *, unpacks: bool) -> None:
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
    words = [
        _expand(str(word), plan.env) for word in (json.loads if re.match(r'\[\s*"', rest) else _WORD.findall)(rest)
    ]
    if len(words) < 2:
        raise GymError("it needs a source and a destination")
    target = absolute(words[-1], plan.workdir or "/")
    sources = [source for word in words[:-1] for source in _sources(word, context)]
    for source in sources:
        real = inside(source, context)
        if real.is_dir():
            plan.folders.append(target)
            files += entries(real, target, context)
        elif not real.is_file() or (unpacks and tarfile.is_tarfile(real)):
            raise GymError(f"{source.name} is not a plain file to copy, so it needs a container engine")
        else:
            into = len(sources) > 1 or words[-1].rpartition("/")[2] in ("", ".", "..") or _is_folder(plan, target)
            files.append(Entry(real, target / source.name if into else target, real.stat().st_mode))
    plan.files += [one if mode is None else replace(one, mode=stat.S_IFMT(one.mode) | mode) for one in files]


def _sources(word: str, context: Path) -> list[Path]:
    if "://" in word or word.startswith("git@"):
        raise GymError("a download needs a container engine")
    inside(context / word.lstrip("/"), context)
    pattern = re.sub(r"\*+", "*", str(absolute(word))[1:]).replace("[^", "[!")
    if found := sorted(context.glob(pattern)) if pattern else [context]:
        return found
    raise GymError(f"there is no {word} in {context}")


def _is_folder(plan: Blueprint, path: PurePosixPath) -> bool:
    usual = ("/etc", "/home", "/mnt", "/opt", "/root", "/srv", "/usr/local/bin", "/usr/src", "/var/tmp", "/tmp")
    folders = [one.path if stat.S_ISDIR(one.mode) else one.path.parent for one in plan.files]
    return any(folder.is_relative_to(path) for folder in (*map(PurePosixPath, usual), *plan.folders, *folders))


def _expand(text: str, env: Mapping[str, str]) -> str:
    """Without its quotes and escapes, and with the values of its variables."""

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
    value, other = env.get(match[1], ""), _expand(match[3] or "", env)
    return (value and other) if match[2] == "+" else value or other
