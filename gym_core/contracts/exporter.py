"""The contract of an exporter."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from gym_core.contracts.component import Component

if TYPE_CHECKING:
    from gym_core.store.stored import StoredRun


class Exporter(Component):
    """Writes a stored run in another format, or sends it to a service.

    One with methods under `@hookimpl` is also a tracker: a run that names it in `--tracker` calls those methods.
    """

    suffix: ClassVar[str | None] = ""
    """The ending of the file that it writes, such as `.csv`. Empty for a folder, and None for nothing local."""

    def export(self, run: "StoredRun", path: Path) -> Mapping[str, Any] | None:
        """Write the file `path`, or fill the empty folder `path`. Return facts to show and to keep in the receipt.

        `path` is a draft, which is moved to its place on return and removed on an exception. Without a suffix it is
        a scratch folder, and an exporter that fails must itself take back what it has sent.
        """
        raise NotImplementedError
