"""Naming the row that has lost a field, without the cost of checking every row of a sound run."""

import contextlib
import itertools
from collections.abc import Iterable, Iterator

from gym_core.store.stored import StoredRun


@contextlib.contextmanager
def blaming(runs: Iterable[StoredRun]) -> Iterator[None]:
    """If the block trips over a row of these runs, it raises the `GymError` that says which. Any other error stands."""
    try:
        yield
    except (LookupError, ValueError, TypeError, AttributeError):
        for run in runs:
            for row in itertools.chain(run.rows(), (row for _, row in run._attempts())):
                run._rollout(row)
        raise
