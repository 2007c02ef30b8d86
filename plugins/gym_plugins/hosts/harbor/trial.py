"""A task's machines: setting one up, running the solution in it, and testing what was done there."""

import asyncio
import contextlib
import dataclasses
import errno
import io
import json
import tarfile
import tempfile
from collections.abc import AsyncIterator, Callable, Collection, Mapping
from pathlib import Path, PurePosixPath

from gym_core import GymError, Machine, Unavailable, Verdict, Workspace, open_workspace, waiting
from gym_plugins.hosts.harbor.config import Artifact
from gym_plugins.hosts.harbor.contents import MOST_FILES
from gym_plugins.hosts.harbor.folders import Unpacker, UnsafePath
from gym_plugins.hosts.harbor.shell import Output, Shell, run_script, script_command, wait_until_healthy
from gym_plugins.hosts.harbor.task import SOLVE, TEST, HarborTask
from gym_plugins.hosts.harbor.variables import hide_values, resolve

_HOST_FAULTS = (errno.ENOSPC, errno.EDQUOT, errno.EMFILE, errno.ENFILE, errno.EIO)


async def put_staged(workspace: Workspace, fill: Callable[[Path], Path], path: str) -> None:
    """Make `path` a copy of the folder that `fill` builds in a temporary one and returns.

    A fault of the host's disk raises `Unavailable`, since an `OSError` means that the model has wrecked its machine.
    """
    with contextlib.ExitStack() as stack:
        try:
            scratch = stack.enter_context(tempfile.TemporaryDirectory(prefix="gym-task-"))
            folder = await asyncio.to_thread(fill, Path(scratch))
        except OSError as error:
            if error.errno in _HOST_FAULTS:
                raise Unavailable(f"Cannot write to this machine's temporary folder: {error}") from None
            raise
        await workspace.put(folder, path)


_REWARD_FOLDER = "/logs/verifier"

_LARGEST_REWARD_FILE = 1 << 16
_READ_REWARD = f"""
for name in reward.json reward.txt; do
    if [ -f {_REWARD_FOLDER}/$name ]; then echo $name; exec cat {_REWARD_FOLDER}/$name; fi
done"""


class NoReward(Exception):
    """The tests did not come to a result."""


async def read_reward(workspace: Workspace, pass_env: Collection[str]) -> Verdict:
    done = await workspace.run(["sh", "-c", _READ_REWARD], timeout=60, max_output_bytes=_LARGEST_REWARD_FILE)
    name, _, content = hide_values(done.stdout, pass_env).decode(errors="replace").partition("\n")
    if done.exit_code != 0:
        raise NoReward(f"the reward file cannot be read, or is larger than {_LARGEST_REWARD_FILE >> 10} KB")
    if not name:
        raise NoReward(f"the tests wrote neither {_REWARD_FOLDER}/reward.json nor reward.txt")
    return parse_reward(name, content)


def parse_reward(name: str, content: str) -> Verdict:
    try:
        values = json.loads(content) if name == "reward.json" else {"reward": float(content)}
        if not isinstance(values, dict) or not all(isinstance(one, int | float) for one in values.values()):
            raise ValueError
        if "reward" in values or len(values) == 1:
            reward = values.get("reward", next(iter(values.values())))
            return Verdict(reward, components={key: one for key, one in values.items() if key != "reward"})
    except (ValueError, OverflowError, RecursionError):
        form = "an object of finite numbers" if name == "reward.json" else "one finite number"
        raise NoReward(f"{name} should hold {form}, not {content[:100]!r}") from None
    raise NoReward(f"{name} needs the key 'reward', or exactly one key; it holds {content[:100]!r}")


_LARGEST_ARTIFACT = 256 << 20

_ARTIFACT_SECONDS = 120
# The first byte says what follows.
_PACK_ARTIFACT = """
source=$1; shift
if [ -d "$source" ]; then printf d; exec tar -cf - "$@" -C "$source" .
elif [ -f "$source" ]; then [ -x "$source" ] && printf x || printf f; exec cat < "$source"
fi"""


