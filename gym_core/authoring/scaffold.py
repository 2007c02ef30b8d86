"""Making a new plugin project from a cookiecutter template."""

import importlib.util
import itertools
import json
import keyword
import math
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2
from cookiecutter.exceptions import CookiecutterException
from cookiecutter.main import cookiecutter

from gym_core import __version__
from gym_core.errors import GymError, UsageError, describe
from gym_core.files import scratch_folder
from gym_core.hookspecs import API_VERSION
from gym_core.masking import scrub
from gym_core.registry.catalog import open_catalog
from gym_core.registry.manifest import PROFILES

_TEMPLATES = {"tools": "environment", "single-turn": "environment", "multi-turn": "environment"}
_EXAMPLE_TASKS = 5


@dataclass(frozen=True, kw_only=True)
class Order:
    """What `gym env init` was asked for."""

    name: str
    kind: str = "tools"
    section: str = "environments"
    template: str | None = None
    profile: str = PROFILES[0]
    reuse_verifier: str | None = None
    reward_range: Sequence[float] | None = None
    higher_is_better: bool | None = None
    interactive: bool = False
    search_dir: Sequence[str] = ()


def scaffold(order: Order) -> Path:
    """Make the project in the working directory and return its folder. It appears whole or not at all."""
    if not order.template:
        _refuse_existing(Path(order.name))
    names = derive_names(order.name)
    for plugin in open_catalog({"search_dir": order.search_dir}).plugins:
        if plugin.folder and plugin.folder.name == names["package"]:
            raise UsageError(f"'{order.name}' would get the package {names['package']}, which {plugin.origin} has.")
    reward, borrowed = _borrow(order) if order.reuse_verifier else ({}, {})
    context = names | _context(order, reward)
    with tempfile.TemporaryDirectory() as work:
        project = _generate(order, context, Path(work))
        for file, text in borrowed.items():
            next(project.glob(f"*/{file}")).write_text(text, encoding="utf-8")  # An answer may rename the package.
        target = Path(project.name)
        _refuse_existing(target)
        try:
            with scratch_folder(Path()) as beside:
                shutil.copytree(project, Path(beside, "project"), symlinks=True).rename(target)
        except OSError as error:
            raise GymError(f"Cannot create {target}: {error.strerror}.") from None
    return target


def _refuse_existing(folder: Path) -> None:
    if folder.name and folder.name != ".." and len(folder.parts) == 1 and os.path.lexists(folder):
        raise GymError(f"{folder} already exists, and nothing is overwritten. Choose another name, or move it away.")


def _context(order: Order, reward: Mapping[str, Any]) -> dict[str, Any]:
    low, high = order.reward_range or reward.get("range", (0, 1))
    if not (math.isfinite(low) and math.isfinite(high) and low < high):
        raise UsageError("--reward-range takes two finite numbers, the lower first.")
    higher = reward.get("higher_is_better", True) if order.higher_is_better is None else order.higher_is_better
    stated = (*reward.get("range", (0, 1)), reward.get("higher_is_better", True))
    if order.reuse_verifier and (low, high, higher) != stated:
        raise UsageError(
            f"The rewards of '{order.reuse_verifier}' run from {stated[0]:g} to {stated[1]:g}, and "
            f"{'higher' if stated[2] else 'lower'} is better. Leave out the flags that say otherwise."
        )
    worst, best = (low, high) if higher else (high, low)
    return {
        "project_name": order.name,
        "_style": order.kind,
        "_section": order.section,
        "_profile": order.profile,
        "_base": order.reuse_verifier or "",
        "_reward": json.dumps({"range": [float(low), float(high)], "higher_is_better": higher}).replace('"', ""),
        "_best": repr(float(best)),
        "_worst": repr(float(worst)),
        "_api_version": str(API_VERSION),
        "_core_version": ".".join(__version__.split(".")[:2]),
    }


def _borrow(order: Order) -> tuple[Mapping[str, Any], dict[str, str]]:
    """The reward range of the environment whose grader is reused, and some of its tasks and cases to start from."""
    from gym_core import jsonio
    from gym_core.authoring.cases import cases_file, read_cases
    from gym_core.authoring.harness import Bench
    from gym_core.authoring.lookup import find_component
    from gym_core.datasets.read import read_rows

    keywords = {"search_dir": order.search_dir}
    bench = Bench(find_component(open_catalog(keywords), order.reuse_verifier or "", "environment"), keywords)
    path = cases_file(bench.selection)
    if not path or not read_cases(bench.selection):
        raise GymError(f"'{order.reuse_verifier}' has no verifier cases, so its grader cannot be reused from here.")
    cases = list(read_rows(path))
    wanted = max(_EXAMPLE_TASKS, *(case["task"] + 1 for case in cases if isinstance(case.get("task"), int)), 0)
    tasks = [row for _, row in itertools.islice(bench.source().rows, wanted)]
    texts = {"tasks.jsonl": tasks, "cases.jsonl": cases}
    return bench.selection.get("reward", {}), {
        file: b"".join(map(jsonio.dump_line, rows)).decode() for file, rows in texts.items()
    }


