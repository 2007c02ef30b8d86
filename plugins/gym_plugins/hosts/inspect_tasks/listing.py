"""Finding the tasks of installed Inspect packages by reading their source."""

import ast
import importlib.metadata
import re
import warnings
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import yaml

_DECORATOR = re.compile(rb"^@(inspect_ai\.)?task\b", re.M)


def installed_tasks(site_packages: Path) -> dict[str, str]:
    """Return the description of each task. Its name starts with its package's only if another package has it too."""
    packages = {
        point.module.partition(".")[0]
        for distribution in importlib.metadata.distributions(path=[str(site_packages)])
        for point in distribution.entry_points.select(group="inspect_ai")
    }
    found = {
        (package, name): _description(file, site_packages) or summary or f"The Inspect task {package}/{name}"
        for package in sorted(packages)
        for file in (*site_packages.glob(f"{package}.py"), *sorted((site_packages / package).rglob("*.py")))
        for name, summary in _tasks_in(file)
    }
    counts = Counter(name for _, name in found)
    return {name if counts[name] == 1 else f"{package}/{name}": text for (package, name), text in found.items()}


def _tasks_in(file: Path) -> Iterator[tuple[str, str]]:
    """Yield the name of each `@task` in a file, with the first line of its docstring."""
    if not _DECORATOR.search(source := file.read_bytes()):
        return
    try:
        with warnings.catch_warnings(action="ignore"):
            module = ast.parse(source)
    except SyntaxError:  # The file may be written for a newer Python than ours.
        return
    for function in (node for node in module.body if isinstance(node, ast.FunctionDef)):
        for decorator in function.decorator_list:
            called, keywords = (
                (decorator.func, decorator.keywords) if isinstance(decorator, ast.Call) else (decorator, [])
            )
            if ast.unparse(called) in ("task", "inspect_ai.task"):
                names = (
                    one.value.value for one in keywords if one.arg == "name" and isinstance(one.value, ast.Constant)
                )
                yield str(next(names, function.name)), (ast.get_docstring(function) or "").partition("\n")[0]


def _description(file: Path, site_packages: Path) -> str:
    """Return the title in the nearest `eval.yaml`, which inspect-evals keeps for each benchmark."""
    for folder in file.relative_to(site_packages).parents[:-1]:
        if (path := site_packages / folder / "eval.yaml").is_file():
            fields = yaml.safe_load(path.read_bytes())
            return str(fields.get("title", "")) if isinstance(fields, dict) else ""
    return ""
