"""Collation: datasets become one file of each type, whose rows have a request and say where they go.

An environment's `prepare` is not applied, since the run or the server that gets a row does that.
"""

import contextlib
import itertools
import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

from gym_core.config.datasets import Dataset
from gym_core.config.servers import AGENTS
from gym_core.datasets import rows
from gym_core.datasets.faults import Faults
from gym_core.datasets.json_rows import task_line
from gym_core.datasets.materialize import Destination, Source
from gym_core.datasets.measures import Fields, Requests, sizes_of
from gym_core.datasets.metrics_file import MetricsFile, declaration
from gym_core.datasets.read import Row, format_suffix
from gym_core.datasets.rows import PARAMS
from gym_core.errors import GymError, UsageError
from gym_core.files import replacing

log = logging.getLogger(__name__)

_CAPTURE_KEYS = ("_ng_task_index", "_ng_rollout_index", "_ng_rollout_id", "_ng_attempt_index")


@dataclass(frozen=True, kw_only=True)
class Part:
    """One dataset of a collation."""

    name: str
    type: str
    source: Source
    destination: Destination
    task_source: str
    agents: Sequence[str]
    """Those that could play its rows."""
    check: Callable[[Row, Destination], None]
    """Raises `ValueError` for a row that its environment would refuse."""
    dataset: Dataset | None = None
    """Its entry in a config. With one, it gets files of its own."""

    @property
    def repeats(self) -> int:
        return self.source.repeats * self.destination.repeats

    @property
    def taskset(self) -> str | None:
        return getattr(self.dataset, "taskset", None)

    def declaration(self, with_preparation: bool) -> dict[str, Any]:
        own = {"name": self.name, "type": self.type, "num_repeats": self.repeats}
        return declaration(self.dataset, with_preparation) if self.dataset else own

    def beside(self, ending: str) -> Path:
        """As in NeMo Gym, a relative path starts in the working directory, whichever root has the dataset."""
        assert self.dataset
        path = Path(self.dataset.jsonl_fpath).expanduser()
        return path.with_name(path.name[: len(path.name) - len(format_suffix(path.name))] + ending)


@dataclass
class Collated:
    """The file of one type."""

    type: str
    path: Path
    metrics_path: Path
    datasets: list[dict[str, Any]] = field(default_factory=list)
    tasks: int = 0
    rows: int = 0


