"""Keeping one model in one run: noticing that a server has begun to answer as another."""

import logging
from collections.abc import Callable

from gym_core.api.plan import Plan
from gym_core.datasets.read import Row
from gym_core.datasets.rows import META
from gym_core.errors import GymError
from gym_core.run.calls import served_name
from gym_core.schema.rollout import POLICY
from gym_core.store.record import Record

log = logging.getLogger(__name__)


class ServedModels:
    """Keeps `record.served_models`. An evaluation stops at a change, and a training stream only records it."""

    def __init__(self, plan: Plan, record: Record, save: Callable[[], None], may_change: bool) -> None:
        """`save` writes the record, and is called before the first answer of each new model is stored."""
        self._plan, self._record, self._save, self._may_change = plan, record, save, may_change
        self._last_checked = "", ""
        self._unrecorded: set[str] = set()

    def check_policy(self, environment: str, name: str) -> None:
        if (environment, name) != self._last_checked:
            self._check(self._policy_role(environment), name)
            self._last_checked = environment, name

    def check_row(self, row: Row) -> None:
        """Check a judge's calls. The policy's have been checked turn by turn, unless a server has played them."""
        meta = row[META]
        for call in meta.get("calls", ()):
            if "model" in call:
                self._check(f"{call['role']} of {meta['environment']}", call["model"])
        if self._plan.plays_policy and not self._plan.plays_episodes:
            self.check_policy(meta["environment"], _name_in(row))

    def add_unrecorded(self, row: Row) -> None:
        """Take the policy's name from a row of a record of format 1, which lists no models."""
        if name := _name_in(row):
            self._unrecorded.add(role := self._policy_role(row[META]["environment"]))
            self._record.served_models.setdefault(role, [name])

    def notes(self) -> list[str]:
        changed = {role: names for role, names in self._record.served_models.items() if len(names) > 1}
        return [f"Several models answered as the {role}: {', '.join(names[:10])}." for role, names in changed.items()]

    def _policy_role(self, environment: str) -> str:
        return f"{POLICY} of {environment}" if self._plan.workloads[environment].policy else POLICY

    def _check(self, role: str, name: str) -> None:
        if not name or name in (known := self._record.served_models.setdefault(role, [])):
            return
        if role in self._unrecorded and name.startswith(f"{known[0]} ("):  # Format 1 stored no weights.
            self._unrecorded.remove(role)
            known.clear()
        if known and not self._may_change:
            raise GymError(
                f"The {role} has answered as '{known[-1]}' so far, and now answers as '{name}'. One run measures one "
                "model, so serve the first again, or give another --output. If they are the same model, add "
                "+allow_model_change=true."
            )
        if known:
            log.info("The %s now answers as '%s'.", role, name)
        known.append(name)
        self._save()


def _name_in(row: Row) -> str:
    response = row.get("response") or {}
    return served_name(response.get("model") or "", response)
