"""Virtual environments, built once with uv and kept under a hash of what they hold."""

import hashlib
import importlib.util
import json
import logging
import re
import shutil
import subprocess
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import filelock

from gym_core.errors import GymError
from gym_core.masking import scrub

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
_RELATIVE = re.compile(r"(?<!\S)\.\.?(?:/[^\s\[;]*)?(?![^\s\[;])")
_WITH_PATH = re.compile(r"(?P<flag>-[rcf]|--requirement|--constraint|--find-links)[ =]*(?P<path>.+)")
_LISTS = ("requirements", "constraints", "overrides")
_RECIPE = "gym-recipe.json"
"""The recipe is written last, so a folder without it is a build that did not finish."""


def cached_venv(
    cache: Path,
    requirements: Sequence[str],
    *,
    python: str = sys.executable,
    constraints: Sequence[str] = (),
    overrides: Sequence[str] = (),
    folder: Path | None = None,
    dependencies: bool = True,
) -> Path:
    """Return the interpreter of a virtual environment with these requirements, built below `cache` on first use.

    Each list holds the lines of a requirements file that lies in `folder`. `python` is a path or a version.
    Without `dependencies`, only the listed packages are installed.
    """
    lists: dict[str, list[str]] = {name: [] for name in _LISTS}
    for name, lines in zip(_LISTS, (requirements, constraints, overrides), strict=True):
        for found_in, line in _read(name, lines, folder or Path(), ()):
            lists[found_in].append(line)
    # Options keep their order, since uv takes a package from the first index that has it.
    ordered = {name: sorted(dict.fromkeys(one), key=_unless_option) for name, one in lists.items()}
    alone = {} if dependencies else {"flags": ["--no-deps"]}
    recipe = json.dumps({"format_version": FORMAT_VERSION, "python": python, **ordered, **alone})
    venv = cache / "venvs" / hashlib.sha256(recipe.encode()).hexdigest()[:16]
    _ensure(venv, recipe, again=False)
    return venv / "bin/python"


def rebuild_venvs(cache: Path) -> list[Path]:
    """Build each cached venv afresh, and return their folders."""
    recipes = sorted(cache.glob(f"venvs/*/{_RECIPE}"))
    for recipe in recipes:
        _ensure(recipe.parent, recipe.read_text(encoding="utf-8"), again=True)
    return [recipe.parent for recipe in recipes]


def _read(name: str, lines: Iterable[str], folder: Path, above: tuple[Path, ...]) -> Iterator[tuple[str, str]]:
    """Yield each line and its list, with absolute paths. `-r` and `-c` files are read in, so the hash covers them."""
    text = "\n".join(re.sub(r"(^|\s)#.*", "", line).strip() for line in lines).replace("\\\n", " ")
    for line in filter(None, text.splitlines()):
        if "${" not in line and "://git@" not in line and scrub(line) != line:
            raise GymError(f"The requirement {scrub(line)} holds a secret. Name it there as ${{VARIABLE}} instead.")
        if not (option := _WITH_PATH.fullmatch(line)) or "://" in line or "${" in line:
            yield name, _RELATIVE.sub(lambda path: str((folder / path[0]).resolve()), line)
            continue
        letter, path = option["flag"].lstrip("-")[0], (folder / option["path"]).resolve()
        if letter == "f" or not path.is_file():
            yield name, f"-{letter} {path}"
        elif path not in above:
            inner = path.read_text(encoding="utf-8-sig").splitlines()
            yield from _read("constraints" if letter == "c" else name, inner, path.parent, (*above, path))


def _unless_option(line: str) -> str:
    return "" if line.startswith("-") else line


def _ensure(folder: Path, recipe: str, again: bool) -> None:
    def is_built() -> bool:
        return not again and (folder / _RECIPE).exists() and (folder / "bin/python").exists()

    if is_built():
        return
    folder.parent.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(folder.with_suffix(".lock")):
        if is_built():
            return
        wanted, earlier = json.loads(recipe), folder.with_suffix(".old")
        log.info("Building a virtual environment with %s", scrub(", ".join(wanted["requirements"])) or "no packages")
        shutil.rmtree(earlier, ignore_errors=True)
        if folder.exists():
            folder.rename(earlier)
        try:
            _build(folder, wanted)
            (folder / _RECIPE).write_text(recipe, encoding="utf-8")
        except BaseException:
            shutil.rmtree(folder, ignore_errors=True)
            if earlier.exists():
                earlier.rename(folder)
            raise
        shutil.rmtree(earlier, ignore_errors=True)


def _build(folder: Path, recipe: dict[str, list[str]]) -> None:
    _uv("venv", "--no-project", "--python", str(recipe["python"]), str(folder))
    lists = list(recipe.get("flags", ()))
    for name in _LISTS:
        if recipe[name]:
            (folder / f"{name}.txt").write_text("\n".join(recipe[name]), encoding="utf-8")
            lists += [f"--{name}", str(folder / f"{name}.txt")]
    if recipe["requirements"]:
        _uv("pip", "install", "--python", str(folder / "bin/python"), *lists)


def _uv(*arguments: str) -> None:
    program = [sys.executable, "-P", "-m", "uv"] if importlib.util.find_spec("uv") else [shutil.which("uv") or ""]
    if not program[0]:
        raise GymError('A virtual environment is built with uv. Install it with: pip install "gym-core[venv]"')
    done = subprocess.run([*program, *arguments], stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False)
    if done.returncode:
        raise GymError(f"Cannot build the virtual environment. uv says:\n{scrub(done.stderr.strip()[-1500:])}")
