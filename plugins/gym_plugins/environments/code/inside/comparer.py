"""The process that runs the reference solution for `evalplus`, and compares the model's results with its results.

It runs none of the model's code, it sends no expected result, and it alone decides the outcome.
"""

import base64
import io
import json
import math
import pickle
import reprlib
import signal
import time
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from gym_plugins.environments.code.inside.batches import PLAIN
from gym_plugins.environments.code.inside.wire import Peer

_TIME_FACTOR = 4
"""A call may take this many times as long as the reference's."""
_BATCH_INPUTS, _BATCH_SECONDS = 250, 0.05
"""A batch ends early once the reference has taken this long, so that few large results are held at once."""
_RELATIVE_TOLERANCE, _FLOAT_TOLERANCE = 1e-7, 1e-6
_SEQUENCES = {"tuple": tuple, "list": list}


class _Case(NamedTuple):
    arguments: bytes
    """A pickle, from which each function gets a copy of its own to change."""
    expected: Any
    also_right: list[Any]
    limit: float


class _PlainUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type:
        """Return a plain type, so that a pickle can call nothing else."""
        return {kind.__name__: kind for kind in PLAIN}[name]


def _restored(value: Any, shape: str) -> Any:
    """Return a JSON value with the types that JSON lacks. `shape` names one for each level, as in `list tuple`."""
    outer, _, inner = shape.partition(" ")
    if outer in ("float", "complex"):
        return (float if outer == "float" else complex)(value)
    if outer == "set":
        return set(value) if isinstance(value, list) and value else {}  # MBPP writes an empty one as `{}`.
    if outer == "dict":
        return {key: _restored(one, inner) for key, one in value.items()}
    if outer == "tuples" and isinstance(value, list):
        return tuple(_restored(one, outer) for one in value)
    if outer == "tuple?":
        return tuple(value) if isinstance(value, list) else value
    if outer in _SEQUENCES:
        return _SEQUENCES[outer](_restored(one, inner) for one in value)
    return value


def _is_close(result: Any, expected: Any, tolerance: float) -> bool:
    if isinstance(expected, list | tuple):
        is_alike = isinstance(result, list | tuple) and len(result) == len(expected)
        return is_alike and all(_is_close(*pair, tolerance) for pair in zip(result, expected, strict=True))
    error = abs(result - expected)
    return bool(result == expected or error <= tolerance + _RELATIVE_TOLERANCE * abs(expected) < math.inf)


def _is_right(result: Any, kind: str, case: _Case, comparison: str, tolerance: float) -> bool:
    """Apply EvalPlus's rules to one result, whose type had the name `kind`."""
    expected = case.expected
    match comparison:
        case "anything":
            return True
        case "root":
            coefficients = pickle.loads(case.arguments)[0]
            return bool(abs(sum(one * math.pow(result, power) for power, one in enumerate(coefficients))) <= tolerance)
        case "not_none":
            return (result if kind == "bool" else result is not None) is (expected is not None)
        case "set":
            is_equal = set(result) == set(expected)
        case _:
            is_equal = result == expected
    if is_equal or any(abs(result - other) <= tolerance for other in case.also_right):
        return True
    tolerance = tolerance or _tolerance_for(expected)
    return tolerance > 0 and kind == type(expected).__name__ and _is_close(result, expected, tolerance)


def _tolerance_for(expected: Any) -> float:
    items = expected if isinstance(expected, list | tuple) and expected else [expected]
    return _FLOAT_TOLERANCE if all(isinstance(one, float) for one in items) else 0.0


def _shown(value: Any) -> str:
    try:
        return reprlib.repr(value)[:90]
    except ValueError:
        return "a very long number"