def _generate(order: Order, context: dict[str, Any], work: Path) -> Path:
    if order.template:
        template = order.template
        if "://" in template and not template.startswith("git+") and not template.endswith(".zip"):
            template = f"git+{template}"  # Otherwise cookiecutter wants "git" somewhere in the URL.
    else:
        template = str(_assemble(_TEMPLATES.get(order.kind, order.kind), work))
    # Cookiecutter would keep clones and answers in the home folder.
    config = {"cookiecutters_dir": str(work / "clones"), "replay_dir": str(work / "replay")}
    try:
        return Path(
            cookiecutter(
                template,
                no_input=not order.interactive,
                extra_context=context,
                output_dir=str(work / "out"),
                default_config=config,
            )
        )
    except EOFError:
        raise UsageError("The input ended before the last question. Without --interactive, none is asked.") from None
    except subprocess.CalledProcessError as error:  # Cookiecutter has logged what git said.
        raise GymError(f"Cannot clone the template {scrub(order.template or '')}.") from error
    except (CookiecutterException, jinja2.TemplateError, OSError, ValueError) as error:
        cause = " ".join((getattr(error, "message", None) or describe(error)).split()).replace(f"{work}/clones/", "")
        raise GymError(f"Cannot use the template {scrub(order.template or order.kind)}: {scrub(cause)}") from error


def _assemble(name: str, work: Path) -> Path:
    """One of our templates, with the files and the hooks that they all share: cookiecutter wants them inside it."""
    bundled = Path(__file__).parent / "bundled"
    home = bundled if bundled.is_dir() else Path(__file__).parents[2]  # In a checkout they lie at its top.
    template = work / "template"
    for part, place in (("templates/common", ""), (f"templates/{name}", ""), ("hooks", "hooks")):
        for file in (home / part).rglob("*"):
            if file.is_file() and file.parent.name != "__pycache__":
                # Without its mode, which would pass on to the project: an install may be read-only.
                copy = template / place / file.relative_to(home / part)
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(file, copy)
    return template


_VALID = re.compile(r"[a-z0-9]([a-z0-9._-]{0,48}[a-z0-9])?")
_IMPORTED_BY_TEMPLATES = ("Environment", "Agent", "Model", "Request", "Response", "Session", "BaseModel", "Verdict")


def derive_names(name: str) -> dict[str, str]:
    """Raises `UsageError` for a name that is malformed, or whose folder or package would hide a real module."""
    words = re.findall(r"[a-z0-9]+", name.lower())
    if not _VALID.fullmatch(name):
        like = "_".join(words)[:50].strip("_") or "my_env"
        raise UsageError(
            f"'{name}' cannot name a project. Use up to 50 lower-case letters and digits, with _ - or . between them, "
            f"as in '{like}'."
        )
    if name == "results":
        raise UsageError("Runs write into the folder 'results'. Choose another name.")
    package = f"gym_{'_'.join(words)}"
    for module in (name, package):
        if _is_module(module):
            raise UsageError(f"'{name}' would shadow the module '{module}'. Choose another name, such as 'my_{name}'.")
    class_name = "".join(word.capitalize() for word in words)
    if class_name[0].isdigit() or keyword.iskeyword(class_name) or class_name in _IMPORTED_BY_TEMPLATES:
        class_name = f"My{class_name}"
    return {"name": name, "package": package, "class_name": class_name, "distribution": package.replace("_", "-")}


def _is_module(name: str) -> bool:
    if not name.isidentifier() or Path(name).is_dir():  # A folder that is in the way gets its own message.
        return False
    return name in sys.stdlib_module_names or name in sys.modules or importlib.util.find_spec(name) is not None


def check_answers(answers: Mapping[str, str]) -> None:
    """For a template's hook: the names as they stand after its questions."""
    derive_names(answers["name"])
    for key in ("package", "class_name"):
        if not answers[key].isidentifier() or keyword.iskeyword(answers[key]):
            raise UsageError(f"The {key} '{answers[key]}' is not a Python identifier.")
    if _is_module(answers["package"]):
        raise UsageError(f"The package '{answers['package']}' would shadow a module. Choose another name.")
