"""From a Dockerfile of one stage to the steps that make a machine's files, and the settings that it runs with."""

import json
import re
import stat
from collections import ChainMap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath
from typing import cast

from gym_core import GymError
from gym_plugins.sandboxes.bubblewrap import Contents, apply_instruction, expand_variables, read_instructions
from gym_plugins.sandboxes.containers import REFERENCE

_ADVICE = "Build the image with Docker or Podman, and name it as the task's image"
_IGNORED = ("HEALTHCHECK", "STOPSIGNAL", "VOLUME")
_HERE_DOCUMENT = re.compile(r"""(^|\s)\d*<<-?["']?[A-Za-z_]""")


@dataclass(frozen=True)
class Copy:
    line: int
    entries: Sequence[tuple[Path, PurePosixPath, int]]
    """For each file, folder or link: its path on the host, its path in the machine, and its mode."""


@dataclass(frozen=True)
class Run:
    line: int
    command: Sequence[str]
    image: "Image"
    """It has the variables, the folder and the user of the command."""


@dataclass(frozen=True)
class Image:
    root: Path
    """A SIF file. During a build it is a folder."""
    env: Mapping[str, str] = field(default_factory=dict)
    workdir: str = ""
    user: str = "root"
    entrypoint: Sequence[str] = ()
    steps: Sequence[Copy | Run] = ()
    """What remains to be done to the files of `root`."""


class Dockerfile:
    """The Dockerfile in a folder. Whatever cannot be done as Docker does it raises `GymError`, with its line."""

    def __init__(self, context: Path, base: Image) -> None:
        """Read the file, with `base` as the image that its FROM names."""
        self.base_name, self.image = "", base
        self._context, self._shell = context, ["/bin/sh", "-c"]
        self._env: dict[str, str] = dict(base.env)
        self._arguments: dict[str, str] = {}
        self._before_from: dict[str, str] = {}
        self._variables = ChainMap(self._env, self._arguments)
        workdir = PurePosixPath(base.workdir) if base.workdir else None
        self._contents = Contents(workdir=workdir, env=cast("dict[str, str]", self._variables))
        for line, keyword, rest in read_instructions(context / "Dockerfile"):
            try:
                self._read(line, keyword, rest)
            except (GymError, OSError, ValueError) as error:
                advice = f". {_ADVICE}" if "container engine" in str(error) else ""
                raise GymError(f"{keyword} on line {line} of its Dockerfile: {error}{advice}") from None
        if not self.base_name:
            raise GymError("its Dockerfile has no FROM")

    def _read(self, line: int, keyword: str, rest: str) -> None:
        if keyword == "ARG":
            self._declare(rest)
        elif keyword == "FROM":
            self._choose_base(rest)
        elif not self.base_name:
            raise GymError("FROM must come first")
        elif keyword == "RUN":
            if rest.startswith("--") or _HERE_DOCUMENT.search(re.sub(r"""'[^']*'|"[^"]*\"""", "x", rest)):
                what = rest.split()[0] if rest.startswith("--") else "a here-document"
                raise GymError(f"{what} needs a container engine")
            self._add(Run(line, self._command(rest), replace(self.image, env=dict(self._variables), steps=())))
        elif keyword == "SHELL":
            self._shell = self._command(rest)
        elif keyword == "USER":
            self.image = replace(self.image, user=expand_variables(rest, self._variables))
        elif keyword == "ENTRYPOINT":
            self.image = replace(self.image, entrypoint=words if any(words := self._command(rest)) else ())
        elif keyword not in _IGNORED:
            self._change_contents(line, keyword, rest)

    def _declare(self, rest: str) -> None:
        declared = self._arguments if self.base_name else self._before_from
        for word in re.findall(r"""(?:"[^"]*"|'[^']*'|\S)+""", rest):
            name, has_default, default = word.partition("=")
            if has_default:
                declared[name] = expand_variables(default, self._variables if self.base_name else declared)
            elif name in self._before_from:
                declared[name] = self._before_from[name]

    def _choose_base(self, rest: str) -> None:
        if self.base_name:
            raise GymError("a second stage needs a container engine")
        name = expand_variables(
            next((word for word in rest.split() if not word.startswith("--")), ""), self._before_from
        )
        if name == "scratch" or not re.fullmatch(REFERENCE, name):
            raise GymError(f"{name!r} is not the name of an image with a /bin/sh")
        self.base_name = name

    def _command(self, rest: str) -> list[str]:
        try:
            words = json.loads(rest)
        except ValueError:
            words = None
        return words if isinstance(words, list) and all(isinstance(one, str) for one in words) else [*self._shell, rest]

    def _change_contents(self, line: int, keyword: str, rest: str) -> None:
        contents = self._contents
        folders, files = len(contents.folders), len(contents.files)
        apply_instruction(contents, keyword, rest, self._context)
        entries = [(Path(), path, stat.S_IFDIR | 0o755) for path in contents.folders[folders:]]
        if entries := entries + [(one.source, one.path, one.mode) for one in contents.files[files:]]:
            self._add(Copy(line, entries))
        self.image = replace(self.image, env=dict(self._env), workdir=str(contents.workdir or ""))

    def _add(self, step: Copy | Run) -> None:
        self.image = replace(self.image, steps=(*self.image.steps, step))
