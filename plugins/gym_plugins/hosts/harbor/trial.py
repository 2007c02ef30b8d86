"""A task's machines: furnishing one, running the solution in it, and testing what was done there."""

import contextlib
import dataclasses
from collections.abc import AsyncIterator, Collection, Mapping
from pathlib import Path, PurePosixPath

from gym_core import Machine, Verdict, Workspace, open_workspace, waiting
from gym_plugins.hosts.harbor import reward
from gym_plugins.hosts.harbor.artifacts import carry
from gym_plugins.hosts.harbor.config import Artifact
from gym_plugins.hosts.harbor.health import wait_until_healthy
from gym_plugins.hosts.harbor.output import Output
from gym_plugins.hosts.harbor.reward import NoReward
from gym_plugins.hosts.harbor.shell import Shell, run_script, script_command
from gym_plugins.hosts.harbor.staging import put_staged
from gym_plugins.hosts.harbor.task import SOLVE, TEST, HarborTask
from gym_plugins.hosts.harbor.variables import hidden, resolve

_ARTIFACTS = "/logs/artifacts"
_KEPT_OUTPUT = 12_000
_TESTS, _UPLOAD = "/tests", "/.gym-upload"
_LOGS = ("/logs", "/logs/agent", _ARTIFACTS, reward.FOLDER)


class Trial:
    """One machine for the agent, which `open` provides, and the task's solution and tests."""

    def __init__(self, task: HarborTask, pass_env: Collection[str]) -> None:
        self.task, self._pass_env = task, pass_env
        self._machines = [dataclasses.replace(one, env=resolve(one.env, pass_env)) for one in task.machines()]
        self._verifier_env = resolve(task.config.verifier.env, pass_env)
        self._shells: list[Shell] = []

    @contextlib.asynccontextmanager
    async def open(self) -> AsyncIterator[Workspace]:
        """The agent's machine, in which there are no tests and no solution. It has passed the task's health check."""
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

    def shell(self, workspace: Workspace, env: Mapping[str, str], most: int = _KEPT_OUTPUT) -> Shell:
        """Return a new shell in the agent's machine. The services that it starts run until the tests have ended."""
        self._shells.append(Shell(workspace, env, most, self._pass_env))
        return self._shells[-1]

    @contextlib.asynccontextmanager
    async def _open(self, machine: Machine, *, has_environment: bool) -> AsyncIterator[Workspace]:
        folder = self.task.folder
        async with open_workspace(machine) as workspace:
            with waiting():  # Not the agent's time.
                await self._furnish(workspace, "make /logs", 'mkdir -p "$@" && chmod 777 "$@"', *_LOGS)
                # With an image and no Dockerfile, the files of environment/ are added to the working folder.
                if (
                    has_environment
                    and not folder.has("environment/Dockerfile")
                    and any(folder.path.glob("environment/*"))
                ):
                    await self._put(workspace, "environment", _UPLOAD)
                    await self._furnish(workspace, "copy environment/", 'cp -RP "$1"/. . && rm -r "$1"', _UPLOAD)
            yield workspace

    async def _furnish(self, workspace: Workspace, purpose: str, script: str, *arguments: str) -> None:
        workspace.become("root")
        done = await workspace.run(["sh", "-c", script, "sh", *arguments], timeout=600)
        if done.exit_code != 0:
            cause = hidden(done.stderr, self._pass_env).decode(errors="replace")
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
        return result.output + f"\n[{SOLVE} {ending}]" * bool(ending)

    async def test(self, workspace: Workspace, *, protects: bool) -> Verdict:
        """Raises `NoReward`. Tests in the agent's machine find its services running. Afterwards, nothing runs there."""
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
            for artifact in [Artifact(source=_ARTIFACTS)] * (not is_declared) + artifacts:
                await carry(artifact, workspace, separate, self._pass_env)
            return await self._run_tests(separate, protects=False)

    async def _run_tests(self, workspace: Workspace, *, protects: bool) -> Verdict:
        task, verifier = self.task, self.task.config.verifier
        try:
            if protects:
                await workspace.protect([_TESTS, reward.FOLDER])
            if not task.folder.bundles_tests:
                await self._put(workspace, "tests", _TESTS)
            await put_staged(workspace, _empty_folder, reward.FOLDER)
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
            verdict = await reward.read_reward(workspace, self._pass_env)
        except NoReward as error:
            raise NoReward(f"{error}. Output:\n{result.output[-3000:] or '(none)'}") from None
        verdict.details["verifier_output"] = result.output
        return verdict


def _empty_folder(scratch: Path) -> Path:
    (folder := scratch / "empty").mkdir()
    folder.chmod(0o777)
    return folder
