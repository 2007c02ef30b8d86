"""Finding the tasks of installed Inspect packages by reading their source."""

import ast
import importlib.metadata
import warnings
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import yaml


def installed_tasks(site_packages: Path) -> dict[str, str]:
    """Return the description of each task. Its name starts with its package's only if another package has it too."""
    found = {}
    for distribution in importlib.metadata.distributions(path=[str(site_packages)]):
        for point in distribution.entry_points.select(group="inspect_ai"):
            package = point.module.partition(".")[0]
            for file, module in _imported(point.module, site_packages):
                for name, summary in _tasks_in(module):
                    found[package, name] = _description(file, site_packages) or summary or f"A task of {package}"
    counts = Counter(name for _, name in found)
    return {name if counts[name] == 1 else f"{package}/{name}": text for (package, name), text in found.items()}


def _imported(start: str, site_packages: Path) -> Iterator[tuple[Path, ast.Module]]:
    """Yield a module, and each of its package's that importing it would run. Only their tasks get registered."""
    due, seen = [tuple(start.split("."))], set()
    while due:
        if (parts := due.pop()) in seen or parts[:1] != (start.partition(".")[0],):
            continue
        seen.add(parts)
        due.append(parts[:-1])
        path = site_packages.joinpath(*parts)
        file = path / "__init__.py" if (path / "__init__.py").exists() else path.with_suffix(".py")
        try:
            with warnings.catch_warnings(action="ignore"):
                module = ast.parse(file.read_bytes())
        except (OSError, SyntaxError):  # The name is no module's, or the file is written for a newer Python.
            continue
        yield file, module
        statements = [inner for one in module.body for inner in (one.body if isinstance(one, ast.Try) else [one])]
        for node in statements:
            if isinstance(node, ast.Import):
                due += [tuple(alias.name.split(".")) for alias in node.names]
            elif isinstance(node, ast.ImportFrom):
                above = file.relative_to(site_packages).parts[: -node.level] if node.level else ()
                base = (*above, *filter(None, (node.module or "").split(".")))
                due += [(*base, alias.name) for alias in node.names]


def _tasks_in(module: ast.Module) -> Iterator[tuple[str, str]]:
    """Yield the name of each `@task` in a module, with the first line of its docstring."""
    for function in (node for node in module.body if isinstance(node, ast.FunctionDef)):
        for decorator in function.decorator_list:
            call = decorator if isinstance(decorator, ast.Call) else ast.Call(decorator, [], [])
            if ast.unparse(call.func) in ("task", "inspect_ai.task"):
                given = next((one.value for one in call.keywords if one.arg == "name"), None)
                name = given.value if isinstance(given, ast.Constant) else function.name
                yield str(name), (ast.get_docstring(function) or "").partition("\n")[0]


def _description(file: Path, site_packages: Path) -> str:
    """Return the title in the nearest `eval.yaml`, which inspect-evals keeps for each benchmark."""
    for folder in file.relative_to(site_packages).parents[:-1]:
        if (path := site_packages / folder / "eval.yaml").is_file():
            fields = yaml.safe_load(path.read_bytes())
            return str(fields.get("title", "")) if isinstance(fields, dict) else ""
    return ""
