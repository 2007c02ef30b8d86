"""Calling the hooks of a run through pluggy, in such a way that no plugin can break the run or another plugin."""

import inspect
import logging
import math
import numbers
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import pluggy

from gym_core import hookspecs
from gym_core.errors import GymError, did_you_mean
from gym_core.hookspecs import HealthCheck
from gym_core.registry.discovery import import_problem
from gym_core.registry.manifest import KINDS, Plugin

if TYPE_CHECKING:
    from gym_core.schema.rollout import Rollout

log = logging.getLogger(__name__)


class Hooks:
    """The hooks of one run. An implementation that raises, or returns the wrong thing, is reported and dropped."""

    def __init__(self, implementers: Sequence[tuple[Plugin, object]]) -> None:
        """`implementers` are the modules and objects with `@hookimpl`s, in order of priority."""
        manager = _new_manager()
        self.call = manager.hook
        """Has a method for each hook, which takes its arguments as keywords."""
        for plugin, implementer in reversed(implementers):  # pluggy calls the last one first.
            manager.register(implementer, str(id(implementer)))
            for caller in manager.get_hookcallers(implementer) or ():
                for hook in caller.get_hookimpls():
                    if hook.plugin is implementer:
                        guard = _Guard(plugin, caller.name, hook.function)
                        hook.function = guard.wrap if hook.wrapper else guard.call  # type: ignore[misc]

    def has(self, name: str) -> bool:
        """Return True if any plugin implements this hook."""
        return bool(getattr(self.call, name).get_hookimpls())

    def observer(self) -> Callable[["Rollout"], object] | None:
        """Return a function that calls `gym_rollout_finished`, or None if no plugin implements it."""
        if not self.has("gym_rollout_finished"):
            return None
        return lambda rollout: self.call.gym_rollout_finished(rollout=rollout)

    def metrics(self, environment: str, rollouts: Iterable["Rollout"]) -> dict[str, float]:
        return _merged(self.call.gym_metrics(environment=environment, rollouts=rollouts), "metric")

    def health_checks(self) -> dict[str, HealthCheck]:
        return _merged(self.call.gym_health_checks(), "health check")


def checked_hooks(implementer: object) -> dict[str, Callable[..., Any]]:
    """Return the functions under `@hookimpl` by their hooks. Raises an exception if one could not be called."""
    manager, functions = _new_manager(), {}
    manager.register(implementer)
    for caller in manager.get_hookcallers(implementer) or ():
        for hook in caller.get_hookimpls():
            if problem := _problem_of(caller, hook):
                raise GymError(problem)
            functions[caller.name] = hook.function
    return functions


def hook_names() -> list[str]:
    return [name for name in vars(_new_manager().hook) if name.startswith("gym_")]


def _new_manager() -> pluggy.PluginManager:
    manager = pluggy.PluginManager(hookspecs.PROJECT)
    manager.add_hookspecs(hookspecs)
    offers = {f"gym_{kind}": hookspecs.hookspec(lambda: None) for kind in KINDS}
    manager.add_hookspecs(SimpleNamespace(**offers))  # type: ignore[arg-type]
    return manager


def _problem_of(caller: pluggy.HookCaller, hook: pluggy.HookImpl) -> str | None:
    name = caller.name
    if not (caller.has_spec() or hook.optionalhook):
        return f"this version of gym-core has no hook '{name}'.{did_you_mean(name, hook_names())}"
    if inspect.iscoroutinefunction(hook.function) or inspect.isasyncgenfunction(hook.function):
        return f"its hook {name} must be a plain def, not an async one."
    if hook.hookwrapper:
        return f"its hook {name} is a wrapper of pluggy's older kind. Write @hookimpl(wrapper=True)."
    if inspect.isgeneratorfunction(hook.function) and not hook.wrapper:
        return f"its hook {name} yields, so it would never run. Return a value, or write @hookimpl(wrapper=True)."
    if hook.wrapper and name.removeprefix("gym_") in KINDS:
        return f"its hook {name} offers components, and only the hooks of a run can be wrapped."
    return None


class _Guard:
    """Stands in for one plugin's implementation of one hook."""

    def __init__(self, plugin: Plugin, name: str, function: Callable[..., Any]) -> None:
        self._plugin, self._name, self._function = plugin, name, function
        self._is_dropped = False

    def call(self, *arguments: object) -> Any:
        if self._is_dropped:
            return None
        try:
            return self._checked(self._function(*arguments))
        except (Exception, SystemExit) as error:
            self._drop(error)
            return None

    def wrap(self, *arguments: object) -> Generator[None, list[Any], list[Any]]:
        """Drive a wrapper. If it fails, before or after its `yield`, the other plugins' results pass unchanged."""
        wrapper = self._function(*arguments)
        try:
            if not self._is_dropped and next(wrapper, wrapper) is wrapper:
                raise GymError("a wrapper must yield.")
        except (Exception, SystemExit) as error:
            self._drop(error)
        results = yield
        if self._is_dropped:
            return results
        try:
            return self._finish(wrapper, results)
        except (Exception, SystemExit) as error:
            self._drop(error)
            return results

    def _finish(self, wrapper: Generator[None, list[Any], Any], results: list[Any]) -> list[Any]:
        try:
            wrapper.send([dict(one) for one in results])  # These are copies, since it may fail after changing them.
        except StopIteration as stop:
            returned = stop.value
        else:
            raise GymError("a wrapper must yield only once.")
        if self._name not in _RESULTS:
            return results
        if not isinstance(returned, list):
            raise GymError("a wrapper must return a list of results, such as the one that its yield gives.")
        return [self._checked(one) for one in returned if one is not None]

    def _checked(self, result: Any) -> dict[str, Any] | None:
        if result is None or self._name not in _RESULTS:
            return None
        if not (isinstance(result, Mapping) and all(isinstance(name, str) and name for name in result)):
            raise GymError("it must return a dict whose keys are names, or None.")
        return {name: _RESULTS[self._name](name, value) for name, value in result.items()}

    def _drop(self, error: BaseException) -> None:
        self._is_dropped = True
        log.debug("The hook %s raised", self._name, exc_info=error)
        cause = import_problem(error, self._plugin)
        log.warning("The hook %s of the plugin '%s' is left out of this run: %s", self._name, self._plugin.name, cause)


def _metric(name: str, value: Any) -> float:
    if not (isinstance(value, numbers.Real) and math.isfinite(value)):
        raise GymError(f"the metric '{name}' should be a finite number, not {value!r:.40}.")
    return int(value) if isinstance(value, numbers.Integral) else float(value)


def _health_check(name: str, value: Any) -> Any:
    if not callable(value):
        raise GymError(f"the health check '{name}' should be a function of a rollout.")
    return value


_RESULTS: Mapping[str, Callable[[str, Any], Any]] = {"gym_metrics": _metric, "gym_health_checks": _health_check}
"""Two hooks return a dict. This maps each of them to the function that checks a value in that dict."""


def _merged(results: Iterable[Mapping[str, Any]], noun: str) -> dict[str, Any]:
    merged: dict[str, Any] = {}
    for result in results:
        for name, value in result.items():
            if name in merged:
                log.warning("Two plugins give the %s '%s'. That of the one which is called first is used.", noun, name)
            merged.setdefault(name, value)
    return merged
