"""The process that runs the tests. It runs none of the model's code, and it alone decides the outcome."""

import random
import sys
import traceback
import types
from typing import Any

from gym_plugins.environments.code.inside.solution import completed
from gym_plugins.environments.code.inside.wire import Peer, Unsendable


def main() -> None:
    peer = Peer(guarded=True)
    peer.send("ready")
    job = peer.receive()
    module = sys.modules["tests"] = types.ModuleType("tests")
    scope = vars(module)
    random.seed(0)
    try:
        for part in completed(job["starter"]):  # The tests use the starter's helpers, not the model's versions.
            exec(part, scope)
        for name in job["imports"]:
            __import__(name)
    except Exception as error:
        peer.end("ungradable", f"The task's starter or imports raise {type(error).__name__}: {error}")
    peer.send("prepared", b"=")
    try:
        scope.update(zip(job["names"], list(peer.serve()), strict=True))
        exec(compile(job["test"], "tests.py", "exec"), scope)
        for name in job["uncalled"]:
            _run(scope[name], [scope[job["names"][0]]] if name == "check" else [])
        _run_test_cases(scope)
    except Unsendable as error:
        peer.end("ungradable", str(error))
    except BaseException as error:
        lines = [line for frame, line in traceback.walk_tb(error.__traceback__) if frame.f_globals is scope]
        where = f", at line {lines[-1]} of the tests" if lines else ""
        outcome = "wrong_answer" if isinstance(error, AssertionError) else "error"
        peer.end(outcome, f"{type(error).__name__}{where}: {error}".removesuffix(": "))
    peer.end("passed")


def _run(test: Any, arguments: list[Any]) -> None:
    if not isinstance(test, type):
        test(*arguments)
    elif not _is_test_case(test):
        for name in dir(test):
            if name.startswith("test") and callable(getattr(test, name)):
                getattr(test(), name)()


def _is_test_case(value: Any) -> bool:
    own = issubclass(type(value), type) and value.__module__ == "tests"
    return own and any(base.__module__ == "unittest.case" for base in value.__mro__)


def _run_test_cases(scope: dict[str, Any]) -> None:
    """Run every `unittest.TestCase`, even one that the tests ran themselves, since unittest's runners do not raise."""
    cases = [value for value in scope.values() if _is_test_case(value)]
    if not cases:
        return
    import unittest

    result = unittest.TestResult()
    unittest.TestSuite(map(unittest.defaultTestLoader.loadTestsFromTestCase, cases)).run(result)
    if not result.wasSuccessful():
        problems = [text.strip() for _, text in result.failures + result.errors] or ["an unexpected success"]
        raise AssertionError(problems[0].splitlines()[-1])
