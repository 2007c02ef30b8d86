"""Drawing tasks without end: a weighted mix of environments, each reshuffled for every epoch, with a curriculum.

The order depends only on the seed and the tasks. So a saved state needs to hold only how many tasks were drawn.
"""

import logging
import math
import numbers
import os
import random
import tempfile
import zlib
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, BinaryIO, Literal, NamedTuple

from pydantic import BaseModel, NonNegativeInt, PositiveInt, ValidationError

from gym_core import jsonio
from gym_core.datasets.materialize import OWN_PARAMS, Materializer, Source
from gym_core.errors import GymError, UsageError, did_you_mean, explain
from gym_core.files import nearest_folder
from gym_core.masking import without
from gym_core.plan.plan import Plan
from gym_core.store.rows import META, Row

log = logging.getLogger(__name__)

LOOKAHEAD = 1000
"""How many tasks of a generator are read ahead, and shuffled among, in its first epoch."""
_MOST_FOR_OTHERS = 100_000
"""How many tasks in a row a shared input may give to other environments, while one is waiting for a task."""
_MOST_MISSES = 3
_MOST_REMEMBERED = 200_000


class Draw(NamedTuple):
    """A task that is to be played as one group."""

    row: Row
    size: int

    @property
    def key(self) -> str:
        return f"{self.row[META]['environment']} {self.row[META]['task_id']}"


class State(BaseModel):
    """What a checkpoint holds of a stream."""

    format_version: Literal[1] = 1
    seed: int
    policy_version: NonNegativeInt = 0
    mix: dict[str, float] = {}
    mixed: dict[str, NonNegativeInt] = {}
    """How many groups each environment has been given under this mix."""
    drawn: dict[str, tuple[NonNegativeInt, int]] = {}
    """For each environment, how many tasks have been drawn, and a checksum of those and of a file's others."""
    misses: dict[str, PositiveInt] = {}
    """For each task whose last group had no signal, how many groups in a row have had none."""
    pending: list[tuple[dict[str, Any], PositiveInt]] = []
    """The row and the size of each group that had been drawn, and was not yet handed over."""

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> "State":
        try:
            return cls.model_validate(given)
        except ValidationError as error:
            raise UsageError(f"state should be what a stream's state_dict() returned: {explain(error)}.") from None


class _Spool:
    """The checked tasks of some sources. They are read once, as far as they are needed, into a temporary file."""

    def __init__(self, plan: Plan, sources: Sequence[Source], file: BinaryIO) -> None:
        self.is_lazy = any(source.is_lazy for source in sources)
        self.offsets: defaultdict[str, array[int]] = defaultdict(lambda: array("q"))
        """Where each environment's tasks are in the file."""
        self.checksums: Counter[str] = Counter()
        """A checksum of the ids of each environment's tasks, as far as they have been read."""
        self._name = sources[0].name if sources else "The input"
        self._tasks: Iterator[tuple[Row, range]] | None = Materializer(plan.settings, plan.prompt, True).checked(
            sources
        )
        self._secrets = plan.components.secrets
        self._file = file

    def read(self, environment: str, count: float) -> None:
        """Read on until an environment has this many tasks, or the sources have ended."""
        for_others = 0
        while self._tasks and len(self.offsets[environment]) < count:
            if (task := next(self._tasks, None)) is None:
                self._tasks = None
                break
            row, indices = task
            row[META].pop(OWN_PARAMS, None)
            name = row[META]["environment"]
            self.checksums[name] = zlib.crc32(row[META]["task_id"].encode(), self.checksums[name])
            self.offsets[name].append(self._file.seek(0, os.SEEK_END))
            self._file.write(jsonio.dump_line([without(row, self._secrets), len(indices)]))
            for_others = 0 if name == environment else for_others + 1
            if self.is_lazy and for_others == _MOST_FOR_OTHERS:
                raise GymError(f"{self._name} has given {for_others:,} tasks in a row, and none for '{environment}'.")
        if not self.offsets[environment]:
            raise UsageError(f"{self._name} has no task for '{environment}'. Leave that environment out of mix.")

    def task_at(self, offset: int) -> Draw:
        self._file.seek(offset)
        return Draw(*jsonio.loads(self._file.readline()))


class _Order:
    """One environment's tasks in random order, with each task once in every epoch."""

    def __init__(self, environment: str, spool: _Spool, seed: int) -> None:
        self.count = self.checksum = 0
        self.spool = spool
        self._environment = environment
        self._random = random.Random(f"{seed} {environment}")
        self._undrawn = array("q")
        self._added = 0
        """How many of the spool's tasks have been put among the undrawn ones in the first epoch."""
        self._fill()
        if not spool.is_lazy:
            self.checksum = spool.checksums[environment]

    def draw(self) -> Draw:
        self._fill()
        undrawn, at = self._undrawn, int(self._random.random() * len(self._undrawn))
        undrawn[at], undrawn[-1] = undrawn[-1], undrawn[at]
        task = self.spool.task_at(undrawn.pop())
        self.count, self.checksum = self.count + 1, zlib.crc32(task.key.encode(), self.checksum)
        return task

    def _fill(self) -> None:
        wanted = self.count + LOOKAHEAD if self.spool.is_lazy else math.inf
        self.spool.read(self._environment, wanted)
        offsets = self.spool.offsets[self._environment]
        end = int(min(wanted, len(offsets)))
        self._undrawn += offsets[self._added : end]
        self._added = end
        if not self._undrawn:
            self._undrawn += offsets


