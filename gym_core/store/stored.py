"""A run on disk, ours or NeMo Gym's, for reading. Everything is streamed, and nothing is changed."""

import functools
import itertools
import logging
import math
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from gym_core import jsonio
from gym_core.contracts.metrics import Metrics, RewardScale
from gym_core.datasets.read import read_placed
from gym_core.errors import GymError, UsageError, describe, did_you_mean, explain
from gym_core.roots import Roots, search_roots
from gym_core.schema.rollout import Rollout
from gym_core.store.files import RunFiles
from gym_core.store.record import Record
from gym_core.store.rows import META, Row, environment_of, from_row, task_id

log = logging.getLogger(__name__)

SIDECARS = ("_failures", "_materialized_inputs", "_reward_profiling", "_verdicts")
"""The endings of the JSON Lines files that lie beside a rollouts file."""

_BESIDE = (
    "_failures.jsonl",
    "_materialized_inputs.jsonl",
    "_reward_profiling.jsonl",
    "_run.json",
    "_batch_status.json",
    "_aggregate_metrics.json",
)
_NUMBERS = (int, float)

Key = tuple[int, int]
"""A rollout's task index and rollout index."""


class StoredRun:
    """Give it a run's folder or its rollouts file. Raises `GymError` if that is no run."""

    def __init__(self, path: str | os.PathLike[str], inputs: str | os.PathLike[str] | None = None) -> None:
        """`inputs` is its materialized inputs, if they do not lie beside it."""
        self.path = _rollouts_file(Path(path).expanduser())
        """The rollouts file."""
        self._files = RunFiles(self.path)
        self._inputs = Path(inputs).expanduser() if inputs else self._files.inputs
        if inputs and not self._inputs.is_file():
            raise UsageError(f"The materialized inputs {self._inputs} do not exist.")
        self._record = Record.read(self._files.record) if self._files.record.is_file() else None
        self._warned: set[Path] = set()
        self._scales: dict[str, RewardScale] = {}
        self._roots: Roots | None = None
        """Where `reward_scale` looks for manifests, if not in the usual places."""
        self._check_stored()

    @property
    def name(self) -> str:
        """That of its folder, or of its file where that has a name of its own."""
        return self.path.resolve().parent.name if self.path.stem == "rollouts" else self.path.stem

    @property
    def record(self) -> dict[str, Any] | None:
        """What was run, with what, and how far it got. NeMo Gym's runs have none."""
        return self._record.model_dump() if self._record else None

    def rows(self) -> Iterator[Row]:
        """The scored rollouts, as they are stored."""
        return (row for _, row in self._placed_rows())

    def failure_rows(self) -> Iterator[Row]:
        """The last attempt of each rollout that has never been scored."""
        last = {(owner_of(row), key_of(row)): start for start, row in self._attempts()}
        for row in self.rows() if last else ():
            last.pop((owner_of(row), key_of(row)), None)
        yield from (row for start, row in self._attempts() if last.get((owner_of(row), key_of(row))) == start)

    def inputs(self) -> Iterator[Row]:
        """A row for each rollout that was requested. Empty if the materialized inputs are not there."""
        return (row for _, row in self._scan(self._inputs, _is_row)) if self._inputs.is_file() else iter(())

    def rollouts(self, failures: bool = False) -> Iterator[Rollout]:
        """The scored rollouts, and then with `failures` those of `failure_rows`."""
        yield from map(self._rollout, self.rows())
        yield from map(self._rollout, self.failure_rows() if failures else ())

    def task_id(self, row: Row) -> str:
        """The identity of a row's task. NeMo Gym's rollouts lack most of a task, so theirs come from the inputs."""
        if META in row:
            return str(row[META]["task_id"])
        return self._input_ids.get(row["_ng_task_index"]) or from_row(row).task_id

    def metrics(self, environment: str) -> Metrics:
        """What an environment asked of its metrics when it was run."""
        asked = self._record.environments.get(environment, {}).get("metrics", {}) if self._record else {}
        return Metrics(**asked)

    def reward_scale(self, environment: str) -> RewardScale:
        """Return the range and the direction of an environment's rewards.

        They come from the run record, or else from the rows, or else from the manifest that has that name here.
        """
        if environment not in self._scales:
            self._scales[environment] = self._stored_scale(environment) or self._found_scale(environment)
        return self._scales[environment]

    def _stored_scale(self, environment: str) -> RewardScale | None:
        if self._record:
            recorded = self._record.environments.get(environment, {})
            if "reward_range" not in recorded:
                return None
            return RewardScale.of({"range": recorded["reward_range"], **recorded})
        rows = itertools.chain(self.rows(), (row for _, row in self._attempts()))
        first = next((row for row in rows if environment_of(row) == environment), {})
        return RewardScale.of(declared) if (declared := first.get(META, {}).get("reward")) else None

    def _found_scale(self, environment: str) -> RewardScale:
        """A record that has a direction but no range still decides the direction."""
        from gym_core.registry.catalog import Catalog
        from gym_core.registry.manifest import WORKLOADS

        try:
            catalog = Catalog(self._roots or search_roots(), with_configs=False)
            entries = catalog.lineage(catalog.find(environment, *WORKLOADS))
        except GymError as error:
            log.debug("No manifest declares the rewards of '%s': %s", environment, error)
            entries = []
        declared: Row = next((one.get("reward") for one in entries if "reward" in one.fields), {})
        return RewardScale.of({**declared, **(self._record.environments.get(environment, {}) if self._record else {})})

    def _check_stored(self) -> None:
        first = _first_line(self.path)
        if (not first or _is_torn(first)) and not _first_line(self._files.failures):
            raise GymError(
                f"{self.path} {'holds only a torn line' if first else 'is empty'}: its run has stored nothing."
            )

    def _attempts(self) -> Iterator[tuple[int, Row]]:
        """Every failed attempt, with its offset."""
        return self._scan(self._files.failures, _is_row) if self._files.failures.is_file() else iter(())

    @functools.cached_property
    def _input_ids(self) -> dict[int, str]:
        return {row["_ng_task_index"]: task_id(row) for row in self.inputs() if row["_ng_rollout_index"] == 0}

    def _rollout(self, row: Row) -> Rollout:
        try:
            rollout = from_row(row)
            rollout.task_id, rollout.environment = (
                self.task_id(row),
                owner_of(row) if META in row else environment_of(row),
            )
        except (KeyError, ValueError, TypeError, AttributeError) as error:
            raise self._damaged(row, error) from None
        return rollout

    def _damaged(self, row: Row, error: Exception) -> GymError:
        return GymError(f"{self.path}: {place_of(row)} is damaged ({_fault(error)}).")

    def _distinct_rows(self) -> Iterator[Row]:
        """`rows`, for a statistic that a rollout counted twice would bend."""
        seen: set[int] = set()
        for row in self.rows():
            if (key := hash(f"{environment_of(row)} {key_of(row)}")) in seen:
                raise GymError(
                    f"{self.path} holds {place_of(row)} twice. Join shards with gym eval aggregate and an --output."
                )
            seen.add(key)
            yield row

    def _placed_rows(self) -> Iterator[tuple[int, Row]]:
        return self._scan(self.path, _is_scored)

    def _scan(self, file: Path, fits: Callable[[Any], bool]) -> Iterator[tuple[int, Row]]:
        """Each row with its offset. A last line that was cut off, as by a run that was killed, is left out."""
        start = 0
        with file.open("rb", buffering=2**18) as lines:
            for number, line in enumerate(lines, 1):
                try:
                    row = jsonio.loads(line)
                except ValueError:
                    self._unreadable(file, number, line)
                else:
                    if not fits(row):
                        raise GymError(f"{file}, line {number}: this is not a rollout of gym-core or of NeMo Gym.")
                    yield start, row
                start += len(line)

    def _unreadable(self, file: Path, number: int, line: bytes) -> None:
        if not line.strip():
            return
        if number == 1 and not line.lstrip().startswith(b'{"'):
            raise GymError(f"{file} is not a rollouts file: it is not JSON Lines.")
        if line.endswith(b"\n"):
            raise GymError(f"{file}, line {number} is torn or damaged. Remove that line, or resume the run.")
        if file not in self._warned:
            self._warned.add(file)
            log.warning("The last line of %s is torn, and is left out. Its run was killed, or is still going.", file)


