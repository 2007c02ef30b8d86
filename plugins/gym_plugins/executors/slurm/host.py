"""The machine that has Slurm's commands and the job's files: this one, or a login host over ssh."""

import socket
import subprocess
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from gym_core import GymError
from gym_plugins.executors.slurm import shell

_START = "\0gym\0"  # What a login prints comes before it.


@dataclass(frozen=True)
class Host:
    name: str | None = None

    @property
    def is_local(self) -> bool:
        return self.name in (None, socket.gethostname())

    def place(self, path: str) -> str:
        """Return a path as it is shown to the user, with the host's name if that is another machine."""
        return path if self.is_local else f"{self.name}:{path}"

    def run(self, lines: Iterable[str], what: str, variables: Mapping[str, str] | None = None) -> str:
        """Run lines of bash and return their output.

        They go through stdin, so that `ps` does not show the variables.
        """
        exports = [shell.join(["export", f"{name}={value}"]) for name, value in (variables or {}).items()]
        script = "\n".join(["{", "set -e", r"printf '\0gym\0'", *exports, *lines, "} </dev/null", ""])
        command = ["bash", "-s"] if self.is_local else ["ssh", "-T", "--", str(self.name), "bash", "-s"]
        try:
            done = subprocess.run(command, input=script.encode(errors="surrogateescape"), capture_output=True)
        except FileNotFoundError:
            raise GymError(f"Cannot {what}: {command[0]} is not on the PATH.") from None
        if done.returncode:
            reason = " ".join(done.stderr.decode(errors="replace").split()[-80:]) or f"status {done.returncode}"
            raise GymError(f"Cannot {what}{'' if self.is_local else f' on {self.name}'}: {reason}")
        return done.stdout.decode(errors="surrogateescape").partition(_START)[2]

    def read(self, folder: str, *patterns: str) -> dict[str, str]:
        """Return the text of each file that matches, by its path in the folder. The patterns are bash's, unquoted."""
        loop = f"""for file in {" ".join(patterns)}; do
            if [[ -f $file ]]; then printf '%s\\0' "$file"; tr -d '\\0' <"$file"; printf '\\0'; fi
        done"""
        parts = self.run([shell.join(["cd", "--", folder]), loop], f"read {folder}").split("\0")
        return dict(zip(parts[::2], parts[1::2], strict=False))


def write_line(path: str, text: str) -> str:
    """Return a line of bash that makes a file appear whole."""
    draft = shell.quote(f"{path}.new")
    return f"printf %s {shell.quote(text)} >{draft}; mv -- {draft} {shell.quote(path)}"


def require_line(test: str, problem: str) -> str:
    """Return a line of bash that ends the script unless a test holds."""
    return f"{test} >/dev/null || {{ echo {shell.quote(problem)} >&2; exit 1; }}"