async def copy_artifact(artifact: Artifact, source: Workspace, target: Workspace, pass_env: Collection[str]) -> None:
    """Copy an artifact between machines, if it exists.

    The model may have replaced `tar`, so its archive is not trusted.
    """
    command = ["sh", "-c", _PACK_ARTIFACT, "sh", artifact.source, *(f"--exclude={one}" for one in artifact.exclude)]
    packed = await source.run(command, timeout=_ARTIFACT_SECONDS, max_output_bytes=_LARGEST_ARTIFACT)
    kind, content = packed.stdout[:1], packed.stdout[1:]
    try:
        if packed.exit_code != 0:
            cause = hide_values(packed.stderr, pass_env).decode(errors="replace").strip()[-3000:] or "it took too long"
            raise ValueError(f"it is larger than {_LARGEST_ARTIFACT >> 20} MB" if packed.overflowed else cause)
        if kind == b"d":
            await put_staged(target, lambda scratch: unpack(content, scratch / "files"), artifact.source)
        elif kind:
            await target.write(artifact.source, content)
            if kind == b"x":
                await target.run(["sh", "-c", 'chmod +x -- "$0"', artifact.source], timeout=_ARTIFACT_SECONDS)
    except (GymError, OSError, ValueError, RecursionError, tarfile.TarError) as error:
        cause = hide_values(str(error).encode(errors="replace"), pass_env).decode()
        raise NoReward(f"the artifact {artifact.source} could not be copied: {cause}") from None


def unpack(archive: bytes, folder: Path) -> Path:
    """Unpack an archive and return the folder. As in Harbor, special files and links that lead out are dropped."""
    unpacker, size = Unpacker(folder), 0
    with tarfile.open(fileobj=io.BytesIO(archive), mode="r:") as tar:
        for count, member in enumerate(tar):
            name = member.name.removeprefix("./")
            with contextlib.suppress(UnsafePath):
                if member.isdir():
                    unpacker.folder(name)
                elif member.issym():
                    unpacker.link(name, member.linkname)
                elif member.islnk():
                    size += unpacker.copy(name, member.linkname.removeprefix("./"))
                elif member.isfile() and (size := size + member.size) <= _LARGEST_ARTIFACT:
                    stream = tar.extractfile(member)
                    assert stream
                    unpacker.file(name, [stream.read()], is_program=bool(member.mode & 0o100))
            if count > MOST_FILES or size > _LARGEST_ARTIFACT or member.size < 0:
                raise ValueError(f"it has more than {MOST_FILES:,} files or {_LARGEST_ARTIFACT >> 20} MB")
    unpacker.finish()
    return folder


_ARTIFACTS = "/logs/artifacts"
_KEPT_OUTPUT = 12_000
_TESTS, _UPLOAD = "/tests", "/.gym-upload"
_LOGS = ("/logs", "/logs/agent", _ARTIFACTS, _REWARD_FOLDER)