def key_of(row: Row) -> Key:
    return row["_ng_task_index"], row["_ng_rollout_index"]


def owner_of(row: Row) -> str:
    """What tells apart the rows that share a key, as after a fan-out. Unlike the environment, every file has it."""
    return str(row[META]["environment"] if META in row else (row.get("agent_ref") or {}).get("name", ""))


def place_of(row: Row) -> str:
    return "rollout {1} of task {0}".format(*key_of(row))


def _is_row(row: Any) -> bool:
    return isinstance(row, dict) and type(row.get("_ng_task_index")) is type(row.get("_ng_rollout_index")) is int


def _is_scored(row: Any) -> bool:
    return _is_row(row) and isinstance(row.get("reward"), _NUMBERS) and abs(row["reward"]) < math.inf


def _fault(error: Exception) -> str:
    if isinstance(error, ValidationError):
        return f"{error.title.lower()}: {explain(error)}"
    return f"it lacks {error}" if isinstance(error, KeyError) else describe(error).splitlines()[0]


def _first_line(file: Path) -> bytes:
    """That is not blank."""
    if not file.is_file():
        return b""
    with file.open("rb") as lines:
        return next((line for line in lines if line.strip()), b"")


def _is_torn(last: bytes) -> bool:
    if last.endswith(b"\n") or not last.startswith(b'{"'):
        return False
    try:
        jsonio.loads(last)
    except ValueError:
        return True
    return False


