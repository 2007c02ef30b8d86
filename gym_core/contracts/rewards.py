"""Rewards that are added to `verify`'s: the decorators for an environment's methods, and the contracts of plugins."""

from collections.abc import Awaitable, Callable, Collection, Sequence
from typing import Any, ClassVar, TypeVar, overload

from gym_core.contracts.component import Component
from gym_core.schema.response import Response
from gym_core.schema.rollout import Rollout
from gym_core.schema.task import Task
from gym_core.schema.verdict import finite

Method = TypeVar("Method", bound=Callable[..., Any])

REWARD_MARK, GROUP_REWARD_MARK = "_gym_reward_weight", "_gym_group_reward_weight"


@overload
def reward(method: Method, /) -> Method: ...
@overload
def reward(*, weight: float = 1.0) -> Callable[[Method], Method]: ...
def reward(method: Any = None, /, *, weight: float = 1.0) -> Any:
    """Add the number that a method `(task, response)` of an environment returns, times `weight`, to the reward.

    The method is called after `verify`, and its number is stored as a component under its name. With a weight of 0 it
    only measures.
    """
    return _marked(method, REWARD_MARK, weight)


@overload
def group_reward(method: Method, /) -> Method: ...
@overload
def group_reward(*, weight: float = 1.0) -> Callable[[Method], Method]: ...
def group_reward(method: Any = None, /, *, weight: float = 1.0) -> Any:
    """Like `@reward`, for a method `(task, rollouts)` that returns a number for each scored rollout of one task.

    The method is called once all those rollouts have ended, on an instance that has played no episode.
    """
    return _marked(method, GROUP_REWARD_MARK, weight)


def _marked(method: Any, mark: str, weight: float) -> Any:
    if not (method is None or callable(method) or isinstance(method, classmethod)):
        raise TypeError("Give a reward's weight by name, as in @reward(weight=0.5).")
    weight = finite(weight, "A reward's weight")

    def mark_method(method: Method) -> Method:
        setattr(method, mark, weight)
        return method

    return mark_method(method) if method else mark_method


class Reward(Component):
    """A reward that `--reward NAME` adds to any environment. One instance serves a whole run, with many calls at once.

    A higher number is always the better one. Where an environment's lower rewards are better, it is subtracted.
    """

    weight: ClassVar[float] = 1.0
    """The default of `+rewards.NAME.weight`. It is not a field of `Config`."""

    @property
    def needs(self) -> Collection[str]:
        """What the reward uses, such as `"judge"`. See `Environment.needs`."""
        return ()

    def score(self, task: Task, response: Response) -> float | Awaitable[float]:
        """Return a number for one episode, or for one of its players. It may be `async def`.

        `task.responses_create_params` is the request that the response answers. An exception makes the rollout a
        failure.
        """
        raise NotImplementedError


class GroupReward(Reward):
    """A reward that compares the rollouts of one task. It defines `score_group` in place of `score`."""

    def score_group(self, task: Task, rollouts: list[Rollout]) -> Sequence[float] | Awaitable[Sequence[float]]:
        """Return a number for each of these rollouts, in order. They are the task's scored ones, so may be only one."""
        raise NotImplementedError
