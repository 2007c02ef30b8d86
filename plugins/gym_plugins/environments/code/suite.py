"""Reading a task's unit tests, without running them."""

import ast
import builtins
import functools
import re
import symtable
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Suite:
    uncalled: Sequence[str]
    """The names of `check`, test functions and classes that the tests define but never use themselves."""
    imports: Sequence[str]


def read_suite(test: str, names: Sequence[str], starter: str) -> Suite:
    """Analyse a task's unit tests. Raise `ValueError` if every solution would pass them, or none could."""
    return _read_suite(test, tuple(names), starter)


@functools.lru_cache(maxsize=1024)  # An episode checks its task and then grades it, and so does each repeat.
def _read_suite(test: str, names: tuple[str, ...], starter: str) -> Suite:
    tree, table = _parse(test, "'test'")
    own = list(_globals(table))
    live, used = _live(tree, {one.get_name() for one in own if one.is_referenced()})
    reached = (node for one in live for node in ast.walk(one))
    definitions = [node for node in live if isinstance(node, ast.FunctionDef | ast.ClassDef)]
    uncalled = [node.name for node in definitions if node.name not in used]
    if not any(isinstance(node, ast.Assert | ast.Raise) or _is_assertion(node) for node in reached):
        raise ValueError("'test' asserts nothing when it is imported, so every solution would pass")
    if "check" not in uncalled and used.isdisjoint(names):
        raise ValueError(f"'test' neither defines check(candidate) nor uses {' or '.join(names)}")
    if redefined := {getattr(node, "name", None) for node in tree.body} & set(names):
        raise ValueError(f"'test' defines {redefined.pop()} itself, so the solution's would not be tested")
    for node in tree.body:
        if isinstance(node, ast.Expr) and re.match(r"unittest\.main\((?!.*exit=False)", ast.unparse(node)):
            raise ValueError("'test' calls unittest.main(), which exits. Remove it: test classes are run without it")
        if isinstance(node, ast.AsyncFunctionDef) and node.name.startswith("test"):
            raise ValueError(f"the test {node.name} is async, which is not supported")
        if isinstance(node, ast.FunctionDef) and node.name in uncalled:
            wanted = int(node.name == "check")
            if not len(node.args.args) - len(node.args.defaults) <= wanted <= len(node.args.args):
                raise ValueError(f"{node.name} in 'test' should take {'one argument' if wanted else 'no arguments'}")
    symbols = [*own, *_globals(_starter_table(starter))]
    bound = {one.get_name() for one in symbols if one.is_assigned() or one.is_imported()}
    unbound = {one.get_name() for one in own} & used - bound - set(names) - set(dir(builtins))
    if unbound and "import *" not in test + starter:
        raise ValueError(f"'test' uses {min(unbound)}, which it does not define. Import it, or add it to 'entry_point'")
    imports = [alias.name for node in tree.body if isinstance(node, ast.Import) for alias in node.names]
    imports += [node.module or "" for node in tree.body if isinstance(node, ast.ImportFrom)]
    return Suite(tuple(uncalled), tuple(imports))


def _parse(source: str, label: str) -> tuple[ast.Module, symtable.SymbolTable]:
    try:
        with warnings.catch_warnings(action="ignore"):  # Published tests are full of "\d".
            return ast.parse(source), symtable.symtable(source, label, "exec")
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise ValueError(f"{label} is not valid Python: {error}") from None


def _starter_table(starter: str) -> symtable.SymbolTable:
    for ending in ("", "\n    pass"):
        try:
            return _parse(starter + ending, "'starter'")[1]
        except ValueError:
            continue
    return _parse(f"{starter}\n        pass", "'starter'")[1]


def _globals(table: symtable.SymbolTable) -> Iterator[symtable.Symbol]:
    yield from (one for one in table.get_symbols() if one.is_global() or table.get_type() == "module")
    for child in table.get_children():
        yield from _globals(child)


def _live(tree: ast.Module, global_names: set[str]) -> tuple[list[ast.stmt], set[str]]:
    """Return the statements that can run when the tests are imported and collected, and the global names they use."""
    live = [one for one in tree.body if not _is_main_guard(one)]
    names = {one: _names_in(one) & global_names for one in live}
    while True:
        used = {name for one in live for name in names[one]}
        unused = [one for one in live if isinstance(one, ast.FunctionDef) and _is_helper(one) and one.name not in used]
        if not unused:
            return live, used
        live = [one for one in live if one not in unused]


def _names_in(statement: ast.stmt) -> set[str]:
    """Return the names in a statement. Tests are mostly constants, on which `ast.walk` would spend most of its time."""
    names: set[str] = set()
    parts: list[object] = [statement]
    for part in parts:
        if type(part) is ast.Name:
            names.add(part.id)
        elif type(part) is list:
            parts += part
        elif type(part) is not ast.Constant and isinstance(part, ast.AST):
            parts += vars(part).values()
    return names


def _is_main_guard(node: ast.stmt) -> bool:
    return isinstance(node, ast.If) and ast.unparse(node.test) == "__name__ == '__main__'"


def _is_helper(node: ast.FunctionDef) -> bool:
    return node.name != "check" and not node.name.startswith("test")


def _is_assertion(node: ast.AST) -> bool:
    return isinstance(node, ast.Attribute) and node.attr.startswith("assert")