class Sampler:
    """Chooses the task of each group. Making it reads tasks, and drawing may, so both can block."""

    def __init__(self, plan: Plan, mix: Mapping[str, float], state: State, curriculum: bool) -> None:
        """`mix` comes from `checked_mix`. `state` is a saved one, or has only a seed."""
        self.mix, self._seed, self._has_curriculum = dict(mix), state.seed, curriculum
        self._mixed = Counter(state.mixed if state.mix == self.mix else {})
        self._misses = dict(state.misses)
        self._earlier = state.drawn
        folder = nearest_folder(plan.files.rollouts.parent)  # The usual place for temporary files may be memory.
        self._file = tempfile.TemporaryFile(dir=folder if os.access(folder, os.W_OK) else None)  # noqa: SIM115
        try:
            self._orders = {name: _Order(name, spool, state.seed) for name, spool in self._spools(plan).items()}
            for name in self._orders.keys() & state.drawn.keys():
                self._restore(name, *state.drawn[name])
        except BaseException:
            self.close()
            raise

    def draw(self) -> Draw:
        """Return the next task of the environment that is furthest behind its share."""
        name = min(self.mix, key=lambda one: (self._mixed[one] + 0.5) / self.mix[one])
        self._mixed[name] += 1
        order = self._orders[name]
        while True:
            task = order.draw()
            misses = self._misses.get(task.key, 0) if self._has_curriculum else 0
            if not misses or random.Random(f"{self._seed} {name} {order.count}").random() < 0.5**misses:
                return task

    def note_signal(self, task: Draw, has_signal: bool) -> None:
        """Note how a task's group went. Each miss in a row halves its chance to be played, down to an eighth."""
        misses = self._misses.pop(task.key, 0)
        if not has_signal:
            self._misses[task.key] = min(misses + 1, _MOST_MISSES)
            if len(self._misses) > _MOST_REMEMBERED:
                del self._misses[next(iter(self._misses))]

    def state(self, pending: Sequence[Draw], policy_version: int) -> dict[str, Any]:
        """Return the state as JSON values."""
        drawn = self._earlier | {name: (order.count, order.checksum) for name, order in self._orders.items()}
        state = State(
            seed=self._seed,
            policy_version=policy_version,
            mix=self.mix,
            mixed=self._mixed,
            drawn=drawn,
            misses=self._misses,
            pending=[(task.row, task.size) for task in pending],
        )
        return dict(jsonio.loads(jsonio.dumps(dict(state))))

    def close(self) -> None:
        self._file.close()

    def _spools(self, plan: Plan) -> dict[str, _Spool]:
        if plan.input.tasks is not None:
            return dict.fromkeys(self.mix, _Spool(plan, plan.sources(), self._file))
        split = plan.settings.split or "train"  # An evaluation's default is a split that is held out.
        selections = (one for one in plan.components.selections if one.name in self.mix)
        return {one.name: _Spool(plan, plan.own_sources(one, split), self._file) for one in selections}

    def _restore(self, name: str, count: int, checksum: int) -> None:
        order = self._orders[name]
        for _ in range(count):
            order.draw()
        if order.checksum == checksum:
            return
        problem = f"The tasks of '{name}' are not those with which the state was saved."
        if not order.spool.is_lazy:
            raise UsageError(f"{problem} Give the same tasks, or leave out state.")
        log.warning("%s The stream goes on with the new ones. Seed their generator to restore it exactly.", problem)


def checked_mix(mix: Mapping[str, float] | None, environments: Sequence[str]) -> dict[str, float]:
    """Return the weight of each environment that is to be played. By default they all have the same."""
    if mix is None:
        return dict.fromkeys(environments, 1.0)
    if not isinstance(mix, Mapping):
        raise UsageError(f"mix should map environments to weights, such as {{'{environments[0]}': 3}}.")
    for name, weight in mix.items():
        if name not in environments:
            hint = did_you_mean(str(name), environments) or f" It has: {', '.join(environments)}."
            raise UsageError(f"mix names '{name}', which is not among the Collector's environments.{hint}")
        if not (isinstance(weight, numbers.Real) and 0 <= float(weight) < math.inf):
            raise UsageError(f"The weight of '{name}' in mix should be a number, 0 or more, and not {weight!r:.40}.")
    if not any(mix.values()):
        raise UsageError("mix should give at least one environment a weight above 0.")
    return {name: float(mix[name]) for name in environments if mix.get(name)}