class _Comparer:
    def __init__(self, peer: Peer, job: dict[str, Any]) -> None:
        self._peer, self._job = peer, job
        self._passed, self._reference_seconds, self._solution_seconds = 0, 0.0, 0.0
        self._references = [self._load(source) for source in job["references"]]

    def _load(self, source: str) -> Any:
        scope: dict[str, Any] = {}
        exec(source, scope)
        return scope[self._job["name"]]

    def check(self, call: Callable[[str, bool], Iterator[str]], inputs: list[list[Any]]) -> None:
        """Return if the solution is right on all these inputs, and otherwise report the outcome and exit."""
        waiting, tolerance = deque(inputs), self._job["atol"]
        while waiting:
            cases = self._next_batch(waiting)
            batch = base64.b64encode(pickle.dumps([(one.arguments, one.limit) for one in cases])).decode()
            results = io.BytesIO()
            results.writelines(map(base64.b64decode, call(batch, self._job["comparison"] == "set")))
            results.seek(0)
            while cases:
                self._check_one(cases[0], results, tolerance)
                # In EvalPlus, the tolerance that a real number brings holds for all the later inputs of its list.
                tolerance = tolerance or _tolerance_for(cases[0].expected)
                cases.popleft()
                self._passed += 1
        self._peer.send(self._passed, b"+")

    def _check_one(self, case: _Case, results: io.BytesIO, tolerance: float) -> None:
        seconds, kind, result = _PlainUnpickler(results).load()
        if kind is None:
            self._fail("error", case, f"raised {result}")
        self._solution_seconds += seconds
        if seconds > case.limit:
            self._fail("timeout", case, f"took more than {case.limit:.3g} s.")
        if self._solution_seconds > self._job["total_timeout"] + self._reference_seconds:
            self._peer.end("timeout", f"The inputs took {self._job['total_timeout']:g} s more than the reference.")
        try:
            is_right = _is_right(result, kind, case, self._job["comparison"], tolerance)
        except (TypeError, ValueError, OverflowError):
            is_right = False
        if not is_right:
            self._fail("wrong_answer", case, f"gave {_shown(result)}, not {_shown(case.expected)}.")

    def _fail(self, outcome: str, case: _Case, what: str) -> None:
        self._peer.end(outcome, f"Input {self._passed + 1}, {_shown(pickle.loads(case.arguments))}, {what}")

    def _next_batch(self, waiting: deque[list[Any]]) -> deque[_Case]:
        """Take some inputs, and run the reference on them. Whatever goes wrong here is the task's fault."""
        cases: deque[_Case] = deque()
        shapes, before = self._job["argument_types"], self._reference_seconds
        try:
            signal.setitimer(signal.ITIMER_PROF, max(0.01, self._job["reference_timeout"] - before))
            while waiting and len(cases) < _BATCH_INPUTS and self._reference_seconds - before < _BATCH_SECONDS:
                packed = pickle.dumps(arguments_of(waiting.popleft(), shapes))
                began = time.process_time()
                expected, *others = (one(*pickle.loads(packed)) for one in self._references)
                seconds = time.process_time() - began
                self._reference_seconds += seconds
                cases.append(_Case(packed, expected, others, max(self._job["timeout"], _TIME_FACTOR * seconds)))
            signal.setitimer(signal.ITIMER_PROF, 0)
        except BaseException as error:
            where = f"input {self._passed + len(cases) + 1}"
            self._peer.end("ungradable", f"The task's solution raises on {where}. {type(error).__name__}: {error}")
        return cases


def arguments_of(values: list[Any], shapes: list[str]) -> list[Any]:
    """Return an input's arguments. The last of the shapes also holds for the arguments after it."""
    return [_restored(one, shapes[min(place, len(shapes) - 1)]) for place, one in enumerate(values)]


def main() -> None:
    peer = Peer(guarded=True)
    peer.send("ready")
    job = peer.receive()
    too_slow = f"The task's solution takes more than {job['reference_timeout']:g} s. Raise the option total_timeout."
    signal.signal(signal.SIGPROF, lambda *_: peer.end("ungradable", too_slow))
    try:
        comparer = _Comparer(peer, job)
    except Exception as error:
        peer.end("ungradable", f"The task's solution does not load. {type(error).__name__}: {error}")
    peer.send("prepared", b"=")
    try:
        (call,) = peer.serve()
        for inputs in job["inputs"]:
            comparer.check(call, json.loads(inputs))
    except BaseException as error:
        peer.end("error", f"{type(error).__name__}: {error}".removesuffix(": "))
    peer.end("passed")
