"""Checking a target's tasks by running their reference solutions."""

import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gym_core.config.compose import gather, to_settings
from gym_core.errors import GymError
from gym_core.registry.catalog import open_catalog
from gym_core.run.evaluate import streamed
from gym_core.run.run import Run
from gym_core.run.tally import Progress
from gym_core.run.targets import Target, plan_for_target, reference_agent
from gym_core.schema.rollout import Rollout


@dataclass(frozen=True)
class SolutionCheck:
    """The result of running one task's reference solution."""

    task_id: str
    status: str
    """`passed`, `wrong`, `failed`, `unloadable`, `missing`, or `unvalidated` for a task with no solution."""
    reward: float | None = None
    reason: str | None = None

    @property
    def is_bad(self) -> bool:
        return self.status not in ("passed", "unvalidated")


def solve_tasks(keywords: Mapping[str, Any], on_progress: Callable[[Progress], None] | None) -> list[SolutionCheck]:
    with tempfile.TemporaryDirectory(prefix="gym-validate-") as scratch:
        once = {"agent": reference_agent(open_catalog(keywords)), "num_repeats": 1, "max_failure_rate": None}
        composed, roots = gather({**keywords, **once, "output": Path(scratch)})
        target = Target(to_settings(composed), roots)
        checks = {name: SolutionCheck(name, "unloadable", reason=why) for name, why in target.unloadable.items()}
        checks |= {name: SolutionCheck(name, "unvalidated") for name in target.rows if name in target.tasks.unsolved}
        if not (checks or target.rows):
            raise GymError(f"{keywords['target']} holds no tasks.")
        target.rows = {name: row for name, row in target.rows.items() if name not in checks}
        target.unloadable, names = {}, list(target.rows)
        checks |= {name: SolutionCheck(name, "missing") for name in names}

        if names:
            run = Run(plan_for_target(to_settings(composed), roots, composed.values, target), on_progress)
            for rollout in streamed(run, lambda rollout: rollout):
                checks[names[rollout.task_index]] = _check_of(names[rollout.task_index], rollout)
    return [checks[name] for name in sorted(checks)]


def _check_of(name: str, rollout: Rollout) -> SolutionCheck:
    if failure := rollout.failure:
        return SolutionCheck(name, "failed", reason=f"{failure.stage}: {failure.message}")
    assert rollout.verdict
    if rollout.verdict.reward >= 1:
        return SolutionCheck(name, "passed", rollout.verdict.reward)
    said = max((one for one in rollout.verdict.details.values() if isinstance(one, str)), key=len, default=None)
    return SolutionCheck(name, "wrong", rollout.verdict.reward, said)
