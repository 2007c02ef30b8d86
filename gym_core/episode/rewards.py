"""Adding an episode's other rewards to `verify`'s: step rewards, `@reward` methods, plugins and group rewards."""

import dataclasses
import inspect
import math
import operator
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence, Set
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from gym_core import jsonio
from gym_core.config.settings import Settings
from gym_core.contracts.context import EPISODE, EpisodeContext, EpisodeId
from gym_core.contracts.environment import Environment, MultiplayerEnvironment, StepReward
from gym_core.contracts.rewards import GroupReward, Reward
from gym_core.datasets.rows import task_of
from gym_core.episode.clock import Stage
from gym_core.episode.outcomes import debug_if_asked, failure_of, is_interruption
from gym_core.episode.threads import PinnedThread, Threads
from gym_core.errors import GymError
from gym_core.schema.items import is_token_array
from gym_core.schema.request import Request
from gym_core.schema.response import Response
from gym_core.schema.rollout import Rollout, Timing, counted_players
from gym_core.schema.task import Task
from gym_core.schema.verdict import STEPS, Verdict, finite, joint_verdict
from gym_core.store.rows import PARAMS

if TYPE_CHECKING:
    from gym_core.episode.workload import Workload

TimedCall = Callable[..., Awaitable[Any]]
"""A function that calls a method with arguments, under the grader's deadline."""


@dataclass(frozen=True, kw_only=True)
class Rewards:
    """The rewards that a workload adds to `verify`'s."""

    weights: Mapping[str, float] = field(default_factory=dict)
    """The weight of each reward of one episode: the environment's own, here or at its server, and the plugins."""
    group_weights: Mapping[str, float] = field(default_factory=dict)
    """The same for the group rewards."""
    plugins: Mapping[str, Reward] = field(default_factory=dict)
    """The rewards of both kinds that are not the environment's own."""
    left_out: Collection[str] = ()
    """The environment's own rewards that the run has turned off."""


class Credit(NamedTuple):
    """A step reward, with its player filled in, and the turn that it is for."""

    step: StepReward
    turn: int | None
    """The turn's index among its player's turns. It is None for a reward that was added during the grading."""


def with_steps(verdict: Verdict, credits: Sequence[Credit], turns: int) -> Verdict:
    """Return a verdict with the step rewards of its model or player, which has taken this many turns."""
    if added := [one.step.amount for one in credits if not one.step.in_verify]:
        verdict = verdict.with_part(STEPS, math.fsum([verdict.parts.get(STEPS, 0.0), *added]), 1.0)
    by_turn = [0.0] * turns
    for step, turn in credits:
        if turn is not None and turn < turns:
            by_turn[turn] += step.amount
    return dataclasses.replace(verdict, step_rewards=by_turn) if any(by_turn) else verdict


@dataclass(frozen=True, kw_only=True)
class Grading:
    """What is needed to add the rewards of one episode, once `verify` has returned."""

    workload: "Workload"
    environment: Environment
    task: Task
    request: Request
    response: Response
    players: Mapping[str, str]
    call: TimedCall

    async def with_rewards(self, verdict: Verdict, player: str | None) -> Verdict:
        """Return the verdict of the episode, or of one of its players, with each `@reward` and each plugin's."""
        rewards, workload = self.workload.rewards or Rewards(), self.workload
        request, response = self.request, self.response
        if player and isinstance(self.environment, MultiplayerEnvironment):
            opening, response = response.of_player(player)
            request, self.environment.player = request.extended(opening), player
        verdict = verdict.without_parts(rewards.left_out)
        for name, weight in rewards.weights.items():
            if plugin := rewards.plugins.get(name):
                if player and player not in counted_players(self.players):
                    continue  # Nothing learns from an opponent's reward, and a judge would cost money.
                value = await self.call(plugin.score, _plain_task(self.task, request), _copy_of(response))
            elif workload.is_remote:  # Its server has computed it, and only the weight may differ here.
                if (value := verdict.parts.get(name)) is None:
                    continue
            else:
                value = await self.call(_method(self.environment, name), self.task, _copy_of(response))
            verdict = verdict.with_part(name, value, weight)
        return verdict


def _method(environment: Environment, name: str) -> Any:
    """Return a reward's method, even if the instance keeps a value under the same name."""
    return inspect.getattr_static(type(environment), name).__get__(environment, type(environment))


def _copy_of(response: Response) -> Response:
    """Return a response that a reward may change. Going through JSON is far quicker than `copy.deepcopy`."""
    arrays = [{name: value for name, value in item.items() if is_token_array(value)} for item in response.output]
    blanked = [item | dict.fromkeys(own) for item, own in zip(response.output, arrays, strict=True)]
    copy = Response.model_validate(jsonio.loads(jsonio.dumps(response.to_dict() | {"output": blanked})))
    for item, own in zip(copy.output, arrays, strict=True):
        item.update(own)  # They are read-only, and far larger as lists.
    return copy


