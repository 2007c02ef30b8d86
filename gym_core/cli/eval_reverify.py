"""`gym eval reverify`."""

import dataclasses
import os
import sys
from collections.abc import Iterator
from typing import Any

from gym_core.cli.eval_run import resume_command
from gym_core.cli.parser import Call
from gym_core.cli.progress import progress_display
from gym_core.cli.table import format_table
from gym_core.cli.terminal import show, show_json, stdout_to_stderr, tell
from gym_core.masking import keep_secret
from gym_core.reverify import Reverification, Reverified
from gym_core.reverify.changes import Change, Outcome
from gym_core.run.run import Interrupted, RunStopped

_MOST_ROWS = 20
_EXCERPT = 160


def run(call: Call) -> int:
    with (
        stdout_to_stderr(),
        Reverification(call.keywords, _confirm) as reverification,
        progress_display() as on_progress,
    ):
        options, secrets = reverification.options, reverification.plan.secrets
        keep_secret(secrets)
        try:
            result = reverification.finish(on_progress)
        except (RunStopped, Interrupted):
            tell(f"Stopped. To go on, run:\n  {resume_command(call.words, secrets)}")
            raise
    found = result.changes
    if call.json:
        show_json({**dataclasses.asdict(found), "summary": result.summary.to_dict()})
    else:
        show("\n".join(_describe(result, options.force)))
    return 1 if found.failed or (options.fail_on_change and found.changes) else 0


def _confirm(problem: str) -> bool:
    if not (sys.stdin and sys.stdin.isatty() and sys.stderr.isatty()):
        return False
    tell(f"{problem}\nUse them? [y/N]")
    return sys.stdin.readline().strip().lower() in ("y", "yes")


def _describe(result: Reverified, forced: bool) -> Iterator[str]:
    found, summary = result.changes, result.summary
    counts = {"up": found.up, "down": found.down, "diverged": found.diverged, "not scored": found.failed}
    parts = ", ".join(f"{count:,} {what}" for what, count in counts.items() if count)
    kept = f" {found.kept:,} more kept as they were." if found.kept else ""
    yield f"{found.regraded:,} rollouts graded again: {len(found.changes):,} changed{parts and f' ({parts})'}.{kept}"
    if found.mean_was is not None and found.mean_now is not None:
        among = ", among the rollouts that were scored both times" if found.failed else ""
        yield f"  mean reward  {found.mean_was:.3f} before, {found.mean_now:.3f} now{among}"
    elif summary.mean_reward is not None:
        yield f"  mean reward  {summary.mean_reward:.3f}"
    if summary.mean_bounds and summary.mean_reward is not None:
        yield "  bounds       {:.3f} to {:.3f} with the missing rollouts".format(*summary.mean_bounds)
    if found.changes:
        yield f"\n{format_table(('task', 'repeat', 'was', 'now', 'note'), list(map(_row, found.changes[:_MOST_ROWS])))}"
        if len(found.changes) > _MOST_ROWS:
            yield f"and {len(found.changes) - _MOST_ROWS:,} more. --json lists all."
        yield ""
    if first := next((one for one in found.changes if one.divergence), None):
        yield from _divergence(first, first.divergence or {})
        yield "" if forced else "A rollout that diverges is not scored. --force scores it all the same.\n"
    if found.failed > found.diverged * (not forced):
        yield from (f"  {count:,} x {cause}" for cause, count in summary.failure_causes.items())
    yield f"  rollouts     {summary.output}"


def _row(change: Change) -> tuple[object, ...]:
    where = change.divergence
    note = f"diverges in turn {where['turn']}, at {where['source']}" if where else (change.failure or "")[:_EXCERPT]
    return change.task_index, change.rollout_index, _outcome(change.was), _outcome(change.now), note


def _outcome(outcome: Outcome) -> str | None:
    return outcome if isinstance(outcome, str | None) else f"{outcome:g}"


def _divergence(change: Change, where: dict[str, Any]) -> Iterator[str]:
    yield f"Task {change.task_index}, repeat {change.rollout_index}: in turn {where['turn']}, {where['source']} gave"
    texts = where["stored"], where["now"]
    start = max(0, len(os.path.commonprefix([text or "" for text in texts])) - _EXCERPT // 2)  # noqa: RUF071
    for label, text in zip(("then", "now"), texts, strict=True):
        if text is None:
            yield f"  {label:<5} nothing"
        else:
            end = start + _EXCERPT
            yield f"  {label:<5} {'...' * bool(start)}{text[start:end]!r}{'...' * (len(text) > end)}"
