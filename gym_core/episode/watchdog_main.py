"""The program that watches a run or a worker for a frozen event loop. See `stalls.py`. It imports nothing of ours.

Its standard input carries the heartbeat, the numbers of the signals that the watched process receives, and the stack of
a thread whenever this program asks for one.
"""

import contextlib
import json
import os
import re
import select
import signal
import sys
import time
from pathlib import Path

_NAME_AFTER_SECONDS = 5
_KILL_AFTER_SIGNAL_SECONDS = 3
_KILL_SUSPENDED_WORKER_SECONDS = 10
_FRAME = re.compile(r'^  File "(.+)", line (\d+) in (.+)$', re.MULTILINE)
_LABEL = re.compile(r"call (\d+) at position (-?\d+) of the tool (.*)")
_NOT_PLUGINS = (str(Path(__file__).parent.parent), str(Path(os.__file__).parent), "<frozen")
_FIX = (
    "No deadline can end a call that holds Python's GIL, or an async method that blocks. "
    "Move that work into gym_core.run_killable, or into a plain def if it only waits."
)


class Watcher:
    """Counts the seconds since the last heartbeat, and names, records or kills what has frozen the process."""

    def __init__(self, pid: int, record: str | None, deadline: float, role: str, signal: int) -> None:
        self._pid, self._record, self._deadline, self._role, self._dump_signal = pid, record, deadline, role, signal
        self._loop_thread: int | None = None
        """The id of the event loop's thread. It is None while no episodes are being played."""
        self._silent = 0
        """The seconds without a heartbeat. They are counted one by one, so a suspended machine adds none."""
        self._signalled_for: int | None = None
        self._is_named = self._is_recorded = False

    def watch(self) -> None:
        while os.getppid() == self._pid:
            self._listen(1)
            if self._loop_thread is None:
                continue
            if self._signalled_for is not None and self._silent:
                self._signalled_for += 1
            must_stop = (self._signalled_for or 0) >= _KILL_AFTER_SIGNAL_SECONDS
            if must_stop or self._silent >= _NAME_AFTER_SECONDS:
                self._act(must_stop)
            self._silent += 1

    def _listen(self, seconds: float) -> str:
        """Return what arrives within this time, and take note of any heartbeat or signal in it."""
        data, until = b"", time.monotonic() + seconds
        while select.select([0], [], [], max(0, until - time.monotonic()))[0]:
            if not (chunk := os.read(0, 2**16)):
                sys.exit()
            data += chunk
        if self._signalled_for is None and (signal.SIGINT in data or signal.SIGTERM in data):
            self._signalled_for = 0
        text = data.decode(errors="replace")
        if beats := re.findall(r"^(?:beat (\d+)|rest)$", text, re.MULTILINE):
            self._loop_thread = int(beats[-1]) if beats[-1] else None
            self._silent, self._is_named, self._is_recorded = 0, False, False
        return text

    def _act(self, must_stop: bool) -> None:
        if _thread_states(self._pid).get(self._pid, ("", 0))[0] == "T":  # It is suspended, not frozen.
            if self._role == "worker" and self._silent >= _KILL_SUSPENDED_WORKER_SECONDS:
                self._kill(f"The worker {self._pid} has been suspended for {self._silent} s, so it is replaced.")
            if self._role != "worker":
                self._silent = 0
            return
        is_overdue = self._silent >= self._deadline and not self._is_recorded
        if self._is_named and not (is_overdue or must_stop):
            return
        culprit, call = self._culprit()
        if not self._silent or not (culprit or must_stop):  # It has woken up, or is busy with its own files.
            return
        if culprit and not self._is_named:
            self._is_named = True
            _tell(f"Warning: {culprit} has frozen the run for {self._silent} s. {_FIX}")
        if is_overdue:
            self._is_recorded = True
            if call:
                self._note_overdue(call)
        if must_stop:
            self._kill("The frozen run has been killed. Nothing stored is lost: to go on, run it again with --resume.")

    def _note_overdue(self, call: str) -> None:
        """Record the call, so that the next attempt shows the model a timeout in place of running it again."""
        if self._record and not call.startswith("-"):
            with contextlib.suppress(OSError), Path(self._record).open("a") as file:
                file.write(call + "\n")
        if self._role == "worker":
            self._kill("That call has passed its deadline, so its process is replaced.")
        if call.startswith("-"):  # A regrading has no position, and no way past the call.
            return
        how = "with Ctrl-C" if self._role == "command" else f"with kill -9 {self._pid}"
        _tell(
            f"That call has passed its deadline. Stop the run {how} and resume it: the model is then shown a timeout."
        )

    def _culprit(self) -> tuple[str | None, str | None]:
        """Describe the plugin code that is running. For a tool, also return the position and number of its call."""
        before = _thread_states(self._pid)
        self._listen(0.2)
        used = {tid: ticks - before[tid][1] for tid, (_, ticks) in _thread_states(self._pid).items() if tid in before}
        busiest = max(used, key=used.__getitem__, default=None)
        # Linux hands a signal that is sent to a thread's id to that thread.
        thread = (busiest if used[busiest] > 2 else self._loop_thread) if busiest else None
        with contextlib.suppress(OSError):
            os.kill(thread or self._pid, self._dump_signal)
        frames = _FRAME.findall(self._listen(0.3))  # The innermost comes first.
        label = next(filter(None, (_LABEL.fullmatch(name) for _, _, name in frames)), None)
        own = [one for one in frames if "-packages" in one[0] or not one[0].startswith(_NOT_PLUGINS)]
        own = [one for one in own if not one[0].startswith(_NOT_PLUGINS[0]) and "/uvloop/" not in one[0]]
        if not own:
            is_ours = bool(frames) and frames[0][0].startswith(_NOT_PLUGINS[0]) and "background" not in frames[0][0]
            return None if is_ours else "a plugin's code", None
        file, line, function = own[-1] if label else own[0]
        if label:
            return f"the tool '{label[3]}' ({file}, line {line})", f"{label[2]} {label[1]}"
        return f"the function '{function}' ({file}, line {line})", None

    def _kill(self, message: str) -> None:
        _tell(message)
        os.kill(self._pid, signal.SIGKILL)
        sys.exit()


def _thread_states(pid: int) -> dict[int, tuple[str, int]]:
    """Return each thread's state and its processor time in ticks. Without /proc there are none."""
    states = {}
    for file in Path(f"/proc/{pid}/task").glob("*/stat"):
        with contextlib.suppress(OSError):
            fields = file.read_bytes().rpartition(b")")[2].split()
            states[int(file.parent.name)] = fields[0].decode(), int(fields[11]) + int(fields[12])
    return states


def _tell(message: str) -> None:
    with contextlib.suppress(OSError):
        print(message, file=sys.stderr, flush=True)


if __name__ == "__main__":
    Watcher(**json.loads(sys.argv[1])).watch()
