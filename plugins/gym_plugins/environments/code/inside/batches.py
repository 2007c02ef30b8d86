"""The solution's process for `evalplus`: it calls the model's function on batches of inputs, and times each call.

It is sent only inputs and time limits. The model's code can change all of it, and gains nothing but time by that.
"""

import ast
import base64
import contextlib
import functools
import io
import numbers
import pickle
import signal
import time
from collections.abc import Callable, Iterator, Set
from typing import Any

from gym_plugins.environments.code.inside.solution import defines, serve
from gym_plugins.environments.code.inside.wire import Peer

PLAIN = (dict, list, tuple, set, frozenset, str, bool, int, float, complex, object)
"""The types that results are rebuilt from. All are written in C, so a pickle cannot give them other methods."""
_PIECE_BYTES = 3 << 20
_DEFINITIONS = (ast.Import, ast.ImportFrom, ast.FunctionDef, ast.ClassDef)


class _PlainPickler(pickle.Pickler):
    """Writes a value as the plain data that it equals, or else as an object that equals nothing.

    Some results have a hundred million items, for which the JSON of `wire` is too slow.
    """

    def reducer_override(self, value: Any) -> Any:
        if any(value is kind for kind in PLAIN):
            return NotImplemented
        if type(value).__module__ == "numpy" and not hasattr(value, "__len__"):
            value = value.item()
        if isinstance(value, complex):
            return complex, (value.real, value.imag)
        kind: Any = next(kind for kind in PLAIN if isinstance(value, kind))
        if kind is object and isinstance(value, Set):
            kind = set
        elif kind is object and isinstance(value, numbers.Number):
            kind = next((one for one in (float, int) if _converts_exactly(value, one)), object)
        return (object, ()) if kind is object else (kind, (kind(value),))


def _converts_exactly(number: Any, kind: type) -> bool:
    try:
        return bool(kind(number) == number)
    except (ArithmeticError, ValueError):
        return False


def _results(function: Callable[..., Any], batch: str, as_set: bool) -> Iterator[str]:
    """Yield, in pieces, a pickle for each call: its seconds, the name of its result's type, and the result.

    For a call that raises, the name is None and the result is the error's text.
    """
    written = io.BytesIO()
    for packed, limit in pickle.loads(base64.b64decode(batch)):
        arguments, began = pickle.loads(packed), time.process_time()
        try:
            with _ended_after(limit):
                result = function(*arguments)
                if as_set and not isinstance(result, list | tuple):
                    result = set(result)
        except BaseException as error:
            pickle.dump((0.0, None, f"{type(error).__name__}: {error}"), written)
            break
        _PlainPickler(written).dump((time.process_time() - began, type(result).__name__, result))
        del result
    written.seek(0)
    while piece := written.read(_PIECE_BYTES):
        yield base64.b64encode(piece).decode()


@contextlib.contextmanager
def _ended_after(seconds: float) -> Iterator[None]:
    """Have SIGPROF end this process after so much CPU time. No `except` and no long call into C can delay that."""
    signal.setitimer(signal.ITIMER_PROF, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


def _with_harmless_examples(code: str) -> str:
    """Return the code, changed so that an error in a statement beside its definitions is passed over.

    EvalPlus removes such statements, so a reply's own wrong `assert` costs nothing there.
    """
    module = ast.parse(code)
    passing = [ast.ExceptHandler(None, None, [ast.Pass()])]
    module.body = [one if isinstance(one, _DEFINITIONS) else ast.Try([one], passing, [], []) for one in module.body]
    return ast.unparse(module)


def main() -> None:
    peer = Peer(guarded=False)
    peer.send("ready")
    job = peer.receive()
    with contextlib.suppress(ImportError, RecursionError):
        if defines(job["code"], job["names"]):
            job["code"] = _with_harmless_examples(job["code"])
        if "numpy" in job["code"]:  # An import inside the function must not use up the first input's time.
            __import__("numpy")
    serve(peer, job, lambda function: functools.partial(_results, function))
