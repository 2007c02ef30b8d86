"""Showing that tasks can be passed in a sandbox, by running their reference solutions before the model is called."""

import contextlib
import hashlib
import json
import logging
import platform
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from gym_core import __version__
from gym_core.config.settings import Settings
from gym_core.episode.threads import Threads
from gym_core.files import cache_folder
from gym_core.plan.plan import Plan, make_plan
from gym_core.roots import Roots
from gym_core.run.background import run_in_background
from gym_core.run.scheduler import play_all
from gym_core.schema.rollout import Rollout
from gym_core.store.writer import Job

log = logging.getLogger(__name__)


_AT_ONCE = 16


class References:
    """Runs reference solutions. A pass is remembered in the cache, until the task or this machine's programs change."""

    def __init__(self, settings: Settings, roots: Roots, rows: Mapping[str, Mapping[str, Any]]) -> None:
        """`settings` name the environment, the sandbox and the reference agent."""
        self._settings, self._roots, self._rows = settings, roots, rows
        self._passes = cache_folder(settings.cache_dir) / "datasets" / ".solved"
        programs = [one.stat().st_mtime for one in map(Path, ("/usr/bin", "/usr/lib")) if one.exists()]
        setup = [settings.environment, settings.environment_options, settings.sandbox, settings.sandbox_options]
        self._conditions = [__version__, platform.node(), sys.version, sys.prefix, programs, setup]

    def problems(self, groups: Sequence[Sequence[str]]) -> dict[str, str]:
        """Return what went wrong for each task that cannot be shown to be passable.

        The tasks of a group share a machine, as the rows of a parameterized dataset do. Its first, middle and last task
        stand for it, and the others are run only if those three disagree.
        """
        samples = [list(dict.fromkeys((group[0], group[len(group) // 2], group[-1]))) for group in groups]
        problems = self._run([name for sample in samples for name in sample])
        undecided = []
        for group, sample in zip(groups, samples, strict=True):
            others = [name for name in group if name not in sample]
            if all(name in problems for name in sample):
                problems |= dict.fromkeys(others, f"did not pass for {', '.join(sample)}, which have the same machine")
            elif any(name in problems for name in sample):
                undecided += others
        return problems | self._run(undecided)

    def _run(self, names: Sequence[str]) -> dict[str, str]:
        if not (names := [name for name in names if not self._mark(name).exists()]):
            return {}
        log.info("Checking that %d reference solution(s) pass in %s", len(names), self._settings.sandbox)
        settings = self._settings.model_copy(update={"input": [self._rows[name] for name in names]})
        return run_in_background(self._play(make_plan(settings, self._roots, {}), names))

    async def _play(self, plan: Plan, names: Sequence[str]) -> dict[str, str]:
        threads, lines = Threads(), dict[str, bytes]()

        async def materialize() -> None:
            lines.update(zip(names, plan.materializer.lines(plan.sources()), strict=True))

        async def play(name: str) -> str | None:
            problem = _problem(await plan.components.episode(Job(lines[name], -1, 0), threads).play())
            if not problem:
                with contextlib.suppress(OSError):  # The cache may be read-only.
                    self._passes.mkdir(parents=True, exist_ok=True)
                    self._mark(name).touch()
            return problem

        async with plan.components.running(threads, materialize):
            problems = await play_all(names, play, _AT_ONCE)
        return {name: problem for name, problem in zip(names, problems, strict=True) if problem}

    def _mark(self, name: str) -> Path:
        key = json.dumps([self._conditions, self._rows[name]], default=str)
        return self._passes / hashlib.sha256(key.encode()).hexdigest()


def _problem(rollout: Rollout) -> str | None:
    if rollout.failure:
        return f"failed ({' '.join(rollout.failure.message.split())})"
    assert rollout.verdict
    return f"scored {rollout.verdict.reward:g}" if rollout.verdict.reward < 1 else None
