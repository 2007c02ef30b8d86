"""Stopping a run whose tool has never worked, and taking back the rewards that its exceptions have led to."""

import contextlib

from gym_core import jsonio
from gym_core.api.plan import Plan
from gym_core.api.tally import Tally
from gym_core.contracts.context import Traffic
from gym_core.datasets.read import Row, read_rows
from gym_core.datasets.rows import META
from gym_core.errors import GymError
from gym_core.files import replacing
from gym_core.schema.rollout import Failure
from gym_core.store.journal import Journal
from gym_core.store.rows import from_row, response_as_graded, to_row
from gym_core.store.stored import StoredRun


class BrokenTool(GymError):
    def __init__(self, environment: str, tool: str, tasks: int, cause: str) -> None:
        super().__init__(
            f"The tool '{tool}' has raised on every call, in {tasks:,} tasks ({cause}). That is most likely a bug in "
            "the tool, so those rollouts are failures. Fix it, or raise ToolError if the calls are wrong. "
            "+max_failure_rate=null scores them regardless."
        )
        self.environment, self.tool = environment, tool


def check_tools(plan: Plan, tally: Tally, tasks: int) -> None:
    """Raise `BrokenTool` for a tool that has raised in this many tasks, and has never worked."""
    if plan.plays_policy and plan.settings.max_failure_rate and (found := tally.incidents.broken_tool(tasks)):
        raise BrokenTool(*found)


def withdraw_rewards(problem: BrokenTool, plan: Plan, tally: Tally) -> Tally:
    """Turn the rollouts in which that tool raised into failures, and return the run's totals without them."""
    files, recount = plan.files, Tally(plan, Traffic())
    with replacing(files.rollouts) as kept, contextlib.closing(Journal(files.failures)) as failures:
        for row in read_rows(files.rollouts):
            if failure := _as_failure(row, problem, plan):
                failures.append(jsonio.dump_line(failure))
            else:
                kept.write(jsonio.dump_line(row))
                recount.add(row)
    for row in StoredRun(files.rollouts).failure_rows():
        recount.add(row)
    recount.take_over(tally)
    return recount


def _as_failure(row: Row, problem: BrokenTool, plan: Plan) -> Row | None:
    meta = row[META]
    errors = [one for one in meta.get("tool_errors", ()) if one["tool"] == problem.tool]
    if not errors or meta["environment"] != problem.environment:
        return None
    rollout, workload = from_row(row), plan.workloads[problem.environment]
    message = f"The tool '{problem.tool}' has never worked. It raised {errors[0]['type']} at {errors[0]['place']}."
    rollout.response, rollout.verdict, rollout.stop_reason = response_as_graded(rollout), None, "failed"
    rollout.failure = Failure(stage="tool", type=BrokenTool.__name__, message=message)
    attempt = row.get("_ng_attempt_index", 0)
    return to_row(rollout, meta["position"], attempt, plan.secrets, workload.names, workload.reward_scale)
