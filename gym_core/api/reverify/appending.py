"""Adding the rollouts that a judge has now scored to a run that lacked them."""

import contextlib
import shutil

from gym_core import jsonio
from gym_core.config.settings import Settings
from gym_core.datasets.read import Row
from gym_core.datasets.rows import META, PARAMS
from gym_core.results.changes import REGRADED
from gym_core.results.health import check_run
from gym_core.results.summary import Summary
from gym_core.store.journal import Journal, recover
from gym_core.store.rows import RESERVED
from gym_core.store.stored import StoredRun

_TOTALS = (
    "scored",
    "failed",
    "truncated",
    "mean_reward",
    "mean_bounds",
    "tool_errors",
    "environments",
    "failure_causes",
    "health",
)


def append(regraded: StoredRun, summary: Summary, target: StoredRun, settings: Settings) -> None:
    """`regraded` holds all of `target`, and what was recovered. The caller has claimed `target`."""
    files = target._files
    is_theirs = target._record is None
    for row in recover(files.rollouts, files.unreadable):  # A torn last line would swallow the first new one.
        is_theirs = META not in row
    with contextlib.closing(Journal(files.rollouts)) as journal:
        for row in regraded.rows():
            if REGRADED in row[META]:
                journal.append(jsonio.dump_line(_as_theirs(row) if is_theirs else row))
    if summary.metrics_file:
        shutil.move(summary.metrics_file, files.metrics)
    else:
        files.metrics.unlink(missing_ok=True)
    if not settings.disable_health_check:
        check_run(target, settings)
    if (record := target._record) and record.summary:
        totals = summary.to_dict()
        record.summary |= {name: totals[name] for name in _TOTALS}
        record.write(files.record)


def _as_theirs(row: Row) -> Row:
    """In NeMo Gym's rows, every field that is no stamp is the grader's."""
    kept = {*RESERVED, PARAMS, *row[META]["details"]} - {META}
    return {name: value for name, value in row.items() if name in kept or name.startswith(("_ng_", "ng_"))}
