"""A run's summary, for people."""

from collections.abc import Iterator

from gym_core.results.health import HealthSummary
from gym_core.results.spending import RoleUsage, money
from gym_core.results.summary import EnvironmentSummary, RewardRange, Summary

_MOST_TOOL_ERRORS = 5


def describe_summary(summary: Summary, ending: str | None = None) -> str:
    """`ending` is the word for it in place of the status."""
    lines = [line for name, part in summary.environments.items() for line in _environment(name, part)]
    if summary.failure_causes:
        lines += ["Failures", *(f"  {count:,} x {cause}" for cause, count in summary.failure_causes.items())]
    if summary.tool_errors:
        counted = [f"  {count:,} x {kind}" for kind, count in summary.tool_errors.items()]
        more = [f"  and {len(counted) - _MOST_TOOL_ERRORS:,} other kinds"] if counted[_MOST_TOOL_ERRORS:] else []
        lines += ["Tool errors, which the model was shown", *counted[:_MOST_TOOL_ERRORS], *more]
    lines += _usage(summary)
    lines += describe_health(summary.health) if summary.health else ()
    retries = f", with {summary.retries:,} retries" if summary.retries else ""
    lines.append(f"{ending or summary.status.capitalize()} after {summary.seconds:,.1f} s{retries}")
    files = {"rollouts": summary.output, "failures": summary.failed and summary.failures_file}
    lines += [f"  {name:<12} {path}" for name, path in (files | {"metrics": summary.metrics_file}).items() if path]
    return "\n".join([*lines, *summary.notes])


def describe_health(health: HealthSummary) -> Iterator[str]:
    """Nothing, unless there are findings."""
    if health.unhealthy:
        total = health.healthy + health.unhealthy + health.unobserved
        found = [f"{count:,} {name}" for name, count in health.issues.items() if not name.startswith(("task_", "run_"))]
        yield f"Health: {health.unhealthy:,} of {total:,} rollouts have findings (see gym eval health-check)"
        yield f"  {', '.join(found[:3])}{', ...' * (len(found) > 3)}"
    yield from (f"Health: {reason}" for reason in health.over_limit)


def _usage(summary: Summary) -> Iterator[str]:
    counted = {role: used for role, used in summary.usage.items() if used.uncounted_calls < used.calls}
    if counted:
        yield "Tokens"
        yield from (f"  {role:<12} {_role(used)}" for role, used in counted.items())
    if len(counted) > 1 and summary.cost is not None:
        yield f"  total cost   {money(summary.cost)}"


def _role(used: RoleUsage) -> str:
    cached = f" ({used.cached_tokens:,} cached)" if used.cached_tokens else ""
    reasoning = f" ({used.reasoning_tokens:,} reasoning)" if used.reasoning_tokens else ""
    uncounted = f" ({used.uncounted_calls:,} gave no counts)" if used.uncounted_calls else ""
    cost = "" if used.cost is None else f", cost {money(used.cost)}"
    tokens = f"{used.input_tokens:,} in{cached}, {used.output_tokens:,} out{reasoning}"
    return f"{tokens}, {used.calls:,} calls{uncounted}{cost}"


def _environment(name: str, part: EnvironmentSummary) -> Iterator[str]:
    counts = {"requested": part.requested, "scored": part.scored, "failed": part.failed, "truncated": part.truncated}
    rare = {
        "masked": part.masked,
        "with no answer": part.no_answer,
        "not run": part.requested - part.scored - part.failed,
    }
    counts |= {what: count for what, count in rare.items() if count}
    yield name
    yield f"  rollouts     {', '.join(f'{count:,} {what}' for what, count in counts.items())}"
    if part.mean_reward is not None:
        interval = (
            f"  (95% interval {part.ci95[0]:.3f} to {part.ci95[1]:.3f}, {part.tasks:,} tasks)" if part.ci95 else ""
        )
        yield f"  mean reward  {part.mean_reward:.3f}{interval}{'' if part.higher_is_better else ', lower is better'}"
    elif part.requested:
        yield "  mean reward  none, because no rollout has a reward"
    if part.mean_bounds and part.mean_reward is not None:
        low, high = part.mean_bounds
        rewards = RewardRange(*part.reward_range, part.reward_range_source)
        yield f"  bounds       {low:.3f} to {high:.3f} with the {part.missing:,} missing, for rewards of {rewards}"
    for label, curve in (("pass@k", part.pass_at_k), ("best of k", part.best_of_k)):
        if curve:
            yield f"  {label:<12} {'  '.join(f'@{k} {value:.3f}' for k, value in curve.items())}"
    if part.stop_reasons.keys() - {"completed"}:
        yield f"  ended by     {', '.join(f'{count:,} {reason}' for reason, count in part.stop_reasons.items())}"
