"""A storage plugin, ready to be called: its options checked, its faults made messages, its files' names distrusted."""

import contextlib
import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

from gym_core.api.components import instantiate
from gym_core.api.options import configured, option_names
from gym_core.api.selection import load_class
from gym_core.contracts.splits import data_format
from gym_core.contracts.storage import Storage
from gym_core.errors import GymError, UsageError
from gym_core.masking import masked, scrub, secrets_in
from gym_core.registry.catalog import Catalog
from gym_core.registry.importing import import_problem

log = logging.getLogger(__name__)


class Unreachable(GymError):
    """The service did not answer."""


class Unsupported(GymError):
    """The plugin lacks an optional method."""


@dataclass(frozen=True)
class Place:
    """A dataset, or a part of one."""

    dataset: str
    revision: str | None = None
    file: str | None = None
    subset: str | None = None


class Remote:
    def __init__(self, catalog: Catalog, name: str) -> None:
        self._entry = catalog.find(name, "storages")
        self._kind = load_class(self._entry, Storage)
        self.name = self._entry.name
        self.known = option_names(self._kind)

    def open(self, options: Mapping[str, Any]) -> "Remote":
        self.storage = instantiate(self._kind, self._entry, {**self._entry.get("options"), **options})
        self.secrets = set(secrets_in(self.storage.config.model_dump()))
        return self

    @property
    def options(self) -> Any:
        """Without secrets."""
        return masked(self.storage.config.model_dump())

    def parse(self, address: str) -> Place:
        form = rf"(?P<dataset>{self._kind.name_pattern})(@(?P<revision>[^/]+))?(/(?P<path>.*))?"
        if not (parts := re.fullmatch(form, address.partition("://")[2])):
            raise UsageError(
                f"Cannot read the address {address}. Write {self.name}://DATASET[@REVISION][/FILE or /SUBSET], "
                "with the dataset's whole name."
            )
        revision, path = (unquote(parts[name] or "").rstrip("/") or None for name in ("revision", "path"))
        file = path if path and data_format(path) else None
        return Place(parts["dataset"], revision, file, None if file else path)

    def address(self, place: Place) -> str:
        revision = f"@{quote(place.revision, safe='')}" if place.revision else ""
        path = place.file or place.subset
        return f"{self.name}://{place.dataset}{revision}{f'/{path}' if path else ''}"

    @contextlib.contextmanager
    def doing(self, action: str, place: Place) -> Iterator[Storage]:
        """Wraps every call of the plugin."""
        failed = f"Cannot {action} {self.address(place)}"
        try:
            yield self.storage
        except NotImplementedError:
            raise Unsupported(f"{failed}: the storage '{self.name}' does not offer that.") from None
        except ConnectionError as error:
            raise Unreachable(scrub(f"{failed}: {error}", self.secrets)) from None
        except GymError as error:  # Not chained, since a service's reply may repeat the token.
            raise GymError(scrub(f"{failed}: {error}", self.secrets)) from None
        except (Exception, SystemExit) as error:
            problem = import_problem(error, self._entry.plugin, self._entry.get("extra"))
            raise GymError(scrub(f"{failed}: {problem}", self.secrets)) from error

    def files(self, place: Place) -> dict[str, str]:
        with self.doing("list", place) as storage:
            return dict(storage.files(place.dataset, place.revision))

    def splits(self, place: Place) -> dict[str, list[str]]:
        with self.doing("list", place) as storage:
            listed = storage.splits(place.dataset, place.revision, place.subset)
            if not (splits := {split: list(files) for split, files in listed.items() if files}):
                raise GymError("there is no Parquet, JSON, JSON Lines, CSV or TSV file there.")
            for split in splits:
                if not re.fullmatch(r"\w[\w.-]*", split):
                    raise GymError(f"{split!r} cannot be the name of a split.")
        return splits

    def download(self, place: Place, file: str, target: Path) -> Path:
        place = Place(place.dataset, place.revision, file)
        with self.doing("download", place) as storage:
            if {"", ".", ".."} & set(file.split("/")) or re.search(r"[\\\x00-\x1f]", file):
                raise GymError(f"{file!r} is not a path inside a dataset.")
            log.info("Downloading %s", self.address(place))
            storage.download(place.dataset, place.revision, file, target)
            if not target.is_file():
                raise GymError("the storage wrote nothing.")
        return target


def open_remote(catalog: Catalog, name: str, variables: Mapping[str, Any]) -> Remote:
    """With the options in a run's whole configuration."""
    remote = Remote(catalog, name)
    return remote.open({key: variables[key] for key in remote.known if variables.get(key) is not None})


def open_remotes(
    catalog: Catalog,
    names: Sequence[str],
    overrides: Sequence[str],
    given: Mapping[str, Any],
    variables: Mapping[str, Any],
) -> list[Remote]:
    """For a command. An option goes to each storage that has it, and the first refuses those that none has."""
    first, *others = [Remote(catalog, name) for name in names]
    theirs = {key for one in others for key in one.known}
    known = first.known | theirs
    filed = {key: variables[key] for key in known if variables.get(key) is not None}
    options = {**filed, **configured(known, catalog.roots, overrides), **given}
    return [
        first.open({key: one for key, one in options.items() if key in first.known or key not in theirs}),
        *(other.open({key: one for key, one in options.items() if key in other.known}) for other in others),
    ]
