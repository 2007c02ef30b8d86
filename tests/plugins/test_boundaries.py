"""A built-in plugin uses another only as a third party could: through names that the other exports and documents."""

import ast
import graphlib
import importlib
import re
from pathlib import Path

PLUGINS = Path(__file__).parents[2] / "plugins"
FOLDERS = {".".join(file.parent.relative_to(PLUGINS).parts): file.parent for file in PLUGINS.glob("**/gym.yaml")}


def imports_of(file):
    """Yield the dotted name of all that a file imports, or that it names as "module:attribute"."""
    for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
        match node:
            case ast.Import(names):
                yield from (one.name for one in names)
            case ast.ImportFrom(module, names, level):
                package = file.relative_to(PLUGINS).parts[:-level] if level else ()
                yield from (".".join(filter(None, (*package, module, one.name))) for one in names)
            case ast.Constant(str(text)) if re.fullmatch(r"gym_[\w.]+(:\w+)?", text):
                yield text.replace(":", ".")


def uses():
    """Yield each plugin, another plugin that it uses, and the name that it takes from there."""
    for user, folder in FOLDERS.items():
        for name in {name for file in folder.rglob("*.py") for name in imports_of(file)}:
            for used in FOLDERS.keys() - {user}:
                if name.startswith(f"{used}."):
                    yield user, used, name.removeprefix(f"{used}.")


def test_a_plugin_takes_only_what_another_exports_and_documents():
    found = list(uses())
    assert found
    for user, used, name in found:
        assert name in getattr(importlib.import_module(used), "__all__", ()), f"{user} uses the private {used}.{name}"
        readme = (FOLDERS[used] / "README.md").read_text(encoding="utf-8")
        assert re.search(rf"`{name}\b", readme), f"the README of {used} does not document {name}"


def test_no_plugins_depend_on_each_other():
    graph = graphlib.TopologicalSorter(dict.fromkeys(FOLDERS, ()))
    for user, used, _ in uses():
        graph.add(user, used)
    assert sorted(graph.static_order()) == sorted(FOLDERS)
