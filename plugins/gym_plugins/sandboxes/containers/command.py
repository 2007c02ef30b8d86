"""One program in a container, with a shell around it that tells its end from the engine's."""

import asyncio
import re
import shlex
from collections.abc import Mapping

from gym_plugins.sandboxes.bubblewrap import Child

WRAPPER = r"""
exec 3>&2 2>/dev/null
echo 1000 >/proc/self/oom_score_adj
finish() { printf '\001gym-exit %03d' $1; printf '\001gym-exit %03d' $1 >&3; while :; do kill -STOP $$; done; }
trap : HUP INT QUIT PIPE TERM
echo .$$
IFS= read -r gym_setup || exit
trap 'finish $?' EXIT
(gym_newline='
'; eval "$gym_setup"; exec "$@" 2>&3 3>&-)
exit
"""
"""The wrapper prints its process group, reads a line of settings, runs its arguments, and ends both streams with
their exit code.

The engine's client cannot give that code: it exits with 1, 125 or 255 for its own faults too. The wrapper then waits to
be killed, because Podman drops output if a command ends with input unread. When memory runs out, the score makes the
kernel choose a program and not the container's first process.
"""
VARIABLE = re.compile(r"[A-Za-z_]\w*", re.ASCII)

_MARK = b"\001gym-exit "
_END = re.compile(re.escape(_MARK) + rb"(\d{3})")


def setup_line(workdir: str, variables: Mapping[str, str], first: str = "") -> bytes:
    """Return the line of settings for the wrapper.

    Variables may be secrets, so it goes through stdin, where no command line and no record of the engine's has them.
    """
    for name, value in variables.items():
        if not VARIABLE.fullmatch(name) or "\0" in value:
            raise ValueError(f"The environment variable {name!r} has a null byte, or a name that sh cannot set.")
    exports = "".join(f"; export {name}={shlex.quote(value)}" for name, value in variables.items())
    line = f"{first}cd {shlex.quote(workdir)}; unset OLDPWD{exports}"
    return line.replace("\n", "'\"$gym_newline\"'").encode(errors="surrogateescape") + b"\n"


class Output(asyncio.StreamReader):
    """A stream up to the wrapper's exit code.

    Once it is `held`, its end waits for `release`, so that nobody takes a broken engine for a program's end.
    """

    def __init__(self, limit: int = 2**16) -> None:
        super().__init__(limit)
        self.held, self.ended = False, asyncio.Event()
        self.exit_code: int | None = None
        self.last = self._pending = b""

    def feed_data(self, data: bytes) -> None:  # type: ignore[override]
        if self.ended.is_set():
            return
        data, self._pending = self._pending + data, b""
        if end := _END.search(data):
            data, self.exit_code = data[: end.start()], int(end[1])
            self.ended.set()
        elif (start := data.rfind(_MARK[:1], -len(_MARK) - 2)) >= 0 and _MARK.startswith(data[start:][: len(_MARK)]):
            data, self._pending = data[:start], data[start:]
        self.last = (self.last + data[-500:])[-500:]
        super().feed_data(data)

    def feed_eof(self) -> None:
        if self._pending:
            super().feed_data(self._pending)
            self._pending = b""
        self.ended.set()
        if not self.held:
            super().feed_eof()

    def release(self) -> None:
        self.held = False
        self.feed_eof()


class ExecClient(Child):
    """The engine's `exec`, on this machine."""

    stdout: Output
    stderr: Output
    reader_class = Output
