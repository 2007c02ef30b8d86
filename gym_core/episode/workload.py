"""An environment and an agent, configured and ready to play episodes."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel

from gym_core.contracts.agent import Agent
from gym_core.contracts.environment import Environment, FrameworkEnvironment
from gym_core.contracts.metrics import RewardScale
from gym_core.contracts.model import Model
from gym_core.contracts.tools import Tool
from gym_core.datasets.rows import task_of
from gym_core.schema.rollout import POLICY
from gym_core.schema.task import Task
from gym_core.schema.verdict import Verdict
from gym_core.store.rows import ServerNames

if TYPE_CHECKING:
    from gym_core.contracts.shared import SharedResources
    from gym_core.episode.rewards import Rewards


@dataclass(frozen=True, kw_only=True, slots=True)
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
    resources: "SharedResources | None" = None
    """The values of the environment's `@shared` methods, if it has any."""
    rewards: "Rewards | None" = None
    """The rewards that are added to `verify`'s. None if there are none, and the run's settings name none."""
    players: Mapping[str, str] = field(default_factory=dict)
    """For each of several players, the role of the model that plays it: `policy`, or the player's name."""
    own_methods: frozenset[str] = field(init=False)
    """The members of `Environment` that the environment's class overrides."""
    is_framework: bool = field(init=False)
    """True if the environment plays its own episodes, with no agent."""

    def __post_init__(self) -> None:
        names = ["__init__", *(name for name in vars(Environment) if not name.startswith("_"))]
        own = frozenset(name for name in names if getattr(self.environment, name) is not getattr(Environment, name))
        object.__setattr__(self, "own_methods", own)
        object.__setattr__(self, "is_framework", issubclass(self.environment, FrameworkEnvironment))

    @property
    def uses_policy(self) -> bool:
        return self.agent.uses_model and (not self.players or POLICY in self.players.values())

    @property
    def group_rewards(self) -> Mapping[str, float]:
        """The weight of each group reward."""
        return self.rewards.group_weights if self.rewards else {}

    def new_environment(self) -> Environment:
        return self.environment._create(self.config, self.resources)

    def defines(self, method: str) -> bool:
        """Return True if the environment's class overrides an optional method."""
        return method in self.own_methods

    def fixed_verdict(self) -> Verdict | None:
        return None if self.fixed_reward is None else Verdict(self.fixed_reward, details={"verification_skipped": True})

    def task(self, row: Mapping[str, Any]) -> Task:
        """Return the task that the environment sees for a materialized row. A remote one gets the whole row."""
        return Task(**row) if self.is_remote else task_of(row, self.environment.TaskData)
