"""The solution's process: it runs the model's code and answers calls. It is never sent the tests."""

import ast
import sys
import textwrap
import types
from collections.abc import Callable
from typing import Any

from gym_plugins.environments.code.inside.wire import Peer


def parts(code: str, starter: str, names: list[str]) -> list[types.CodeType]:
    """Compile the code to run: the starter and then a whole solution, or the starter with a body that continues it."""
    if starter and not defines(code, names):
        head = starter if starter.endswith("\n") else f"{starter}\n"
        for body in (code, textwrap.indent(code, "    "), f"    {code}"):
            try:
                return [compile(head + body, "solution.py", "exec")]
            except SyntaxError:
                continue
    return [*completed(starter), compile(code, "solution.py", "exec")]


def completed(starter: str) -> list[types.CodeType]:
    """Compile the starter by itself, adding `pass` if it ends in a signature. Return an empty list if that fails."""
    for ending in ("", "\n    pass", "\n        pass"):
        try:
            return [compile(starter + ending, "starter.py", "exec")]
        except SyntaxError:
            continue
    return []


def defines(code: str, names: list[str]) -> bool:
    try:
        body = ast.parse(code).body
    except SyntaxError:
        return False
    assigned = [getattr(target, "id", None) for node in body for target in getattr(node, "targets", ())]
    return any(name in names for name in (*assigned, *(getattr(node, "name", None) for node in body)))


def serve(peer: Peer, job: dict[str, Any], wrap: Callable[[Any], Any] = lambda value: value) -> None:
    """Run the job's code, send what it defines for the job's names, each through `wrap`, and answer calls."""
    module = sys.modules["solution"] = types.ModuleType("solution")
    try:
        for part in parts(job["code"], job["starter"], job["names"]):
            exec(part, vars(module))
        peer.send(["value", peer.encode([wrap(getattr(module, name)) for name in job["names"]]), []])
    except Exception as error:
        peer.send_error(error)
    peer.serve()


def main() -> None:
    peer = Peer(guarded=False)
    peer.send("ready")
    serve(peer, peer.receive())
