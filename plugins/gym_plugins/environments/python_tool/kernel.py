"""The interpreter's program, whose source is sent into the sandbox.

It reads `[code, mark]` as a line of JSON, runs the code, and writes the mark after the code's output.
"""

import ast
import contextlib
import json
import linecache
import os
import sys
import traceback
import types
from typing import Any


def run(code: str, name: str, scope: dict[str, Any]) -> None:
    linecache.cache[name] = (len(code), None, code.splitlines(keepends=True), name)
    try:
        tree = ast.parse(code, name)
        last = tree.body.pop() if tree.body and isinstance(tree.body[-1], ast.Expr) else None
        exec(compile(tree, name, "exec"), scope)
        if isinstance(last, ast.Expr):
            sys.displayhook(eval(compile(ast.Expression(last.value), name, "eval"), scope))
    except SystemExit:
        pass
    except BaseException as error:
        trace = error.__traceback__
        while trace and trace.tb_frame.f_code.co_filename != name:
            trace = trace.tb_next
        traceback.print_exception(type(error), error, trace)


def main() -> None:
    requests, marks = os.fdopen(os.dup(0), "rb"), os.dup(1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(1, 2)
    sys.set_int_max_str_digits(0)
    module = sys.modules["__main__"] = types.ModuleType("__main__")
    process = os.getpid()
    for number, line in enumerate(requests):
        code, mark = json.loads(line)
        run(code, f"<call {number}>", vars(module))
        with contextlib.suppress(Exception):
            sys.stdout.flush()
        if os.getpid() != process:  # The code forked.
            os._exit(0)
        os.write(marks, mark.encode())


if __name__ == "__main__":
    main()