class Trial:
    """One machine for the agent, which `open` provides, and the task's solution and tests."""

    def __init__(self, task: HarborTask, pass_env: Collection[str]) -> None:
        self.task, self._pass_env = task, pass_env
        self._machines = [dataclasses.replace(one, env=resolve(one.env, pass_env)) for one in task.machines()]
        self._verifier_env = resolve(task.config.verifier.env, pass_env)
        self._shells: list[Shell] = []

    @contextlib.asynccontextmanager
    async def open(self) -> AsyncIterator[Workspace]:
        """Open the agent's machine, which has passed the task's health check and holds no tests and no solution."""
        async with self._open(self._machines[0], has_environment=True) as workspace:
            try:
                if check := self.task.config.environment.healthcheck:
                    workspace.become(None)
                    with waiting():
                        await wait_until_healthy(self.shell(workspace, {}), check)
                workspace.become(self.task.config.agent.user)
                yield workspace
            finally:
                for shell in self._shells:
                    await shell.close()

    def shell(self, workspace: Workspace, env: Mapping[str, str], max_bytes: int = _KEPT_OUTPUT) -> Shell:
        """Return a new shell in the agent's machine. The services that it starts run until the tests have ended."""
        self._shells.append(Shell(workspace, env, max_bytes, self._pass_env))
        return self._shells[-1]

    @contextlib.asynccontextmanager
    async def _open(self, machine: Machine, *, has_environment: bool) -> AsyncIterator[Workspace]:
        folder = self.task.folder
        async with open_workspace(machine) as workspace:
            with waiting():  # Not the agent's time.
                await self._set_up(workspace, "make /logs", 'mkdir -p "$@" && chmod 777 "$@"', *_LOGS)
                # With an image and no Dockerfile, the files of environment/ are added to the working folder.
                if (
                    has_environment
                    and not folder.has("environment/Dockerfile")
                    and any(folder.path.glob("environment/*"))
                ):
                    await self._put(workspace, "environment", _UPLOAD)
                    await self._set_up(workspace, "copy environment/", 'cp -RP "$1"/. . && rm -r "$1"', _UPLOAD)
            yield workspace

    async def _set_up(self, workspace: Workspace, purpose: str, script: str, *arguments: str) -> None:
        workspace.become("root")
        done = await workspace.run(["sh", "-c", script, "sh", *arguments], timeout=600)
        if done.exit_code != 0:
            cause = hide_values(done.stderr, self._pass_env).decode(errors="replace")
            raise OSError(f"Cannot {purpose} in the machine: {cause}")

    async def _put(self, workspace: Workspace, part: str, path: str) -> None:
        await put_staged(workspace, lambda scratch: self.task.copy(part, scratch), path)

    async def solve(self, workspace: Workspace) -> str:
        task = self.task
        if not task.folder.has(SOLVE):
            raise FileNotFoundError(f"The task {task.name} has no {SOLVE}.")
        await self._put(workspace, "solution", "/solution")
        env, seconds = resolve(task.config.solution.env, self._pass_env), task.seconds(task.config.agent.timeout_sec)
        result = await self.shell(workspace, env).run(script_command(f"/{SOLVE}"), seconds)
        ending = result.problem or (result.status and f"exited with {result.status}")
        return f"{result.output}\n[{SOLVE} {ending}]" if ending else result.output

    async def test(self, workspace: Workspace, *, protects: bool) -> Verdict:
        """Run the tests and return their verdict, or raise `NoReward`.

        Tests in the agent's machine find its services running. Afterwards, nothing runs there.
        """
        if len(self._machines) == 1:
            for shell in self._shells:  # A sandbox has less to do if no program is left.
                await shell.close_if_idle()
            return await self._run_tests(workspace, protects=protects)
        await workspace.end_processes()
        async with self._open(self._machines[1], has_environment=not self.task.folder.bundles_tests) as separate:
            workspace.become("root")
            separate.become("root")
            artifacts = self.task.config.artifacts
            is_declared = any(PurePosixPath(one.source) == PurePosixPath(_ARTIFACTS) for one in artifacts)
            if not is_declared:
                artifacts = [Artifact(source=_ARTIFACTS), *artifacts]
            for artifact in artifacts:
                await copy_artifact(artifact, workspace, separate, self._pass_env)
            return await self._run_tests(separate, protects=False)

    async def _run_tests(self, workspace: Workspace, *, protects: bool) -> Verdict:
        task, verifier = self.task, self.task.config.verifier
        try:
            if protects:
                await workspace.protect([_TESTS, _REWARD_FOLDER])
            if not task.folder.bundles_tests:
                await self._put(workspace, "tests", _TESTS)
            await put_staged(workspace, _empty_folder, _REWARD_FOLDER)
        except OSError as error:  # A wrecked machine. A broken sandbox raises something else.
            await workspace.end_processes()
            raise NoReward(f"the tests could not be copied in: {error}") from None
        workspace.become(verifier.user)
        seconds, output = task.seconds(verifier.timeout_sec), Output(_KEPT_OUTPUT, self._pass_env)
        result = await run_script(workspace, f"/{TEST}", self._verifier_env, seconds, output)
        await workspace.end_processes()
        try:
            # Tests may run the model's code, which could write a reward and then kill them or hold them up.
            if result.status is None or 128 < result.status <= 128 + 64:
                raise NoReward(f"{TEST} {result.problem or 'was killed by a signal'}")
            verdict = await read_reward(workspace, self._pass_env)
        except NoReward as error:
            raise NoReward(f"{error}. Output:\n{result.output[-3000:] or '(none)'}") from None
        verdict.details["verifier_output"] = result.output
        return verdict


def _empty_folder(scratch: Path) -> Path:
    (folder := scratch / "empty").mkdir()
    folder.chmod(0o777)
    return folder
