"""Building the trackers that `--tracker` names. A tracker is an exporter whose hooks log a run as it goes."""

from collections.abc import Mapping
from typing import Any

from gym_core.config.settings import Settings
from gym_core.contracts.component import option_names
from gym_core.contracts.exporter import Exporter
from gym_core.errors import GymError, UsageError, did_you_mean
from gym_core.plan.loading import instantiate, load_class
from gym_core.registry.catalog import Catalog
from gym_core.registry.hooks import checked_hooks
from gym_core.registry.manifest import Entry
from gym_core.registry.needs import missing_extra


def build_trackers(catalog: Catalog, settings: Settings, variables: Mapping[str, Any]) -> dict[Entry, Exporter]:
    """Return each tracker with checked options.

    A tracker takes those of its options that are in `tracker_options`, or else at the top of the configuration, where
    `gym eval export` finds them too.
    """
    entries = dict.fromkeys(catalog.find(name, "exporters") for name in settings.tracker)
    kinds = {entry: load_class(entry, Exporter) for entry in entries}
    known = {name for kind in kinds.values() for name in option_names(kind)}
    for name in settings.tracker_options.keys() - known:
        raise UsageError(f"No tracker of this run has the option '{name}'.{did_you_mean(name, known)}")
    given = {key: one for key, one in variables.items() if key not in Settings.model_fields} | settings.tracker_options
    trackers = {}
    for entry, kind in kinds.items():
        if lack := missing_extra(entry):
            raise GymError(f"Cannot use {entry.label}: it needs {lack.what}. {lack.fix}")
        options = {name: given[name] for name in option_names(kind) if given.get(name) is not None}
        trackers[entry] = instantiate(kind, entry, entry.get("options") | options)
        try:
            functions = checked_hooks(trackers[entry])
        except Exception as error:
            raise GymError(f"Cannot use {entry.label} as a tracker: {error}") from error
        if not functions:
            raise UsageError(f"Cannot use {entry.label} as a tracker. After the run, use gym eval export {entry.name}.")
    return trackers
