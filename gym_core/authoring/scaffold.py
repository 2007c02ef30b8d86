"""Making a new plugin project, or a resources server in NeMo Gym's layout, from a cookiecutter template."""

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

from gym_core import __version__
from gym_core.errors import GymError, UsageError, describe
from gym_core.files import scratch_folder
from gym_core.masking import scrub
from gym_core.registry.catalog import Catalog, open_catalog
from gym_core.registry.manifest import API_VERSION, PROFILES
from gym_core.roots import first_with

_ENVIRONMENT_STYLES = ("tools", "single-turn", "multi-turn")
_SERVER_KIND = "resources_server"
_SERVERS = "resources_servers"
_EXAMPLE_TASKS = 5
_VALID_NAME = re.compile(r"[a-z0-9]([a-z0-9._-]{0,48}[a-z0-9])?")
_IMPORTED_BY_TEMPLATES = (
    *("Environment", "MultiplayerEnvironment", "Agent", "Model", "Reward", "Request", "Response", "Session", "Task"),
    *("BaseModel", "Field", "Verdict"),
)


@dataclass(frozen=True, kw_only=True)
class ProjectSpec:
    """The project that `gym env init` was asked to make."""

    name: str
    kind: str = "tools"
    template: str | None = None
    profile: str = PROFILES[0]
    reuse_verifier: str | None = None
    reward_range: Sequence[float] | None = None
    higher_is_better: bool | None = None
    ci: bool = False
    interactive: bool = False
    search_dir: Sequence[str] = ()


def scaffold(spec: ProjectSpec) -> Path:
    """Make the project in the working directory and return its folder. It appears whole or not at all."""
    if not spec.template:
        _refuse_existing(Path(spec.name))
    names = derive_names(spec.name)
    for plugin in open_catalog({"search_dir": spec.search_dir}).plugins:
        if plugin.folder and plugin.folder.name == names["package"]:
            raise UsageError(f"'{spec.name}' would get the package {names['package']}, which {plugin.origin} has.")
    reward, reused = _reuse_verifier(spec) if spec.reuse_verifier else ({}, {})
    context = names | _template_context(spec, reward)
    with tempfile.TemporaryDirectory() as work:
        project = _generate(spec, context, Path(work))
        for file, text in reused.items():
            next(project.glob(f"*/{file}")).write_text(text, encoding="utf-8")  # An answer may rename the package.
        target = Path(project.name)
        _refuse_existing(target)
        _copy_whole(project, target)
    return target


def scaffold_server(entrypoint: str, search_dir: Sequence[str] = ()) -> Path:
    """Make `resources_servers/NAME` in the working directory, and return it. `entrypoint` is that path, or NAME."""
    name = os.path.normpath(entrypoint).removeprefix(f"{_SERVERS}/")
    if not re.fullmatch(r"[a-z][a-z0-9_]{0,49}", name) or keyword.iskeyword(name):
        like = "_".join(re.findall(r"[a-z0-9]+", Path(name).name.lower()))[:47].strip("_") or "server"
        raise UsageError(
            f"'{name}' cannot name a resources server, whose folder is a Python package in ./{_SERVERS}. Use up to 50 "
            f"lower-case letters, digits and _, as in 'my_{like.removeprefix('my_')}'."
        )
    if _is_module(name):  # Pytest imports the server's folder under this name.
        raise UsageError(f"'{name}' would shadow the module '{name}'. Choose another name, such as 'my_{name}'.")
    target, catalog = Path(_SERVERS, name), open_catalog({"search_dir": search_dir})
    _refuse_existing(target)
    _refuse_shadowed(catalog, target)
    installed = first_with("nemo_gym", catalog.roots)
    context = {
        "name": name,
        "class_name": "".join(word.capitalize() for word in name.split("_")),
        "_in_checkout": Path("nemo_gym").is_dir() and Path("pyproject.toml").is_file(),
        "_has_fixtures": not installed or (installed / "nemo_gym/verifier_fixture.py").is_file(),  # 0.5.1 has none.
    }
    with tempfile.TemporaryDirectory() as work:
        _copy_whole(_generate(ProjectSpec(name=name, kind=_SERVER_KIND), context, Path(work)), target)
    return target


