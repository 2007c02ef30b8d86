"""The contract checks of an environment or a benchmark. Each returns its problems."""

import asyncio
import dataclasses
import inspect
import re
from collections.abc import Callable
from typing import Any

from gym_core.authoring import cases, validate
from gym_core.authoring.harness import Bench, Play
from gym_core.authoring.probes import Probe, probes
from gym_core.authoring.scripted import ScriptedModel
from gym_core.errors import ModelError, describe
from gym_core.schema.items import from_model
from gym_core.schema.rollout import Rollout

_TIMED = re.compile(r"(^|_)(time|seconds)($|_)")


class Unchecked(Exception):
    """A check has nothing to work on. The message says why."""


def schemas(bench: Bench) -> list[str]:
    """The options, the task fields and each tool have a valid schema, and the manifest names what exists."""
    return validate.schema_problems(bench.selection.environment) + validate.manifest_problems(bench)


def tasks(bench: Bench) -> list[str]:
    """Every task row fits."""
    findings = validate.Findings()
    validate.check_tasks(bench, findings)
    if not findings.datasets:
        raise Unchecked(findings.warnings[0])
    return findings.errors


def verifier_cases(bench: Bench) -> list[str]:
    """Each verifier case gets its expected reward."""
    outcomes = cases.play_cases(bench)
    if not outcomes:
        raise Unchecked("It has no verifier cases.")
    return [f"{one.case.name}: {problem}" for one in outcomes if (problem := cases.mismatch(one, bench.selection))]


def rewards(bench: Bench) -> list[str]:
    """Whatever the model does, the reward is finite and in range."""
    low, high = sorted(cases.reward_ends(bench.selection))
    chosen, problems, causes = _probes(bench), [], set()
    for probe, rollout in zip(chosen, bench.play_each([(one.line, one.model) for one in chosen]), strict=True):
        if cause := cases.describe_trouble(rollout):
            advice = " For a mistake of the model's, raise ToolError." if rollout.tool_errors else ""
            if cause not in causes:
                causes.add(cause)
                problems.append(f"With {probe.what}, {cause}.{advice}")
        elif rollout.reward is not None and not low <= rollout.reward <= high:
            problems.append(
                f"With {probe.what}, the reward {rollout.reward:g} is outside [{low:g}, {high:g}]. "
                "If that is meant, set 'reward: {range: [LOW, HIGH]}' in gym.yaml."
            )
    return problems


def repeatable(bench: Bench) -> list[str]:
    """The same episode gets the same verdict twice."""
    chosen = _probes(bench, comparing=True)
    rollouts = bench.play_each([(one.line, one.model) for one in chosen for _ in range(2)])
    _need_a_verdict(rollouts)
    return [
        f"With {probe.what}, the verdict was {first.verdict} and then {second.verdict}. Seed any randomness from the "
        "task, or set 'deterministic: false' in gym.yaml."
        for probe, first, second in zip(chosen, rollouts[::2], rollouts[1::2], strict=True)
        if _lasting(first) != _lasting(second)
    ]


def isolated(bench: Bench) -> list[str]:
    """An episode goes the same way alone, after others and among others."""
    chosen = _probes(bench, comparing=True)

    async def alone_then_together(play: Play) -> list[tuple[Rollout, Rollout]]:
        alone = [await play(one.line, one.model) for one in chosen]
        _need_a_verdict(alone)
        return list(zip(alone, await asyncio.gather(*(play(one.line, one.model) for one in chosen)), strict=True))

    return [
        f"With {probe.what}, the episode gave {_seen(alone)} alone and {_seen(together)} among others. "
        "Keep state on self, set in setup(), not on the class or the module."
        for probe, (alone, together) in zip(chosen, bench.run(alone_then_together), strict=True)
        if _seen(alone) != _seen(together)
    ]


def closed(bench: Bench) -> list[str]:
    """`close` is called once and works, after a verdict and after a failure."""
    if bench.selection.placement != "inline":
        raise Unchecked("It runs in another process.")
    probe, original = _probes(bench)[0], bench.selection.environment
    failing = ScriptedModel(ModelError("scripted"))
    failing.roles = probe.model.roles
    results: list[str | None] = []

    def close(self: Any) -> Any:
        try:
            result = original.close(self)
        except Exception as error:
            return results.append(describe(error))
        return finish(result) if inspect.isawaitable(result) else results.append(None)

    async def finish(closing: Any) -> None:
        (error,) = await asyncio.gather(closing, return_exceptions=True)
        results.append(describe(error) if isinstance(error, BaseException) else None)

    bench.substitute(type(original.__name__, (original,), {"close": close}))
    try:
        bench.play_each([(probe.line, probe.model), (probe.line, failing)])
    finally:
        bench.substitute(original)
    if len(results) != 2:
        return [f"close() ended {len(results)} times in 2 episodes."]
    moments = ("a verdict", "the model failed")
    return [f"After {moment}, close() raised {error}" for moment, error in zip(moments, results, strict=True) if error]


def served(bench: Bench) -> list[str]:
    """An episode gives the same rollout inline and over HTTP."""
    from gym_core.authoring.served_check import inline_and_served

    if bench.selection.placement != "inline":
        raise Unchecked("It is only ever played over HTTP.")
    chosen = _probes(bench, comparing=True)
    pairs = inline_and_served(bench, chosen)
    _need_a_verdict([inline for inline, _ in pairs])
    return [
        f"With {probe.what}, the episode gave {_whole(inline)} inline and {_whole(over_http)} over HTTP. "
        "Each call of a served episode runs in another asyncio task, and sees its response as JSON."
        for probe, (inline, over_http) in zip(chosen, pairs, strict=True)
        if _whole(inline) != _whole(over_http) or inline.request != over_http.request
    ]


CHECKS: dict[str, Callable[[Bench], list[str]]] = {
    "schemas": schemas,
    "tasks": tasks,
    "isolated": isolated,  # The first to play episodes, since a leak may change what an episode sees only once.
    "cases": verifier_cases,
    "rewards": rewards,
    "repeatable": repeatable,
    "closed": closed,
    "served": served,
}


def _probes(bench: Bench, comparing: bool = False) -> list[Probe]:
    if comparing and not bench.selection.get("deterministic", True):
        raise Unchecked("It is declared not to be deterministic.")
    if not (chosen := probes(bench)):
        raise Unchecked("It has neither tasks at hand nor verifier cases to play.")
    return chosen


def _need_a_verdict(rollouts: list[Rollout]) -> None:
    if all(rollout.failure for rollout in rollouts):
        raise Unchecked("Every episode failed; see 'rewards'.")


def _lasting(rollout: Rollout) -> Any:
    """A verdict without its measurements of time."""
    verdict = rollout.verdict
    details = {name: one for name, one in verdict.details.items() if not _TIMED.search(name)} if verdict else {}
    return verdict and dataclasses.replace(verdict, details=details)


def _whole(rollout: Rollout) -> tuple[Any, ...]:
    failure = rollout.failure and (rollout.failure.stage, rollout.failure.type)
    return failure or _lasting(rollout), _seen(rollout)[1], rollout.stop_reason


def _seen(rollout: Rollout) -> tuple[float | None, list[Any]]:
    """The reward, and all that the environment said."""
    said = [item.get("output", item.get("content")) for item in rollout.response.output if not from_model(item)]
    return rollout.reward, said
