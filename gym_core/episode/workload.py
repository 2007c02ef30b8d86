"""An environment and an agent, configured and ready to play episodes."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from pydantic import BaseModel

from gym_core.contracts.agent import Agent
from gym_core.contracts.environment import Environment
from gym_core.contracts.metrics import RewardScale
from gym_core.contracts.model import Model
from gym_core.contracts.tools import Tool
from gym_core.datasets.rows import task_of
from gym_core.schema.task import Task
from gym_core.schema.verdict import Verdict
from gym_core.store.rows import ServerNames


@dataclass(frozen=True, kw_only=True)
class Workload:
    """One environment and its agent, with all that an episode needs to know about them."""

    name: str
    names: ServerNames
    environment: type[Environment]
    config: BaseModel
    options: Mapping[str, Any]
    """The environment's options that can change a result."""
    tools: dict[str, Tool]
    agent_name: str
    agent: Agent
    policy: Model | None = None
    max_steps: int | None = None
    """If set, `policy` and `max_steps` take the place of the run's."""
    fixed_reward: float | None = None
    """The reward that every episode gets in place of a verdict, if verification is skipped."""
    reference_agents: Sequence[str] = ()
    """The agents that run a task's reference solution, and so leave no transcript to replay."""
    is_remote: bool = False
    replay_lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    """Episodes whose server died are replayed one at a time, so that one which kills it again fails alone."""
    reward_scale: RewardScale = field(default_factory=RewardScale)

    def defines(self, method: str) -> bool:
        """Return True if the environment's class overrides an optional method."""
        return getattr(self.environment, method) is not getattr(Environment, method)

    def fixed_verdict(self) -> Verdict | None:
        return None if self.fixed_reward is None else Verdict(self.fixed_reward, details={"verification_skipped": True})

    def task(self, row: Mapping[str, Any]) -> Task:
        """Return the task that the environment sees for a materialized row. A remote one gets the whole row."""
        return Task(**row) if self.is_remote else task_of(row, self.environment.TaskData)