def _plain_task(task: Task, request: Request) -> Task:
    """Return the task as a plugin sees it, which is the same wherever the environment runs."""
    return task_of({**dict(task), PARAMS: jsonio.loads(jsonio.dumps(request.to_dict()))}, None)


def lacks_group_rewards(verdict: Verdict, workload: "Workload") -> bool:
    return not verdict.masked and not workload.group_rewards.keys() <= verdict.weights.keys()


async def add_group_rewards(
    rollouts: Sequence[Rollout], workload: "Workload", settings: Settings, threads: Threads
) -> None:
    """Give the rollouts of one task their group rewards, in place of any that they have.

    Failed and masked rollouts are no part of the group. If a group reward raises, all the others become failures that
    keep their transcripts. Only `GymError` and cancellation are raised.
    """
    group = [one for one in rollouts if one.verdict and not one.verdict.masked]
    if not any(one.verdict and lacks_group_rewards(one.verdict, workload) for one in group):
        return
    try:
        verdicts = await _group_verdicts(group, workload, settings, threads)
    except BaseException as error:
        if is_interruption(error) or isinstance(error, GymError):
            raise
        debug_if_asked(error, settings)
        for rollout in group:
            rollout.verdict, rollout.failure, rollout.stop_reason = None, failure_of("grader", error), "failed"
        return
    for rollout, verdict in zip(group, verdicts, strict=True):
        rollout.verdict = verdict


async def _group_verdicts(
    group: Sequence[Rollout], workload: "Workload", settings: Settings, threads: Threads
) -> list[Verdict]:
    """Return the new verdict of each rollout of a group. Several players are each compared with themselves."""
    if not group[0].players:
        return await _with_group_rewards(group, workload, settings, threads)
    counted = counted_players(group[0].players)
    by_player = [dict(one.verdict.players) for one in group if one.verdict]
    for player in counted:
        verdicts = await _with_group_rewards([one.of_player(player) for one in group], workload, settings, threads)
        for players, verdict in zip(by_player, verdicts, strict=True):
            players[player] = verdict
    return [joint_verdict(players, counted) for players in by_player]


async def _with_group_rewards(
    group: Sequence[Rollout], workload: "Workload", settings: Settings, threads: Threads
) -> list[Verdict]:
    """Return the verdicts of one player's rollouts with the group rewards, none of which sees another's numbers."""
    verdicts = [one.verdict.without_parts(workload.group_rewards) for one in group if one.verdict]
    shown = [dataclasses.replace(one, verdict=verdict) for one, verdict in zip(group, verdicts, strict=True)]
    for name, weight in workload.group_rewards.items():
        scores = await score_group(name, shown, workload, settings, threads)
        verdicts = [one.with_part(name, score, weight) for one, score in zip(verdicts, scores, strict=True)]
    return verdicts


async def score_group(
    name: str, rollouts: Sequence[Rollout], workload: "Workload", settings: Settings, threads: Threads
) -> list[float]:
    """Call one group reward, and return its number for each of these rollouts. Raises what it raises."""
    first, thread = rollouts[0], PinnedThread(threads)
    copies = [dataclasses.replace(one, response=_copy_of(one.response)) for one in rollouts]
    given = list(copies)
    plugin = workload.rewards.plugins.get(name) if workload.rewards else None
    # The calls of a judge belong to no one rollout, so they are counted for the run.
    outer = EPISODE.set(EpisodeContext(EpisodeId(workload.name, first.task_id, first.task_index, first.rollout_index)))
    try:
        with Stage(Timing(), None, settings.deadlines[1], "grader_timeout_seconds", thread):
            if isinstance(plugin, GroupReward):
                result = await thread.call(plugin.score_group, _plain_task(first.task, first.request), given)
            else:
                task = workload.task({**dict(first.task), PARAMS: first.request.to_dict()})
                environment = await thread.call(workload.new_environment)
                environment._gym_is_verified = True
                if first.player:
                    environment.player = first.player
                result = await thread.call(_method(environment, name), task, given)
    finally:
        thread.release()
        EPISODE.reset(outer)
    if any(map(operator.is_not, given, copies)):
        raise ValueError(f"The group reward '{name}' has reordered its rollouts. Use sorted(), which makes a new list.")
    if isinstance(result, str | Mapping | Set) or not hasattr(result, "__iter__"):
        raise TypeError(f"The group reward '{name}' must return a list of numbers, not {type(result).__name__}.")
    scores = [finite(one, f"Each number of the group reward '{name}'") for one in result]
    if len(scores) != len(rollouts):
        raise ValueError(f"The group reward '{name}' returned {len(scores)} number(s) for {len(rollouts)} rollouts.")
    return scores