def _refuse_shadowed(catalog: Catalog, target: Path) -> None:
    """Refuse a new server in whose place `--resources-server` would select another."""
    earlier = catalog.roots[: catalog.roots.index(Path.cwd())] if Path.cwd() in catalog.roots else catalog.roots
    rivals = [str(root / target) for root in earlier if (root / target).is_dir()]
    local = (one.plugin for one in catalog.candidates(_SERVERS, target.name) if one.plugin.rank <= len(earlier))
    rivals += [f"the plugin in {plugin.origin}" for plugin in local]
    if rivals:
        raise UsageError(f"{target} would never be used, since {rivals[0]} comes first. Choose another name.")


def _copy_whole(project: Path, target: Path) -> None:
    try:
        with scratch_folder(Path()) as beside:
            copy = shutil.copytree(project, Path(beside, "project"), symlinks=True)
            target.parent.mkdir(exist_ok=True)
            copy.rename(target)
    except OSError as error:
        raise GymError(f"Cannot create {target}: {error.strerror}.") from None


def _refuse_existing(folder: Path) -> None:
    if folder.name and folder.name != ".." and folder.parent in (Path(), Path(_SERVERS)) and os.path.lexists(folder):
        raise GymError(f"{folder} already exists, and nothing is overwritten. Choose another name, or move it away.")


def _template_context(spec: ProjectSpec, reward: Mapping[str, Any]) -> dict[str, Any]:
    low, high = spec.reward_range or reward.get("range", (0, 1))
    if not (math.isfinite(low) and math.isfinite(high) and low < high):
        raise UsageError("--reward-range takes two finite numbers, the lower first.")
    higher = reward.get("higher_is_better", True) if spec.higher_is_better is None else spec.higher_is_better
    stated = (*reward.get("range", (0, 1)), reward.get("higher_is_better", True))
    if spec.reuse_verifier and (low, high, higher) != stated:
        raise UsageError(
            f"The rewards of '{spec.reuse_verifier}' run from {stated[0]:g} to {stated[1]:g}, and "
            f"{'higher' if stated[2] else 'lower'} is better. Leave out the flags that say otherwise."
        )
    worst, best = (low, high) if higher else (high, low)
    return {
        "project_name": spec.name,
        "_style": spec.kind,
        "_profile": spec.profile,
        "_base": spec.reuse_verifier or "",
        "_reward": json.dumps({"range": [float(low), float(high)], "higher_is_better": higher}).replace('"', ""),
        "_best": repr(float(best)),
        "_worst": repr(float(worst)),
        "_ci": spec.ci,
        "_api_version": str(API_VERSION),
        "_core_version": ".".join(__version__.split(".")[:2]),
    }


def _reuse_verifier(spec: ProjectSpec) -> tuple[Mapping[str, Any], dict[str, str]]:
    """Return the reward range of the environment whose grader is reused, and some of its tasks and cases."""
    from gym_core import jsonio
    from gym_core.authoring.cases import cases_file, read_cases
    from gym_core.authoring.harness import Harness
    from gym_core.authoring.lookup import find_component
    from gym_core.datasets.read import read_rows

    keywords = {"search_dir": spec.search_dir}
    harness = Harness(find_component(open_catalog(keywords), spec.reuse_verifier or "", "environment"), keywords)
    path = cases_file(harness.selection)
    if not path or not read_cases(harness.selection):
        raise GymError(f"'{spec.reuse_verifier}' has no verifier cases, so its grader cannot be reused from here.")
    cases = list(read_rows(path))
    wanted = max(_EXAMPLE_TASKS, *(case["task"] + 1 for case in cases if isinstance(case.get("task"), int)), 0)
    tasks = [row for _, row in itertools.islice(harness.source().rows, wanted)]
    texts = {"tasks.jsonl": tasks, "cases.jsonl": cases}
    return harness.selection.get("reward", {}), {
        file: b"".join(map(jsonio.dump_line, rows)).decode() for file, rows in texts.items()
    }


