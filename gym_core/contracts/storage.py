"""The contract of a storage."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

from gym_core.contracts.benchmark import splits_by_name
from gym_core.contracts.component import Component


class Storage(Component):
    """A service that keeps datasets: sets of files, each with a name and revisions. Only `download` is required.

    A `revision` of None is the newest, and a file's name is a relative path with slashes. Raise `GymError` for what
    the user can mend, and `ConnectionError` if the service cannot be reached: a run then uses its cached copy.
    """

    name_pattern: ClassVar[str] = r"[^/@]+"
    """Matches the dataset's name at the start of an address, `STORAGE://DATASET[@REVISION][/FILE or /SUBSET]`."""

    def download(self, dataset: str, revision: str | None, file: str, target: Path) -> None:
        """Write one file to `target`, a draft that is removed on an exception."""
        raise NotImplementedError

    def files(self, dataset: str, revision: str | None) -> Mapping[str, str]:
        """Every file, with a checksum or other text that changes when it does. Splits and the cache need this."""
        raise NotImplementedError

    def splits(self, dataset: str, revision: str | None, subset: str | None) -> Mapping[str, Sequence[str]]:
        """The files of each split, in order. By default their names decide, and a subset is a folder."""
        return splits_by_name(self.files(dataset, revision), subset)

    def revisions(self, dataset: str) -> Sequence[str]:
        """All that `remove` would delete, oldest first."""
        raise NotImplementedError

    def upload(self, dataset: str, revision: str | None, files: Mapping[str, Path]) -> Mapping[str, Any] | None:
        """Store these under their names, and return facts to show.

        The facts `dataset` and `revision` say where they went, if not where asked. `pull_request` says that they
        still wait to be accepted.
        """
        raise NotImplementedError

    def remove(self, dataset: str) -> None:
        """Delete a dataset, with all its revisions."""
        raise NotImplementedError
