"""An episode that a running server, ours or NeMo Gym's, plays from start to end."""

import asyncio
import dataclasses
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from gym_core import jsonio
from gym_core.datasets.read import read_rows
from gym_core.episode.outcomes import failure_of
from gym_core.episode.workload import Workload
from gym_core.errors import GymError, JudgeFailed, ServerFailed
from gym_core.http import shapes
from gym_core.http.client import RemoteSession, ServerClient
from gym_core.nemo.remote import verdict_in
from gym_core.schema.request import Request
from gym_core.schema.response import Response
from gym_core.schema.rollout import Rollout
from gym_core.schema.task import Task
from gym_core.store.rows import META, PARAMS, RESERVED, Row, StoredRow, fields_of, from_row
from gym_core.store.writer import Job

log = logging.getLogger(__name__)

TYPED_SERVER = "single_agent_turn"


class ServedEpisode:
    """Posts one job to its agent's server. The scheduler plays it as it would an `Episode`."""

    closing = False

    def __init__(self, job: Job, workloads: Mapping[str, Workload], clients: Mapping[str, ServerClient]) -> None:
        self._job = job
        self._stopped: Rollout | None = None
        self._row = jsonio.loads(job.line)
        self.task_index: int = self._row["_ng_task_index"]
        self._workload = workloads[self._row[META]["environment"]]
        self._client = clients[self._workload.name]

    def as_failure(self, cause: BaseException) -> Rollout | None:
        return self._stopped

    async def play(self) -> Rollout:
        row, workload = self._row, self._workload
        ours = {
            "environment": workload.name,
            "task": Task(**fields_of(row)),
            "task_id": row[META]["task_id"],
            "task_index": self.task_index,
            "rollout_index": row["_ng_rollout_index"],
        }
        request, nothing = Request.model_validate(row[PARAMS]), Response(output=[])
        rollout = Rollout(agent=workload.agent_name, request=request, response=nothing, **ours)
        try:
            sent = row | {PARAMS: shapes.acceptable_params(row[PARAMS])}
            if earlier := self._job.earlier:  # A server of ours carries on from these turns. NeMo Gym's cannot.
                sent[META] = row[META] | {"attempt": self._job.attempt, "earlier": earlier.to_dict()}
                rollout.restarts = int(bool(earlier.lines))
            reply = await post_row(self._client, workload.names.environment_server_type, sent)
            if "stop" in reply.get(META, ()):
                self._stopped = reply[META].get("kept") and dataclasses.replace(from_row(reply[META]["kept"]), **ours)
                raise GymError(f"The servers cannot go on. {reply[META]['stop']}")
            if "stop_reason" in reply.get(META, ()):  # NeMo Gym may only echo ours, which has none.
                return dataclasses.replace(from_row(reply), **ours)
            if reply.get("response"):
                rollout.request = Request.model_validate(shapes.plain_params(reply.get(PARAMS) or row[PARAMS]))
                rollout.response = shapes.response_in(reply)
            rollout.verdict = verdict_in(reply, row)
            rollout.stop_reason = StoredRow(response=reply.get("response")).stop_reason
        except GymError:
            raise
        except Exception as error:
            rollout.stop_reason = "failed"
            rollout.failure = failure_of("grader" if isinstance(error, JudgeFailed) else "agent", error)
        return rollout


async def post_row(client: ServerClient, environment_server_type: str, row: Mapping[str, Any], attempt: int = 0) -> Row:
    """Post a flat row to `/run`, and return the reply. Raises `ServerFailed`, or `GymError` if the server is gone."""
    if environment_server_type != TYPED_SERVER:
        return (await client.begin(RemoteSession(), "/run", row)).json()
    task, repeat = row.get("_ng_task_index", 0), row.get("_ng_rollout_index", 0)
    identity = row.get("_ng_task_id") or {"taskset": client.address.name, "task_id": str(task)}
    body = {
        "episode_id": {"rollout_id": f"{task}-{repeat}", "attempt": attempt},
        "task": {"task_id": identity, "task_input": {PARAMS: row[PARAMS], "task_data": fields_of(row)}},
    }
    reply = (await client.begin(RemoteSession(), "/run", body)).json()
    if not isinstance(reply.get("result"), dict):
        raise ServerFailed(str((reply.get("failure") or {}).get("failure_reason")))
    return dict(reply["result"])


async def metrics_from(client: ServerClient, rollouts: Path, environment: str) -> Row:
    """Return the server's own metrics for an environment's stored rollouts, or warn and return none if it fails.

    The server is given `verify`'s own rewards, since its accuracy must not depend on any that were added.
    """
    rows = await asyncio.to_thread(
        lambda: [
            _summary(StoredRow(one).as_verified())
            for one in read_rows(rollouts)
            if one[META]["environment"] == environment
        ]
    )
    if not rows:
        return {}
    try:
        reply = (await client.begin(RemoteSession(), "/aggregate_metrics", {"verify_responses": rows})).json()
    except (ServerFailed, GymError) as error:
        log.warning("The metrics of '%s' are the general ones, since its server gave none: %s", environment, error)
        return {}
    return {key: reply[key] for key in ("agent_metrics", "key_metrics") if key in reply}


def _summary(row: Row) -> Row:
    """Return a row as NeMo Gym's collector sends it: no transcript, and only the numbers that the grader returned."""
    details = row[META].get("details", ())
    own = {
        name
        for name, one in fields_of(row).items()
        if isinstance(one, int | float) and name not in (*details, *RESERVED)
    }
    response = {key: row["response"][key] for key in ("usage", "incomplete_details") if row["response"].get(key)}
    return {name: one for name, one in row.items() if name not in (PARAMS, META, *own)} | {"response": response}
