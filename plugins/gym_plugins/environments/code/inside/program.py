"""Runs solution.py on one input: as a program, or as a function whose arguments are lines of JSON."""

import os
import sys

_STAR_IMPORTS = (
    "string re datetime collections heapq bisect copy math random statistics itertools functools operator io sys json"
)


def _preload(scope: dict[str, object]) -> None:
    """Import the modules and raise the limits that solutions to contest problems take for granted."""
    import resource

    for name in (*_STAR_IMPORTS.split(), "builtins", "typing"):
        exec(f"from {name} import *", scope)
    for name in _STAR_IMPORTS.split():
        exec(f"import {name}", scope)
    sys.setrecursionlimit(50_000)
    sys.set_int_max_str_digits(0)
    hard_limit = resource.getrlimit(resource.RLIMIT_STACK)[1]
    if hard_limit == resource.RLIM_INFINITY and sys.platform == "linux":
        resource.setrlimit(resource.RLIMIT_STACK, (256 << 20, hard_limit))


def _stdin_as_file() -> None:
    """Replace standard input with a file that has the same content.

    Contest sites redirect a file, so solutions read all of it with `os.read(0, os.fstat(0).st_size)`. A pipe's size is
    0.
    """
    import tempfile

    with tempfile.TemporaryFile(dir=".") as file:
        while chunk := os.read(0, 1 << 16):
            file.write(chunk)
        file.seek(0)
        os.dup2(file.fileno(), 0)


def main() -> None:
    function, *flags = sys.argv[1:]
    sys.argv = ["solution.py"]
    module = type(sys)("solution" if function else "__main__")
    sys.modules[module.__name__] = module
    scope = vars(module)
    scope["__file__"] = "solution.py"
    if "preload" in flags:
        _preload(scope)
    with open("solution.py", "rb") as file:  # noqa: PTH123, as importing pathlib would slow every test.
        source = file.read()
    code = compile(source, "solution.py", "exec")
    if not function:
        if b"fstat" in source:  # The copy takes time and space, so other programs keep the pipe.
            _stdin_as_file()
        try:
            exec(code, scope)
        except SystemExit:
            if "any_exit" not in flags:
                raise
        return
    import json

    arguments = [json.loads(line) for line in sys.stdin.buffer if line.strip()]
    with os.fdopen(os.dup(1), "w") as result:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        exec(code, scope)
        method = getattr(scope["Solution"](), function, None) if "Solution" in scope else None
        json.dump((method or scope[function])(*arguments), result, default=lambda array: array.tolist())
