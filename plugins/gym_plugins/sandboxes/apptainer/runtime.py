"""Apptainer's command line, and the processes of a running container.

A container is one `apptainer exec` of a shell that only waits for its input to close. That shell is the first process
of a PID namespace, so the kernel ends everything in the container when it goes: also after kill -9 of the run. An
instance would outlive the run.
"""

import asyncio
import contextlib
import json
import marshal
import os
import re
import shutil
import signal
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Self

from gym_core import GymError, ServerProcess, Unavailable
from gym_plugins.sandboxes.bubblewrap import Child, in_memory

_INSIDE = Path(__file__).with_name("inside.py")
_ISOLATION = "--userns --containall --no-init --no-eval --no-nv --no-rocm --hostname sandbox --pwd /"
_NO_MOUNTS = "home,cwd,tmp,sys,hostfs,bind-paths"
# The folder lets the run read the container's /proc, since a FUSE mount refuses processes outside the container.
_HOLD = "cd /proc && printf . && read -r _"
_OWN_VARIABLE = re.compile(r"(APPTAINER|SINGULARITY)\w*")
_REGISTRY_VARIABLE = re.compile(r"(APPTAINER|SINGULARITY)_(DOCKER_(USERNAME|PASSWORD)|AUTH_FILE|CONFIGDIR|NO_?HTTPS)")
_ADDED_VARIABLE = re.compile(r"(APPTAINER|SINGULARITY)_\w+=.*|(HOME|PS1|PROMPT_COMMAND|PWD)=.*|LANG=C|\w+=|", re.DOTALL)
_GRACE_SECONDS = 10


class Runtime:
    """The program `apptainer`."""

    def __init__(self) -> None:
        if not (program := shutil.which("apptainer")):
            raise GymError("there is no apptainer on the PATH")
        self.program = program
        self.env = {name: os.environ[name] for name in ("PATH", "LD_LIBRARY_PATH", "TMPDIR") if name in os.environ}
        """All that Apptainer gets of the host's variables when it starts a container."""

    async def build(self, *arguments: str | Path, scratch: Path) -> None:
        """Run `apptainer build`, with the host's proxies and logins. It does not outlive the caller."""
        env = {
            name: value
            for name, value in os.environ.items()
            if _REGISTRY_VARIABLE.fullmatch(name) or not _OWN_VARIABLE.fullmatch(name)
        }
        env |= {"APPTAINER_TMPDIR": str(scratch), "TMPDIR": str(scratch)}
        line = [self.program, "--silent", "--nocolor", "build", "--disable-cache", *arguments]
        job = ServerProcess(line, lambda _: None, grace_seconds=1, env=env, cwd=scratch)
        try:
            if await job.ended():
                raise GymError(f"`apptainer build` failed:{job.last_output()}")
        finally:
            job.stop(0)

    def docker_config(self, image: Path) -> dict[str, Any]:
        """Return the settings of the Docker image that this one was made from. Apptainer itself applies only `Env`."""
        for number in re.findall(r"^(\d+) .*JSON", self._ask("sif", "list", str(image)), re.MULTILINE):
            content = json.loads(self._ask("sif", "dump", number, str(image)))
            if isinstance(content, dict) and not content.keys().isdisjoint(("Env", "WorkingDir", "User", "Entrypoint")):
                return content
        return {}

    def version(self) -> str:
        return self._ask("version").strip()

    def _ask(self, *arguments: str) -> str:
        line = [self.program, "--nocolor", *arguments]
        done = subprocess.run(line, env=self.env, stdin=subprocess.DEVNULL, capture_output=True, errors="replace")
        if done.returncode:
            raise GymError(f"`apptainer {arguments[0]}` failed: {done.stderr.strip()[-1500:] or 'no reason given'}")
        return done.stdout


