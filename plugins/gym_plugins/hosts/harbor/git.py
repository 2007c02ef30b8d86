"""Reading one commit of a repository. Nothing is checked out, so no hook, filter or attribute of it has any effect."""

import os
import re
import shutil
import subprocess
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from gym_core import GymError
from gym_plugins.hosts.harbor.folders import Unpacker, UnsafePath

_LINK, _PROGRAM, _SUBMODULE = "120000", "100755", "160000"
_LONGEST_LINK = 4096
_LONGEST_LISTING = 256 << 20
"""About two million files. A few trees that name each other many times over can list billions."""


@dataclass(frozen=True, slots=True)
class Blob:
    mode: str
    id: str


def is_local(url: str) -> bool:
    """Return True if git takes this URL for a path on this machine."""
    return url.lower().startswith("file:") or ":" not in url.partition("/")[0]


def check_url(url: str) -> None:
    if re.match(r"https?://[^/]*@|\w+://[^/@]*:[^/@]*@", url, re.IGNORECASE):
        raise GymError("The URL holds credentials, which would be stored. Leave them to git's credential helper.")
    if not url.isprintable():
        raise GymError(f"{url!r} is not a URL.")


class Commit:
    def __init__(self, url: str, ref: str | None, scratch: Path) -> None:
        """Fetch a commit without its files' contents. `scratch` is a new folder for git's objects."""
        check_url(url)
        if ref and not re.fullmatch(r"\w[\w./@+-]*", ref):
            raise GymError(f"{ref!r} is not a branch, a tag or a commit.")
        self._url, self._scratch = url, scratch
        self._git("init", "--quiet", "--bare", "--template=")
        self._git("remote", "add", "--", "origin", url)
        # Only the wanted files' contents are fetched later: a registry's repository may hold many datasets.
        fetch = ("fetch", "--quiet", "--no-tags", "--filter=blob:none")
        try:
            self._git(*fetch, "--depth=1", "origin", ref or "HEAD")
            ref = "FETCH_HEAD"
        except GymError:
            if not (ref and re.fullmatch("[0-9a-f]{7,64}", ref)):
                raise
            self._git(*fetch, "origin", "+refs/*:refs/all/*")  # A shortened id cannot be asked for.
        self.id = self._git("rev-parse", "--verify", f"{ref}^{{commit}}").decode().strip()

    def files(self) -> dict[str, Blob]:
        command, pipe = self._command("ls-tree", "-rz", self.id), subprocess.PIPE
        with subprocess.Popen(command, stdout=pipe, stderr=subprocess.DEVNULL, env=_variables()) as git:
            assert git.stdout
            listing = git.stdout.read(_LONGEST_LISTING)
        if git.returncode or len(listing) == _LONGEST_LISTING:
            raise GymError(f"Cannot list {self._url}: it has millions of files, or is damaged. Nothing was pulled.")
        lines = (os.fsdecode(line).split("\t", 1) for line in listing.split(b"\0")[:-1])
        return {path: Blob(*facts.split()[::2]) for facts, path in lines}

    def write(self, folders: Mapping[Path, Mapping[str, Blob]]) -> None:
        """Make each folder, with its files. No path or link may lead out of it."""
        for folder, files in folders.items():
            for path, blob in files.items():
                if blob.mode == _SUBMODULE or ".git" in path.lower().split("/"):
                    raise GymError(f"{folder.name}/{path} is a submodule or a repository, which is not supported.")
        copies = Counter(blob.id for files in folders.values() for blob in files.values())
        ids = "".join(f"{one}\n" for one in copies).encode()
        fetch = ("fetch", "--quiet", "--no-tags", "--no-write-fetch-head", "--filter=blob:none", "--stdin", "origin")
        self._git("-c", "fetch.negotiationAlgorithm=noop", *fetch, stdin=ids)
        sizes = self._git("cat-file", "--batch-check=%(objectsize)", stdin=ids).splitlines()
        self._check_room(sum(int(size) * n for size, n in zip(sizes, copies.values(), strict=True) if size.isdigit()))
        command, pipe = self._command("cat-file", "--batch"), subprocess.PIPE
        with subprocess.Popen(command, stdin=pipe, stdout=pipe, env=_variables()) as git:
            assert git.stdin and git.stdout
            for folder, files in folders.items():
                try:
                    _unpack(Unpacker(folder), files, git.stdin, git.stdout)
                except UnsafePath as error:
                    raise GymError(f"In {folder.name} of {self._url}, {error}. Nothing was pulled.") from None

    def _check_room(self, size: int) -> None:
        """Raise unless the disk has room.

        Git stores a file once and compressed, so a small download can fill a disk.
        """
        if size > (free := shutil.disk_usage(self._scratch).free):
            raise GymError(
                f"The tasks of {self._url} take {size >> 20:,} MB, and this disk has {free >> 20:,} MB free. "
                "Nothing was pulled."
            )

    def _command(self, *arguments: str) -> list[str]:
        return ["git", f"--git-dir={self._scratch}", "-c", "gc.auto=0", "-c", "maintenance.auto=false", *arguments]

    def _git(self, *arguments: str, stdin: bytes = b"") -> bytes:
        try:
            done = subprocess.run(self._command(*arguments), input=stdin, capture_output=True, env=_variables())
        except FileNotFoundError:
            raise GymError("Pulling needs git on the PATH.") from None
        if done.returncode:
            said = done.stderr.decode(errors="replace")
            cause = next(iter(re.findall(r"^(?:fatal|error): (.*)", said, re.MULTILINE)), said.strip()[-300:])
            cause = cause.replace("Needed a single revision", "it has no such commit")
            raise GymError(f"Cannot fetch {self._url}: {cause.rstrip('.')}.")
        return done.stdout


def _variables() -> dict[str, str]:
    """Return git's environment, which forbids the transports that run a command that the URL names."""
    return {**os.environ, "GIT_ALLOW_PROTOCOL": "https:http:ssh:git:file", "LC_ALL": "C"}


def _unpack(unpacker: Unpacker, files: Mapping[str, Blob], asking: IO[bytes], answers: IO[bytes]) -> None:
    for path, blob in files.items():
        asking.write(f"{blob.id}\n".encode())
        asking.flush()
        if not (header := re.fullmatch(rb"\w+ blob (\d+)\n", answers.readline())):
            raise GymError(f"The repository did not send {path}.")
        size = int(header[1])
        if blob.mode != _LINK:
            unpacker.file(path, _chunks(answers, size), is_program=blob.mode == _PROGRAM)
        else:
            unpacker.link(path, os.fsdecode(answers.read(size)) if size <= _LONGEST_LINK else "")
        answers.readline()
    unpacker.finish()


def _chunks(stream: IO[bytes], size: int) -> Iterator[bytes]:
    while size:
        if not (chunk := stream.read(min(size, 1 << 20))):
            raise OSError("git ended early")
        size -= len(chunk)
        yield chunk
