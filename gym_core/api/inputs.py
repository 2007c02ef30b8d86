"""Finding the task files that a run names: on this machine, or else in a storage."""

import logging
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from gym_core.api.datasets import located
from gym_core.config.datasets import Dataset
from gym_core.config.settings import Settings
from gym_core.errors import GymError, UsageError
from gym_core.masking import scrub
from gym_core.registry.catalog import Catalog
from gym_core.roots import Roots, StrPath, find_file

log = logging.getLogger(__name__)


def is_address(name: str, catalog: Catalog) -> bool:
    """Whether it starts with the name of a storage, as `hf://ORG/NAME` does."""
    scheme, separator, _ = name.partition("://")
    return bool(separator and catalog.candidates("storages", scheme))


def input_file(name: StrPath, roots: Roots, settings: Settings, variables: Mapping[str, Any]) -> Path:
    """For an address, its cached copy. `variables` is the whole configuration, which has the storages' options."""
    if "://" not in str(name):
        # The working directory comes first: nearly every plugin under a search root has a tasks.jsonl too.
        return find_file(name, [Path.cwd(), *roots], "task file")
    if not is_address(str(name), catalog := Catalog(roots, with_configs=False)):
        raise UsageError(
            f"Cannot read tasks from {scrub(str(name))}. Give a file, or an address such as hf://ORG/NAME that starts "
            "with one of gym list storages."
        )
    from gym_core.api import storing  # Most runs need none of it.

    return storing.cached_copy(str(name), catalog, settings, variables)


def download_missing(datasets: Iterable[Dataset], catalog: Catalog, variables: Mapping[str, Any]) -> None:
    """Those that have a source and no script. As in NeMo Gym, a relative path starts in the working directory."""
    for dataset in datasets:
        if dataset.remotes and not (dataset.prepare_script or located(dataset, catalog.roots)):
            from gym_core.api import storing

            try:
                log.info("Saved '%s' as %s", dataset.name, storing.download_declared(dataset, catalog, variables))
            except GymError as error:
                raise GymError(f"The dataset '{dataset.name}' has no file {dataset.jsonl_fpath}. {error}") from None