class Holder:
    """The processes that keep a container running: Apptainer's own, its FUSE servers, and the waiting shell."""

    def __init__(self, child: Child) -> None:
        self._child, self._descriptors = child, contextlib.ExitStack()
        self._processes: dict[int, int] = {}
        """A descriptor for the folder in /proc of each process, which cannot lead to another with the same id."""
        self.shell = self.proc = -1
        """Descriptors for the shell's folder in the host's /proc, and for the container's own /proc."""

    @classmethod
    async def start(
        cls, runtime: Runtime, root: Path, host_paths: Sequence[Path], *, host_network: bool, keeps_changes: bool
    ) -> Self:
        line = [runtime.program, "--silent", "--nocolor", "exec", *_ISOLATION.split(), "--no-mount", _NO_MOUNTS]
        line += ["--writable" if keeps_changes else "--writable-tmpfs"]
        line += [] if os.access("/dev/fuse", os.R_OK | os.W_OK) else ["--unsquash"]
        line += [] if host_network else ["--net", "--network", "none"]
        line += [f"--mount=type=bind,source={path},destination={path},ro" for path in dict.fromkeys(host_paths)]
        line = ["/bin/sh", "-c", 'echo .$$ && exec "$@"', "sh", *line, str(root), "/bin/sh", "-c", _HOLD]
        self = cls(child := await Child.start(line, runtime.env))
        try:
            pid = int(await child.stdout.readline())
            async with asyncio.timeout(12 * _GRACE_SECONDS):
                if await child.stdout.read(1) != b".":
                    cause = (await child.stderr.read(2000)).decode(errors="replace").strip() or "no reason given"
                    raise Unavailable(f"Apptainer could not start a container: {cause}")
            self._find_processes(pid, host_network)
        except BaseException as error:
            await self.close()
            if isinstance(error, OSError):  # A timeout is one too.
                raise Unavailable(
                    f"Apptainer could not start a container: {str(error) or 'it took too long'}"
                ) from None
            raise
        return self

    def _find_processes(self, first: int, host_network: bool) -> None:
        for pid in _family(first):
            self._processes[pid] = folder = self._open(f"/proc/{pid}")
            if self.shell < 0 and _is_separate(folder, "pid"):
                self.shell, self.proc = folder, self._open("cwd", folder)
        if self.shell < 0 or not (host_network or _is_separate(self.shell, "net")):
            raise OSError("it lacks a PID or network namespace of its own, which apptainer.conf must allow")

    def _open(self, path: str, folder: int | None = None) -> int:
        self._descriptors.callback(os.close, descriptor := os.open(path, os.O_DIRECTORY, dir_fd=folder))
        return descriptor

    def check(self) -> None:
        """Raise `OSError` if one of the processes has ended. Without a FUSE server, every program would fail."""
        if not self._processes:
            raise OSError("it was closed")
        if not all(map(_is_alive, self._processes.values())):
            raise OSError("one of Apptainer's processes has ended")

    def namespace(self, name: str) -> str:
        """Return a path by which our child processes can open one of the container's namespaces."""
        return f"/proc/{os.getpid()}/fd/{self.shell}/ns/{name}"

    def variables(self) -> dict[str, str]:
        """Return the variables that the image sets, without those that Apptainer adds."""
        pairs = os.fsdecode(Path(f"/proc/self/fd/{self.shell}/environ").read_bytes()).split("\0")
        pairs = [re.sub(r"^(LD_LIBRARY_PATH=.*?):?/\.singularity\.d/libs$", r"\1", one) for one in pairs]
        return dict(one.split("=", 1) for one in pairs if not _ADDED_VARIABLE.fullmatch(one))

    async def close(self) -> None:
        """End the container. Apptainer gets time to stop its FUSE servers, and to remove an image that it unpacked."""
        processes, self._processes = self._processes, {}
        self._child.stdin.close()
        try:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_GRACE_SECONDS):
                    await self._child.wait()
        finally:
            for pid, folder in processes.items():
                with contextlib.suppress(ProcessLookupError):
                    if _is_alive(folder):
                        os.kill(pid, signal.SIGKILL)
            self._descriptors.close()
            await self._child.close()


async def start_inside(step: str, command: Sequence[str] = (), **keywords: Any) -> Child:
    """Start a function of inside.py. Its keywords may hold secrets, so they stay off the command line."""
    with in_memory(marshal.dumps(keywords)) as descriptor:
        line = [sys.executable, "-I", "-S", "-X", "utf8", str(_INSIDE), step, str(descriptor), *command]
        passed = [descriptor, *([keywords["process"]] if "process" in keywords else [])]
        return await Child.start(line, python_variables(), pass_fds=passed)


def python_variables() -> dict[str, str]:
    """Return the variables that this Python may need to start, as one from a cluster's modules does."""
    return {name: value for name, value in os.environ.items() if name == "LD_LIBRARY_PATH"}


def _family(pid: int) -> Iterator[int]:
    """Yield a process and its descendants, parents first. A site may wrap Apptainer in a script."""
    yield pid
    for thread in Path(f"/proc/{pid}/task").iterdir():
        with contextlib.suppress(FileNotFoundError):  # The thread has just ended.
            for child in (thread / "children").read_text().split():
                yield from _family(int(child))


def _is_separate(process: int, namespace: str) -> bool:
    return os.stat(f"ns/{namespace}", dir_fd=process).st_ino != Path("/proc/self/ns", namespace).stat().st_ino


def _is_alive(process: int) -> bool:
    try:
        return bool(os.readlink("cwd", dir_fd=process))
    except (FileNotFoundError, ProcessLookupError, PermissionError):
        return False
