"""Finding a workload's rewards: the environment's own, and the plugins that the settings add."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

from gym_core.config.settings import Settings, reward_name
from gym_core.contracts.component import Component, decisive_options, marked_members
from gym_core.contracts.rewards import GROUP_REWARD_MARK, REWARD_MARK, GroupReward, Reward
from gym_core.contracts.tools import RESERVED_MEMBERS
from gym_core.episode.rewards import Rewards
from gym_core.episode.workload import Workload
from gym_core.errors import GymError, UsageError, did_you_mean
from gym_core.plan.loading import checked, instantiate, load_class
from gym_core.registry.catalog import Catalog
from gym_core.schema.verdict import STEPS, VERIFY, finite


class RewardPlugins:
    """The reward plugins of a run, each built when a workload first needs it."""

    def __init__(self, catalog: Catalog, settings: Settings) -> None:
        self._catalog, self._settings = catalog, settings
        self._built: dict[str, tuple[Reward, float]] = {}
        for given in settings.reward:
            if isinstance(given, Reward):
                name = reward_name(given)
                _check_plugin(checked(type(given), Reward, name))
                _refuse_options(name, settings.rewards.get(name), "was given as an instance")
                self._built[name] = given, given.weight
        if fixed := settings.chosen_rewards.keys() & {VERIFY, STEPS}:
            raise UsageError(f"The part '{fixed.pop()}' of a reward always has the weight 1. Weigh the other parts.")

    def rewards_of(self, workload: Workload) -> Rewards:
        """Return a workload's own rewards as the settings change them, and the plugins that they add."""
        chosen = self._settings.chosen_rewards
        weights, group_weights = own_rewards(workload)
        own = weights | group_weights
        if both := own.keys() & set(map(reward_name, self._settings.reward)):
            name = both.pop()
            raise UsageError(
                f"'{workload.name}' has a reward '{name}' of its own, which needs no --reward. "
                f"+rewards.{name}.weight sets its weight."
            )
        plugins = {}
        for name, options in chosen.items():
            if options is False:
                weights.pop(name, None)
                group_weights.pop(name, None)
            elif name in own:
                _refuse_options(name, options, f"is a method of '{workload.name}'")
                (weights if name in weights else group_weights)[name] = float(options.get("weight", own[name]))
            elif name in self._built or self._catalog.candidates("rewards", name):
                plugins[name], usual = self._plugin(name, options)
                weight = finite(options.get("weight", usual), f"The weight of the reward '{name}'")
                kind = group_weights if isinstance(plugins[name], GroupReward) else weights
                kind[name] = weight if workload.reward_scale.higher_is_better else -weight
        if workload.fixed_reward is not None:  # The environment grades nothing.
            weights, group_weights = (
                {name: kind[name] for name in kind if name in plugins} for kind in (weights, group_weights)
            )
        left_out = [name for name in own if chosen.get(name) is False]
        return Rewards(weights=weights, group_weights=group_weights, plugins=plugins, left_out=left_out)

    def check_names(self, workloads: Sequence[Workload]) -> None:
        """Refuse a name in the settings that is neither a plugin nor a reward of one of these workloads."""
        own = [name for workload in workloads for kind in own_rewards(workload) for name in kind]
        for name in self._settings.chosen_rewards:
            if name in own or name in self._built:
                continue
            if hint := did_you_mean(name, own):
                raise UsageError(f"Unknown reward '{name}'.{hint}")
            self._catalog.find(name, "rewards")

    def _plugin(self, name: str, options: Mapping[str, Any]) -> tuple[Reward, float]:
        """Return a plugin's instance and its usual weight."""
        if name not in self._built:
            entry = self._catalog.find(name, "rewards")
            kind, given = load_class(entry, Reward), {**entry.get("options"), **options}
            _check_plugin(kind)
            weight = given.pop("weight", kind.weight)
            for key in given.keys() - kind.Config.model_fields.keys():
                if hint := did_you_mean(key, ["weight"], closeness=0.8):
                    raise UsageError(f"Unknown option '{key}' for {entry.label}.{hint}")
            self._built[name] = instantiate(kind, entry, given), weight
        return self._built[name]


def own_rewards(workload: Workload) -> tuple[dict[str, float], dict[str, float]]:
    """Return the weights of an environment's `@reward` methods, and those of its `@group_reward` methods."""
    kind = workload.environment
    single, grouped = (marked_members(kind, mark) for mark in (REWARD_MARK, GROUP_REWARD_MARK))
    for name in (*single, *grouped):
        if name in RESERVED_MEMBERS or name == STEPS or (name in single and name in grouped):
            raise GymError(f"{kind.__name__}.{name} cannot be a reward, because that name is taken. Rename the method.")
        _check_parameters(kind, name, name in grouped)
    return single, grouped


def _check_plugin(kind: type[Reward]) -> None:
    is_of_group = issubclass(kind, GroupReward)
    _check_parameters(kind, "score_group" if is_of_group else "score", is_of_group)


def _check_parameters(kind: type[Component], method: str, is_of_group: bool) -> None:
    try:
        inspect.signature(getattr(kind.__new__(kind), method)).bind(None, None)
    except TypeError:
        wanted = f"(self, task, {'rollouts' if is_of_group else 'response'})"
        raise GymError(f"The reward {kind.__name__}.{method} should take the parameters {wanted}.") from None


def _refuse_options(name: str, options: Mapping[str, Any] | None, reason: str) -> None:
    if unknown := sorted(set(options or ()) - {"weight"}):
        raise UsageError(f"Unknown option '{unknown[0]}' for the reward '{name}'. It {reason}, and has only a weight.")


def described(rewards: Rewards) -> dict[str, Any]:
    """Return each reward's weight, and those of its options that can change a result."""
    found = {}
    for name, weight in {**rewards.weights, **rewards.group_weights}.items():
        config = getattr(rewards.plugins.get(name), "config", None)
        found[name] = {"weight": weight, **(decisive_options(config) if config else {})}
    return found
