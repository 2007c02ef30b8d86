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
        """For people."""
        return path if self.is_local else f"{self.name}:{path}"

    def run(self, lines: Iterable[str], what: str, variables: Mapping[str, str] | None = None) -> str:
        """The script goes through stdin, so no list of processes shows the variables."""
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
        """The files that match, by their paths in the folder. The patterns are bash's, and are not quoted."""
        loop = f"""for file in {" ".join(patterns)}; do
            if [[ -f $file ]]; then printf '%s\\0' "$file"; tr -d '\\0' <"$file"; printf '\\0'; fi
        done"""
        parts = self.run([shell.join(["cd", "--", folder]), loop], f"read {folder}").split("\0")
        return dict(zip(parts[::2], parts[1::2], strict=False))


def writing(path: str, text: str) -> str:
    """A line of bash that makes a file appear whole."""
    draft = shell.quote(f"{path}.new")
    return f"printf %s {shell.quote(text)} >{draft}; mv -- {draft} {shell.quote(path)}"


def requiring(test: str, problem: str) -> str:
    """A line of bash that ends the script unless a test holds."""
    return f"{test} >/dev/null || {{ echo {shell.quote(problem)} >&2; exit 1; }}"
