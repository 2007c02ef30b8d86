"""Building the commands that run the programs in `inside`.

The source is passed as an argument, so the workspace holds no file that the model's code could tamper with.
"""

import functools
from importlib.resources import files

_PACKAGE = "gym_plugins.environments.code.inside"
# A sandbox that loads this once and then forks also spares each program the imports that solutions often make.
_BOOT = """
import sys
for name, source in {sources!r}:
    sys.modules[name] = type(sys)(name)
    exec(compile(source, name, "exec"), vars(sys.modules[name]))
def main():
    sys.modules["{package}." + sys.argv.pop(1)].main()
if __name__ == "__main__":
    main()
else:
    import bisect, collections, copy, datetime, functools, heapq, itertools, json, math, re, string, typing
"""
UNIT_TESTS = ("wire", "solution", "checker")
IO_TESTS = ("program",)
COMPARISON = ("wire", "solution", "batches", "comparer")


@functools.cache
def source_of(modules: tuple[str, ...]) -> str:
    """Return a program that loads these modules, and runs the `main` of the one that its first argument names."""
    sources = [(f"{_PACKAGE}.{name}", (files(_PACKAGE) / f"{name}.py").read_text("utf-8")) for name in modules]
    return _BOOT.format(sources=sources, package=_PACKAGE)


def command(module: str) -> list[str]:
    """Return the command that runs this module's `main`. Nothing is imported from the workspace."""
    modules = next(one for one in (IO_TESTS, UNIT_TESTS, COMPARISON) if module in one)
    return ["python3", "-s", "-P", "-c", source_of(modules), module]
