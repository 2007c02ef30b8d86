"""Running things in a task's machine: a shell that lasts, a script that runs to its end, and the health check."""

import asyncio
import contextlib
import re
import secrets
import shlex
import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from gym_core import Process, Unavailable, Workspace
from gym_plugins.hosts.harbor.config import HealthcheckTable
from gym_plugins.hosts.harbor.variables import placeholders

FLOOD_BYTES = 256 << 20
"""A program that prints more is stopped."""


class Output:
    """Keeps the start and the end, which hold a command's first error and its conclusion.

    The values of the variables in `pass_env` are replaced before anything is cut, so that no part of one is kept.
    """

    def __init__(self, max_bytes: int, pass_env: Collection[str] = ()) -> None:
        self.size = 0
        self._max_bytes = max_bytes
        self._head = self._tail = self._held = b""
        self._placeholders = placeholders(pass_env)
        self._values = re.compile(b"|".join(map(re.escape, self._placeholders)))

    def add(self, chunk: bytes) -> None:
        self._held += chunk
        self._release(max(map(len, self._placeholders), default=0))

    def _release(self, held: int) -> None:
        """Store the pending output, except its last `held` bytes, which may be the start of a secret."""
        data, start = self._held, 0
        end = len(data) - held
        matches = self._values.finditer(data) if self._placeholders else ()
        for match in matches:
            if match.start() < end:
                self._keep(data[start : match.start()] + self._placeholders[match[0]])
                start = match.end()
        end = max(start, end)
        self._keep(data[start:end])
        self._held = data[end:]

    def _keep(self, chunk: bytes) -> None:
        self.size += len(chunk)
        room = self._max_bytes // 3 - len(self._head)
        self._head += chunk[:room]
        self._tail = (self._tail + chunk[room:])[self._max_bytes // 3 - self._max_bytes :]

    def __str__(self) -> str:
        self._release(0)
        head, tail = self._head, self._tail
        if self.size > self._max_bytes:
            # Whole lines, unless that would lose half of what may be kept.
            head = head[: head.rfind(b"\n", len(head) // 2) + 1] or head
            tail = tail[tail.find(b"\n", 0, len(tail) // 2) + 1 :]
            head = head.removesuffix(b"\n") + f"\n[{self.size - len(head) - len(tail):,} bytes left out]\n".encode()
        return (head + tail).decode(errors="replace").replace("\0", "\ufffd")


_BASH_OR_SH = 'exec 2>&1; command -v bash >/dev/null && exec bash "$@"; exec sh "$@"'
_UNATTENDED = {"DEBIAN_FRONTEND": "noninteractive"}
_LONGEST_REPORT = 8192
_FLOODED = f"printed more than {FLOOD_BYTES >> 20} MB"
_BRIEF_SECONDS = 10

# A sandbox ends all that a process has started when that process ends. So the shell is a child of this supervisor,
# which outlives it. The supervisor reads these orders:
#   start A B   Start a shell. When it ends, print its status between two copies of AB.
#   watch PID   Note the shell's process id and the jobs that it has now.
#   +TEXT       Give the shell a line.
#   stop        Kill the shell and what it runs in the foreground. That is its newest child, with the rest of that
#               child's pipeline, and their descendants.
# The script is sent as one line, so each of its lines must still be valid without its line end.
_SUPERVISOR = rf"""
exec 2>/dev/null; trap : HUP INT QUIT TERM;
stop() (
  kill -STOP "$1" || exit;
  read -r name <"/proc/$1/comm"; read -r children <"/proc/$1/task/$1/children"; doomed= previous=;
  for child in $children; do
    case " $jobs " in *" $child "*) continue;; esac;
    input=/proc/$child/fd/0;
    case $name in *sh) [ -p "$input" ] && [ "$input" -ef "/proc/$previous/fd/1" ] || doomed=;; esac;
    doomed="$doomed $child" previous=$child;
  done;
  kill -9 "$1";
  for child in $doomed; do stop "$child"; done
);
relay() {{
  trap '' HUP INT PIPE QUIT TERM;
  while IFS= read -r line; do
    case $line in
      +*) printf '%s\n' "${{line#+}}";;
      watch*) shell=${{line#watch }} jobs=; read -r jobs <"/proc/$shell/task/$shell/children";;
      stop) stop "$shell"; return;;
    esac;
  done;
}};
while read -r order first second; do
  [ "$order" = start ] || continue;
  relay | {{
    trap : HUP INT QUIT TERM; sh -c {shlex.quote(_BASH_OR_SH)} sh;
    printf '%s%s%s %s%s' "$first" "$second" $? "$first" "$second";
  }};
done
"""
# It succeeds if nothing runs but the machine's first process, its own ancestors and the supervisor's relay.
_IS_ALONE = """
pid=$$ ours=' 1 ' others=0
while [ "$pid" -gt 1 ]; do ours="$ours$pid "; read -r _ _ _ pid _ <"/proc/$pid/stat" || exit; done
for file in /proc/[0-9]*/stat; do
  read -r pid rest <"$file" || continue
  case $ours in *" $pid "*) continue;; esac
  case ${rest##*) } in Z*) ;; *) others=$((others + 1));; esac
done
[ $others -le 1 ]
"""


@dataclass(frozen=True)
class Result:
    output: str
    status: int | None = None
    problem: str | None = None
    """Why there is no status, as in "it ..."."""


class Shell:
    """A shell whose folder, variables and jobs last. After it has ended, the next command starts another.

    What it has started in the background keeps running until `close`, also when the shell itself ends or is stopped.
    """

    def __init__(self, workspace: Workspace, env: Mapping[str, str], max_bytes: int, pass_env: Collection[str]) -> None:
        """`max_bytes` is how much is kept of each command's output."""
        self.folder = ""
        self._workspace, self._max_bytes, self._pass_env, self._env = workspace, max_bytes, pass_env, env
        self._supervisor: Process | None = None
        self._pid: int | None = None
        self._end_mark = b""
        self._output, self._unread = Output(max_bytes, pass_env), b""
        self._listener: asyncio.Task[None] | None = None

    async def run(self, command: str, seconds: float) -> Result:
        """Run a command for at most `seconds`. This raises only if the sandbox is broken."""
        await self._stop_listening()
        status = problem = None
        try:
            async with self._workspace.deadline(seconds):
                if self._pid is None:
                    await self._start()
                status = await self._execute(command)
        except _Ended as ended:
            problem = str(ended)
        except TimeoutError:
            problem = f"was stopped after {seconds:.0f} s"
        finally:
            if status is None and self._pid is not None:  # Also at the run's deadline.
                self._send("stop")
                self._pid = None
            elif status is None:
                await self.close()
            if status is None:
                self._output.add(self._unread)
                self._unread = b""
            output, self._output = self._output, Output(self._max_bytes, self._pass_env)
            if self._supervisor:
                self._listener = asyncio.create_task(self._listen(self._supervisor))
        return Result(str(output), status, problem)

    async def close_if_idle(self) -> None:
        """End the shell unless other programs run in the machine, which may depend on it."""
        check = f"/bin/sh -c {shlex.quote(_IS_ALONE)}"
        if self._supervisor and (await self.run(check, _BRIEF_SECONDS)).status == 0:
            await self.close()

    async def close(self) -> None:
        await self._stop_listening()
        supervisor, self._supervisor, self._pid = self._supervisor, None, None
        if supervisor:
            await supervisor.close()

    async def _start(self) -> None:
        if self._supervisor and self._supervisor.stdout.at_eof():
            await self.close()
        if not self._supervisor:
            command = ["sh", "-c", 'exec 2>&1; IFS= read -r script; eval "$script"']
            self._supervisor = await self._workspace.spawn(command, env={**_UNATTENDED, **self._env})
            self._send(_SUPERVISOR.replace("\n", " "))
        first, second = secrets.token_hex(8), secrets.token_hex(8)
        self._end_mark = (first + second).encode()
        self._send(f"start {first} {second}")
        self._write_to_shell(f"exec 9>&1; cd {shlex.quote(self.folder or '.')} 2>/dev/null")
        self._pid = _number(await self._report("$$"), 0)
        self._output = Output(self._max_bytes, self._pass_env)  # Without the last words of the earlier shell.

    async def _execute(self, command: str) -> int:
        # The command is one quoted word and has no input, so no mistake in it can swallow the report that follows.
        # The empty line is for bash, which misreads the first word after an unclosed quote.
        self._send(f"watch {self._pid}")
        self._write_to_shell(f"command eval {shlex.quote(command)} </dev/null >&9 2>&9 9>&-\n")
        status, _, folder = (await self._report("$? ${PWD-}")).partition(" ")
        self.folder = folder if folder.startswith("/") and "\0" not in folder else self.folder
        return _number(status, 1)

    async def _report(self, words: str) -> str:
        """Have the shell expand and print these words, and keep what comes before them as output. Raises `_Ended`."""
        assert self._supervisor
        # The mark is printed in halves, so that `set -v` does not show it.
        first, second = secrets.token_hex(8), secrets.token_hex(8)
        self._write_to_shell(f'{{ command printf "%s%s%s%s%s" {first} {second} "{words}" {first} {second} >&9; }} 2>&-')
        limit = self._output.size + FLOOD_BYTES
        while True:
            for mark in ((first + second).encode(), self._end_mark):
                printed, *rest = self._unread.split(mark, 2)
                if len(rest) == 2:
                    self._output.add(printed)
                    report, self._unread = rest[0].decode(errors="surrogateescape"), rest[1]
                    if mark == self._end_mark:
                        raise _Ended(f"ended the shell, with {_number(report.strip(), 1)}")
                    return report
            if self._output.size > limit:
                raise _Ended(_FLOODED)
            if not await self._read(self._supervisor):
                raise _Ended(f"ended the shell, with {await self._supervisor.wait()}")

    async def _read(self, supervisor: Process) -> bool:
        """Return False at the end of the output. The last bytes stay unread, since a report may begin there."""
        chunk = await supervisor.stdout.read(1 << 16)
        self._output.add(self._unread[:-_LONGEST_REPORT])
        self._unread = self._unread[-_LONGEST_REPORT:] + chunk
        return bool(chunk)

    async def _listen(self, supervisor: Process) -> None:
        """Read between commands, so that no service blocks on a full pipe. The next command shows that output."""
        while await self._read(supervisor):
            await asyncio.sleep(0.01)  # A service that prints without end must not keep this process busy.

    async def _stop_listening(self) -> None:
        listener, self._listener = self._listener, None
        if listener:
            listener.cancel()
            await asyncio.wait([listener])

    def _write_to_shell(self, text: str) -> None:
        self._send("+" + text.replace("\n", "\n+"))

    def _send(self, line: str) -> None:
        if self._supervisor and not self._supervisor.stdin.is_closing():
            self._supervisor.stdin.write(_encode(line + "\n"))


class _Ended(Exception):
    """The shell can run no further command. The argument says why, as in "it ..."."""


def script_command(path: str) -> str:
    """Return the shell command that runs a task's script."""
    return f"if test -x {path}; then {path}; else bash {path}; fi"


async def run_script(workspace: Workspace, path: str, env: Mapping[str, str], seconds: float, output: Output) -> Result:
    """Run a task's script in the working folder. All that it started has ended afterwards."""
    command = ["sh", "-c", _BASH_OR_SH, "sh", "-c", script_command(path)]
    async with contextlib.AsyncExitStack() as stack:
        try:
            async with workspace.deadline(seconds):
                process = await workspace.spawn(command, env={**_UNATTENDED, **env})
                stack.push_async_callback(process.close)
                process.stdin.close()
                while chunk := await process.stdout.read(1 << 16):
                    output.add(chunk)
                    if output.size > FLOOD_BYTES:
                        return Result(str(output), problem=_FLOODED)
                return Result(str(output), await process.wait())
        except TimeoutError:
            return Result(str(output), problem=f"was stopped after {seconds:g} s")


def _number(text: str, default: int) -> int:
    return int(text) if text.isascii() and text.isdigit() and len(text) < 10 else default


def _encode(text: str) -> bytes:
    try:
        return text.encode(errors="surrogateescape")
    except UnicodeEncodeError:
        return text.encode(errors="replace")


async def wait_until_healthy(shell: Shell, check: HealthcheckTable) -> None:
    """Return once the command succeeds. Raises `Unavailable` where Harbor gives up.

    An attempt that begins in the start period does not count towards `retries`. One that runs out of time is final.
    """
    start_period_end, failures = time.monotonic() + check.start_period_sec, 0
    while True:
        is_starting = time.monotonic() < start_period_end
        result = await shell.run(f"(eval {shlex.quote(check.command)})", check.timeout_sec)
        if result.status == 0:
            return
        failures += not is_starting
        if result.problem or (not is_starting and failures >= check.retries):
            ending = result.problem or f"failed {failures} time(s), last with exit code {result.status}"
            raise Unavailable(f"The task's health check `{check.command}` {ending}. {result.output}".strip())
        await asyncio.sleep(check.start_interval_sec if is_starting else check.interval_sec)
