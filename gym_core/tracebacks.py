"""Finding a plugin's own frames in a traceback, so that its author sees their code and not ours."""

import sys
import traceback
from pathlib import Path
from types import FrameType, TracebackType

_CORE = f"{Path(__file__).parent}/"


def place_of(error: BaseException) -> str | None:
    """Return the last line of the author's own code that ran before an exception, as `path:line`.

    That code is the innermost method of a component, with the modules beside it. The result is None if no code but
    ours ran.
    """
    frames = [(frame, line) for frame, line in traceback.walk_tb(error.__traceback__) if not _is_ours(frame)]
    methods = [frame for frame, _ in frames if _is_of_component(frame)]
    if not frames:
        return None
    file = (methods[-1] if methods else frames[0][0]).f_code.co_filename
    folder = Path(file).parent
    has_own_folder = methods and folder.name and not folder.name.endswith("-packages")
    for frame, line in reversed(frames):
        name = frame.f_code.co_filename
        if name == file or (has_own_folder and Path(name).parent == folder):
            return f"{name}:{line}"
    return None


def format_traceback(error: BaseException) -> str:
    """Return an exception's traceback without our frames. If it has no others, the fault is ours and all are kept."""
    summary = traceback.TracebackException.from_exception(error)
    waiting = [summary] if place_of(error) else []
    while waiting:
        one = waiting.pop()
        one.stack[:] = [frame for frame in one.stack if not frame.filename.startswith(_CORE)]
        waiting += filter(None, (one.__cause__, one.__context__, *(one.exceptions or ())))
    return "".join(summary.format())


def _is_ours(frame: FrameType) -> bool:
    return frame.f_code.co_filename.startswith(_CORE)


def _is_of_component(frame: FrameType) -> bool:
    return hasattr(type(frame.f_locals.get("self")), "_gym_resources")


def debug(error: BaseException, shown: str) -> bool:
    """Print `shown`, and open the debugger where an exception was raised. Return False if the user quits it."""
    import pdb

    entries = []
    entry = error.__traceback__
    while entry:
        if not _is_ours(entry.tb_frame):
            entries.append(entry)
        entry = entry.tb_next
    if not entries:
        return True
    theirs = None
    for entry in reversed(entries):
        theirs = TracebackType(theirs, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
    print(f"{shown}Type c to go on with the run, or q to stop it.", file=sys.stderr)
    debugger = pdb.Pdb(nosigint=True)
    debugger.reset()
    debugger.interaction(None, theirs)
    return not debugger.quitting