def runs_in(folder: Path) -> list[Path]:
    """The rollouts files that lie in a folder itself."""
    found = [one for one in sorted(folder.glob("*.jsonl")) if not one.stem.endswith(SIDECARS)]
    return [one for one in found if one.stem == "rollouts" or RunFiles(one).inputs.exists()] or found


def _rollouts_file(path: Path) -> Path:
    if path.is_dir():
        runs = runs_in(path)
        if len(runs) != 1 and not (path / "rollouts.jsonl").is_file():
            runs = runs or sorted(one.parent for one in path.glob("*/rollouts.jsonl"))
            names = ", ".join(one.name for one in runs[:5]) + ", ..." * (len(runs) > 5)
            raise UsageError(
                f"{path} holds {'several runs' if runs[1:] else 'a run'}: {names}. Name one."
                if runs
                else f"{path} holds no run."
            )
        path = runs[0] if len(runs) == 1 else path / "rollouts.jsonl"
    if not path.is_file():
        siblings = (str(path.with_name(one.name)) for one in path.parent.glob("*"))
        raise UsageError(f"The run {path} does not exist.{did_you_mean(str(path), siblings)}")
    for ending in _BESIDE:
        if path.name.endswith(ending) and (run := path.with_name(path.name.removesuffix(ending) + ".jsonl")).is_file():
            raise UsageError(f"{path} is a file of a run, and not its rollouts. Name {run}, or its folder.")
    return path


def read_rollouts(path: str | os.PathLike[str]) -> Iterator[Rollout]:
    """Stream the rollouts in a rollouts or failures file, ours or NeMo Gym's. A folder means its `rollouts.jsonl`."""
    file = RunFiles(Path(path)).rollouts
    for place, row in read_placed(file, is_limited=False):
        try:
            yield from_row(row)
        except (KeyError, ValueError, TypeError, AttributeError) as error:
            raise GymError(f"{file}, {place}: this is not a rollout ({describe(error).splitlines()[0]}).") from None
