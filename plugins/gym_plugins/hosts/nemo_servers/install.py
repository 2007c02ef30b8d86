"""Which NeMo Gym a server runs under, and what else its venv needs."""

import re
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gym_core import GymError

KNOWN_VERSION = "0.7.0"
"""Installed where no search root holds a NeMo Gym, as for a user's own server."""

_NEMO_GYM = re.compile(r"(?:-e\s+)?nemo[-_]gym(?:\[([\w\s,-]*)\])?(?![\w-])", re.IGNORECASE)
_THE_ROOT = re.compile(r"(?:-e\s+)?\.\./\.\./?(?:\[dev\])?")
_NAMED = re.compile(r"([\w.-]+)(?:\[[^]]*\])?")


@dataclass(frozen=True)
class Install:
    version: str = KNOWN_VERSION
    checkout: Path | None = None

    @classmethod
    def among(cls, roots: Sequence[Path]) -> "Install":
        for root in (one for one in roots if (one / "nemo_gym").is_dir()):
            if metadata := next(root.glob("nemo_gym-*.dist-info"), None):
                return cls(version=metadata.name.removeprefix("nemo_gym-").removesuffix(".dist-info"))
            if (root / "pyproject.toml").is_file():
                return cls(checkout=root)
        return cls()

    def requirements(self, listed: Iterable[str]) -> list[str]:
        """Return a server's requirements, with this NeMo Gym in place of the relative path that they give for it."""
        extras, others = set(), []
        for line in listed:
            if match := _NEMO_GYM.match(line.strip()):
                extras |= {extra.strip() for extra in (match[1] or "").split(",")}
            else:
                others.append(line)
        wanted = ",".join(sorted(extras - {"", "dev"}))  # That one holds only linters and test tools.
        name = f"nemo-gym[{wanted}]" if wanted else "nemo-gym"
        return [f"-e {name} @ {self.checkout.as_uri()}" if self.checkout else f"{name}=={self.version}", *others]


def read_lines(file: Path) -> list[str]:
    return file.read_text(encoding="utf-8-sig").splitlines() if file.is_file() else []


def declared_requirements(folder: Path) -> list[str]:
    """Return the requirements that a server lists in its requirements.txt or its pyproject.toml."""
    try:
        project = tomllib.loads("\n".join(read_lines(folder / "pyproject.toml")))
    except ValueError as error:
        raise GymError(f"{folder / 'pyproject.toml'} is not valid TOML: {error}.") from None
    sources = project.get("tool", {}).get("uv", {}).get("sources", {})
    listed = read_lines(folder / "requirements.txt")
    root = folder.resolve().parent.parent
    if (root / "nemo_gym").is_dir() or not (root / "pyproject.toml").is_file():  # Or else it is the user's project.
        listed = [line for line in listed if not _THE_ROOT.fullmatch(line.strip())]
    return [
        *listed,
        *(_with_source(line, sources, folder) for line in project.get("project", {}).get("dependencies", ())),
    ]


def _with_source(line: str, sources: Mapping[str, Any], folder: Path) -> str:
    """Add the address from `[tool.uv.sources]` to a requirement. The index may have another package of that name."""
    named = _NAMED.match(line)
    source = {_canonical(name): one for name, one in sources.items()}.get(_canonical(named[1])) if named else None
    if not (named and isinstance(source, dict)) or _NEMO_GYM.match(line):
        return line
    if "git" in source:
        revision = source.get("rev") or source.get("tag") or source.get("branch")
        address = f"git+{source['git']}" + (f"@{revision}" if revision else "")
    elif "path" in source or "url" in source:
        address = source.get("url") or (folder / source["path"]).resolve().as_uri()
    else:
        return line
    address += f"#subdirectory={source['subdirectory']}" if "subdirectory" in source else ""
    _, semicolon, marker = line.partition(";")
    return f"{named[0]} @ {address} {semicolon}{marker}".strip()


def _canonical(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()
