"""Search roots: the folders in which plugins, configs, prompts and task files are looked for."""

import logging
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from gym_core.errors import GymError, UsageError, did_you_mean

log = logging.getLogger(__name__)

StrPath = str | os.PathLike[str]


class Roots(list[Path]):
    """The search roots, strongest first. The user chose those that are `named`, and so trusts all their plugins."""

    def __init__(self, named: Iterable[StrPath], unnamed: Iterable[StrPath] = ()) -> None:
        self.named = list(dict.fromkeys(map(Path, named)))
        self.unnamed = [root for root in map(Path, unnamed) if root not in self.named]
        super().__init__([*self.named, *self.unnamed])

    def importable(self) -> list[Path]:
        """Return the roots that go on the import path of NeMo Gym's servers and scripts.

        The working directory is among them only if the user has named it, or if it has NeMo Gym's folder layout.
        """
        marks = ("nemo_gym", "resources_servers", "responses_api_agents", "benchmarks", "environments")
        return [root for root in self if root in self.named or any((root / mark).is_dir() for mark in marks)]


def search_roots(search_dirs: Iterable[StrPath] = ()) -> Roots:
    """The roots, strongest first: `search_dirs`, `NEMO_GYM_EXTRA_ROOTS`, the working directory."""
    given = [Path(folder).expanduser() for folder in search_dirs]
    for folder in given:
        if not folder.is_dir():
            raise UsageError(f"The search directory {folder} is not a folder.")
    extra = [Path(one).expanduser() for one in os.environ.get("NEMO_GYM_EXTRA_ROOTS", "").split(os.pathsep) if one]
    return Roots([_inside(root).resolve() for root in [*given, *extra]], [_inside(Path.cwd()).resolve()])


def _inside(root: Path) -> Path:
    """A virtual environment in which NeMo Gym is installed stands for the folder that holds its configs."""
    installs = root.glob("lib/python*/site-packages/nemo_gym") if (root / "pyvenv.cfg").exists() else ()
    return next((package.parent for package in installs), root)


def is_install(root: Path) -> bool:
    """Whether a root is some Python's site-packages, and so must stay off the import path of any other."""
    return any(root.glob("*.dist-info"))


def find_file(name: StrPath, roots: Sequence[Path], what: str) -> Path:
    """The file with this path in the first root that has it. `what` names it in the error."""
    path = Path(os.path.expanduser(name))  # noqa: PTH111 (never raises)
    root = first_with(path, roots)
    if root is None:
        siblings = map(str, path.parent.glob("*")) if first_with(path.parent, [Path()]) else ()
        raise GymError(f"The {what} {path} does not exist.{did_you_mean(str(path), siblings)}")
    if (root / path).is_dir():
        raise GymError(f"The {what} {path} is a folder. Name a file.")
    if path.exists() and not path.samefile(root / path):
        log.warning("Using the %s %s, not the one in the working directory.", what, root / path)
    return path if root == Path.cwd() else root / path


def first_with(path: StrPath, roots: Sequence[Path]) -> Path | None:
    """The first root that has this path. `Path.exists` would raise for a name too long, or in a closed folder."""
    return next((root for root in roots if os.path.exists(root / os.path.expanduser(path))), None)  # noqa: PTH110, PTH111


def as_list(paths: StrPath | Iterable[StrPath] | None) -> list[Any]:
    """For the keywords that take one value or several."""
    return [paths] if isinstance(paths, str | os.PathLike) else list(paths or ())
