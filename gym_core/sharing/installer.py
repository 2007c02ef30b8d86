"""Changing what a Python has installed, with pip or uv."""

import contextlib
import importlib.util
import re
import shutil
import site
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import importlib_metadata

from gym_core.errors import GymError
from gym_core.masking import scrub
from gym_core.sharing.index import canonical

_NO_SOLUTION = re.compile(r"ResolutionImpossible|conflicting dependencies|No matching distribution|No solution found")


class NoSolution(GymError):
    """The installer found no versions that meet all the requirements and constraints. It has changed nothing."""


def installer_command(action: str, python: Path | str = sys.executable) -> list[str]:
    """Return the start of a command that installs into or uninstalls from a Python. It uses pip if this one has it."""
    if importlib.util.find_spec("pip"):
        target = [] if python == sys.executable else ["--python", str(python)]
        return [sys.executable, "-P", "-m", "pip", *target, action, *(["--yes"] if action == "uninstall" else [])]
    if importlib.util.find_spec("uv"):
        return [sys.executable, "-P", "-m", "uv", "pip", action, "--python", str(python)]
    if uv := shutil.which("uv"):
        return [uv, "pip", action, "--python", str(python)]
    raise GymError("This needs pip or uv. Install pip with: python -m ensurepip")


def run_installer(command: Sequence[str], folder: Path | None = None) -> None:
    """Run pip or uv in `folder`. If it fails, raise a `GymError` with the end of its output."""
    done = subprocess.run(
        command,
        cwd=folder,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
        check=False,
    )
    if done.returncode:
        kind = NoSolution if _NO_SOLUTION.search(done.stdout) else GymError
        raise kind(f"The installer failed. It says:\n{scrub(done.stdout).strip()[-1500:]}")


def build_wheel(project: Path, into: Path) -> Path:
    """Build a project's wheel in an empty folder. This runs the project's build backend."""
    with_uv = [] if importlib.util.find_spec("pip") or not shutil.which("uv") else ["--installer", "uv"]
    command = [sys.executable, "-P", "-m", "build", "--wheel", *with_uv, "--outdir", str(into), str(project)]
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, errors="replace", check=False)
    if done.returncode:
        raise GymError(f"The wheel did not build:\n{scrub(done.stdout).strip()[-2000:]}")
    (wheel,) = into.glob("*.whl")
    return wheel


def installed_packages() -> dict[str, importlib_metadata.Distribution]:
    """Return this Python's packages as they are now, by their canonical names."""
    importlib.invalidate_caches()
    importlib_metadata.MetadataPathFinder.invalidate_caches()
    found: Iterable[Any] = reversed(list(importlib_metadata.distributions()))  # The first on the path wins.
    return {canonical(name): one for one in found if (name := _name_of(one))}


def _name_of(dist: importlib_metadata.Distribution) -> str | None:
    with contextlib.suppress(Exception):  # An interrupted install leaves a folder with no metadata.
        return dist.name
    return None


def is_in_own_site(dist: importlib_metadata.Distribution) -> bool:
    """Return False for a package that this Python only borrows, through `PYTHONPATH` or from the system's."""
    own = [sysconfig.get_path("purelib"), sysconfig.get_path("platlib")]
    own += [site.getusersitepackages()] if sys.prefix == sys.base_prefix else []
    return Path(str(dist.locate_file(""))).resolve() in [Path(folder).resolve() for folder in own]


def files_of(dist: importlib_metadata.Distribution) -> list[Path]:
    paths = (Path(str(dist.locate_file(file))) for file in dist.files or ())
    return [path.parent.resolve() / path.name for path in paths if path.is_file()]


def delete_files(files: Sequence[Path]) -> None:
    """Delete a package's files, and the folders in which they leave nothing but bytecode.

    This needs no installer, because a package may have broken the Python on which that runs.
    """
    for file in files:
        file.unlink(missing_ok=True)
    sites = [Path(folder).resolve() for folder in sys.path if folder]
    folders = {folder for file in files for folder in file.parents if folder not in sites}
    for folder in sorted(folders, reverse=True):
        is_in_site = any(map(folder.is_relative_to, sites)) and folder.is_dir()
        if is_in_site and all(one.name == "__pycache__" for one in folder.iterdir()):
            shutil.rmtree(folder)


@contextlib.contextmanager
def replacing_packages(names: Collection[str], new_files: Iterable[Path], own_venv: Path) -> Iterator[None]:
    """Take these packages and a plugin's own venv out. If the block raises, put everything back as it was.

    `new_files` are those that the block will install. An installer that is interrupted leaves no record of them.
    """
    before = installed_packages()
    files = [file for name in names if name in before for file in files_of(before[name])]
    earlier_venv = own_venv.with_name(f".{own_venv.name}.old")
    with tempfile.TemporaryDirectory() as backup:
        copies = [shutil.copy2(file, Path(backup, str(number))) for number, file in enumerate(files)]
        if own_venv.exists():
            shutil.rmtree(earlier_venv, ignore_errors=True)
            own_venv.rename(earlier_venv)
        try:
            delete_files(files)
            yield
        except BaseException:
            for added, dist in installed_packages().items():
                if added not in before or added in names:
                    delete_files(files_of(dist))
            delete_files([file for file in new_files if file.is_file()])
            for copy, file in zip(copies, files, strict=True):
                if not file.exists():
                    file.parent.mkdir(parents=True, exist_ok=True)
                    shutil.copy2(copy, file)
            shutil.rmtree(own_venv, ignore_errors=True)
            if earlier_venv.exists():
                earlier_venv.rename(own_venv)
            raise
    shutil.rmtree(earlier_venv, ignore_errors=True)
