"""The plan of a run whose episodes have been played already."""

import functools
import hashlib
from collections.abc import Iterator, Mapping
from typing import Any

from gym_core import jsonio
from gym_core.config.settings import Settings
from gym_core.datasets.materialize import Materializer
from gym_core.episode.history import SaveTurn
from gym_core.episode.outcomes import stop_reason_in
from gym_core.episode.regrading import Regrade
from gym_core.episode.threads import Threads
from gym_core.episode.workload import Workload
from gym_core.errors import GymError, UsageError
from gym_core.http import shapes
from gym_core.masking import without
from gym_core.plan import building as components
from gym_core.plan.components import Lineup
from gym_core.plan.environments import Selection
from gym_core.plan.plan import Plan
from gym_core.plan.routing import addressees
from gym_core.reverify.options import GRADING
from gym_core.reverify.saved import Saved
from gym_core.roots import Roots
from gym_core.schema.request import Request
from gym_core.schema.rollout import Rollout
from gym_core.schema.task import Task
from gym_core.store.files import RunFiles
from gym_core.store.record import Record, differences
from gym_core.store.rows import META, PARAMS, Row, StoredRow, fields_of, flat_row, response_as_graded, task_id
from gym_core.store.writer import Job


class RegradePlan(Plan):
    plays_episodes = False

    def __init__(
        self, settings: Settings, roots: Roots, variables: Mapping[str, Any], saved: Saved, force: bool
    ) -> None:
        self.saved = saved
        self.playing: dict[int, tuple[Regrade, Row]] = {}
        """By position, each with its stored row, until its result is stored."""
        self._force = force
        self._input = saved.run.inputs_path
        self._digest = hashlib.sha256()
        Lineup.__init__(self, settings, roots, variables, self._addressees)  # A Plan would build the policy.
        assert settings.output
        self.prompt, self.materializer, self.files = None, Materializer(settings, None), RunFiles(settings.output)

    @property
    def plays_policy(self) -> bool:
        return False

    def lines(self) -> Iterator[bytes]:
        """The materialized inputs of the new run. They are those of the old one, in our form."""
        for position, stored in enumerate(self.saved.inputs(self.settings.limit)):
            row, workload = dict(flat_row(stored)), self._workload_of(stored)
            if META in row:
                identity = row[META]["task_id"]
            else:
                identity = self.saved.run.input_ids.get(row["_ng_task_index"]) or task_id(stored)
            try:
                row[PARAMS] = Request.model_validate(
                    row[PARAMS] if META in row else shapes.plain_params(row[PARAMS])
                ).to_dict()
            except (KeyError, ValueError, AttributeError):
                raise GymError(f"{self._input}: {stored.label} has no request that can be read.") from None
            row[META] = {"task_id": identity, "environment": workload.name, "position": position}
            self.materializer.requested[workload.name] += 1
            self._digest.update(f"{identity}{self.saved.fates[position]}".encode())
            yield jsonio.dump_line(row)
        if not self.saved.fates:
            raise GymError(f"{self._input} is empty.")

    def stored_rollout(self, line: bytes) -> tuple[Rollout, Row]:
        """The old run's rollout for a line of the inputs, as its grader saw it, and the row that it is stored in."""
        given = jsonio.loads(line)
        row = without(self.saved.row(given[META]["position"]), self.secrets)
        readable = {"reward": 0, PARAMS: given[PARAMS]} | row
        if META not in row and isinstance(row.get("response"), dict):
            readable["response"] = shapes.plain_response({"output": []} | row["response"])
            readable[PARAMS] = given[PARAMS]
        rollout = self.saved.run.rollout_of(StoredRow(readable))
        rollout.task, rollout.task_id = Task(**fields_of(given)), given[META]["task_id"]
        rollout.environment, rollout.response = given[META]["environment"], response_as_graded(rollout)
        if rollout.failure:
            rollout.stop_reason = stop_reason_in(rollout.response, None)
        return rollout, row

    def episode(self, job: Job, threads: Threads, save: SaveTurn | None, retry: bool) -> Regrade:
        rollout, row = self.stored_rollout(job.line)
        episode = Regrade(job.line, rollout, self.workloads[rollout.environment], self.settings, threads, self._force)
        self.playing[job.position] = episode, row
        return episode

    def record(self) -> Record:
        """What it says of the policy is what the old run's says."""
        record, earlier = super().record(), self.saved.run.typed_record
        graded_with = {key: record.settings[key] for key in (*GRADING, "output")}
        record.settings = (earlier.settings if earlier else {}) | graded_with
        return record

    def changed_setup(self) -> list[str]:
        """How the environments' options and the judges differ from those that the old run records."""
        if (earlier := self.saved.run.typed_record) is None:
            return []
        was, now = earlier.fingerprint, self.record().fingerprint
        shared = [name for name in now["environments"] if name in was.get("environments", ())]
        before, after = ({name: side["environments"][name].get("options") for name in shared} for side in (was, now))
        return [*differences(before, after), *differences(was.get("models"), now["models"], "models")]

    def _fingerprint(self) -> dict[str, Any]:
        ours, earlier = super()._fingerprint(), self.saved.run.typed_record
        theirs = earlier.fingerprint if earlier else {}
        environments = {
            name: theirs.get("environments", {}).get(name, {}) | {"options": one["options"]}
            for name, one in ours["environments"].items()
        }
        with self.saved.scored.open("rb") as file:
            source = hashlib.file_digest(file, lambda: self._digest.copy()).hexdigest()[:16]
        return theirs | {
            "models": ours["models"],
            "environments": environments,
            "regraded": {"source_hash": source, "force": self._force},
        }

    def _addressees(self) -> list[str]:
        return list(dict.fromkeys(name for row in self.saved.run.inputs() for name in addressees(row, self.settings)))

    def _workload(self, selection: Selection) -> Workload:
        return components.build_workload(self.catalog, self.settings, selection, self.selections)

    def _workload_of(self, row: StoredRow) -> Workload:
        if len(self.workloads) == 1 and not self._has_several:
            return next(iter(self.workloads.values()))
        names = [row.get(META, {}).get("environment"), *addressees(row, self.settings)]
        for name in names:
            for workload in self.workloads.values():
                if name == workload.name or name in workload.names.all():
                    return workload
        raise UsageError(
            f"{self._input}: {row.label} is for '{next(filter(None, names), '')}', which is not selected. "
            "Select all the environments of the run."
        )

    @functools.cached_property
    def _has_several(self) -> bool:
        """Whether the old run had several environments. If it had one, any other may grade it."""
        record = self.saved.run.typed_record
        return len(record.environments if record else self._addressees()) > 1