def _generate(spec: ProjectSpec, context: dict[str, Any], work: Path) -> Path:
    # The template's hook imports this module in a new process, and needs none of these.
    import jinja2
    from cookiecutter.exceptions import CookiecutterException
    from cookiecutter.main import cookiecutter

    if spec.template:
        template = spec.template
        if "://" in template and not template.startswith("git+") and not template.endswith(".zip"):
            template = f"git+{template}"  # Otherwise cookiecutter wants "git" somewhere in the URL.
    else:
        template = str(_assemble_template(spec, work))
    # Cookiecutter would keep clones and answers in the home folder.
    config = {"cookiecutters_dir": str(work / "clones"), "replay_dir": str(work / "replay")}
    try:
        return Path(
            cookiecutter(
                template,
                no_input=not spec.interactive,
                extra_context=context,
                output_dir=str(work / "out"),
                default_config=config,
            )
        )
    except EOFError:
        raise UsageError("The input ended before the last question. Without --interactive, none is asked.") from None
    except subprocess.CalledProcessError as error:  # Cookiecutter has logged what git said.
        raise GymError(f"Cannot clone the template {scrub(spec.template or '')}.") from error
    except (CookiecutterException, jinja2.TemplateError, OSError, ValueError) as error:
        cause = " ".join((getattr(error, "message", None) or describe(error)).split()).replace(f"{work}/clones/", "")
        raise GymError(f"Cannot use the template {scrub(spec.template or spec.kind)}: {scrub(cause)}") from error


def _assemble_template(spec: ProjectSpec, work: Path) -> Path:
    """Copy one of our templates into `work`, with the shared files and hooks, which cookiecutter wants inside it."""
    bundled = Path(__file__).parent / "bundled"
    home = bundled if bundled.is_dir() else Path(__file__).parents[2]  # In a checkout they lie at its top.
    template = work / "template"
    kind = "environment" if spec.kind in _ENVIRONMENT_STYLES else spec.kind
    shared = {} if kind == _SERVER_KIND else {"templates/common": "", "hooks": "hooks"}
    places = shared | {f"templates/{kind}": ""}
    if spec.ci:
        places["templates/ci"] = ""
    for part, place in places.items():
        for file in (home / part).rglob("*"):
            if file.is_file() and file.parent.name != "__pycache__":
                # Without its mode, which would pass on to the project: an install may be read-only.
                copy = template / place / file.relative_to(home / part)
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(file, copy)
    return template


def derive_names(name: str) -> dict[str, str]:
    """Return the names in a new project, all derived from the one that its author chose.

    Raise `UsageError` for a name that is malformed, or whose folder or package would hide a real module.
    """
    words = re.findall(r"[a-z0-9]+", name.lower())
    if not _VALID_NAME.fullmatch(name):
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
    """Check the names and the licence as they stand after a template's questions. The template's hook calls this."""
    derive_names(answers["name"])
    for key in ("package", "class_name"):
        if not answers[key].isidentifier() or keyword.iskeyword(answers[key]):
            raise UsageError(f"The {key} '{answers[key]}' is not a Python identifier.")
    if _is_module(answers["package"]):
        raise UsageError(f"The package '{answers['package']}' would shadow a module. Choose another name.")
    if answers["license"] != "proprietary":
        _check_license(answers["license"])


def _check_license(expression: str) -> None:
    """Refuse a licence with which the project's wheel would not build."""
    from packaging.licenses import InvalidLicenseExpression, canonicalize_license_expression

    try:
        canonicalize_license_expression(expression)
    except InvalidLicenseExpression:
        raise UsageError(
            f"The licence '{expression}' is no SPDX expression. Give one such as MIT or Apache-2.0, or 'proprietary'."
        ) from None
