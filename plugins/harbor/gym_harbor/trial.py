"""A task's machines: furnishing one, running the solution in it, and testing what was done there."""

import contextlib
import dataclasses
from collections.abc import AsyncIterator, Collection
from pathlib import Path, PurePosixPath

from gym_core import Machine, Verdict, Workspace, open_workspace, waiting
from gym_harbor import reward
from gym_harbor.artifacts import carry
from gym_harbor.config import Artifact
from gym_harbor.reward import NoReward
from gym_harbor.shell import Result, run_script
from gym_harbor.staging import put_staged
from gym_harbor.task import SOLVE, TEST, HarborTask
from gym_harbor.variables import hidden, resolve

_ARTIFACTS = "/logs/artifacts"
_KEPT_OUTPUT = 12_000
_UPLOAD = "/.gym-upload"


class Trial:
    def __init__(self, task: HarborTask, pass_env: Collection[str]) -> None:
        self._task, self._pass_env = task, pass_env
        self._machines = [dataclasses.replace(one, env=resolve(one.env, pass_env)) for one in task.machines()]
        self._verifier_env = resolve(task.config.verifier.env, pass_env)

    @contextlib.asynccontextmanager
    async def open(self) -> AsyncIterator[Workspace]:
        """The agent's machine, in which there are no tests and no solution."""
        async with self._open(self._machines[0], has_environment=True) as workspace:
            workspace.become(self._task.config.agent.user)
            yield workspace

    @contextlib.asynccontextmanager
    async def _open(self, machine: Machine, *, has_environment: bool) -> AsyncIterator[Workspace]:
        folder = self._task.folder
        async with open_workspace(machine) as workspace:
            with waiting():  # Not the agent's time.
                await _put_empty(workspace, "/logs", "agent", "artifacts", "verifier")
                if (
                    has_environment
                    and not folder.has("environment/Dockerfile")
                    and any(folder.path.glob("environment/*"))
                ):
                    await self._upload(workspace)
            yield workspace

    async def _upload(self, workspace: Workspace) -> None:
        """With an image and no Dockerfile, the files of environment/ are added to the working folder."""
        await self._put(workspace, "environment", _UPLOAD)
        workspace.become("root")
        done = await workspace.run(["sh", "-c", 'cp -RP "$0"/. . && rm -r "$0"', _UPLOAD], timeout=600)
        if done.exit_code != 0:
            raise OSError(f"Cannot copy environment/ into the machine: {done.stderr.decode(errors='replace')[-300:]}")

    async def _put(self, workspace: Workspace, part: str, path: str) -> None:
        await put_staged(workspace, lambda scratch: self._task.copy(part, scratch), path)

    async def solve(self, workspace: Workspace) -> str:
        task = self._task
        if not task.folder.has(SOLVE):
            raise FileNotFoundError(f"The task {task.name} has no {SOLVE}.")
        await self._put(workspace, "solution", "/solution")
        env, seconds = resolve(task.config.solution.env, self._pass_env), task.seconds(task.config.agent.timeout_sec)
        result = await run_script(workspace, f"/{SOLVE}", env, seconds, _KEPT_OUTPUT)
        ending = result.problem or (result.status and f"exited with {result.status}")
        return self._shown(result) + f"\n[{SOLVE} {ending}]" * bool(ending)

    async def test(self, workspace: Workspace) -> Verdict:
        """Raises `NoReward`. Nothing that the agent started is running by the time that the tests arrive."""
        await workspace.end_processes()
        if len(self._machines) == 1:
            return await self._run_tests(workspace)
        async with self._open(self._machines[1], has_environment=not self._task.folder.bundles_tests) as separate:
            workspace.become("root")
            separate.become("root")
            artifacts = self._task.config.artifacts
            is_declared = any(PurePosixPath(one.source) == PurePosixPath(_ARTIFACTS) for one in artifacts)
            for artifact in [Artifact(source=_ARTIFACTS)] * (not is_declared) + artifacts:
                await carry(artifact, workspace, separate)
            return await self._run_tests(separate)

    async def _run_tests(self, workspace: Workspace) -> Verdict:
        task, verifier = self._task, self._task.config.verifier
        try:
            if not task.folder.bundles_tests:
                await self._put(workspace, "tests", "/tests")
            await _put_empty(workspace, reward.FOLDER)
        except OSError as error:  # A wrecked machine. A broken sandbox raises something else.
            raise NoReward(f"the tests could not be copied in: {error}") from None
        workspace.become(verifier.user)
        seconds = task.seconds(verifier.timeout_sec)
        result = await run_script(workspace, f"/{TEST}", self._verifier_env, seconds, _KEPT_OUTPUT)
        await workspace.end_processes()
        try:
            # Tests may run the model's code, which could write a reward and then kill them or hold them up.
            if result.status is None or 128 < result.status <= 128 + 64:
                raise NoReward(f"{TEST} {result.problem or 'was killed by a signal'}")
            verdict = await reward.read_reward(workspace)
        except NoReward as error:
            raise NoReward(f"{error}. Output:\n{self._shown(result)[-3000:] or '(none)'}") from None
        verdict.details["verifier_output"] = self._shown(result)
        return verdict

    def _shown(self, result: Result) -> str:
        return hidden(result.output, self._pass_env)


async def _put_empty(workspace: Workspace, path: str, *folders: str) -> None:
    def fill(scratch: Path) -> Path:
        for folder in [scratch / "empty", *(scratch / "empty" / name for name in folders)]:
            folder.mkdir()
            folder.chmod(0o777)
        return scratch / "empty"

    await put_staged(workspace, fill, path)