class Collation:
    """Every row is read once. No file is replaced until all of them have been read and no metrics conflict."""

    def __init__(self, parts: Sequence[Part], folder: Path, validation: str, overwrite: bool) -> None:
        """`validation` is what a row that its environment would refuse leads to: `off`, `warn` or `error`."""
        self._parts, self._folder, self._validation, self._overwrite = parts, folder, validation, overwrite
        self._drafts = contextlib.ExitStack()
        self._opened: set[Path] = set()
        self._sidecars: dict[Path, MetricsFile] = {}
        self._totals: list[MetricsFile] = []

    def run(self) -> list[Collated]:
        try:
            with self._drafts:
                results = [self._collate(kind) for kind in dict.fromkeys(part.type for part in self._parts)]
                self._write_metrics()
        except OSError as error:
            raise GymError(f"Cannot write {error.filename or self._folder}: {error.strerror}.") from None
        return results

    def _collate(self, kind: str) -> Collated:
        result = Collated(kind, self._folder / f"{kind}.jsonl", self._folder / f"{kind}_metrics.json")
        parts = [part for part in self._parts if part.type == kind]
        output, total = self._open(result.path), Requests()
        fields: dict[str, Any] = {}
        for part in parts:
            own = self._add(part, result, output, total)
            fields |= own  # As in NeMo Gym, the last dataset that has a field speaks for it.
        result.rows = total.count
        self._totals.append(MetricsFile(result.metrics_path, parts[0].declaration(True) | total.report() | fields))
        return result

    def _add(self, part: Part, result: Collated, output: BinaryIO, total: Requests) -> dict[str, Any]:
        """Returns the statistics of its fields."""
        files = [output, self._open(self._prepare_path(part))] if part.dataset else [output]
        requests, repeats = Requests(), part.repeats
        with contextlib.closing(Fields()) as fields:
            for row in self._rows(part):
                line = task_line(_routed(row, part, result.tasks))
                for file in files:
                    file.writelines(itertools.repeat(line, repeats))
                result.tasks += 1
                sizes = sizes_of(row)
                requests.add(row, sizes, repeats)
                total.add(row, sizes, repeats)
                fields.add(row, repeats)
            described = fields.report()
        if not requests.count:
            raise GymError(f"{part.source.name} holds no tasks.")
        result.datasets.append({"name": part.name, "task_source": part.task_source, "rows": requests.count})
        if part.dataset:  # Of two declarations of one file, the first is recorded.
            sidecar = MetricsFile(part.beside("_metrics.json"), part.declaration(False) | requests.report() | described)
            self._sidecars.setdefault(sidecar.path.resolve(), sidecar)
        return described

    def _rows(self, part: Part) -> Iterator[Row]:
        faults = Faults()
        for place, row in part.source.rows:
            try:
                ready = _with_request(row, part)
            except ValueError as error:
                raise GymError(Faults.sentence(part.source.name, place, error)) from None
            try:
                if self._validation != "off":
                    part.check(row, part.destination)
            except ValueError as error:
                faults.add(Faults.sentence(part.source.name, place, error))
            yield ready
        if faults.count:
            report = "\n  ".join([f"{faults.count:,} row(s) do not fit '{part.destination.name}':", *faults.lines()])
            if self._validation == "error":
                raise GymError(f"{report}\nMend them, or collate them anyway with +task_data_validation=warn.")
            log.warning("%s", report)

    def _prepare_path(self, part: Part) -> Path:
        """Each declaration of a file gets its own, since the rows name their declarer."""
        both = f".{part.task_source}.{part.name}"
        marks = itertools.chain(["", f".{part.task_source}", both], (f"{both}.{n}" for n in itertools.count(2)))
        paths = (part.beside(f"_prepare{mark.replace('/', '_')}.jsonl") for mark in marks)
        return next(path for path in paths if path.resolve() not in self._opened)

    def _open(self, path: Path) -> BinaryIO:
        if any(path.resolve() == Path(part.source.name).resolve() for part in self._parts):
            raise UsageError(f"Collating would replace the dataset {path}. Give another --output-dir, or rename it.")
        self._opened.add(path.resolve())
        path.parent.mkdir(parents=True, exist_ok=True)
        return self._drafts.enter_context(replacing(path))

    def _write_metrics(self) -> None:
        files = [*self._sidecars.values(), *self._totals]
        conflicts = {one.path: found for one in files if (found := one.conflicts())}
        listing = "".join(f"\n  {path}: {'; '.join(found[:3])}" for path, found in conflicts.items())
        if conflicts and not self._overwrite:
            for one in (one for one in files if one.path in conflicts):
                one.write(one.conflict_path)
            raise GymError(
                f"The data no longer matches its metrics, so nothing was collated:{listing}\nThe new figures are in "
                "*_metrics_conflict.json. If the change is meant, give +overwrite_metrics_conflicts=true."
            )
        if conflicts:
            log.warning("These metrics have changed:%s", listing)
        for one in files:
            # A sidecar that agrees is left alone: it may be committed, or someone else's.
            if one.path in conflicts or one in self._totals or not one.path.exists():
                one.write(one.path)
            one.conflict_path.unlink(missing_ok=True)


def _with_request(row: Any, part: Part) -> Row:
    """The row with `responses_create_params`, unless it is, or will be, a typed one that needs none."""
    if not isinstance(row, dict):
        raise ValueError("a row should be a dict")
    if rows.is_typed(row):
        if part.taskset:
            raise ValueError("the row is already a typed one. Remove 'taskset' from its dataset")
        return row
    target, params = part.destination, row.get(PARAMS)
    prompt = None if rows.has_input(row) else target.prompt
    is_own = isinstance(params, dict) and (params.get("input") or row.get("input") is None)
    if not prompt and (is_own or (part.taskset and row.get("input") is None)):
        return row
    return row | {PARAMS: rows.request_of(row, prompt, {}, optional=bool(target.prepare))}


def _routed(row: Row, part: Part, index: int) -> Row:
    """A typed row goes by its taskset. Any other gets the agent of its declaration, which wins over a stale one."""
    fields = {name: value for name, value in row.items() if name != "agent_ref"}
    if part.taskset:
        ids = (row.get(key) for key in ("task_id", "problem_id", "instance_id", "_ng_task_index"))
        identity = {"taskset": part.taskset, "task_id": str(next((one for one in ids if one is not None), index))}
        task = {name: one for name, one in fields.items() if name not in ("task_source", "skills_ref")}
        task = {name: one for name, one in task.items() if not name.startswith("_ng_")}
        return {"task_id": identity, "task_input": task, **{key: row[key] for key in _CAPTURE_KEYS if key in row}}
    fields["task_source"] = part.task_source
    own = row["agent_ref"].get("name") if isinstance(row.get("agent_ref"), dict) else None
    agents = [own] if own in part.agents else part.agents
    if len(agents) == 1 and not rows.is_typed(row):
        fields["agent_ref"] = {"type": AGENTS, "name": agents[0]}
    return fields
